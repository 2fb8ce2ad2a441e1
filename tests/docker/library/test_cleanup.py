"""However the process that deployed ends, nothing is left, and other runs are untouched."""

import os
import signal
import sys
import threading

import pytest

import readyup
from readyup.interrupts import shielded
from support import NEVER, isolated, wait_for

OWNER = """
    import os, signal, sys, time, readyup
    os.setsid()
    with readyup.deploy(isolate=True) as app:
        if os.fork() == 0:
            sys.exit()  # Leaves the block, which is not the child's to end.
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
def bystander(project, new_project):
    """A live run that shares the state directory, and must still be ready at the end."""
    other = new_project()
    other.state_dir = project.state_dir
    other.compose(api=other.agent(settle=0))
    with readyup.deploy(directory=other.dir, isolate=True) as app:
        yield app
        assert app.status().ready
    assert isolated.traces(other) == []


def test_sigkill_of_the_owners_group_and_of_its_reaper_too(project, script, bystander):
    project.write("data/seed", "")
    stubborn = project.shell("trap '' TERM; while :; do sleep 1; done", stop_grace_period="1h")
    project.compose(
        {"volumes": {"db": {}}},
        api=stubborn | {"volumes": ["./data:/data", "db:/db"], "x-readyup": {"settle": 0}},
    )

    owner = script(OWNER, "fork")
    child = int(owner.wait_for_line(r"deployed \S+ (\d+)\n")[1])
    try:
        os.killpg(owner.process.pid, signal.SIGKILL)
        wait_for(lambda: not isolated.traces(project), 60)
    finally:
        os.kill(child, signal.SIGKILL)

    owner = script(OWNER)
    name = owner.wait_for_line(r"deployed (\S+) ")[1]
    [reaper] = isolated.reapers(project)
    os.kill(reaper, signal.SIGKILL)
    quick = {"name": "sweeper", "services": {"job": project.shell("true")}}
    readyup.deploy(quick, name=project.name, isolate=True).down()
    assert isolated.names(project) == [name], "its owner lives"
    owner.kill()
    (project.state_dir / "runs" / f"{project.name}-unsigned").mkdir()
    readyup.deploy(quick, name=project.name, isolate=True).down()
    assert isolated.traces(project) == []


def test_an_app_that_its_program_forgets_goes_with_it(project, script):
    project.compose(api=project.agent(settle=0))
    result = script("import readyup; readyup.deploy(isolate=True)").wait().expect(0)
    assert result.output == ""
    wait_for(lambda: not isolated.traces(project), 60)


def test_signals_and_timeouts_in_pytests_set_up(project, bystander):
    # It takes its time to stop, so that a second signal arrives during the teardown.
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
    assert isolated.traces(project) == []
    assert "KeyboardInterrupt" in interrupted(signal.SIGINT, again=True).output
    assert isolated.traces(project) == []
    # This is how pytest-timeout's timer goes off.
    assert "Timeout" in interrupted(signal.SIGALRM).expect(1).stdout
    assert isolated.traces(project) == []
    interrupted(signal.SIGTERM).expect(-signal.SIGTERM)
    wait_for(lambda: not isolated.traces(project), 60)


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
            shielded(work, cancel, undo)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert undone == ["made"]
