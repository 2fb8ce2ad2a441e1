"""Tests of `retry`, and of the wait for the project's lock, on a clock that only sleeps move."""

import threading
from types import SimpleNamespace

import pytest

from readyup import Interrupted, LockedError
from readyup.supervisor.state.lock import locked
from readyup.supervisor.util import clock
from readyup.supervisor.util.retry import retry


class ManualClock(clock.Clock):
    """Records each sleep, and advances by it."""

    def __init__(self):
        self.sleeps, self._elapsed = [], 0

    def monotonic(self):
        return self._elapsed

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self._elapsed += seconds


@pytest.fixture
def sleeps():
    with clock.using(manual := ManualClock()):
        yield manual.sleeps


def failing(*errors):
    remaining = list(errors)

    def work():
        if remaining:
            raise remaining.pop(0)
        return "done"

    return work


def test_the_pause_doubles_up_to_its_limit_until_the_call_succeeds(sleeps):
    work = failing(*[OSError()] * 4)

    assert retry(work, on=OSError, timeout=60, pause=1, max_pause=5) == "done"
    assert sleeps == [1, 2, 4, 5]


def test_the_last_error_is_raised_after_the_timeout(sleeps):
    with pytest.raises(OSError, match="3"):
        retry(failing(*map(OSError, "012345")), on=OSError, timeout=3, pause=1)
    assert sleeps == [1, 1, 1]


@pytest.mark.parametrize("error", [ValueError("final"), OSError("final")])
def test_any_other_error_is_raised_at_once(sleeps, error):
    with pytest.raises(type(error)):
        retry(failing(error), on=OSError, when=lambda it: str(it) != "final", timeout=9, pause=1)
    assert sleeps == []


def test_an_interrupt_ends_the_retries(sleeps):
    (cancel := threading.Event()).set()

    with pytest.raises(OSError, match="first"):
        retry(failing(OSError("first")), on=OSError, timeout=60, pause=1, cancel=cancel)


@pytest.mark.parametrize(
    ("holder", "interrupted", "error", "seconds"),
    [
        (None, False, LockedError, 30),
        (None, True, Interrupted, 0),
        ("", False, LockedError, 0.5),
        ("readyup deploy (pid 1)", False, LockedError, 0),
        ("readyup cp (pid 1)", False, LockedError, 600),
    ],
    ids=["looks free", "looks free, interrupted", "unsigned", "held", "held by a copy"],
)
def test_the_wait_for_a_lock_that_cannot_be_taken_ends(sleeps, holder, interrupted, error, seconds):
    lock = SimpleNamespace(take=lambda _: False, holder=lambda: holder, release=lambda: None)
    storage = SimpleNamespace(lock=lambda name: lock)
    cancel = SimpleNamespace(wait=lambda pause: clock.sleep(pause) or interrupted)

    with pytest.raises(error), locked(storage, "shop", "deploy", 0, lambda event: None, cancel):
        pass
    assert sum(sleeps) == pytest.approx(seconds, abs=0.05)
