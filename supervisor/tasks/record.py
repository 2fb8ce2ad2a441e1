"""`TaskInfo`: a task's record, as the library and the command line return it."""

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
    """A snapshot of one task.

    Its fields can also be read as keys, as in the JSON. Secrets are masked in all but `result`.
    """

    id: str
    service: str
    state: TaskState
    attempts: int
    # The replica that ran its latest attempt.
    replica: str | None
    result: Any
    # Why its latest attempt failed, or why it was cancelled. Further lines hold a traceback.
    error: str | None
    # The reason that was passed to `cancel`, and readyup's own note about the cancellation.
    reason: str | None
    note: str | None
    submitted: str | None
    started: str | None
    ended: str | None
    # The root cause of `error` in one line, and what a `Failure` has besides.
    cause: str = ""
    hint: str = ""
    code: str = ""
    file: str | None = None
    line: int | None = None

    def __post_init__(self) -> None:
        if not self.cause:
            object.__setattr__(self, "cause", (self.error or "").partition("\n")[0])

    def __getitem__(self, key: str) -> object:
        return self.to_json()[key]

    @property
    def done(self) -> bool:
        return self.state in FINAL

    def to_json(self) -> Json:
        return {"schema": SCHEMA, **vars(self)}


def info_of(id_: str, service: str, fields: Mapping[str, str], masker: Masker) -> TaskInfo:
    """Build a `TaskInfo` from a stored record. Agents write its fields, so any may be malformed."""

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
