"""Tests on a real engine that the daemon replaces no replica that is well, or will be."""

import signal

import pytest

from support import wait_for


def check(script):
    return {"test": ["CMD-SHELL", script], "interval": "300ms", "retries": 2}


def checked_by(project, script, **keys):
    """Return a service whose health check is a script. It can see the project's gates."""
    keys |= {"volumes": ["./agent:/agent:ro"], "stop_grace_period": "100ms"}
    return project.service(["sleep", "3600"], healthcheck=check(script), **keys)


def health(container):
    container.reload()
    return container.attrs["State"]["Health"]["Status"]


def test_a_recovering_database_and_its_dependents_stay(project, daemon):
    is_up = "test ! -e /agent/recovery.open"
    project.compose(
        db=checked_by(project, is_up),
        api=checked_by(project, "test ! -e /agent/down.open", replicas=2, depends_on=["db"]),
    )
    project.deploy()
    watcher, apis = daemon(), project.containers("api")
    watcher.wait_for_events("replica", 3, state="ready")

    project.open_gate("recovery")
    project.container("db").kill()
    watcher.wait_for_events("refilled", service="db")
    project.open_gate("down")
    watcher.wait_for_line(
        "api's unresponsive replicas yet: the service depends on db, which is not ready"
    )
    db = project.container("db")
    watcher.until(lambda: db.reload() or db.status == "running")
    watcher.until(lambda: {health(it) for it in [db, *apis]} == {"unhealthy"})
    watcher.wait_for_passes()

    (project.dir / "agent/recovery.open").unlink()
    watcher.wait_for_line("the service is given time to recover")
    (project.dir / "agent/down.open").unlink()
    watcher.wait_for_events("replica", 4, service="api", state="ready")
    assert {it.id for it in project.containers()} == {it.id for it in [db, *apis]}
    assert [failure["service"] for failure in watcher.events("failure")] == ["db"]


def test_unhealthy_replicas_are_replaced_one_at_a_time(project, daemon):
    project.compose(api=checked_by(project, "test ! -e /tmp/sick", replicas=2))
    project.deploy()
    watcher, old = daemon(), project.containers("api")
    watcher.wait_for_events("replica", 2, state="ready")

    watcher.command.signal(signal.SIGSTOP)
    for container in old:
        container.exec_run(["touch", "/tmp/sick"])
    wait_for(lambda: {health(it) for it in old} == {"unhealthy"})
    watcher.command.signal(signal.SIGCONT)
    for container in old:
        watcher.wait_for_replacement(container)

    events = watcher.command.so_far().events()
    steps = [it.get("state", it["event"]) for it in events]
    assert [it for it in steps if it in ("failure", "ready")][2:] == ["failure", "ready"] * 2


def test_a_command_gives_up_on_a_suspended_daemon_that_holds_the_lock(project, daemon):
    # The daemon holds the lock until this replica has stopped.
    script = "trap 'echo stopping' TERM; while true; do sleep 0.1; done"
    sick = check("test ! -e /tmp/sick")
    project.compose(api=project.shell(script, healthcheck=sick, stop_grace_period="1h"))
    project.deploy()
    watcher, api = daemon(), project.container("api")
    watcher.wait_for_events("replica", state="ready")
    api.exec_run(["touch", "/tmp/sick"])
    watcher.until(lambda: b"stopping" in api.logs())
    watcher.command.signal(signal.SIGSTOP)

    refusal = project.run("restart", "api", "--lock-wait", "1s", code=3).stderr

    assert f"locked by readyup daemon (pid {watcher.command.process.pid}," in refusal
    assert "If the daemon is suspended, resume or stop it" in refusal
    api.kill()


@pytest.mark.parametrize(
    ("module", "function", "thread"),
    [
        ("tasks.monitor", "QueueMonitor._run", "queues monitor"),
        ("daemon.webhook", "WebhookSender._run", "webhook sender"),
    ],
)
def test_the_daemon_reports_a_dead_thread_and_fails(project, daemon, module, function, thread):
    # Python imports this at start-up. It adds a bug to one thread, which shows when the gate opens.
    project.write(
        "bug/sitecustomize.py",
        f"""
        import os, time
        from readyup.supervisor.{module} import {function.partition(".")[0]}
        from readyup.supervisor.daemon.loop import Daemon

        def wait_for_gate(name):
            while not os.path.exists(f"agent/{{name}}.open"):
                time.sleep(0.02)

        {function} = lambda self: (wait_for_gate("bug"), 1 / 0)
        Daemon.close = lambda self, close=Daemon.close: (wait_for_gate("exit"), close(self))
        """,
    )
    env = {"PYTHONPATH": str(project.dir / "bug")}
    watcher = daemon("-p", project.name, expect_line="is not deployed", env=env)
    assert watcher.healthy

    project.open_gate("bug")
    watcher.wait_for_line(f"thread '{thread}' has failed: .*ZeroDivisionError")
    assert not watcher.healthy
    project.open_gate("exit")
    assert "Start the daemon again" in watcher.command.wait().expect(1).output
