"""A slot's failures in a row, and the pause that they earn it."""

from __future__ import annotations

from dataclasses import dataclass, replace

# From this many failures in a row it is a crash loop, and the engine's restarts are taken over.
LOOP = 3


@dataclass(frozen=True)
class Backoff:
    first: float = 1.0
    cap: float = 60.0
    # A run that stays ready this long forgets the failures before it.
    stable: float = 30.0

    def delay(self, failures: int, jitter: float) -> float:
        """Return the pause after that many failures in a row; `jitter` is between 0 and 1."""
        if failures <= 1:
            return 0.0
        # The exponent is capped too, or a long loop would overflow the float.
        ceiling = min(self.cap, self.first * 2.0 ** min(failures - 2, 32))
        # Replicas that share a dependency fail together, and should not return together.
        return ceiling * (0.5 + jitter / 2)


@dataclass(frozen=True)
class Streak:
    """A slot's failures since its last stable run."""

    failures: int = 0
    retry_at: float = 0.0
    # Names the run that failed last, so that seeing it again does not count it again.
    token: str = ""
    cause: str = ""
    # All the slot's failures, which a stable run does not reset.
    total: int = 0
    # The configuration that failed.
    digest: str = ""
    # A container that is to go, whatever it does next. Its end is our doing, not a failure.
    condemned: str = ""
    # The length of a crash loop whose recovery has yet to be told.
    alarm: int = 0

    @property
    def looping(self) -> bool:
        return self.failures >= LOOP

    def ended(self) -> Streak:
        return replace(self, failures=0, retry_at=0.0, alarm=0)

    def under(self, digest: str) -> Streak:
        """A new configuration does not pay for the old one's failures, but must end its alarm."""
        if digest == self.digest:
            return self
        return Streak(total=self.total, digest=digest, alarm=self.alarm)
