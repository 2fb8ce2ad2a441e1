"""Tests that tasks do not get stuck when a worker, the daemon or the store fails."""

import fcntl
import json
import signal
from datetime import UTC, datetime

import pytest

import readyup
from support import NEVER, wait_for
from support.tasks import wait_for_state, wait_for_worker


def test_a_restarted_worker_registers_again_and_its_task_is_retried_at_once(project, deployed):
    # The lease never expires and no daemon runs, so only the restart can requeue the task.
    app = deployed(index=project.handler(heartbeat_timeout=NEVER))
    task = app.submit("index", {"gate": "go"})
    container = wait_for_worker(project, task)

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
    container = wait_for_worker(project, task)

    # A paused worker could still resume its work, even after its lease has expired.
    container.pause()
    project.run("task", "cancel", task.id, "--reason", "the user left")
    queue = app._tasks.client._queues.layout().queues["index"]
    wait_for(lambda: queue.load().running == 0)
    assert project.task(task.id)["state"] == "cancelling"

    container.remove(force=True)
    shown = project.task(task.id)
    assert (shown["state"], shown["reason"]) == ("cancelled", "the user left")
    assert shown["note"] == f"its owner {container.name} was lost: its container is gone"
    with pytest.raises(readyup.TaskError, match="was cancelled: the user left; its owner"):
        task.result()

    next_task = app.submit("index", {"echo": 1})
    assert "index has no running replica" in next_task.warning
    daemon()
    assert next_task.result(60)["echo"] == 1


def test_a_result_is_recorded_even_if_the_daemon_never_saw_the_task_start(
    project, deployed, daemon
):
    app = deployed(index=project.handler("echo", replicas=2))
    frozen = daemon()
    frozen.command.signal(signal.SIGSTOP)

    tasks = [app.submit("index", number) for number in range(200)]

    assert [task.result(60) for task in tasks] == list(range(200))
    frozen.command.signal(signal.SIGCONT)
    frozen.wait_for_passes()
    assert {(it.state, it.attempts) for it in app.tasks()} == {("succeeded", 1)}
    assert frozen.events("failure") == []


def test_ephemeral_workers_are_new_for_each_task_never_stall_and_keep_a_failures_log(
    project, deployed, daemon
):
    tasks = {"ephemeral": True, "max_attempts": 2}
    app = deployed(index=project.handler(tasks=tasks, heartbeat_timeout=NEVER, restart="always"))
    first = app.submit("index", {"gate": "first"})
    second = project.run("task", "submit", "index", "{}")
    assert "until `readyup daemon` runs" in second.stderr
    project.open_gate("first")
    results = [first.result(60)]
    watcher = daemon()
    results.append(app.task(second.stdout.strip()).result(60))

    vanishing = app.submit("index", {"gate": "go"})
    wait_for_worker(project, vanishing).remove(force=True)
    wait_for_state(vanishing, "running", attempts=2)
    project.open_gate("go")
    results.append(vanishing.result(60))
    failing = app.submit("index", {"fail": 9, "print": "words of its own"})
    assert failing.wait(60).state == "failed"

    assert len({it["replica"] for it in results} | {failing.info().replica}) == 4
    watcher.wait_for_events("failure", 2)
    report = project.run("why", "--json").json()["failures"][0]
    assert report["replica"] == failing.info().replica
    assert f"began {failing.id} words of its own" in report["log"]
    assert report["cause"].startswith("ValueError: attempt 2 went wrong")
    assert watcher.events("crash_loop") == []
    assert app.submit("index", {}).result(60)["attempt"] == 1


def test_a_deploy_replaces_used_ephemeral_replicas_and_ignores_their_failed_tasks(
    project, deployed
):
    app = deployed(index=project.handler(tasks={"ephemeral": True, "max_attempts": 1}))
    tasks = [app.submit("index", {"fail": 9, "print": f"number {n}"}) for n in range(2)]
    assert tasks[0].wait(60).state == "failed"
    wait_for(lambda: project.container("index").status == "exited")

    project.deploy()

    assert tasks[1].wait(60).replica != tasks[0].info().replica
    assert "number 0" in project.run("why").stdout


def test_the_tasks_of_dead_workers_are_requeued_and_a_late_result_is_refused(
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
    paused = wait_for_worker(project, task)
    paused.pause()
    second = wait_for_state(task, "running", attempts=2)
    project.open_gate("go")
    assert task.result(60)["replica"] == second.replica != paused.name

    paused.unpause()

    wait_for(lambda: b"is discarded" in paused.logs(), what="the late result")
    assert (task.result()["replica"], task.info().attempts) == (second.replica, 2)

    watcher = daemon()
    task = app.submit("behind", {"gate": "later"})
    killed = wait_for_worker(project, task)
    # Removing the container would requeue its task too, so the lock keeps the daemon from that.
    with next(project.state_dir.rglob("lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        killed.kill()
        watcher.wait_for_line(f"Took 1 task back from {killed.name}")
    project.open_gate("later")
    assert task.result(60)["attempt"] == 2
    for info in app.tasks():
        assert abs((datetime.now(UTC) - datetime.fromisoformat(info.ended)).total_seconds()) < 300


def test_accepted_tasks_survive_the_loss_of_the_store_and_every_client_reconnects(
    project, deployed, daemon, monkeypatch
):
    app = deployed(index=project.handler(heartbeat_timeout="5s"))
    held, waiting = app.submit("index", {"gate": "go"}), app.submit("index", {"echo": 2})
    container = wait_for_worker(project, held)
    command = project.start("task", "submit", "index", '{"echo": 3}', "--wait", "--id", "cli")
    wait_for(lambda: len(app.tasks()) == 3)
    store = project.container("readyup-store")

    store.remove(force=True)
    with monkeypatch.context() as patch:
        patch.setattr(
            "readyup.supervisor.operations.tasks.queues.TaskQueues.with_retry.__defaults__", (0,)
        )
        with pytest.raises(readyup.UnavailableError, match="submit it again with the id"):
            app.submit("index", {})
        with pytest.raises(readyup.UnavailableError, match="the store is not running"):
            held.info()  # It does not go back to the old address.
    daemon().wait_for_replacement(store)
    project.open_gate("go")

    assert (held.result(60)["attempt"], waiting.result(60)["echo"]) == (1, 2)
    assert json.loads(command.wait().expect(0).stdout)["echo"] == 3
    assert project.container("index").id == container.id
