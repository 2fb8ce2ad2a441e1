"""Selects the part of a log that a failure report quotes."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable

_EXCERPT_LINES = 40
MAX_EXCERPT_BYTES = 64 * 1024
# Each line is shown behind a prefix, and ends in a newline.
_LINE_OVERHEAD_BYTES = 5

TRACEBACK = re.compile(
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
    starts = [index for index, line in enumerate(tail) if TRACEBACK.search(line)]
    return tail[min(max(len(tail) - _EXCERPT_LINES, 0), *starts[-1:], len(tail)) :]


def _size(line: str) -> int:
    return len(line.encode()) + _LINE_OVERHEAD_BYTES
