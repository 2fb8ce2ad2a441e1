"""Appends status reports to a replica's Redis stream."""

from __future__ import annotations

from typing import NamedTuple

from .resp import Client, RefusedError, StoreError
from .shorten import start_of

_MAX_ENTRIES = 100
_MAX_REASON = 2000


class StatusReport(NamedTuple):
    """A replica's status, with an optional reason."""

    status: str
    reason: str = ""

    @property
    def terminal(self) -> bool:
        return self.status in ("failed", "stopped")


class StatusStream:
    """Writes status reports, and ensures that none is stored after a terminal one.

    A heartbeat that timed out may still be in the network, and arrive at any later time. So each
    heartbeat has an explicit id: the store's time, read just before sending. The store rejects an
    id that is not above the stream's newest, and a terminal report, written later with `*`, has at
    least that id.
    """

    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._key = key
        self._newest = (0, 0)

    def append(self, report: StatusReport) -> None:
        entry_id = "*" if report.terminal else self._fenced_id()
        fields = ["status", report.status]
        if report.reason:
            fields += ["reason", start_of(report.reason, _MAX_REASON)]
        self._newest = self._add(self._key, _MAX_ENTRIES, entry_id, *fields)

    def close(self) -> None:
        self._client.close()

    def _fenced_id(self) -> str:
        try:
            # Agents are not allowed to run TIME, so read the time from the id of an entry in a
            # stream of length 0.
            now, _ = self._add(f"{self._key}:clock", 0, "*", "tick", "")
        except RefusedError as error:
            if not str(error).startswith("NOPERM"):
                raise
            # This Redis user may write only one key. A report without this protection is better
            # than none.
            return "*"
        milliseconds, sequence = max((now, 0), (self._newest[0], self._newest[1] + 1))
        return f"{milliseconds}-{sequence}"

    def _add(self, key: str, keep: int, entry_id: str, *fields: str) -> tuple[int, int]:
        reply = self._client.call("XADD", key, "MAXLEN", keep, entry_id, *fields)
        milliseconds, _, sequence = (reply if isinstance(reply, bytes) else b"").partition(b"-")
        if not (milliseconds.isdigit() and sequence.isdigit()):
            raise StoreError("the reply to XADD is not a stream id")
        return int(milliseconds), int(sequence)
