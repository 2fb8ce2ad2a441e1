"""Shows events as plain lines or as JSON. Any thread may call a renderer."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from readyup.supervisor.events import (
    CrashLoop,
    Event,
    Failure,
    Note,
    Output,
    Progress,
    Recovered,
    Refilled,
    ReplicaChanged,
    Scaled,
    Teardown,
    Verdict,
    timestamp,
)
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import clean

_MOST_REMEMBERED = 5000
_STYLES = {"red": "1;31", "green": "32", "yellow": "33"}


def write(stream: TextIO, lines: Iterable[str]) -> None:
    """Write whole lines, also where the locale cannot spell them."""
    text = "".join(f"{line}\n" for line in lines)
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM", "") not in ("dumb", "unknown")


def paint(text: str, colour: str, stream: TextIO) -> str:
    plain = os.environ.get("NO_COLOR") or not is_terminal(stream)
    return text if plain else f"\x1b[{_STYLES[colour]}m{text}\x1b[0m"


def for_deploy(*, verbose: bool, as_json: bool) -> Renderer:
    if as_json:
        return JsonLines(verbose=verbose, verdict=True)
    if is_terminal(sys.stderr):
        from readyup.cli.output.live_table import LiveTable

        return LiveTable(verbose=verbose)
    return Plain(verbose=verbose)


class Renderer:
    def __init__(self, *, verbose: bool = False) -> None:
        self.verbose = verbose
        # Whether it wants containers' output.
        self.tail = verbose
        self._lock = threading.RLock()
        self._closed = False

    def __call__(self, event: Event) -> None:
        # A closed pipe or terminal must not keep a deploy from being put back.
        with self._lock, suppress(OSError):
            if not self._closed:
                self._show(event)
                # Nothing may follow the verdict.
                self._closed = isinstance(event, Verdict)

    def error(self, text: str, code: int) -> None:
        self.close()
        lines = [clean(line) for line in text.splitlines()]
        with suppress(OSError):
            write(sys.stderr, [f"{paint('error:', 'red', sys.stderr)} {line}" for line in lines])

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def _show(self, event: Event) -> None:
        raise NotImplementedError


class Plain(Renderer):
    """A line on stderr for each thing that happens."""

    def __init__(self, *, verbose: bool = False) -> None:
        super().__init__(verbose=verbose)
        self._last: dict[str, object] = {}

    def _show(self, event: Event) -> None:
        if lines := self._lines(event):
            self._print(lines)

    def _print(self, lines: list[str]) -> None:
        write(sys.stderr, lines)

    def _lines(self, event: Event) -> list[str]:
        match event:
            case Note(text=text, level="warning"):
                return [f"{paint('warning:', 'yellow', sys.stderr)} {clean(text)}"]
            case Note(text=text) | CrashLoop(text=text) | Recovered(text=text) | Scaled(text=text):
                return [clean(text)]
            case Output(replica=replica, lines=lines):
                return [f"{replica} | {line}" for line in lines]
            case Progress():
                return self._progress(event)
            case ReplicaChanged():
                return self._replica(event)
            case Refilled(service=service, slot=slot):
                return [f"Refilling slot {slot} of {service}."]
            case Failure():
                return event.quoted()
            case Teardown():
                return [event.summary]
            case Verdict():
                return [verdict_line(event)]
        return []

    def _progress(self, event: Progress) -> list[str]:
        if event.output:
            return [f"{event.subject} | {event.text}"] * self.verbose
        tenths = event.done * 10 // event.total if event.total else None
        if not self._is_news(event.subject, (event.text, tenths)):
            return []
        return [f"{event.subject}: {progress_text(event)}"]

    def _replica(self, event: ReplicaChanged) -> list[str]:
        leaving = event.state == "draining" or (event.state == "stopped" and not event.probe)
        if event.state == "starting" and (event.age is None or event.detail.startswith("not ")):
            return []
        if not self._is_news(event.replica, event.state) or (leaving and not self.verbose):
            return []
        after = f" after {format_duration(event.age)}" if event.age is not None else ""
        if event.state in ("starting", "ready", "completed"):
            timed = ", as before" if event.adopted else after
            timed *= event.state != "starting"
            return [f"{event.replica} {event.state}{timed} ({event.probe})"]
        return [f"{event.replica} {event.state}" + f": {event.detail}" * bool(event.detail)]

    def _is_news(self, key: str, value: object) -> bool:
        if len(self._last) > _MOST_REMEMBERED:
            del self._last[next(iter(self._last))]
        news, self._last[key] = self._last.get(key) != value, value
        return news


def progress_text(event: Progress) -> str:
    done = "" if event.finished else f" {event.done / 1e6:.1f} of"
    return event.text + (f"{done} {event.total / 1e6:.1f} MB" if event.total else "")


def verdict_line(verdict: Verdict) -> str:
    if verdict.ok:
        return paint(verdict.summary, "green", sys.stderr)
    return f"{paint('CRITICAL:', 'red', sys.stderr)} {verdict.summary}"


class Journal(Plain):
    """The daemon's log: plain lines, each with its time unless the journal adds one."""

    def _print(self, lines: list[str]) -> None:
        stamp = "" if os.environ.get("JOURNAL_STREAM") else f"{timestamp()} "
        quoting = lines[0].startswith("--- begin ")
        super()._print(lines if quoting else [stamp + line for line in lines])


class Logs(Plain):
    """Containers' output is the result here, so it goes to stdout."""

    def __init__(self, cancel: threading.Event) -> None:
        super().__init__()
        self._cancel = cancel

    def _show(self, event: Event) -> None:
        if not isinstance(event, Output):
            return super()._show(event)
        try:
            return write(sys.stdout, self._lines(event))
        except BrokenPipeError:
            return self._cancel.set()


class JsonLines(Renderer):
    """One event a line on stdout. With `verdict`, even an error ends in a verdict."""

    def __init__(self, *, verbose: bool = False, verdict: bool = False) -> None:
        super().__init__(verbose=verbose)
        self._verdict = verdict

    def _show(self, event: Event) -> None:
        if isinstance(event, Progress) and event.output and not self.verbose:
            return
        data = event.to_json()
        lines = data.pop("lines") if isinstance(event, Output) else None
        objects = [data] if lines is None else [{**data, "line": line} for line in lines]
        write(sys.stdout, map(json.dumps, objects))
        if isinstance(event, Verdict):
            write(sys.stderr, [verdict_line(event)])

    def error(self, text: str, code: int) -> None:
        last = Verdict(False, summary=text) if self._verdict else Note(text, "warning")
        with self._lock, suppress(OSError):
            write(sys.stdout, [json.dumps({**last.to_json(), "error": text, "exit_code": code})])
        super().error(text, code)
