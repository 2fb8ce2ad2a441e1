"""Selects the part of a log that a failure report quotes."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence

_EXCERPT_LINES = 40
MAX_EXCERPT_BYTES = 64 * 1024
# Each line is shown behind a prefix, and ends in a newline.
_LINE_OVERHEAD_BYTES = 5

_SERVER_SHUTDOWN = "gunicorn.errors.HaltServer"
_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\s*$"
    r"|^panic: |^fatal error: |^Exception in thread |^thread '.{0,200}' .{0,20}panicked at"
)


def log_excerpt(lines: Iterable[str]) -> list[str]:
    """Return the last 40 lines, or more to include the last traceback, up to 64 KiB."""
    kept: deque[str] = deque()
    size = 0
    for line in lines:
        kept.append(line)
        size += _size(line)
        while size - _size(kept[0]) >= MAX_EXCERPT_BYTES:
            size -= _size(kept.popleft())
    tail = list(kept)
    if (excess := size - MAX_EXCERPT_BYTES) > 0:
        # The oldest line is cut, not dropped: it may be the only one.
        rest = tail[0].encode()[excess + len("…".encode()) :].decode(errors="ignore")
        tail[:1] = ["…" + rest] if rest else []
    starts = traceback_starts(without_server_shutdown(tail))
    return tail[min(max(len(tail) - _EXCERPT_LINES, 0), *starts[-1:], len(tail)) :]


def traceback_starts(lines: Sequence[str]) -> list[int]:
    return [index for index, line in enumerate(lines) if _TRACEBACK.search(line)]


def without_server_shutdown(lines: Sequence[str]) -> Sequence[str]:
    """Leave out the tracebacks with which gunicorn ends, if a worker's comes before them."""
    starts = traceback_starts(lines)
    while len(starts) > 1 and any(_SERVER_SHUTDOWN in line for line in lines[starts[-1] :]):
        lines = lines[: starts.pop()]
    return lines


def _size(line: str) -> int:
    return len(line.encode()) + _LINE_OVERHEAD_BYTES
