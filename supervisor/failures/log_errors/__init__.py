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
from readyup.supervisor.failures.log_errors.model import Line, LoggedError

# A reader returns the error that starts at a line, or None. The first one to return an error wins.
Reader = Callable[[Sequence[Line], int], LoggedError | None]

_TEXT_READERS: list[Reader] = [
    python.read_traceback,
    panics.read_go_panic,
    panics.read_rust_panic,
    stack_traces.read_stack_trace,
    messages.read_message,
]


def find_errors(lines: Sequence[Line]) -> list[LoggedError]:
    """Return the errors and warnings in the order in which they were logged."""
    return _read(lines, [_read_structured, *_TEXT_READERS])


def _read_structured(lines: Sequence[Line], start: int) -> LoggedError | None:
    return structured.read_record(lines, start, _errors_in_field)


def _errors_in_field(text: str) -> list[LoggedError]:
    return _read(parse_lines(text.splitlines(), structured=False), _TEXT_READERS)


def _read(lines: Sequence[Line], readers: Sequence[Reader]) -> list[LoggedError]:
    errors, index = [], 0
    while index < len(lines):
        for reader in readers if lines[index].text else ():
            if error := reader(lines, index):
                errors.append(error)
                index = max(error.end - 1, index)
                break
        index += 1
    return errors
