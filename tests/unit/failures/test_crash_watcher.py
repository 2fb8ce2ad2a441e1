"""Which errors of a starting replica are shown, and how often."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.observation import Evidence
from readyup.supervisor.reconcile import crash_watcher
from readyup.supervisor.reconcile.crash_watcher import CrashWatcher

RUNNING = Replica("id", "shop-api-1", "api", 1, state="running", run="first")


def crash(error):
    return ["Traceback (most recent call last):", '  File "/app/a.py", line 2, in f', error]


class Watched:
    """A watcher whose clock and log the test sets, and whose reads happen at once."""

    def __init__(self, monkeypatch):
        self.now, self.log, self.reads, self.warnings = 0.0, [], 0, []
        monkeypatch.setattr(crash_watcher.clock, "monotonic", lambda: self.now)
        monkeypatch.setattr(crash_watcher.Workers, "spawn", lambda _, name, work: work())
        self._watcher = CrashWatcher(self, self.warnings.append)

    def recent_log(self, replica, lines):
        self.reads += 1
        return list(self.log)

    def run(self, seconds, state="starting", replica=RUNNING, **details):
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            slot = SlotState(Service("api"), replica.place, replica, Condition(state, **details))
            self._watcher.update([slot])


@pytest.fixture
def watched(monkeypatch):
    return Watched(monkeypatch)


def test_a_crash_is_shown_once_with_its_source_line(watched):
    watched.run(2)
    watched.log += crash("KeyError: 'topic'")
    watched.run(1)
    shown = list(watched.warnings)
    watched.log += crash("KeyError: 'topic'")
    watched.run(60)

    text = "shop-api-1 is still running, but has logged an error: KeyError: 'topic' (/app/a.py:2)"
    assert shown == watched.warnings == [text]


def test_a_program_that_exits_after_its_error_gets_no_warning(watched):
    watched.log += crash("KeyError: 'topic'")
    watched.run(0.9)
    watched.run(5, "failed", replace(RUNNING, state="exited"))

    assert (watched.reads, watched.warnings) == (1, [])


def test_a_single_message_is_not_a_crash(watched):
    watched.log += ["ERROR: telemetry is off"]
    watched.run(5)

    assert watched.reads
    assert watched.warnings == []


def test_the_log_of_a_replica_that_is_soon_ready_is_never_read(watched):
    watched.run(0.6)
    watched.run(60, "ready")

    assert watched.reads == 0


def test_the_number_of_warnings_is_bounded(watched):
    for name in "abcdefgh":
        watched.log += crash(f"KeyError: '{name}'")
        watched.run(5)

    assert len(watched.warnings) == 3


@pytest.mark.parametrize(
    ("started", "details", "warnings"),
    [
        pytest.param(0, {"awaits_start": True}, 0, id="about to be restarted"),
        pytest.param(-60, {}, 0, id="not probed yet"),
        pytest.param(-60, {"evidence": Evidence("first", pending=True)}, 0, id="being probed"),
        pytest.param(-60, {"evidence": Evidence("first")}, 1, id="has never been ready"),
    ],
)
def test_an_earlier_run_is_warned_of_only_if_it_is_still_starting(
    watched, started, details, warnings
):
    watched.log += crash("KeyError: 'topic'")

    watched.run(5, replica=replace(RUNNING, started=started), **details)

    assert len(watched.warnings) == warnings
