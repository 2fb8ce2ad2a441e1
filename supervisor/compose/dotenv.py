"""Env files, in Compose's grammar. No message quotes a line: most of them hold secrets."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from typing import NamedTuple, cast

from readyup.supervisor.compose.encoding import NOT_UTF8, UNDECODED, read_text
from readyup.supervisor.compose.interpolation import Interpolator
from readyup.supervisor.compose.problems import Report, Spot
from readyup.supervisor.compose.tree import Place

_BLANK = " \t\v\f\r\x85\xa0"
_FILLER = re.compile(r"(?:\s+|#[^\n]*)*+")
_KEY = re.compile(rf"(?:export[ \t]+)?([\w.\-\[\]{_BLANK}]*+)(?:([=:])[{_BLANK}]*|\n|\Z)")
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)\"""", re.DOTALL)
_ESCAPE = re.compile(r"\\(0[0-9]{0,3}|.)", re.DOTALL)
_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}
_BAD_NAME = (
    "is not NAME=VALUE; a name holds letters, digits, _ . and -, and a comment starts with #"
)


class _Entry(NamedTuple):
    key: str
    value: str | None  # None takes the variable from the environment.
    expands: bool
    place: Place


class EnvFiles:
    """Reads each file once, however many services name it."""

    def __init__(self) -> None:
        self._parsed: dict[tuple[str, bool], list[_Entry]] = {}

    def load(
        self,
        path: str,
        asked_at: Spot,
        into: dict[str, str],
        outer: Mapping[str, str],
        *,
        raw: bool = False,
    ) -> None:
        """Add a file's variables to `into`. Its values see `outer` first, then `into`."""
        report = asked_at.report
        if (path, raw) not in self._parsed:
            text = read_text(path, asked_at) or ""
            if "\n" not in text:
                text = text.replace("\r", "\n")
            entries = (_raw_entries if raw else _entries)(text, report.label(path), report)
            self._parsed[path, raw] = [entry for entry in entries if _usable(entry, report)]
        interpolator = Interpolator(ChainMap(cast("MutableMapping[str, str]", outer), into))
        for key, value, expands, place in self._parsed[path, raw]:
            report.spend(place, 1, len(value or ""))
            if value is None:
                value = outer.get(key)
            elif expands and "$" in value:
                value = interpolator.text(value, Spot(report, path=(key,), place=place))
            if key and value is not None:
                into[key] = value


def _entries(text: str, label: str, report: Report) -> Iterator[_Entry]:
    position = counted = 0
    line = 1
    while (position := _skip_filler(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        place = Place(label, line)
        match = _KEY.match(text, position)
        key = match[1].rstrip() if match else ""
        if not match or " " in key:
            end = _line_end(text, position)
            report.error(
                place, (), NOT_UTF8 if UNDECODED.search(text, position, end) else _BAD_NAME
            )
            position = end
        elif match[2]:
            spot = Spot(report, path=(key,), place=place)
            quoted = text.startswith(("'", '"'), match.end())
            value, position = (_quoted if quoted else _unquoted)(text, match.end(), spot)
            yield _Entry(key, value, not text.startswith("'", match.end()), place)
        else:
            position = match.end()
            yield _Entry(key, None, False, place)


def _unquoted(text: str, start: int, spot: Spot) -> tuple[str, int]:
    end = _line_end(text, start)
    if text.startswith("#", start) and text[start - 1] in _BLANK:
        spot.warn('the # and what follows are read as its value; write "" before a comment')
    return text[start:end].partition(" #")[0].rstrip(), end


def _quoted(text: str, start: int, spot: Spot) -> tuple[str, int]:
    match = _QUOTED.match(text, start)
    if not match:
        spot.error(f"the quote is never closed; add the closing {text[start]}")
        return "", _line_end(text, start)
    if "\r\n" in match[0]:
        spot.warn(
            "keeps the file's CRLF line ends in its value; save the file with LF to drop them"
        )
    if match[1] is not None:
        return _ESCAPE.sub(lambda m: "'" if m[1] == "'" else m[0], match[1]), match.end()
    return _ESCAPE.sub(_unescape, match[2]), match.end()


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] != "0":
        return _ESCAPES.get(code, match[0])
    return chr(int(code, 8)) if re.fullmatch("0[0-3][0-7][0-7]", code) else "\\" + code[1:]


def _raw_entries(text: str, label: str, report: Report) -> Iterator[_Entry]:
    """`format: raw`, the grammar of `docker run --env-file`: no quotes, escapes or variables."""
    for number, line in enumerate(text.split("\n"), 1):
        key, equals, value = line.lstrip().removesuffix("\r").partition("=")
        if key.startswith("#") or not (key or equals):
            continue
        if " " in key or "\t" in key:
            report.error(Place(label, number), (), _BAD_NAME)
        else:
            yield _Entry(key, value if equals else None, False, Place(label, number))


def _usable(entry: _Entry, report: Report) -> bool:
    if not entry.key:
        report.warn(entry.place, (), "has no name before the = and is ignored")
    if UNDECODED.search(entry.key + (entry.value or "")):
        report.error(entry.place, (entry.key,), NOT_UTF8)
        return False
    return True


def _skip_filler(text: str, position: int) -> int:
    match = _FILLER.match(text, position)
    return match.end() if match else position


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
