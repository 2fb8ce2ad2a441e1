"""The states of a replica, and the reasons for a failure. Both appear in JSON output."""

from __future__ import annotations

from typing import Literal

Reason = Literal["launch", "exited", "oom", "reported", "unhealthy", "timeout"]


State = Literal[
    "starting",
    "ready",
    "unready",
    "draining",
    "completed",
    "failed",
    "stopped",
    "backoff",
    "unknown",
]
