"""The back-off between restarts of a failing slot, and the state that it is computed from."""

from __future__ import annotations

from dataclasses import dataclass, replace

# This many consecutive failures are a crash loop. The daemon then turns off the engine's restart
# policy and replaces the replica itself.
CRASH_LOOP_THRESHOLD = 3
# This limit only keeps the number finite.
_MAX_TIMEOUT_DOUBLINGS = 16


@dataclass(frozen=True)
class Backoff:
    """The settings of the exponential back-off between restarts, in seconds.

    The flags in `cli/commands/daemon.py` repeat the defaults of `cap` and `stable`, so that every
    command can start without importing the planner.
    """

    first: float = 1.0
    cap: float = 60.0
    # A run that stays ready this long resets the failure count.
    stable: float = 30.0

    def delay(self, failures: int, jitter: float) -> float:
        """Return the delay after that many consecutive failures. `jitter` is between 0 and 1."""
        if failures <= 1:
            return 0.0
        # The exponent is capped too, or a long loop would overflow the float.
        ceiling = min(self.cap, self.first * 2.0 ** min(failures - 2, 32))
        # Replicas that share a dependency fail together, and should not return together.
        return ceiling * (0.5 + jitter / 2)


@dataclass(frozen=True)
class RestartState:
    """A slot's failures since its last stable run."""

    failures: int = 0
    retry_at: float = 0.0
    # Identifies the last failure, so that it is not counted again when it is seen again.
    failure_id: str = ""
    cause: str = ""
    # The number of all the slot's failures. A stable run does not reset it.
    total: int = 0
    # The digest of the configuration that failed.
    digest: str = ""
    # The id of a container that will be removed, unless it gets ready before it is stopped. The
    # daemon stops it, so its exit is not counted as another failure.
    to_remove: str = ""
    # The number of failures in a crash loop whose recovery has not been reported yet, or 0.
    crash_loop_length: int = 0
    # How many of the failures were replicas that ran out of time while starting.
    start_timeouts: int = 0
    # A running replica failed its probes, and the slot has not been ready since.
    was_unresponsive: bool = False

    @property
    def looping(self) -> bool:
        return self.failures >= CRASH_LOOP_THRESHOLD

    def start_timeout(self, timeout: float) -> float:
        """Return how long the slot's replica may take to start. Each timeout doubles that."""
        return timeout * 2.0 ** min(self.start_timeouts, _MAX_TIMEOUT_DOUBLINGS)

    def is_being_replaced(self, container: str | None) -> bool:
        """Whether `ready_again` changes anything, if this container is the one that is ready."""
        return self.was_unresponsive or self.to_remove == container

    def ready_again(self, container: str | None) -> RestartState:
        """Return the state once this container is ready in the slot. It is then not removed."""
        state = replace(self, was_unresponsive=False)
        return replace(state, to_remove="", failure_id="") if self.to_remove == container else state

    def reset(self) -> RestartState:
        """Return the state after a stable run."""
        return replace(self, failures=0, retry_at=0.0, crash_loop_length=0, start_timeouts=0)

    def for_digest(self, digest: str) -> RestartState:
        """Return the state for the configuration with this digest.

        A new configuration starts with no failures. It keeps `crash_loop_length`, so that the
        recovery is still reported.
        """
        if digest == self.digest:
            return self
        return RestartState(
            total=self.total, digest=digest, crash_loop_length=self.crash_loop_length
        )
