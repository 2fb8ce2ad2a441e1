"""Finds where secrets are in a text: whole ones, and the parts that a cut has left."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

# The start and the end of a part of a text.
Span = tuple[int, int]

# Marks where text was cut by code that does not know the secrets, such as the agent kit.
CUT = "[…]"
# One text has few of readyup's own marks. This bounds the work on a text that is made of them.
_MAX_CUTS = 100
# Programs shorten values with these, but also write them after ordinary words.
_ELLIPSES = ("...", "…")
_MIN_PART_AT_ELLIPSIS = 8
# A shorter value may be an ordinary word, such as `postgres`, and is found only as a whole word.
_MIN_LENGTH_INSIDE_WORDS = 12
_WORD_PAIR = re.compile(r"\w\w", re.ASCII)
# These end in a letter or digit, and yet a word starts after them: an escape of JSON, Python or a
# URL, a colour code, and an option such as the `-p` of `mysql -pSECRET`.
_SEPARATOR = re.compile(
    r"(?:\\[nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|%[0-9a-f]{2}|\[[0-9;]*[mk]|(?<![\w-])-[a-z])\Z",
    re.IGNORECASE,
)
_MAX_SEPARATOR_LENGTH = 32
# What is left of a character whose bytes were cut apart.
_BROKEN_CHARACTER = "\ufffd"


def secret_spans(text: str, values: Sequence[str]) -> Iterator[Span]:
    """Yield each of the values, and each part of one that is next to a mark of a cut."""
    for value in values:
        if value in text:
            yield from _whole(text, value)
    for position in islice(_positions(text, CUT), _MAX_CUTS):
        yield from starts_before(text, position, values, 1)
        yield from ends_after(text, position + len(CUT), values, 1)
    for mark in _ELLIPSES:
        if mark in text:
            for value in values:
                parts = _parts_at(mark, text, value) if len(value) > _MIN_PART_AT_ELLIPSIS else ()
                yield from (it for it in parts if not text[it[0] : it[1]].isalpha())


def starts_before(text: str, end: int, values: Iterable[str], least: int) -> Iterator[Span]:
    """Yield the starts of values, `least` characters or longer, that stop at the position."""
    while end and text[end - 1] == _BROKEN_CHARACTER:
        end -= 1
    for value in values:
        for start in _positions(text, value[:least], max(end - len(value) + 1, 0), end):
            if value.startswith(text[start:end]):
                if len(value) >= _MIN_LENGTH_INSIDE_WORDS or _starts_word(text, start):
                    yield start, end
                break


def ends_after(text: str, start: int, values: Iterable[str], least: int) -> Iterator[Span]:
    """Yield the ends of values, `least` characters or longer, that begin at the position."""
    while text.startswith(_BROKEN_CHARACTER, start):
        start += 1
    for value in values:
        for skipped in _positions(value, text[start : start + least], 1):
            end = start + len(value) - skipped
            if end - start >= least and text.startswith(value[skipped:], start):
                if len(value) >= _MIN_LENGTH_INSIDE_WORDS or not _is_inside_word(text, end):
                    yield start, end
                break


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in order, with those that overlap joined into one."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start < found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found


def _whole(text: str, value: str) -> Iterator[Span]:
    is_long = len(value) >= _MIN_LENGTH_INSIDE_WORDS
    start = text.find(value)
    while start >= 0:
        end = start + len(value)
        is_secret = is_long or (_starts_word(text, start) and not _is_inside_word(text, end))
        if is_secret:
            yield start, end
        start = text.find(value, end if is_secret else start + 1)


def _parts_at(mark: str, text: str, value: str) -> Iterator[Span]:
    """Yield the starts of the value that the mark follows, and its ends that follow the mark."""
    least = _MIN_PART_AT_ELLIPSIS
    for start in _positions(text, value[:least]):
        end = text.find(mark, start + least, start + len(value) + len(mark))
        if end >= 0 and value.startswith(text[start:end]):
            yield start, end
    for position in _positions(text, value[-least:]):
        end = position + least
        found = text.rfind(mark, max(end - len(value) - len(mark), 0), position)
        if found >= 0 and value.endswith(text[found + len(mark) : end]):
            yield found + len(mark), end


def _positions(text: str, part: str, start: int = 0, end: int | None = None) -> Iterator[int]:
    while part and (start := text.find(part, start, end)) >= 0:
        yield start
        start += 1


def _is_inside_word(text: str, position: int) -> bool:
    return position > 0 and _WORD_PAIR.match(text, position - 1) is not None


def _starts_word(text: str, position: int) -> bool:
    if not _is_inside_word(text, position):
        return True
    return _SEPARATOR.search(text, max(position - _MAX_SEPARATOR_LENGTH, 0), position) is not None
