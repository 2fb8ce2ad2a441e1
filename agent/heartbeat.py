"""Sends status reports from a background thread, so that the agent never waits on the network."""

from __future__ import annotations

import os
import threading
import time
from collections import deque

from .console import warn
from .resp import StoreError
from .stream import StatusReport, StatusStream

# Long enough for one stalled heartbeat and a reconnect, and well within the stop grace period.
FINAL_REPORT_SECONDS = 5.0
_TRANSITIONS = {
    "starting": ("starting", "healthy", "failed", "stopped"),
    "healthy": ("failed", "stopped"),
    "failed": (),
    "stopped": (),
}


class Heartbeat:
    """Sends each change of status at once, and repeats the latest until one is terminal."""

    def __init__(self, stream: StatusStream, interval: float) -> None:
        self._stream = stream
        self._interval = interval
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._latest = StatusReport("starting")
        self._unsent = deque([self._latest], maxlen=8)
        self._give_up_at = float("inf")
        self._thread = threading.Thread(target=self._run, name="readyup-heartbeat", daemon=True)
        self._thread.start()

    @property
    def starting(self) -> bool:
        return not self._forked and self._latest.status == "starting"

    def report(self, report: StatusReport) -> None:
        """Change the status, if the transition is allowed.

        Returns at once, except that a terminal report waits a few seconds at most to be delivered.
        """
        if self._forked:
            return
        with self._changed:
            if report != self._latest and report.status in _TRANSITIONS[self._latest.status]:
                if report.terminal:
                    self._give_up_at = time.monotonic() + FINAL_REPORT_SECONDS
                self._latest = report
                self._unsent.append(report)
                self._changed.notify()
        if report.terminal:
            self._thread.join(max(0.0, self._give_up_at - time.monotonic()))

    @property
    def _forked(self) -> bool:
        """Whether this is a forked child, which must not report.

        The status belongs to the parent, and the lock may have been copied while it was held.
        """
        return os.getpid() != self._pid

    def _run(self) -> None:
        failures = 0
        while time.monotonic() < self._give_up_at:
            report = self._next_report(failures)
            try:
                self._stream.append(report)
            except StoreError as error:
                failures += 1
                # A single failure is usually a stale connection. Warn once per outage, so that the
                # agent's own output is not pushed out of a failure's log excerpt.
                if failures == 2:
                    warn(f"cannot report to the store, and will keep trying: {error}")
                continue
            if report.terminal:
                break
            failures = 0
        self._stream.close()

    def _next_report(self, failures: int) -> StatusReport:
        """Wait for a change, or until it is time to repeat the latest report."""
        with self._changed:
            if not self._unsent:
                self._changed.wait(self._pause(failures))
            if failures:
                self._unsent.clear()  # After an outage, send only the latest status.
            return self._unsent.popleft() if self._unsent else self._latest

    def _pause(self, failures: int) -> float:
        if not failures:
            return self._interval
        return min(self._interval, 0.1 if self._latest.terminal else 0.1 * min(failures, 10))
