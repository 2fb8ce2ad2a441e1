"""Tests the daemon beside other commands, and which containers it leaves alone."""

import signal

import pytest

from support.simulator.errors import ApiError
from support.versions import ids, policy_of, server

TCP = {"ready": {"tcp": 8000}}
# More simulated seconds than the daemon needs for anything that it plans to do.
ENOUGH = 60


def start_daemon(project, *flags, expect_line="Watching"):
    daemon = project.start("daemon", "--json", *flags)
    daemon.wait_for_line(expect_line)
    return daemon


def stop(daemon):
    daemon.signal(signal.SIGTERM)
    return daemon.wait().expect(0)


def wait_for_events(project, daemon, event, number, **fields):
    project.until(lambda: len(daemon.so_far().events(event, **fields)) >= number)
    return daemon.so_far().events(event, **fields)


def wait_for_replacement(project, daemon, old):
    """Wait until a new, ready container is the only one in the old one's slot, and return it."""
    service, slot = old.labels["readyup.service"], old.labels["readyup.slot"]

    def successor():
        ready = {it["replica"] for it in daemon.so_far().events("replica", state="ready")}
        found = [it for it in project.containers(service) if it.labels["readyup.slot"] == slot]
        is_new = len(found) == 1 and found[0].id != old.id
        return is_new and found[0].labels["readyup.replica"] in ready and found[0]

    return project.until(successor)


def kill_as_it_stops(project, container, *words):
    """Run a command, and kill it as it sends its request to stop the container."""
    command = project.start(*words)

    def kill(action, subject):
        if action == "stop" and subject is container.state and command.process.alive:
            command.process.kill()

    container.host.engine.before_change.append(kill)
    assert command.wait().code is None


def test_deploy_scale_and_down_work_the_same_while_a_daemon_runs(project):
    good = project.agent("tcp=8000", **TCP)
    project.compose(web=good)
    daemon = start_daemon(project, expect_line="is not deployed")
    project.deploy()
    daemon.wait_for_line("Watching")
    old = project.container("web")

    project.compose(web=project.agent("import=faiss", **TCP))
    (quote,) = project.deploy(code=1).quotes.values()
    assert quote[-1] == "ModuleNotFoundError: No module named 'faiss'"
    assert ids(project) == {old.id}

    project.deploy("--keep-failed", code=1)
    daemon.wait_for_line("Healing is paused while a failed deploy is kept")
    kept = ids(project)
    old.kill()
    project.pass_time(ENOUGH)
    assert ids(project) == kept > {old.id}

    project.compose(web=good)
    project.deploy()
    project.run("scale", "web=2")
    project.run("restart", "web")
    assert daemon.so_far().events("failure") == daemon.so_far().events("refilled") == []
    second = project.containers("web")[1]
    second.kill()
    wait_for_replacement(project, daemon, second)

    project.down()
    project.pass_time(ENOUGH)
    project.assert_nothing_left()
    stop(daemon)
    start_daemon(project, expect_line="is not deployed")
    project.pass_time(ENOUGH)
    project.assert_nothing_left()


def test_the_daemon_finishes_a_deploy_killed_after_its_commit_and_a_killed_down(project):
    project.compose(web=server(project, 1, restart="always"))
    project.deploy()
    daemon, old = start_daemon(project), project.container("web")

    project.compose(api=server(project, 1, restart="always"))
    kill_as_it_stops(project, old, "deploy")
    daemon.wait_for_line("Finishing the interrupted deploy of revision 2")
    project.until(lambda: old.id not in ids(project))
    assert policy_of(project.container("api")) == "always"

    kill_as_it_stops(project, project.container("api"), "down")
    daemon.wait_for_line("Finishing an interrupted teardown")
    daemon.wait_for_line("is not deployed")
    project.assert_nothing_left()


def test_healing_continues_while_a_deploy_cannot_be_finished(project):
    project.compose(web=server(project, 1), old=server(project, 1))
    project.deploy()
    old, web, refused = project.container("old"), project.container("web"), []

    def refuse(action, subject):
        if action == "remove" and subject is old.state:
            refused.append(action)
            raise ApiError(500, "device or resource busy")

    old.host.engine.before_change.append(refuse)
    project.compose(web=server(project, 1))
    deploy = project.start("deploy")
    project.until(lambda: refused)
    deploy.kill()

    daemon = start_daemon(project, "--max-backoff", "10s")
    web.kill()
    web = wait_for_replacement(project, daemon, web)
    assert old.id in ids(project)
    old.host.engine.before_change.remove(refuse)

    daemon.wait_for_line("revision 2 is running")
    assert ids(project) == {web.id}


def test_containers_that_need_no_healing_are_left_alone(project):
    project.compose(
        job=project.agent("exit=0", job=True),
        seed=project.agent("exit=0"),
        once=server(project, 1, restart="no"),
        blip=server(project, 1),
        restarted=server(project, 1),
        slow=project.agent("if=slow:gate=go", "tcp=8000", heartbeat_timeout="1s", **TCP),
    )
    project.deploy()
    daemon = start_daemon(project)
    wait_for_events(project, daemon, "replica", 4, state="ready")
    old = {it.labels["readyup.service"]: it for it in project.containers()}

    project.open_gate("slow")
    old.pop("slow").kill()
    daemon.wait_for_event("replica", service="slow", state="starting")
    old["slow"] = project.container("slow")
    old.pop("job").remove()
    old["once"].kill()
    old["restarted"].restart()
    old["blip"].state.run.ports = set()
    daemon.wait_for_event("replica", service="blip", state="unready")
    old["blip"].state.run.ports = {8000}
    for service in ("blip", "restarted"):
        wait_for_events(project, daemon, "replica", 2, service=service, state="ready")
    daemon.wait_for_line("It is not restarted, as configured in the Compose file")
    project.pass_time(ENOUGH)
    project.open_gate("go")
    wait_for_events(project, daemon, "replica", 2, service="slow", state="ready")

    assert ids(project) == {it.id for it in old.values()}
    assert [project.container(name).status for name in ("once", "seed")] == ["exited"] * 2
    assert sorted(it["service"] for it in stop(daemon).events("failure")) == ["once", "slow"]

    daemon = start_daemon(project)
    project.pass_time(ENOUGH)
    assert daemon.so_far().events("failure") == daemon.so_far().events("refilled") == []


def test_a_crash_loop_backs_off_counts_each_run_once_and_recovers(project):
    steps = "if=crash:print=error: no database", "if=crash:exit=7", "tcp=8000"
    project.compose(api=project.agent(*steps, **TCP))
    project.deploy()
    daemon = start_daemon(project, "--max-backoff", "2s", "--stable-after", "1s")
    cause = "it exited with code 7: error: no database"

    with project.watching() as events:
        project.open_gate("crash")
        project.container("api").state.run.do_print("error: no database")
        project.world.machines[0].engine.end(project.container("api").state, 7)
        wait_for_events(project, daemon, "failure", 5)
        project.close_gate("crash")
        recovery = daemon.wait_for_event("recovered")

    failures, [loop] = daemon.so_far().events("failure"), daemon.so_far().events("crash_loop")
    assert {(it["exit_code"], it["cause"]) for it in failures} == {(7, cause)}
    assert recovery["failures"] == len(failures) == events.count(("die", "api"))
    assert (loop["service"], loop["cause"]) == ("api", cause)
    assert "in a row; next try in" in daemon.so_far().stdout
    assert daemon.wait_for_line("(Replacing it|next try)")[1] == "Replacing it"
    api = project.container("api")
    assert policy_of(api) == "no"

    api.kill()
    wait_for_replacement(project, daemon, api)
    assert "SIGKILL. Replacing it." in daemon.so_far().stdout, "the failure count was reset"


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--listen", "localhost"),
        ("--listen", "70000"),
        ("--listen", "::1"),
        ("--max-backoff", "0"),
        ("--stable-after", "soon"),
    ],
)
def test_a_bad_option_is_named_in_the_error(project, flag, value):
    assert flag in project.run("daemon", "-p", project.name, flag, value, code=2).stderr
