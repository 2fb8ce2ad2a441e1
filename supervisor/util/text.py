"""Text helpers: splits a container's output into safe lines, and formats text for messages."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator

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
    line = " ".join(filter(None, (clean(part).strip() for part in text.splitlines())))
    return line if len(line) <= limit else line[: limit - 1] + "…"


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
            *cut, self._rest = _split_long_line(self._rest)
            lines += cut
        return [clean(line) for line in lines]

    def finish(self) -> list[str]:
        rest, self._rest = self._rest + self._decoder.decode(b"", final=True), ""
        return [clean(piece) for piece in _split_line(rest) if piece]


def read_lines(chunks: Iterable[tuple[int, bytes]]) -> Iterator[list[str]]:
    """Yield the lines of `(stream, bytes)` chunks, in batches."""
    streams: dict[int, Lines] = {}
    for stream, data in chunks:
        if stream not in streams:
            streams[stream] = Lines()
        if lines := streams[stream].feed(data):
            yield lines
    if rest := [line for lines in streams.values() for line in lines.finish()]:
        yield rest


def _split_line(line: str) -> list[str]:
    if "\r" not in line and len(line) <= MAX_LINE_LENGTH:
        return [line]
    return [piece for part in line.split("\r") if part for piece in _split_long_line(part)] or [""]


def _split_long_line(line: str) -> Iterator[str]:
    while len(line) > MAX_LINE_LENGTH:
        # Cutting between words keeps a secret in one piece, so that it is still masked.
        space = max(line.rfind(mark, MAX_LINE_LENGTH // 2, MAX_LINE_LENGTH) for mark in ' ,"')
        end = space + 1 or MAX_LINE_LENGTH
        yield line[:end]
        line = line[end:]
    yield line
