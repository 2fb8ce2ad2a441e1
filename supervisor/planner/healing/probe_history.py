"""Adds up how long the daemon has seen each run pass or fail its probes.

Only the time between two attempts counts, and only if the daemon was watching. Time alone never
makes a failure longer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from readyup.supervisor.planner.observation import Attempt, Evidence

# The largest shares of a time limit that the first failed attempt, and each later one, can use up.
# One attempt is therefore never enough, and neither is one that hangs after a quick miss.
_FIRST_SHARE, _LATER_SHARE = 0.5, 0.7


@dataclass(frozen=True)
class FailingStreak:
    """Consecutive failed attempts."""

    # `Evidence.failing_since`, which identifies the streak.
    key: float
    # When its first attempt ended.
    noticed_at: float
    seconds: float


@dataclass(frozen=True)
class ProbeHistory:
    """What the daemon has seen of one run's probes."""

    run: str
    first_seen: float
    # The last attempt that was counted.
    attempt: Attempt | None = None
    # At most one of these is set.
    failing: FailingStreak | None = None
    passing_for: float | None = None

    def with_evidence(
        self, evidence: Evidence, attempt: Attempt, watching_since: float, limit: float
    ) -> ProbeHistory:
        """Return the history with this attempt counted. `limit` is how long the run may fail."""
        last = self.attempt
        if last and attempt.ended <= last.ended:
            return self
        elapsed = max(attempt.ended - max(last.ended, watching_since), 0) if last else 0.0
        if evidence.passing and not attempt.is_doubtful:
            passing_for = 0.0 if self.passing_for is None else self.passing_for + elapsed
            if last is None and attempt.was_ready:
                passing_for = math.inf
            return replace(self, attempt=attempt, failing=None, passing_for=passing_for)
        if evidence.passing is not False:
            # A starting run keeps the time that it has used.
            failing = self.failing if evidence.ready_at is None else None
            return replace(self, attempt=attempt, failing=failing, passing_for=None)
        if attempt.began < watching_since:
            return replace(self, passing_for=None)
        streak = self.failing
        if streak and (evidence.ready_at is None or streak.key == evidence.failing_since):
            seconds = streak.seconds + min(elapsed, limit * _LATER_SHARE)
        else:
            seconds = min(attempt.ended - attempt.began, limit * _FIRST_SHARE)
            streak = FailingStreak(evidence.failing_since, attempt.ended, 0.0)
        if attempt.silent_since is not None:
            seconds = max(seconds, attempt.ended - max(attempt.silent_since, watching_since))
        failing = replace(streak, seconds=seconds)
        return replace(self, attempt=attempt, failing=failing, passing_for=None)
