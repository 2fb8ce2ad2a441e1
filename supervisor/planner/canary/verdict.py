"""Judges a canary: whether the new replicas fail or hang more often than the old ones.

The comparison is Fisher's exact test, one-sided. It is repeated whenever the counts change, so its
threshold is strict, and falls as the counts grow. `bench/canary.py` measures the error rates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from readyup.supervisor.model.settings import CanarySettings

# `worse` and `hung` fail the deploy. `inconclusive` follows the setting of that name.
Outcome = Literal["running", "passed", "worse", "hung", "inconclusive"]

# Thresholds for the chance that equal revisions would differ this much. Below the first the canary
# fails at once, below the second it fails at its end, and below the third it runs for longer.
_CLEAR, _CLEAR_AT_END, _DOUBTFUL = 0.002, 0.005, 0.05
# A doubtful canary runs for this many times `requests`, and for at least `_MIN_EXTENDED`.
_EXTENSION, _MIN_EXTENDED = 3, 20
# The old replicas are a baseline once they have finished this many, or `requests` if that is fewer.
_BASELINE = 30
# Unfinished work counts as hung after this many seconds, or half of the timeout if that is less.
_PATIENCE = 60.0
# A single piece of work must also have taken this many times the old replicas' mean.
_SLOWER = 10


class Counts(NamedTuple):
    """The requests or tasks of one revision, since the canary began."""

    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0

    @property
    def finished(self) -> int:
        return self.succeeded + self.failed

    def plus(self, other: Counts) -> Counts:
        return Counts(*map(sum, zip(self, other, strict=True)))


@dataclass(frozen=True)
class Canary:
    """What is known about one service's canary. Times are on the monotonic clock."""

    settings: CanarySettings
    began: float
    updated: float
    # When the new replicas last finished something, or had nothing to do.
    progressed: float
    new: Counts
    old: Counts
    # The seconds that the old replicas have spent, summed over their requests or tasks.
    old_seconds: float = 0.0
    # Since when the new replicas have clearly had more failed or unfinished work than the old ones.
    behind_since: float | None = None
    outcome: Outcome = "running"

    @property
    def has_failed(self) -> bool:
        if self.outcome == "inconclusive":
            return self.settings.inconclusive == "fail"
        return self.outcome in ("worse", "hung")

    @property
    def has_baseline(self) -> bool:
        return self.old.finished >= min(self.settings.requests, _BASELINE)

    @property
    def wanted(self) -> int:
        """How many the new replicas must finish: `requests`, or more while there is doubt."""
        requests = self.settings.requests
        if self.new.finished >= requests and _is_doubtful(self):
            return max(_EXTENSION * requests, _MIN_EXTENDED)
        return requests


def begin(settings: CanarySettings, now: float) -> Canary:
    return Canary(settings, began=now, updated=now, progressed=now, new=Counts(), old=Counts())


def advance(canary: Canary, new: Counts, old: Counts, now: float) -> Canary:
    """Return the canary with the latest counts, and with the outcome that follows from them."""
    if canary.outcome != "running":
        return canary
    is_stuck = canary.new.unfinished and new.unfinished and new.finished == canary.new.finished
    behind_since = now if canary.behind_since is None else canary.behind_since
    canary = replace(
        canary,
        new=new,
        old=old,
        updated=now,
        progressed=canary.progressed if is_stuck else now,
        old_seconds=canary.old_seconds + old.unfinished * (now - canary.updated),
        behind_since=behind_since if _chance_with_unfinished(new, old) < _clear(new) else None,
    )
    return replace(canary, outcome=_outcome(canary))


def _outcome(canary: Canary) -> Outcome:
    new, old, settings, now = canary.new, canary.old, canary.settings, canary.updated
    chance = _chance(new, old)
    if chance < _clear(new):
        return "worse"
    patience = min(_PATIENCE, settings.timeout / 2)
    if canary.behind_since is not None and now - canary.behind_since >= patience:
        return "hung"
    is_over = now - canary.began >= settings.timeout
    # New replicas that fail nothing need no baseline.
    has_enough = new.finished >= canary.wanted and (canary.has_baseline or not new.failed)
    may_hang = bool(new.unfinished) and _chance_with_unfinished(new, old) < min(chance, _DOUBTFUL)
    if not (is_over or (has_enough and not may_hang)):
        return "running"
    if chance < _CLEAR_AT_END or (not canary.has_baseline and _mostly_fails(new, old)):
        return "worse"
    if has_enough and not may_hang:
        return "passed"
    old_mean = canary.old_seconds / max(old.finished, 1)
    is_stuck = now - canary.progressed >= max(patience, _SLOWER * old_mean)
    if is_stuck or (may_hang and _chance_with_unfinished(new, old) < _CLEAR_AT_END):
        return "hung"
    return "inconclusive"


def _is_doubtful(canary: Canary) -> bool:
    new, old = canary.new, canary.old
    # The test cannot tell much from one or two requests, even if all of them have failed.
    fails_mostly = 2 * new.failed > new.finished and 2 * old.failed <= old.finished
    return fails_mostly or _chance(new, old) < _DOUBTFUL


def _mostly_fails(new: Counts, old: Counts) -> bool:
    """Whether the new replicas clearly fail more than half, and the old ones are not known to."""
    ways = (_log_ways(new.finished, failed) for failed in range(new.failed, new.finished + 1))
    chance = sum(math.exp(it - new.finished * math.log(2)) for it in ways)
    return chance < _DOUBTFUL and 2 * old.failed <= old.finished


def _clear(new: Counts) -> float:
    """Return the threshold of one look. It falls, so that a long canary raises no more alarms."""
    return _CLEAR / max(math.log10(max(new.finished, 1)), 1) ** 2


def _chance_with_unfinished(new: Counts, old: Counts) -> float:
    return _chance(*(Counts(it.succeeded, it.failed + it.unfinished) for it in (new, old)))


def _chance(new: Counts, old: Counts) -> float:
    """Return the chance that equal revisions leave the new one at least this many of the failures.

    Return 1 if it does not fail more often than the old one.
    """
    if new.failed * old.finished <= old.failed * new.finished:
        return 1.0
    failed, succeeded = new.failed + old.failed, new.succeeded + old.succeeded
    all_ways, total = _log_ways(failed + succeeded, new.finished), 0.0
    for own in range(new.failed, min(failed, new.finished) + 1):
        ways = _log_ways(failed, own) + _log_ways(succeeded, new.finished - own)
        term = math.exp(ways - all_ways)
        total += term
        # Each further term is smaller than the one before it.
        if term <= total * 1e-6:
            break
    return total


def _log_ways(size: int, chosen: int) -> float:
    return math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)
