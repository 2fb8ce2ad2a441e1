"""Text helpers: splits a container's output into safe lines, and formats text for messages."""

from __future__ import annotations

import codecs
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from readyup.supervisor.util.masking import (
    longest_secret_length,
    mask_cut_ends,
    mask_known_secrets,
    split_between_secrets,
)
from readyup.supervisor.util.secret_spans import CUT

MAX_LINE_LENGTH = 64 * 1024

_ESCAPE_SEQUENCE = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]{0,64}[ -/]{0,4}[@-~]"
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90\x98\x9c-\x9f\n]*(?:\x07|\x1b\\|\x9c)"
    r"|\x1b[ -/]{0,4}[0-~]"
)
# Control characters, Unicode line separators, and characters that reorder text on screen.
_CONTROL = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def clean(line: str) -> str:
    """Return the text without escape sequences, control characters or line breaks."""
    return line if line.isprintable() else _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", line))


def one_line(text: str, limit: int = 400) -> str:
    """Return the text as one clean line. One that is too long is masked, and then cut."""
    line = " ".join(filter(None, (clean(part).strip() for part in text.splitlines())))
    if len(line) > limit:
        line = mask_known_secrets(line)
    return line if len(line) <= limit else line[: limit - 1] + "…"


def start_of(text: str, limit: int) -> str:
    """Return the start of a text that will be masked later, with a mark that masking knows."""
    return text if len(text) <= limit else text[: limit - len(CUT)] + CUT


def decode_end(data: bytes | bytearray, limit: int) -> str:
    """Decode output of which only the last `limit` bytes were kept, and mark the cut if any."""
    return (CUT if len(data) >= limit else "") + data.decode(errors="replace")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *most, last = [*items] or [""]
    return f"{', '.join(most)} and {last}" if most else last


def located(cause: str, file: str | None, line: int | None) -> str:
    """Return the cause, followed by the file and line if they are known."""
    place = f"{file}:{line}"
    return f"{cause} ({place})" if file and place not in cause else cause


class Lines:
    """Splits one stream's bytes into lines, wherever the chunk boundaries fall."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""

    @property
    def partial_output(self) -> str:
        return clean(self._rest)

    def feed(self, data: bytes) -> list[str]:
        *whole, rest = (self._rest + self._decoder.decode(data)).split("\n")
        # A progress bar redraws itself after a carriage return, and may never end its line.
        drawn, _, tail = rest.rstrip("\r").rpartition("\r")
        if drawn.strip("\r"):
            whole.append(drawn)
        self._rest = tail + "\r" if rest.endswith("\r") else tail
        lines = [piece for line in whole for piece in _split_line(line)]
        if len(self._rest) > MAX_LINE_LENGTH:
            # The end may be the start of a secret, so the cut stays well before it.
            *cut, self._rest = _split_long_line(self._rest, longest_secret_length() + 1)
            lines += cut
        return [clean(line) for line in lines]

    def finish(self) -> list[str]:
        rest, self._rest = self._rest + self._decoder.decode(b"", final=True), ""
        return [clean(piece) for piece in _split_line(rest) if piece]


def read_lines(chunks: Iterable[tuple[int, bytes]]) -> Iterator[list[str]]:
    """Yield the lines of `(stream, bytes)` chunks, in batches.

    The tail of a log can begin inside a long line, and any log can end inside a line. What is left
    of a secret in those two places is masked here, since the caller could not recognise it.
    """
    streams: defaultdict[int, Lines] = defaultdict(Lines)
    begun: set[int] = set()
    for stream, data in chunks:
        if lines := streams[stream].feed(data):
            if stream not in begun:
                begun.add(stream)
                lines[0] = mask_cut_ends(lines[0], start=True)
            yield lines
    if rest := [
        mask_cut_ends(line, start=stream not in begun, end=True)
        for stream, unfinished in streams.items()
        for line in unfinished.finish()
    ]:
        yield rest


def _split_line(line: str) -> list[str]:
    if "\r" not in line and len(line) <= MAX_LINE_LENGTH:
        return [line]
    return [piece for part in line.split("\r") if part for piece in _split_long_line(part)] or [""]


def _split_long_line(line: str, keep: int = 0) -> Iterator[str]:
    """Split a line, between words if possible, and not within its last `keep` characters."""
    longest = max(MAX_LINE_LENGTH, 2 * keep)
    if len(line) > longest:
        # An escape sequence inside a secret would hide it. The last one may be incomplete.
        line = _ESCAPE_SEQUENCE.sub("", line)
    while len(line) > longest:
        last = min(MAX_LINE_LENGTH, len(line) - keep)
        space = max(line.rfind(mark, MAX_LINE_LENGTH // 2, last) for mark in ' ,"')
        piece, line = split_between_secrets(line, space + 1 or last)
        yield piece
    yield line
