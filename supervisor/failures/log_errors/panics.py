"""Reads the panics of Go and Rust."""

from __future__ import annotations

import re
from collections.abc import Sequence

from readyup.supervisor.failures.log_errors.model import Level, Line, LoggedError, Raised
from readyup.supervisor.failures.log_errors.sources import own_location

_GO_PANIC = re.compile(r"panic: |fatal error: |http: panic serving ")
_GO_FRAME = re.compile(r"\t(\S{1,300}\.(?:go|s)):(\d{1,9})")
_GO_STACK = re.compile(
    r"goroutine \d|runtime stack:|created by |\[signal |exit status \d|\S+\(.*\)$"
)
_RECOVERED = re.compile(r" \[recovered(?:, repanicked)?\]$")

_RUST_PANIC = re.compile(
    r"thread '.{0,200}?' (?:\(\d+\) )?(?:panicked at (.*)|(has overflowed .*))"
)
_RUST_LOCATION = re.compile(r"(?:^|', )(\S{1,300}\.rs):(\d{1,9})(?::\d+)?:?$")
_RUST_BACKTRACE = re.compile(r"note: |[Ss]tack backtrace:| +\d+: | +at \S")
_MAX_MESSAGE_LINES = 12


def read_go_panic(lines: Sequence[Line], start: int) -> LoggedError | None:
    if not _GO_PANIC.match(lines[start].text):
        return None
    texts, index = [lines[start].text], start + 1
    while index < min(len(lines), start + _MAX_MESSAGE_LINES):
        text = lines[index].text
        if not text or lines[index].is_record or _GO_STACK.match(text):
            break
        if text.startswith("\tpanic: "):
            texts.append(text.strip())
        else:
            texts[-1] += f" {text.strip()}"
        index += 1
    location = None
    while index < len(lines) and not lines[index].is_record:
        text = lines[index].text
        if frame := _GO_FRAME.match(text):
            is_runtime = lines[index - 1].text.startswith(("runtime.", "panic(", "log."))
            location = location or (None if is_runtime else own_location(frame[1], frame[2]))
        elif text and not _GO_STACK.match(text):
            break
        index += 1
    # A panic in a deferred call is printed after the one that was in progress.
    chain = (
        Raised(_RECOVERED.sub("", text), location if text is texts[-1] else None) for text in texts
    )
    return LoggedError(tuple(chain), start, index, Level.FATAL, has_trace=True)


def read_rust_panic(lines: Sequence[Line], start: int) -> LoggedError | None:
    panic = _RUST_PANIC.match(lines[start].text)
    if not panic:
        return None
    parts, index = [panic[1] or panic[2] or ""], start + 1
    while index < min(len(lines), start + _MAX_MESSAGE_LINES):
        text = lines[index].text
        is_first = index == start + 1 and parts[0].endswith(":")
        if text.startswith(("note: ", "thread '")) or text.endswith("tack backtrace:"):
            break
        if lines[index].is_record and not is_first:
            break
        parts.append(text.strip())
        index += 1
        if not text and not (index < len(lines) and lines[index].text.startswith("Caused by")):
            break
    while index < len(lines) and _RUST_BACKTRACE.match(lines[index].text):
        index += 1
    location = None
    # Before Rust 1.73, the location came after the message.
    for number, part in enumerate(parts):
        if found := _RUST_LOCATION.search(part):
            location = own_location(found[1], found[2])
            parts[number] = part[: found.start()]
            break
    message = " ".join(filter(None, parts)).removeprefix("'")
    raised = Raised(f"panic: {message}", location)
    return LoggedError((raised,), start, index, Level.FATAL, has_trace=True)
