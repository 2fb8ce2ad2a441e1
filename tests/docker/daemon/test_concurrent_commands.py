"""Tests the daemon while commands or a second daemon run, and when it is stopped or killed."""

import time

import pytest

from support import NEVER

TCP = {"ready": {"tcp": 8000}}
# After SIGTERM, this script keeps running until the test opens the gate `leave`.
SLOW_TO_STOP = (
    "trap 'echo leaving; until test -e /agent/leave.open; do sleep 0.1; done; exit' TERM; "
    "while true; do sleep 0.1; done"
)


def container_ids(project, service=None):
    return {container.id for container in project.containers(service)}


def slow_to_stop(project, **keys):
    return project.shell(
        SLOW_TO_STOP,
        ready={"exec": ["test", "!", "-e", "/tmp/sick"]},
        heartbeat_timeout="1s",
        stop_grace_period="2m",
        volumes=["./agent:/agent:ro"],
        **keys,
    )


@pytest.mark.long
def test_commands_get_the_lock_even_if_the_daemon_is_always_busy(project, daemon):
    script = "test -e /agent/crash.open && exit 1; echo up; sleep 3600"
    project.compose(
        loop=project.shell(script, ready={"log": "up"}, volumes=["./agent:/agent:ro"], replicas=3),
        web=project.agent("tcp=8000", **TCP),
    )
    project.deploy()
    watcher = daemon("--max-backoff", "10ms")
    project.open_gate("crash")
    for container in project.containers("loop"):
        container.kill()
    watcher.wait_for_events("crash_loop")

    for _ in range(3):
        project.deploy("web")
    project.down()

    watcher.wait_for_line("is not deployed")
    project.assert_nothing_left()


def test_a_slow_stop_delays_neither_healing_nor_sigterm_and_a_standby_takes_over(project, daemon):
    project.compose(slow=slow_to_stop(project), web=project.agent("tcp=8000", **TCP))
    project.deploy()
    first = daemon()
    second = daemon(expect_line="Standing by")
    slow, web = project.container("slow"), project.container("web")
    assert second.healthy
    assert second.metric("readyup_daemon_on_duty") == 0

    slow.exec_run(["touch", "/tmp/sick"])
    first.until(lambda: b"leaving" in slow.logs())
    web.kill()
    web = first.wait_for_replacement(web)
    assert second.events("replica") == []

    first.stop()
    assert {c.id: c.status for c in project.containers()} == {slow.id: "running", web.id: "running"}
    second.wait_for_line("Watching")
    project.open_gate("leave")
    second.wait_for_replacement(slow)
    assert second.events("failure") == [], "the first daemon has reported it"

    third = daemon(expect_line="Standing by")
    second.command.kill()
    web.kill()
    third.wait_for_replacement(web)
    third.stop()
    status = project.status()
    assert (status["ready"], status["daemon"]) == (True, False)


def test_a_killed_deploy_is_undone_however_long_that_takes(project, daemon):
    def write(*steps):
        stop_first = {"update_config": {"order": "stop-first"}}
        project.compose(web=project.agent(*steps, timeout=NEVER, deploy=stop_first, **TCP))

    project.open_gate("old")
    write("gate=old", "tcp=8000")
    project.deploy()
    old = project.container("web")
    watcher = daemon("--stuck-after", "2s")
    (project.dir / "agent/old.open").unlink()
    write("gate=never")
    deploy = project.start("deploy")
    watcher.until(
        lambda: [c.id != old.id for c in project.containers() if c.status == "running"] == [True]
    )
    deploy.kill()

    watcher.wait_for_line("Undoing the interrupted deploy of revision 2")
    until = time.monotonic() + 4
    watcher.until(lambda: not watcher.healthy or time.monotonic() > until)
    assert watcher.healthy
    watcher.stop()

    watcher = daemon(expect_line="Undoing the interrupted deploy")
    project.open_gate("old")
    watcher.wait_for_line("Watching .*: revision 1")
    assert container_ids(project) == {old.id}
    assert project.status()["ready"]
