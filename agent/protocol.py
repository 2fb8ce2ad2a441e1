"""Runs the operations of `tasks.lua` and decodes their replies. The supervisor uses it too."""

from __future__ import annotations

import hashlib
import json
import os
from functools import cache
from typing import Any, Callable

from .resp import Argument, RefusedError

MAX_BYTES = 2**20
FINAL = ("succeeded", "failed", "cancelled")


@cache
def script() -> tuple[bytes, str]:
    """Return the script's source and its SHA-1, for EVALSHA."""
    with open(os.path.join(os.path.dirname(__file__), "tasks.lua"), "rb") as file:
        source = file.read()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest()


def run(call: Callable[..., Any], queue: str, operation: str, *arguments: Argument) -> Any:
    """Run one operation, and return its reply with text in place of bytes."""
    source, sha = script()
    try:
        return decoded(call("EVALSHA", sha, 0, queue, operation, *arguments))
    except RefusedError as error:
        if not str(error).startswith("NOSCRIPT"):
            raise
    return decoded(call("EVAL", source, 0, queue, operation, *arguments))


def decoded(reply: Any) -> Any:
    if isinstance(reply, list):
        return [decoded(item) for item in reply]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply


def record(reply: list[str]) -> dict[str, str]:
    """Return a task's fields as a dict, which is empty if there is no such task."""
    return dict(zip(reply[::2], reply[1::2]))


def done_key(queue: str, task: str) -> str:
    caller = task.partition(":")[0] if ":" in task else ""
    return f"{queue}:lane:{caller}:done:{task}"


def encode(value: object, what: str) -> str:
    """Return JSON on one line. Raises ValueError for what is not JSON, or is too large."""
    try:
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    except Exception as error:  # A subclass of dict or list can raise anything.
        raise ValueError(f"the {what} is not JSON: {error}") from None
    # A lone surrogate cannot be encoded as UTF-8. Python's escape for it is also valid JSON.
    data = text.encode(errors="backslashreplace")
    if (size := len(data)) > MAX_BYTES:
        raise ValueError(
            f"the {what} has {size:,} bytes of JSON, and the limit is {MAX_BYTES:,}; "
            "put the data elsewhere and pass its address"
        )
    return data.decode()


def result_of(task: dict[str, str]) -> Any:
    """Return a task's result. Invalid JSON, from a worker in another language, is kept as text."""
    try:
        return json.loads(task.get("result", "null"), parse_constant=_reject_constant)
    except (ValueError, RecursionError):
        return task["result"]


def _reject_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def backlog_full(service: str, reply: list[Any]) -> str:
    return f"the backlog of {service} is full: at most {reply[1]:,} tasks or {reply[2] >> 20} MiB"
