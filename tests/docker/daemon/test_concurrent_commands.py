"""The daemon beside commands, beside another daemon, and at its own end."""

import signal
import time

from support import NEVER

TCP = {"ready": {"tcp": 8000}}
# Once told to stop, it goes on until the test opens the gate `leave`.
LINGERING = (
    "trap 'echo leaving; until test -e /agent/leave.open; do sleep 0.1; done; exit' TERM; "
    "while true; do sleep 0.1; done"
)


def ids(project, service=None):
    return {container.id for container in project.containers(service)}


def lingering(project, **keys):
    return project.shell(
        LINGERING,
        ready={"exec": ["test", "!", "-e", "/tmp/sick"]},
        heartbeat_timeout="1s",
        stop_grace_period="2m",
        volumes=["./agent:/agent:ro"],
        **keys,
    )


def test_deploys_fail_scale_and_go_down_as_they_do_without_a_daemon(project, daemon):
    good = project.agent("tcp=8000", **TCP)
    broken = project.agent("import=faiss", **TCP)
    project.compose(web=good)
    watcher = daemon(says="is not deployed")
    project.deploy()
    watcher.says("Watching")
    before = ids(project)

    project.compose(web=broken)
    (quote,) = project.deploy(code=1).quotes.values()
    assert quote[-1] == "ModuleNotFoundError: No module named 'faiss'"
    assert ids(project) == before

    project.deploy("--keep-failed", code=1)
    watcher.says("Healing is paused while a failed deploy is kept")
    kept = ids(project)
    project.engine.containers.get(*before).kill()
    watcher.passes()
    assert ids(project) == kept > before

    project.compose(web=good)
    project.deploy()
    project.run("scale", "web=2")
    project.run("restart", "web")
    assert watcher.events("failure") == watcher.events("refilled") == []
    second = project.containers("web")[1]
    second.kill()
    watcher.replaces(second)

    project.down()
    watcher.passes()
    project.assert_nothing_left()
    watcher.stop()
    daemon(says="is not deployed").passes(2)
    project.assert_nothing_left()


def test_commands_get_their_turn_while_the_daemon_is_always_busy(project, daemon):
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
    watcher.awaits("crash_loop")

    for _ in range(3):
        project.deploy("web")
    project.down()

    watcher.says("is not deployed")
    project.assert_nothing_left()


def test_a_slow_stop_delays_no_other_service_nor_sigterm_and_a_standby_goes_on(project, daemon):
    project.compose(slow=lingering(project), web=project.agent("tcp=8000", **TCP))
    project.deploy()
    first = daemon()
    second = daemon(says="Standing by")
    slow, web = project.container("slow"), project.container("web")
    assert second.healthy
    assert second.metric("readyup_daemon_on_duty") == 0

    slow.exec_run(["touch", "/tmp/sick"])
    first.until(lambda: b"leaving" in slow.logs())
    web.kill()
    web = first.replaces(web)
    assert second.events("replica") == []

    first.stop()
    assert {c.id: c.status for c in project.containers()} == {slow.id: "running", web.id: "running"}
    second.says("Watching")
    project.open_gate("leave")
    second.replaces(slow)
    assert second.events("failure") == [], "the first daemon has reported it"

    third = daemon(says="Standing by")
    second.command.kill()
    web.kill()
    third.replaces(web)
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

    watcher.says("Undoing the interrupted deploy of revision 2")
    until = time.monotonic() + 4
    watcher.until(lambda: not watcher.healthy or time.monotonic() > until)
    assert watcher.healthy
    watcher.stop()

    watcher = daemon(says="Undoing the interrupted deploy")
    project.open_gate("old")
    watcher.says("Watching .*: revision 1")
    assert ids(project) == {old.id}
    assert project.status()["ready"]


def test_a_deploy_killed_past_its_point_of_no_return_and_a_killed_down_are_finished(
    project, daemon
):
    project.compose(web=lingering(project, restart="always"))
    project.deploy()
    watcher, old = daemon(), project.container("web")

    def interrupt(leaver, *command):
        running = project.start(*command)
        watcher.until(lambda: b"leaving" in leaver.logs())
        running.signal(signal.SIGKILL)

    project.compose(api=lingering(project, restart="always"))
    interrupt(old, "deploy")
    watcher.says("Finishing the interrupted deploy of revision 2")
    project.open_gate("leave")
    watcher.until(lambda: old.id not in ids(project))
    new = project.container("api")
    assert new.attrs["HostConfig"]["RestartPolicy"]["Name"] == "always"

    (project.dir / "agent/leave.open").unlink()
    interrupt(new, "down")
    watcher.says("Finishing an interrupted teardown")
    project.open_gate("leave")
    watcher.says("is not deployed")
    project.assert_nothing_left()
