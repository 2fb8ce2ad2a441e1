"""The ways in which runner fleets stall, on real containers."""

import json
import signal
from datetime import UTC, datetime

import pytest

import readyup
from support import NEVER, wait_for
from support.tasks import owner, reaches


def test_a_restarted_runner_registers_again_and_its_task_does_not_wait(project, deployed):
    # Neither a lease nor a daemon comes to the rescue here.
    app = deployed(index=project.handler(heartbeat_timeout=NEVER))
    task = app.submit("index", {"gate": "go"})
    container = owner(project, task)

    container.kill()
    container.start()

    wait_for(lambda: container.logs().count(b"began") == 2, what="the second attempt")
    project.open_gate("go")
    assert task.result(60)["attempt"] == 2
    assert task.info().replica == container.name


def test_a_task_that_is_cancelled_while_its_owner_is_dead_ends_and_frees_its_slot(
    project, deployed, daemon
):
    app = deployed(index=project.handler(heartbeat_timeout="3s"))
    task = app.submit("index", {"gate": "never"})
    container = owner(project, task)

    # Frozen, its work is not over, however long its lease has been.
    container.pause()
    project.run("task", "cancel", task.id, "--reason", "the user left")
    queue = app._tasks.desk._layout().queues["index"]
    wait_for(lambda: queue.load().running == 0)
    assert project.task(task.id)["state"] == "cancelling"

    container.remove(force=True)
    shown = project.task(task.id)
    assert (shown["state"], shown["reason"]) == ("cancelled", "the user left")
    assert shown["note"] == f"its owner {container.name} was lost: its container is gone"
    with pytest.raises(readyup.TaskError, match="was cancelled: the user left; its owner"):
        task.result()

    following = app.submit("index", {"echo": 1})
    assert "index has no running replica" in following.warning
    daemon()
    assert following.result(60)["echo"] == 1


def test_a_result_stands_though_the_supervisor_has_not_seen_the_assignment(
    project, deployed, daemon
):
    app = deployed(index=project.handler("echo", replicas=2))
    frozen = daemon()
    frozen.command.signal(signal.SIGSTOP)

    tasks = [app.submit("index", number) for number in range(200)]

    assert [task.result(60) for task in tasks] == list(range(200))
    frozen.command.signal(signal.SIGCONT)
    frozen.passes()
    assert {(it.state, it.attempts) for it in app.tasks()} == {("succeeded", 1)}
    assert frozen.events("failure") == []


def test_one_shot_runners_are_fresh_never_stall_and_a_failed_ones_log_is_kept(
    project, deployed, daemon
):
    tasks = {"ephemeral": True, "max_attempts": 2}
    app = deployed(index=project.handler(tasks=tasks, heartbeat_timeout=NEVER, restart="always"))
    first, second = app.submit("index", {}), project.run("task", "submit", "index", "{}")
    assert "until `readyup daemon` runs" in second.stderr or "Nothing would" in second.stderr
    results = [first.result(60)]
    watching = daemon()
    results.append(app.task(second.stdout.strip()).result(60))

    vanishing = app.submit("index", {"gate": "go"})
    owner(project, vanishing).remove(force=True)
    reaches(vanishing, "running", attempts=2)
    project.open_gate("go")
    results.append(vanishing.result(60))
    failing = app.submit("index", {"fail": 9, "print": "words of its own"})
    assert failing.wait(60).state == "failed"

    assert len({it["replica"] for it in results} | {failing.info().replica}) == 4
    watching.awaits("failure", 2)
    report = project.run("why", "--json").json()["failures"][0]
    assert report["replica"] == failing.info().replica
    assert f"began {failing.id} words of its own" in report["log"]
    assert report["cause"].startswith("ValueError: attempt 2 went wrong")
    assert watching.events("crash_loop") == []
    assert app.submit("index", {}).result(60)["attempt"] == 1


def test_a_deploy_replaces_spent_replicas_and_is_not_failed_by_their_tasks(project, deployed):
    app = deployed(index=project.handler(tasks={"ephemeral": True, "max_attempts": 1}))
    tasks = [app.submit("index", {"fail": 9, "print": f"number {n}"}) for n in range(2)]
    assert tasks[0].wait(60).state == "failed"
    wait_for(lambda: project.container("index").status == "exited")

    project.deploy()

    assert tasks[1].wait(60).replica != tasks[0].info().replica
    assert "number 0" in project.run("why").stdout


def test_the_daemon_takes_tasks_from_the_dead_and_a_late_result_is_refused(
    project, deployed, daemon
):
    """The clocks are ten minutes off, one service's ahead and the other's behind."""
    skew = "import os, time\nreal = time.time\ntime.time = lambda: real() + int(os.environ['SKEW'])"
    project.write("agent/clock/sitecustomize.py", skew)

    def skewed(seconds, **keys):
        return project.handler(environment={"PYTHONPATH": "/agent/clock", "SKEW": seconds}, **keys)

    app = deployed(
        ahead=skewed(600, replicas=2, heartbeat_timeout="3s"),
        behind=skewed(-600, heartbeat_timeout=NEVER),
    )
    task = app.submit("ahead", {"gate": "go", "deaf": True})
    sleeper = owner(project, task)
    sleeper.pause()
    second = reaches(task, "running", attempts=2)
    project.open_gate("go")
    assert task.result(60)["replica"] == second.replica != sleeper.name

    sleeper.unpause()

    wait_for(lambda: b"its outcome is dropped" in sleeper.logs(), what="the late result")
    assert (task.result()["replica"], task.info().attempts) == (second.replica, 2)

    watching = daemon()
    task = app.submit("behind", {"gate": "later"})
    victim = owner(project, task)
    victim.kill()
    watching.says(f"Took 1 task back from {victim.name}")
    project.open_gate("later")
    assert task.result(60)["attempt"] == 2
    for info in app.tasks():
        assert abs((datetime.now(UTC) - datetime.fromisoformat(info.ended)).total_seconds()) < 300


def test_accepted_tasks_outlive_the_store_and_every_client_comes_back(
    project, deployed, daemon, monkeypatch
):
    app = deployed(index=project.handler(heartbeat_timeout="5s"))
    held, waiting = app.submit("index", {"gate": "go"}), app.submit("index", {"echo": 2})
    container = owner(project, held)
    command = project.start("task", "submit", "index", '{"echo": 3}', "--wait", "--id", "cli")
    wait_for(lambda: len(app.tasks()) == 3)
    store = project.container("readyup-store")

    store.remove(force=True)
    with monkeypatch.context() as patch:
        patch.setattr(
            "readyup.supervisor.operations.task_client.Desk._patiently.__defaults__", (0,)
        )
        with pytest.raises(readyup.UnavailableError, match="submit it again under the id"):
            app.submit("index", {})
        with pytest.raises(readyup.UnavailableError, match="the store is not running"):
            held.info()  # It does not go back to the old address.
    daemon().replaces(store)
    project.open_gate("go")

    assert (held.result(60)["attempt"], waiting.result(60)["echo"]) == (1, 2)
    assert json.loads(command.wait().expect(0).stdout)["echo"] == 3
    assert project.container("index").id == container.id
