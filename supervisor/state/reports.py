"""The failure reports that a ledger keeps for `readyup why`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from readyup.supervisor.events import Failure

Source = Literal["deploy", "daemon"]


@dataclass(frozen=True)
class FailureReport:
    """The failures of one deploy, or one failure that the daemon detected."""

    time: str
    source: Source
    revision: int | None
    summary: str
    failures: list[Failure]
