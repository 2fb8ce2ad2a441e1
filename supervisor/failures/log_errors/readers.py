"""Finds the errors in a program's log. Each reader knows one family of formats."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from readyup.supervisor.failures.log_errors import (
    messages,
    panics,
    python,
    stack_traces,
    structured,
)
from readyup.supervisor.failures.log_errors.lines import parse_lines
from readyup.supervisor.failures.log_errors.model import Level, Line, LoggedError

# A reader returns the error that starts at a line, or None. The first one to return an error wins.
Reader = Callable[[Sequence[Line], int], LoggedError | None]

# Reading a JSON record is slow, and an error before this many others is not the cause.
_MAX_ERROR_RECORDS = 120
_TEXT_READERS: list[Reader] = [
    python.read_traceback,
    python.read_fatal_error,
    panics.read_go_panic,
    panics.read_rust_panic,
    stack_traces.read_stack_trace,
    messages.read_message,
]


def find_errors(lines: Sequence[Line]) -> list[LoggedError]:
    """Return the errors and warnings in the order in which they were logged."""
    records = [index for index, line in enumerate(lines) if line.fields and line.level > Level.INFO]
    first = records[-_MAX_ERROR_RECORDS] if len(records) > _MAX_ERROR_RECORDS else 0
    return _read(lines, [_read_structured, *_TEXT_READERS], first)


def _read_structured(lines: Sequence[Line], start: int) -> LoggedError | None:
    return structured.read_record(lines, start, _errors_in_field)


def _errors_in_field(text: str) -> list[LoggedError]:
    return _read(parse_lines(text.splitlines(), structured=False), _TEXT_READERS)


def _read(lines: Sequence[Line], readers: Sequence[Reader], index: int = 0) -> list[LoggedError]:
    errors = []
    while index < len(lines):
        for reader in readers if lines[index].text else ():
            if error := reader(lines, index):
                errors.append(error)
                index = max(error.end - 1, index)
                break
        index += 1
    return errors
