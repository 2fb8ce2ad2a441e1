"""A task, as those who look at it get it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, cast

from readyup.supervisor.events import SCHEMA, timestamp
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import clean, one_line
from readyup_agent.protocol import FINAL, result_of

TaskState = Literal["queued", "running", "cancelling", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class TaskInfo:
    """Its fields can be read as keys too, as in the JSON. All but `result` are masked."""

    id: str
    service: str
    state: TaskState
    attempts: int
    # The owner of its latest attempt.
    replica: str | None
    result: Any
    # Why its latest attempt failed, or why it was cancelled. Further lines hold a traceback.
    error: str | None
    # What was given to `cancel`, and what readyup adds to that.
    reason: str | None
    note: str | None
    submitted: str | None
    started: str | None
    ended: str | None

    def __getitem__(self, key: str) -> object:
        return self.to_json()[key]

    @property
    def done(self) -> bool:
        return self.state in FINAL

    @property
    def cause(self) -> str:
        return (self.error or "").partition("\n")[0]

    def to_json(self) -> Json:
        return {"schema": SCHEMA, **vars(self)}


def info_of(id_: str, service: str, fields: Mapping[str, str], masker: Masker) -> TaskInfo:
    """Agents write these fields, so none is trusted to be well formed."""

    def text(name: str) -> str | None:
        lines = masker.mask(fields.get(name, "")).splitlines()
        return "\n".join(map(clean, lines)) or None

    def number(name: str) -> int:
        written = fields.get(name, "")
        return int(written) if written.isdecimal() and len(written) < 14 else 0

    reason, note, error = text("reason"), text("note"), text("error")
    if fields["state"] == "cancelled":
        error = "; ".join(filter(None, [reason, note])) or "it was cancelled"
    moments = map(number, ("submitted", "started", "ended"))
    submitted, started, ended = (timestamp(ms / 1000) if ms else None for ms in moments)
    identity = one_line(id_), service, cast(TaskState, one_line(fields["state"], 20))
    outcome = result_of(dict(fields)), error, reason, note
    return TaskInfo(
        *identity, number("attempts"), text("replica"), *outcome, submitted, started, ended
    )
