"""Probes that use the store: one reads an agent's status, and one checks the store itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from readyup.supervisor.errors import ReadyupError, RefusedError
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.store.client import StatusReport
from readyup.supervisor.util import clock

TERMINAL = ("failed", "stopped")
_KNOWN_STATUSES = ("starting", "healthy", *TERMINAL)
_MAX_BATCHES = 20
_SLOW_READ_SECONDS = 1.0
_NO_STATUS_HINT = (
    "It must report `healthy` to $READYUP_STATUS_KEY. In Python, call `status.ready()` inside "
    "`with readyup_agent.reporting() as status`."
)


@dataclass
class _StreamState:
    """The read position in a replica's status stream, and the latest report."""

    cursor: str = ""
    latest: StatusReport | None = None
    # When the latest report was written, on our monotonic clock.
    reported_at: float = 0.0
    # When the last complete read began. Whatever is new in the stream was written after that.
    read_at: float | None = None

    def add(self, reports: Iterable[StatusReport]) -> None:
        for report in reports:
            self.cursor = report.id
            if report.status and not (self.latest and self.latest.status in TERMINAL):
                # The age is from the store's clock, which may have stepped forward.
                written = clock.monotonic() - report.age
                self.latest, self.reported_at = report, max(written, self.read_at or written)


@dataclass(frozen=True)
class StatusProbe(Probe):
    """Passes if the agent reported `healthy` in the last `timeout` seconds and has not ended."""

    timeout: float = 15.0
    slowest = 0.04

    def check(self, target: Target) -> Result:
        stream, began = target.memory(self, _StreamState), clock.monotonic()
        try:
            for _ in range(_MAX_BATCHES):
                # Once this run is known to report, no clock is needed to tell its reports apart.
                is_own = bool(stream.latest or (target.proven and stream.read_at))
                reports = target.store.reports(target.replica, stream.cursor, are_own=is_own)
                stream.add(reports)
                if len(reports) < 2:
                    stream.read_at = began
                    break
        except RefusedError as error:
            return Result(None, str(error))
        result = self._evaluate(stream)
        if result.since and clock.monotonic() - began > _SLOW_READ_SECONDS:
            # The store was probably unreachable, so the agent could not send heartbeats either.
            return Result(None, "the store was slow to respond")
        return result

    def _evaluate(self, stream: _StreamState) -> Result:
        report = stream.latest
        if report is None:
            return Result(False, "it has reported no status", hint=_NO_STATUS_HINT)
        if report.status in TERMINAL:
            return terminal_result(report)
        if report.status not in _KNOWN_STATUSES:
            hint = f"A status is one of {', '.join(_KNOWN_STATUSES)}."
            return Result(False, f"it reported the unknown status {report.status!r}", hint=hint)
        if clock.monotonic() - stream.reported_at > self.timeout:
            detail = f"no heartbeat for over {self.timeout:g}s; its last status was {report.status}"
            return Result(False, detail, since=stream.reported_at)
        if report.status == "healthy":
            return Result(True)
        reason = f": {report.reason}" if report.reason else ""
        return Result(False, f"its status is still starting{reason}")

    def __str__(self) -> str:
        return "status"


def terminal_result(report: StatusReport) -> Result:
    """Return the failed result for a `failed` or `stopped` report."""
    stopped = report.status == "stopped"
    if stopped:
        detail = f"it reported stopped: {report.reason}" if report.reason else "it reported stopped"
    else:
        detail = report.reason or "it reported failed, with no reason"
    return Result(False, detail, "reported", stopped=stopped)


@dataclass(frozen=True)
class Store(Probe):
    """Passes if the store has loaded its data and accepts the supervisor's password."""

    slowest = 0.05

    def check(self, target: Target) -> Result:
        try:
            target.store.ping(target.replica)
        except ReadyupError as error:
            return Result(False, str(error))
        return Result(True)

    def __str__(self) -> str:
        return "ping"
