"""Runs the operations of the Lua scripts and decodes their replies. The supervisor uses it too."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import Any, Callable

from .resp import Argument, Client, RefusedError

MAX_BYTES = 2**20
MAX_DELAY = timedelta(days=30)
FINAL = ("succeeded", "failed", "cancelled")
_EVENT_OPERATIONS = frozenset(["emit", "log", "events", "watch", "lines"])
# A colon marks the ids of tasks that one service gives to another.
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def script(operation: str = "") -> tuple[bytes, str]:
    """Return the source of the script that has the operation, and its SHA-1, for EVALSHA."""
    return _read_script("events.lua" if operation in _EVENT_OPERATIONS else "tasks.lua")


@cache
def _read_script(name: str) -> tuple[bytes, str]:
    with open(os.path.join(os.path.dirname(__file__), name), "rb") as file:
        source = file.read()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()


def run(call: Callable[..., Any], queue: str, operation: str, *arguments: Argument) -> Any:
    """Run one operation, and return its reply with text in place of bytes."""
    source, sha = script(operation)
    try:
        return decoded(call("EVALSHA", sha, 0, queue, operation, *arguments))
    except RefusedError as error:
        if not _lacks_script(error):
            raise
    return decoded(call("EVAL", source, 0, queue, operation, *arguments))


def run_all(client: Client, queue: str, requests: Sequence[Sequence[Argument]]) -> list[Any]:
    """Run operations in one round trip. A refusal is returned in its reply's place."""
    commands = [("EVALSHA", script(str(it[0]))[1], 0, queue, *it) for it in requests]
    replies = client.call_all(commands)
    if any(map(_lacks_script, replies)):
        replies = client.call_all(
            [("EVAL", script(str(it[0]))[0], 0, queue, *it) for it in requests]
        )
    return [decoded(reply) for reply in replies]


def _lacks_script(reply: object) -> bool:
    return isinstance(reply, RefusedError) and str(reply).startswith("NOSCRIPT")


def decoded(reply: Any) -> Any:
    if isinstance(reply, list):
        return [decoded(item) for item in reply]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply


def record(reply: list[str]) -> dict[str, str]:
    """Return a task's fields as a dict, which is empty if there is no such task."""
    return dict(zip(reply[::2], reply[1::2]))


def is_id(text: object) -> bool:
    return isinstance(text, str) and _ID.fullmatch(text) is not None


def bad_id(text: object) -> str:
    return f"{text!r} is not a task id; use up to 128 letters, digits, '.', '_' and '-'"


def caller_of(task: str) -> str:
    """Return the service that submitted a task, or "" for the operator."""
    return task.partition(":")[0] if ":" in task else ""


def done_key(queue: str, task: str) -> str:
    return f"{queue}:lane:{caller_of(task)}:done:{task}"


def receive_command(queue: str, caller: str, mailbox: str, seconds: float) -> list[Argument]:
    """Return the command that waits for a mailbox. Its reply is nothing, or the key and the ids."""
    key = f"{queue}:lane:{caller}:mailbox:{mailbox}"
    return ["BLMPOP", f"{seconds:.3f}", 1, key, "LEFT", "COUNT", 1000]


def parent_reference(task: str, birth: str) -> str:
    """Return how a called task names its caller. The birth tells apart tasks that reuse an id."""
    return f"{birth} {task}"


def enqueue_options(
    delay: float | timedelta, traceparent: str | None, parent: str | None = None
) -> str:
    options = {"delay": delay_milliseconds(delay), "traceparent": traceparent, "parent": parent}
    return json.dumps({name: value for name, value in options.items() if value})


def delay_milliseconds(delay: float | timedelta, name: str = "delay") -> int:
    """Raises ValueError unless the delay, in seconds, is within the limit."""
    try:
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
    except (TypeError, ValueError):
        seconds = -1
    if not 0 <= seconds <= MAX_DELAY.total_seconds():
        raise ValueError(f"{name} must be a time from 0 seconds to {MAX_DELAY.days} days")
    return round(seconds * 1000)


def _to_json(value: Any) -> Any:
    from .values import to_json  # Slow to import, and most programs never need it.

    return to_json(value)


_ENCODER = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, default=_to_json
)


def _encode(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except TypeError:
        from .values import with_plain_keys

        return _ENCODER.encode(with_plain_keys(value))


def encode(value: object, what: str) -> str:
    """Return JSON on one line. Raises ValueError for what is not JSON, or is too large."""
    try:
        text = _encode(value)
    except Exception as error:  # A subclass of dict or list can raise anything.
        raise ValueError(f"the {what} is not JSON: {error}") from None
    # A lone surrogate cannot be encoded as UTF-8. Python's escape for it is also valid JSON.
    data = text.encode(errors="backslashreplace")
    if (size := len(data)) > MAX_BYTES:
        raise ValueError(
            f"the {what} has {size:,} bytes of JSON, and the limit is {MAX_BYTES:,}; put the data "
            "elsewhere and pass its URL or path"
        )
    return data.decode()


def result_of(task: dict[str, str]) -> Any:
    return parse(task.get("result", "null"))


def parse(text: str) -> Any:
    """Return a stored value. Invalid JSON, from a program in another language, is kept as text."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return text


def _reject_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_reject_constant)


def backlog_full(service: str, reply: list[Any]) -> str:
    return f"the backlog of {service} is full: at most {reply[1]:,} tasks or {reply[2] >> 20} MiB"
