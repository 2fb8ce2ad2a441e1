"""Tests that an isolated deployment is removed however its process ends, and no other is."""

import os
import signal
import sys
import threading

import pytest

import readyup
from readyup.interrupts import run_to_completion
from support import NEVER, isolated, wait_for

OWNER_SCRIPT = """
    import os, signal, sys, time, readyup
    os.setsid()
    with readyup.deploy(isolate=True) as app:
        if os.fork() == 0:
            sys.exit()  # A child that leaves the block must not remove the app.
        os.wait()
        app.wait()
        child = os.fork() if "fork" in sys.argv else -1
        if child == 0:
            os.setsid()
            time.sleep(300)
            os._exit(0)
        print("deployed", app.name, child, flush=True)
        time.sleep(300)
"""


@pytest.fixture
def unrelated_app(project, new_project):
    """A running app that shares the state directory, and must still be ready at the end."""
    other = new_project()
    other.state_dir = project.state_dir
    other.compose(api=other.agent(settle=0))
    with readyup.deploy(directory=other.dir, isolate=True) as app:
        yield app
        assert app.status().ready
    assert isolated.leftovers(other) == []


def test_an_app_is_removed_after_sigkill_of_its_owner_even_if_its_reaper_is_killed_too(
    project, script, unrelated_app
):
    project.write("data/seed", "")
    ignores_sigterm = project.shell(
        "trap '' TERM; while :; do sleep 1; done", stop_grace_period="1h"
    )
    project.compose(
        {"volumes": {"db": {}}},
        api=ignores_sigterm | {"volumes": ["./data:/data", "db:/db"], "x-readyup": {"settle": 0}},
    )

    owner = script(OWNER_SCRIPT, "fork")
    child = int(owner.wait_for_line(r"deployed \S+ (\d+)\n")[1])
    try:
        os.killpg(owner.process.pid, signal.SIGKILL)
        wait_for(lambda: not isolated.leftovers(project), 60)
    finally:
        os.kill(child, signal.SIGKILL)

    owner = script(OWNER_SCRIPT)
    name = owner.wait_for_line(r"deployed (\S+) ")[1]
    [reaper] = isolated.reapers(project)
    os.kill(reaper, signal.SIGKILL)
    quick = {"name": "sweeper", "services": {"job": project.shell("true")}}
    readyup.deploy(quick, name=project.name, isolate=True).down()
    assert isolated.names(project) == [name], "its owner is still running"
    owner.kill()
    (project.state_dir / "runs" / f"{project.name}-unsigned").mkdir()
    readyup.deploy(quick, name=project.name, isolate=True).down()
    assert isolated.leftovers(project) == []


def test_an_app_that_is_never_closed_is_removed_when_its_program_exits(project, script):
    project.compose(api=project.agent(settle=0))
    result = script("import readyup; readyup.deploy(isolate=True)").wait().expect(0)
    assert result.output == ""
    wait_for(lambda: not isolated.leftovers(project), 60)


def test_a_signal_or_timeout_during_pytest_setup_leaves_nothing(project, unrelated_app):
    # It stops slowly, so that a second signal arrives during the teardown.
    slow = "trap 'sleep 0.7; exit' TERM; echo up; sleep 1h & wait"
    project.compose(api=project.shell(slow, ready={"tcp": 8000}, timeout=NEVER))
    project.write("test_it.py", "def test_it(readyup_app): pass")

    def interrupted(number, *, again=False):
        run = project.spawn(sys.executable, "-m", "pytest", "--timeout=250", "test_it.py")
        wait_for(lambda: [c for c in isolated.containers(project) if c["State"] == "running"], 90)
        run.signal(number)
        if again:
            wait_for(lambda: not isolated.containers(project) or run.signal(number), 60)
        return run.wait()

    assert "KeyboardInterrupt" in interrupted(signal.SIGINT).expect(2).stdout
    assert isolated.leftovers(project) == []
    assert "KeyboardInterrupt" in interrupted(signal.SIGINT, again=True).output
    assert isolated.leftovers(project) == []
    # pytest-timeout uses SIGALRM for its timeouts.
    assert "Timeout" in interrupted(signal.SIGALRM).expect(1).stdout
    assert isolated.leftovers(project) == []
    interrupted(signal.SIGTERM).expect(-signal.SIGTERM)
    wait_for(lambda: not isolated.leftovers(project), 60)


def test_a_result_that_comes_after_an_interrupt_is_undone():
    cancel, undone = threading.Event(), []

    def work():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        assert cancel.wait(30)
        return "made"

    def undo(result):
        undone.append(result)
        raise readyup.IncompleteError("a network is left")

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt, match="a network is left"):
            run_to_completion(work, cancel, undo)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert undone == ["made"]
