"""The values that the readers of a log take and return."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple


class Level(IntEnum):
    """A log level. `NONE` is for a line that has none."""

    NONE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    FATAL = 4


class Line(NamedTuple):
    """One line of a log, without its timestamp and level. `text` keeps its indentation."""

    text: str
    level: Level = Level.NONE
    # Whether it had a timestamp or a level, and so does not continue the line before it.
    is_record: bool = False
    # The keys and values of a JSON or logfmt line.
    fields: Mapping[str, Any] | None = None

    @property
    def is_indented(self) -> bool:
        return self.text[:1] in (" ", "\t")


class Location(NamedTuple):
    """A line of the user's source code, with the path that the container has for it."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Raised(NamedTuple):
    """One exception or message in a chain of causes."""

    text: str
    location: Location | None = None
    # It was raised while the one before it was handled, which need not be its cause.
    is_implicit: bool = False
    # It is the message with which the ones before it were logged.
    is_message: bool = False


class LoggedError(NamedTuple):
    """An error or a warning, which takes up the log's lines from `start` until before `end`."""

    # The origin comes first, and the outermost wrapper last.
    chain: tuple[Raised, ...]
    start: int
    end: int
    # `FATAL` also marks an exception that nothing caught.
    level: Level
    has_trace: bool = False

    @property
    def text(self) -> str:
        return " ".join(raised.text for raised in self.chain)
