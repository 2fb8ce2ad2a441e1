"""Undoes the layout of Rich's log handler, which indents a traceback and wraps its lines."""

from __future__ import annotations

import re
from collections.abc import Sequence

_FRAME_END = re.compile(r":\d+ in\b")
_MAX_JOINED_LINES = 12


def without_layout(lines: Sequence[str]) -> list[str]:
    """Return as many lines. A line that was joined to the one before it becomes blank."""
    result: list[str] = []
    margin, paragraph = "", -1
    for line in lines:
        if "╭" in line and "Traceback" in line:
            margin = " " * line.index("╭")
        elif not line.startswith(margin) and line.strip():
            margin = ""
        if not margin or not line.startswith(margin):
            result.append(line)
            continue
        text = line[len(margin) :].rstrip()
        is_open = paragraph >= 0 and len(result) - paragraph < _MAX_JOINED_LINES
        before = result[paragraph] if is_open else ""
        if before.startswith("│ /") and not _FRAME_END.search(before):
            rest = text.strip("│ ")
            result[paragraph] = before.rstrip("│ ") + (" " if rest.startswith("in ") else "") + rest
            text = "│"
        elif before[:1].isalpha() and text[:1] not in ("", "│", "╭"):
            result[paragraph], text = f"{before} {text}", ""
        else:
            paragraph = len(result)
        result.append(text)
    return result
