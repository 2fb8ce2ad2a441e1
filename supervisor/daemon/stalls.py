"""Notices when this process has not been running, as after SIGSTOP or a machine's sleep."""

from __future__ import annotations

import threading

from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_TICK = 0.25
_MIN_STALL = 1.0
# Just after a stall, a probe can still repeat a cached result, and connections are being restored.
_SETTLE_TIME = 2.0


class StallDetector:
    """Reads the clocks several times a second, from its creation until `close`."""

    def __init__(self) -> None:
        self._monotonic, self._wall = clock.monotonic(), clock.now()
        self._watching_since = self._monotonic
        self._lock = threading.Lock()
        self._closed = False
        Workers("daemon").spawn("stall detector", self._run)

    def close(self) -> None:
        self._closed = True

    def watching_since(self) -> float:
        """Return the monotonic time since which no stall has affected what this process saw.

        Just after a stall, that time is in the future.
        """
        with self._lock:
            monotonic, wall = clock.monotonic(), clock.now()
            # The monotonic clock stops while a machine sleeps, so only the wall clock shows that.
            gap = max(monotonic - self._monotonic, wall - self._wall)
            self._monotonic, self._wall = monotonic, wall
            if gap > _MIN_STALL:
                log.debug("the daemon did not run for %.1fs, or its clock was set forward", gap)
                self._watching_since = monotonic + _SETTLE_TIME
            return self._watching_since

    def _run(self) -> None:
        while not self._closed:
            clock.sleep(_TICK)
            self.watching_since()
