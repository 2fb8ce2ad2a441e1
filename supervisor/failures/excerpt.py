"""Selects the part of a log that is analyzed, and the part that a failure report quotes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

_EXCERPT_LINES = 40
MAX_EXCERPT_BYTES = 64 * 1024
# Each line is shown behind a prefix, and ends in a newline.
_LINE_OVERHEAD_BYTES = 5


def log_tail(lines: Iterable[str]) -> list[str]:
    """Return the last 64 KiB of a log."""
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
    return tail


def from_cause(tail: list[str], start: int | None) -> list[str]:
    """Return the last 40 lines, or more to include the line at which the cause starts."""
    first = max(len(tail) - _EXCERPT_LINES, 0)
    return tail[first if start is None else min(first, start) :]


def log_excerpt(lines: Iterable[str]) -> list[str]:
    """Return the part of a log to quote, when there is no diagnosis yet."""
    from readyup.supervisor.failures.root_cause import find_root_cause

    tail = log_tail(lines)
    root = find_root_cause(tail) if len(tail) > _EXCERPT_LINES else None
    return from_cause(tail, root.start if root else None)


def _size(line: str) -> int:
    return len(line.encode()) + _LINE_OVERHEAD_BYTES
