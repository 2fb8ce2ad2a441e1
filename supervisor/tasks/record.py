"""`TaskInfo`: a task's record, as the library and the command line return it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from readyup.supervisor.events import SCHEMA, timestamp
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import clean, one_line
from readyup_agent.protocol import FINAL, parse, result_of

TaskState = Literal["queued", "running", "cancelling", "succeeded", "failed", "cancelled"]
SUMMARY_FIELDS = (
    *("state", "attempts", "replica", "error", "reason", "note"),
    *("submitted", "started", "ended"),
)
DETAIL_FIELDS = (*SUMMARY_FIELDS, "result", "payload", "history", "parent", "traceparent", "due")
_MAX_HISTORY = 50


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
    # Only `task show` and `Task.info` read the fields below.
    payload: Any = field(default=None, compare=False)
    # Its latest attempts, with `attempt`, `replica`, `started`, `ended`, `outcome` and `cause`.
    history: list[Json] = field(default_factory=list, compare=False)
    # The id of the task that submitted it.
    parent: str | None = field(default=None, compare=False)
    traceparent: str | None = field(default=None, compare=False)
    # For a queued task that is delayed or backs off: from when it may run.
    due: str | None = field(default=None, compare=False)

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

    def line(value: object) -> str:
        return one_line(masker.mask(str(value)), 300)

    state, attempts = one_line(fields["state"], 20), _number(fields.get("attempts"))
    reason, note, error = text("reason"), text("note"), text("error")
    if state == "cancelled":
        error = "; ".join(filter(None, [reason, note])) or "no reason was given"
    submitted, started, ended = (_time(fields.get(it)) for it in ("submitted", "started", "ended"))
    history = [
        {"attempt": _number(number), "replica": line(replica), "started": _time(start)}
        | {"ended": _time(end), "outcome": line(outcome), "cause": line(cause)}
        for number, replica, start, end, outcome, cause in _attempts(fields)
    ]
    is_waiting = state == "queued" and fields.get("due", "") > fields.get("started", "")
    return TaskInfo(
        *(one_line(id_), service, cast(TaskState, state), attempts, text("replica")),
        *(result_of(dict(fields)), error, reason, note, submitted, started, ended),
        payload=_masked_payload(fields.get("payload", "null"), masker),
        history=history,
        parent=line(fields.get("parent", "").partition(" ")[2]) or None,
        traceparent=line(fields.get("traceparent", "")) or None,
        due=_time(fields["due"][:-3]) if is_waiting else None,
    )


def _number(text: object) -> int:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 14 else 0


def _time(milliseconds: object) -> str | None:
    return timestamp(number / 1000) if (number := _number(milliseconds)) else None


def _attempts(fields: Mapping[str, str]) -> Iterator[list[Any]]:
    """Yield the stored attempts, and the latest one if it has succeeded or is still running.

    A record that was read without its details has none.
    """
    if "history" not in fields:
        return
    for line in fields["history"].split("\n")[-_MAX_HISTORY:]:
        if isinstance(entry := parse(line), list) and len(entry) == 6:
            yield entry
    if fields["state"] in ("running", "cancelling", "succeeded"):
        latest = (fields.get(name, "") for name in ("attempts", "replica", "started", "ended"))
        yield [*latest, "succeeded" if fields["state"] == "succeeded" else "running", ""]


def _masked_payload(text: str, masker: Masker) -> Any:
    """Mask each text in the payload by itself, since JSON's escapes could hide a secret."""

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {masker.mask(key): masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [masked(item) for item in value]
        written = value if isinstance(value, str) else json.dumps(value)
        return value if (shown := masker.mask(written)) == written else shown

    try:
        return masked(parse(text))
    except RecursionError:
        return masker.mask(text)
