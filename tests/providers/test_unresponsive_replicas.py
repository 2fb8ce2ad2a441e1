"""Tests on every provider how the daemon replaces replicas that run but do not answer."""

import pytest

from support import NEVER, wait_for

# Accepts connections, except between SIGUSR1 and SIGUSR2.
DATABASE = """
    import contextlib, select, signal, socket
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGUSR2})
    while True:
        with socket.create_server(("0.0.0.0", 5432)) as server:
            while not signal.sigtimedwait({signal.SIGUSR1}, 0):
                if select.select([server], [], [], 0.05)[0]:
                    with server.accept()[0] as client, contextlib.suppress(OSError):
                        client.sendall(b"hello")
        signal.sigwait({signal.SIGUSR2})
"""


@pytest.mark.long
@pytest.mark.parametrize("site", ["local", "ssh", "ec2", "kubernetes"], indirect=True)
def test_frozen_workers_wait_for_their_database_and_go_one_at_a_time(site):
    # A signal goes to the container's first process, so that must be the program.
    quick = {"heartbeat_timeout": "4s", "stop_grace_period": "1s", "init": False}
    site.compose(
        db=site.python(DATABASE, ready={"tcp": 5432}, heartbeat_timeout=NEVER),
        worker=site.agent("kit", "ready", ready="status", replicas=2, depends_on=["db"], **quick),
    )
    site.deploy()
    daemon = site.start("daemon", "--json")
    wait_for(lambda: len(daemon.so_far().events("replica", state="ready")) >= 4)
    [db] = site.containers("db")

    db.kill("SIGUSR1")
    for worker in site.containers("worker"):
        worker.kill("SIGSTOP")
    daemon.wait_for_line("the service depends on db, which is not ready")
    assert daemon.so_far().events("failure") == []

    def steps():
        events = daemon.so_far().events(service="worker")
        names = (it.get("state", it["event"]) for it in events)
        return [it for it in names if it in ("failure", "ready")][2:]

    db.kill("SIGUSR2")
    daemon.wait_for_line("the service is given time to recover")
    wait_for(lambda: len(steps()) >= 4, 120)
    assert steps() == ["failure", "ready"] * 2
