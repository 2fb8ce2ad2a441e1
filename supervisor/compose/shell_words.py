"""Splits a command written as one string into words, as Compose does. No shell is involved."""

from __future__ import annotations

import re
from typing import Any

from readyup.supervisor.compose.problems import Cursor, InvalidValueError
from readyup.supervisor.compose.shapes import mismatch
from readyup.supervisor.compose.tree import INVALID
from readyup.supervisor.compose.value_parsers import TEXT, text

_PIECE = re.compile(
    r"""(?P<space>[ \t\r\n]+)
      | '(?P<single>[^']*)'
      | "(?P<double>(?:[^"\\]|\\.)*+)"
      | (?P<escaped>\\(?!\$\().)
      | (?P<operator>[;&|<>])
      | (?:\\(?=\$))?
        (?P<kept>`(?:[^`\\]|\\.)*+` | \$\((?:[^()\\]|\\.)*+\) | [^ \t\r\n'"\\;&|<>`()$]+ | \$)
    """,
    re.VERBOSE | re.DOTALL,
)
_USE_A_SHELL = 'write it as [sh, -c, "..."]'


def command(value: Any, cursor: Cursor) -> list[str] | None:
    if value is None:
        return None
    if isinstance(value, list):
        return read_words(value, cursor)
    if not isinstance(value, str):
        raise mismatch("text or a list", value, "put it in quotes")
    return _split(text(value, cursor), cursor)


def read_words(items: list[Any], cursor: Cursor) -> list[str]:
    read = (TEXT.read(item, cursor.child(items, index)) for index, item in enumerate(items))
    return ["" if word is INVALID else word for word in read]


def _split(line: str, cursor: Cursor) -> list[str]:
    found: list[str] = []
    pieces: list[str] = []
    position = 0
    while position < len(line):
        match = _PIECE.match(line, position)
        if not match:
            raise InvalidValueError(
                f"has an unclosed quote or a stray {line[position]}; quote it, or {_USE_A_SHELL}"
            )
        position = match.end()
        kind = str(match.lastgroup)
        if kind == "operator":
            cursor.warn(
                f"this command does not run in a shell, so it is cut off at the {match[0]}; "
                f"{_USE_A_SHELL}"
            )
            if match[0] == ">" and re.fullmatch("[0-9]+", "".join(pieces)):
                pieces = []
            break
        if kind != "space":
            pieces.append(_unescape(match[kind]) if kind in ("double", "escaped") else match[kind])
        elif pieces:
            found.append("".join(pieces))
            pieces = []
    return [*found, "".join(pieces)] if pieces else found


def _unescape(piece: str) -> str:
    return re.sub(r"(?s)\\(.)", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), piece)
