"""The verdict of a canary, on plain counts and on seeded simulations."""

import math

import pytest

from readyup.supervisor.model.settings import CanarySettings
from readyup.supervisor.planner.canary import verdict
from readyup.supervisor.planner.canary.verdict import Counts, advance, begin
from support.canaries import measure

TIMEOUT = CanarySettings({}).timeout


def of(failed, finished, unfinished=0):
    return Counts(finished - failed, failed, unfinished)


def after(*looks, **settings):
    """Return the canary after these looks, each of which is (seconds, new, old)."""
    canary = begin(CanarySettings(settings), 0.0)
    for now, new, old in looks:
        canary = advance(canary, new, old, now)
    return canary


@pytest.mark.parametrize(
    ("new", "old", "outcome"),
    [
        (of(0, 49), of(0, 450), "running"),
        (of(0, 50), of(0, 450), "passed"),
        (of(1, 50), of(0, 450), "passed"),
        (of(2, 50), of(0, 450), "running"),
        (of(2, 150), of(0, 1350), "passed"),
        (of(4, 50), of(0, 450), "worse"),
        (of(1, 1), of(0, 9), "running"),
        (of(3, 3), of(0, 27), "worse"),
        (of(5, 5), of(0, 45), "worse"),
        (of(12, 50), of(90, 450), "passed"),
        (of(5, 5), of(9, 45), "worse"),
        (of(50, 50), of(450, 450), "passed"),
        (of(10_200, 1_000_000), of(90_000, 9_000_000), "passed"),
    ],
    ids=str,
)
def test_the_failures_are_compared(new, old, outcome):
    assert after((1, new, old)).outcome == outcome


def test_the_chance_is_that_of_fishers_exact_test():
    exact = sum(math.comb(12, k) * math.comb(108, 20 - k) for k in range(5, 13))
    assert verdict._chance(of(5, 20), of(7, 100)) == pytest.approx(exact / math.comb(120, 20), 1e-5)


def test_a_release_that_fails_everything_does_not_pass_however_few_requests_are_wanted():
    first = (1, of(1, 1), of(0, 9))
    assert after(first, requests=1).outcome == "running"
    assert after(first, (2, of(3, 3), of(0, 27)), requests=1).outcome == "worse"


@pytest.mark.parametrize(
    ("new", "before_timeout", "at_timeout"),
    [
        (of(0, 50), "passed", "passed"),
        (of(5, 50), "running", "inconclusive"),
        (of(50, 50), "running", "worse"),
        (of(5, 5), "running", "worse"),
    ],
    ids=str,
)
def test_old_replicas_with_no_traffic_are_no_baseline(new, before_timeout, at_timeout):
    assert after((1, new, of(0, 0))).outcome == before_timeout
    assert after((TIMEOUT, new, of(0, 0))).outcome == at_timeout


@pytest.mark.parametrize(("setting", "has_failed"), [("promote", False), ("fail", True)])
@pytest.mark.parametrize("new", [of(0, 0), of(0, 49), of(1, 3)], ids=str)
def test_too_little_traffic_is_inconclusive_and_follows_the_setting(new, setting, has_failed):
    canary = after((TIMEOUT, new, of(0, 20)), inconclusive=setting)
    assert (canary.outcome, canary.has_failed) == ("inconclusive", has_failed)


def test_an_outcome_is_final():
    assert after((1, of(5, 5), of(0, 45)), (2, of(5, 500), of(50, 450))).outcome == "worse"


@pytest.mark.parametrize("new", [of(0, 0, 8), of(0, 60, 40)], ids=["all", "some"])
def test_requests_that_hang_fail_it_long_before_the_timeout(new):
    old = of(0, 900, 1)
    assert after((1, new, old), (59, new, old)).outcome == "running"
    assert after((1, new, old), (61, new, old)).outcome == "hung"


def test_a_slow_first_minute_is_not_a_hang():
    looks = [(1, of(0, 0, 8), of(0, 72)), (50, of(0, 40, 1), of(0, 360, 2))]
    assert after(*looks, (70, of(0, 50, 1), of(0, 450, 3))).outcome == "passed"


@pytest.mark.parametrize("old", [of(0, 0), of(0, 9)], ids=str)
def test_one_task_that_never_ends_is_not_promoted(old):
    assert after((1, of(0, 0, 1), old), (TIMEOUT, of(0, 0, 1), old)).outcome == "hung"


def test_work_that_lasts_long_on_both_revisions_is_not_a_hang():
    looks = [(now, of(0, 0, 2), of(0, 1, 17)) for now in (1, 300, TIMEOUT)]
    assert after(*looks).outcome == "inconclusive"


@pytest.mark.parametrize("rate", [0.01, 0.2, 0.5])
def test_false_alarms_are_rare_although_it_looks_after_every_request(rate):
    assert measure({}, (rate, rate), 400)[0] <= 0.02


@pytest.mark.parametrize(
    ("rates", "detected", "within"),
    [((0, 1), 1, 3), ((0, 0.2), 0.99, 16), ((0, 0.1), 0.9, 35), ((0.2, 0.5), 0.95, 30)],
    ids=str,
)
def test_a_worse_release_is_detected_early(rates, detected, within):
    share, median = measure({}, rates, 300)
    assert share >= detected
    assert median <= within
