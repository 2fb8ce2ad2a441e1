"""Probes that ask the store."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from readyup.supervisor.errors import ReadyupError, RefusedError
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.store.client import Report
from readyup.supervisor.util import clock

TERMINAL = ("failed", "stopped")
_KNOWN = ("starting", "healthy", *TERMINAL)
_MOST_BATCHES = 20
_SLOW = 1.0
_SILENT_HINT = (
    "It must report `healthy` to $READYUP_STATUS_KEY, as `status.ready()` of "
    "`readyup_agent.reporting()` does."
)


@dataclass
class _Feed:
    cursor: str = ""
    latest: Report | None = None
    # When the latest report was written, on our monotonic clock.
    heard: float = 0.0

    def take(self, reports: Iterable[Report]) -> None:
        for report in reports:
            self.cursor = report.id
            if report.status and not (self.latest and self.latest.status in TERMINAL):
                self.latest, self.heard = report, clock.monotonic() - report.age


@dataclass(frozen=True)
class Status(Probe):
    """The agent reported `healthy` within the last `timeout` seconds, and nothing terminal."""

    timeout: float = 15.0
    slowest = 0.04

    def check(self, target: Target) -> Result:
        feed, began = target.memory(self, _Feed), clock.monotonic()
        try:
            for _ in range(_MOST_BATCHES):
                reports = target.store.reports(target.replica, feed.cursor)
                feed.take(reports)
                if len(reports) < 2:
                    break
        except RefusedError as error:
            return Result(None, str(error))
        result = self._judge(feed)
        if result.since and clock.monotonic() - began > _SLOW:
            # The store was away for a while, and the agent could not reach it either.
            return Result(None, "the store was slow to answer")
        return result

    def _judge(self, feed: _Feed) -> Result:
        report = feed.latest
        if report is None:
            return Result(False, "it has reported no status", hint=_SILENT_HINT)
        if report.status in TERMINAL:
            return reported(report)
        if report.status not in _KNOWN:
            hint = f"A status is one of {', '.join(_KNOWN)}."
            return Result(False, f"it reported the unknown status {report.status!r}", hint=hint)
        if clock.monotonic() - feed.heard > self.timeout:
            detail = f"no heartbeat for over {self.timeout:g}s; its last status was {report.status}"
            return Result(False, detail, since=feed.heard)
        if report.status == "healthy":
            return Result(True)
        reason = f": {report.reason}" if report.reason else ""
        return Result(False, f"its status is still starting{reason}")


def reported(report: Report) -> Result:
    stopped = report.status == "stopped"
    said = "it reported stopped" + f": {report.reason}" * bool(report.reason)
    detail = said if stopped else report.reason or "it reported failed, with no reason"
    return Result(False, detail, "reported", stopped=stopped)


@dataclass(frozen=True)
class Store(Probe):
    """The store has loaded its data and takes the supervisor's password."""

    slowest = 0.05

    def check(self, target: Target) -> Result:
        try:
            target.store.ping(target.replica)
        except ReadyupError as error:
            return Result(False, str(error))
        return Result(True)

    def __str__(self) -> str:
        return "ping"
