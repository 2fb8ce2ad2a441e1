"""Parses env files as Compose does. Messages never quote a line, since it may hold a secret."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from typing import NamedTuple, cast

from readyup.supervisor.compose.encoding import NOT_UTF8, UNDECODED, read_text
from readyup.supervisor.compose.interpolation import Interpolator
from readyup.supervisor.compose.problems import Cursor, Problems
from readyup.supervisor.compose.tree import Place

_BLANK = " \t\v\f\r\x85\xa0"
_BLANKS_AND_COMMENTS = re.compile(r"(?:\s+|#[^\n]*)*+")
_KEY = re.compile(rf"(?:export[ \t]+)?([\w.\-\[\]{_BLANK}]*+)(?:([=:])[{_BLANK}]*|\n|\Z)")
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)\"""", re.DOTALL)
_ESCAPE = re.compile(r"\\(0[0-9]{0,3}|.)", re.DOTALL)
_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}
_BAD_NAME = (
    "is not NAME=VALUE; a name can contain letters, digits, _ . and -, and a comment starts with #"
)


class _Entry(NamedTuple):
    """One variable of an env file, before interpolation."""

    key: str
    value: str | None  # None takes the variable from the environment.
    expands: bool
    place: Place


class EnvFiles:
    """Loads env files. Each is parsed once, however many services use it."""

    def __init__(self) -> None:
        self._parsed: dict[tuple[str, bool], list[_Entry]] = {}

    def load(
        self,
        path: str,
        referenced_at: Cursor,
        into: dict[str, str],
        outer: Mapping[str, str],
        *,
        raw: bool = False,
    ) -> None:
        """Add a file's variables to `into`. Interpolation looks in `outer`, then in `into`."""
        problems = referenced_at.problems
        path = problems.replacement(path)
        if (path, raw) not in self._parsed:
            text = read_text(path, referenced_at) or ""
            if "\n" not in text:
                text = text.replace("\r", "\n")
            entries = (_parse_raw_entries if raw else _parse_entries)(
                text, problems.label(path), problems
            )
            self._parsed[path, raw] = [entry for entry in entries if _check_entry(entry, problems)]
        interpolator = Interpolator(ChainMap(cast("MutableMapping[str, str]", outer), into))
        for key, value, expands, place in self._parsed[path, raw]:
            problems.add_size(place, 1, len(value or ""))
            if value is None:
                value = outer.get(key)
            elif expands and "$" in value:
                value = interpolator.text(value, Cursor(problems, path=(key,), place=place))
            if key and value is not None:
                into[key] = value


def _parse_entries(text: str, label: str, problems: Problems) -> Iterator[_Entry]:
    position = counted = 0
    line = 1
    while (position := _next_entry_start(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        place = Place(label, line)
        match = _KEY.match(text, position)
        key = match[1].rstrip() if match else ""
        if not match or " " in key:
            end = _line_end(text, position)
            problems.error(
                place, (), NOT_UTF8 if UNDECODED.search(text, position, end) else _BAD_NAME
            )
            position = end
        elif match[2]:
            cursor = Cursor(problems, path=(key,), place=place)
            quoted = text.startswith(("'", '"'), match.end())
            value, position = (_parse_quoted if quoted else _parse_unquoted)(
                text, match.end(), cursor
            )
            yield _Entry(key, value, not text.startswith("'", match.end()), place)
        else:
            position = match.end()
            yield _Entry(key, None, False, place)


def _parse_unquoted(text: str, start: int, cursor: Cursor) -> tuple[str, int]:
    end = _line_end(text, start)
    if text.startswith("#", start) and text[start - 1] in _BLANK:
        cursor.warn('the comment is read as the value; for an empty value, write "" before the #')
    return text[start:end].partition(" #")[0].rstrip(), end


def _parse_quoted(text: str, start: int, cursor: Cursor) -> tuple[str, int]:
    match = _QUOTED.match(text, start)
    if not match:
        cursor.error(f"the quote is never closed; add the closing {text[start]}")
        return "", _line_end(text, start)
    if "\r\n" in match[0]:
        cursor.warn(
            "keeps the file's CRLF line endings in its value; save the file with LF to remove them"
        )
    if match[1] is not None:
        return _ESCAPE.sub(lambda m: "'" if m[1] == "'" else m[0], match[1]), match.end()
    return _ESCAPE.sub(_unescape, match[2]), match.end()


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] != "0":
        return _ESCAPES.get(code, match[0])
    return chr(int(code, 8)) if re.fullmatch("0[0-3][0-7][0-7]", code) else "\\" + code[1:]


def _parse_raw_entries(text: str, label: str, problems: Problems) -> Iterator[_Entry]:
    """Parse `format: raw`, as `docker run --env-file` does: no quotes, escapes or variables."""
    for number, line in enumerate(text.split("\n"), 1):
        key, equals, value = line.lstrip().removesuffix("\r").partition("=")
        if key.startswith("#") or not (key or equals):
            continue
        if " " in key or "\t" in key:
            problems.error(Place(label, number), (), _BAD_NAME)
        else:
            yield _Entry(key, value if equals else None, False, Place(label, number))


def _check_entry(entry: _Entry, problems: Problems) -> bool:
    if not entry.key:
        problems.warn(entry.place, (), "has no name before the = and is ignored")
    if UNDECODED.search(entry.key + (entry.value or "")):
        problems.error(entry.place, (entry.key,), NOT_UTF8)
        return False
    return True


def _next_entry_start(text: str, position: int) -> int:
    match = _BLANKS_AND_COMMENTS.match(text, position)
    return match.end() if match else position


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
