"""Tests what the daemon adds to probes, so that a clock or a slow link fails no healthy replica."""

from types import SimpleNamespace

import pytest

from readyup.supervisor.daemon.stalls import StallDetector
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.probes.base import Result, Target
from readyup.supervisor.probes.recheck import Recheck, confirm_unhealthy
from readyup.supervisor.probes.status import StatusProbe
from readyup.supervisor.store.client import StatusReport
from readyup.supervisor.util import clock

REPLICA = Replica("a", "a", "web", 1, state="running", run="1", health="unhealthy")


class ManualClock(clock.Clock):
    """A clock that moves only when a test moves it. It starts no thread."""

    seconds, offset = 1000.0, 0.0

    def monotonic(self):
        return self.seconds

    def now(self):
        return self.seconds + self.offset

    def spawn(self, name, work, *arguments):
        pass


@pytest.fixture
def time():
    with clock.using(manual := ManualClock()):
        yield manual


@pytest.mark.parametrize(
    ("seconds", "offset", "is_stall"),
    [(0.3, 0, False), (5, 0, True), (0.3, 3600, True), (0.3, -3600, False)],
    ids=["a tick", "SIGSTOP", "a machine's sleep", "a step back"],
)
def test_a_stall_is_noticed_on_either_clock(time, seconds, offset, is_stall):
    detector = StallDetector()
    time.seconds += seconds
    time.offset += offset
    assert (detector.watching_since() >= time.seconds) == is_stall


def test_a_new_heartbeat_is_fresh_whatever_the_stores_clock_says(time):
    reads = iter([[StatusReport(f"{age}-0", "healthy", "", age)] for age in (0, 600)] + [[]])
    store = SimpleNamespace(reports=lambda *_, **__: next(reads))
    probe, target, results = StatusProbe(15), Target(REPLICA, None, store), []
    for pause in 0, 3, 15:
        time.seconds += pause
        results.append(probe.check(target).ok)
    assert results == [True, True, False]


@pytest.mark.parametrize(
    ("attempt", "round_trip", "ok"),
    [(5, 0.01, False), (1, 0.3, False), (0.1, 2, False), (1, 2, None), (5, None, None)],
    ids=["hung", "far away", "refused", "a slow link", "no link"],
)
def test_a_timeout_is_unknown_only_if_the_link_explains_it(time, attempt, round_trip, ok):
    def ping(replica):
        if round_trip is None:
            raise UnavailableError("no answer")
        time.seconds += round_trip

    target = Target(REPLICA, None, None)
    assert Recheck(ping, {}).unless_link_is_slow(target, Result(False), attempt).ok is ok


@pytest.mark.parametrize(("code", "ok"), [(0, True), (1, False), (None, False)])
def test_the_engines_unhealthy_is_confirmed_by_running_the_check(code, ok):
    containers = SimpleNamespace(exec=lambda *_, **__: SimpleNamespace(exit_code=code))
    target = Target(REPLICA, containers, None, proven=True)
    assert confirm_unhealthy(target, Result(False, terminal="unhealthy")).ok is ok
