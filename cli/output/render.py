"""Shows events as plain lines or as JSON. Any thread may call a renderer."""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TextIO

from readyup.supervisor.events import (
    SCHEMA,
    CanaryChanged,
    CrashLoop,
    Event,
    Failure,
    Note,
    Output,
    Progress,
    Recovered,
    Refilled,
    RenewalFailing,
    ReplicaChanged,
    RolloutBegan,
    RunChanged,
    Scaled,
    Teardown,
    Verdict,
    timestamp,
)
from readyup.supervisor.model.proxies import display_name, parse_proxy_name
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import clean, count

if TYPE_CHECKING:
    from readyup.cli.output.errors import CommandError

ErrorEvent = Literal["verdict", "note", "error"]

_MAX_REMEMBERED = 5000
# A canary's counts are printed at each quarter of its progress, and at least this often.
_CANARY_INTERVAL = 60.0
_STYLES = {
    "red": "1;31",
    "green": "32",
    "yellow": "33",
    "blue": "34",
    "magenta": "35",
    "cyan": "36",
}
# Not NO_COLOR in the environment, since a Compose file could pass that on to a container.
_color_is_disabled = threading.Event()


def write(stream: TextIO, lines: Iterable[str]) -> None:
    """Write lines and flush. Characters that the stream cannot encode are escaped."""
    text = "".join(f"{line}\n" for line in lines)
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM", "") not in ("dumb", "unknown")


def disable_color() -> None:
    _color_is_disabled.set()


def has_color(stream: TextIO) -> bool:
    is_disabled = _color_is_disabled.is_set() or os.environ.get("NO_COLOR")
    return not is_disabled and is_terminal(stream)


def paint(text: str, colour: str, stream: TextIO) -> str:
    return f"\x1b[{_STYLES[colour]}m{text}\x1b[0m" if has_color(stream) else text


def print_json_error(error: CommandError, event: ErrorEvent) -> None:
    """Print the error's fields as part of the event that the command ends with."""
    data = {"schema": SCHEMA, "event": event, "time": timestamp()}
    if event == "verdict":
        data = Verdict(False, summary=error.text).to_json()
    elif event == "note":
        data = Note(error.text, "warning").to_json()
    with ignoring(OSError):
        write(sys.stdout, [json.dumps(data | error.fields())])


class Renderer:
    """Base class of the event printers. An instance is called with each event."""

    def __init__(self, *, verbose: bool = False) -> None:
        self.verbose = verbose
        # Whether to follow the containers' logs for this renderer.
        self.tail = verbose
        self._lock = threading.RLock()
        self._closed = False

    def __call__(self, event: Event) -> None:
        # A closed pipe or terminal must not prevent a rollback.
        with self._lock, ignoring(OSError):
            if not self._closed:
                self.show(event)
                # Nothing may follow the verdict.
                self._closed = isinstance(event, Verdict)

    def error(self, text: str, code: int) -> None:
        self.close()
        lines = [clean(line) for line in text.splitlines()]
        with ignoring(OSError):
            write(sys.stderr, [f"{paint('error:', 'red', sys.stderr)} {line}" for line in lines])

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def show(self, event: Event) -> None:
        raise NotImplementedError


class PlainRenderer(Renderer):
    """Prints each event as plain lines on stderr."""

    def __init__(self, *, verbose: bool = False) -> None:
        super().__init__(verbose=verbose)
        self._last: dict[str, object] = {}
        # What the latest unbroken series of failures has printed.
        self._quotes: list[list[str]] = []

    def show(self, event: Event) -> None:
        if not isinstance(event, Failure):
            self._quotes.clear()
        if lines := self._lines(event):
            self.print_lines(lines)

    def print_lines(self, lines: list[str]) -> None:
        write(sys.stderr, lines)

    def _lines(self, event: Event) -> list[str]:
        match event:
            case Note(text=text, level="warning") | RenewalFailing(text=text):
                return [f"{paint('warning:', 'yellow', sys.stderr)} {clean(text)}"]
            case Note(text=text) | CrashLoop(text=text) | Recovered(text=text) | Scaled(text=text):
                return [clean(text)]
            case RunChanged(text=text):
                return [clean(text)]
            case Output(replica=replica, lines=lines):
                return [f"{replica} | {line}" for line in lines]
            case Progress():
                return self._progress_lines(event)
            case ReplicaChanged():
                return self._replica_lines(event)
            case CanaryChanged():
                return self._canary_lines(event)
            case Refilled(service=service, slot=slot):
                return [f"Refilling slot {slot} of {service}."]
            case Failure():
                return self._failure_lines(event)
            case Teardown():
                return [event.summary]
            case Verdict():
                return [verdict_line(event)]
        return []

    def _failure_lines(self, event: Failure) -> list[str]:
        """Leave out a repeat. Failures with no log may have nothing but the same hint."""
        if (lines := event.quoted()) in self._quotes:
            return []
        self._quotes.append(lines)
        return lines

    def _progress_lines(self, event: Progress) -> list[str]:
        if event.output:
            return [f"{event.subject} | {event.text}"] if self.verbose else []
        tenths = event.done * 10 // event.total if event.total else None
        if not self._record_change(event.subject, (event.text, tenths)):
            return []
        return [f"{event.subject}: {progress_text(event)}"]

    def _replica_lines(self, event: ReplicaChanged) -> list[str]:
        shutting_down = event.state == "draining" or (event.state == "stopped" and not event.probe)
        if event.state == "starting" and event.age is None:
            return []
        if not self._record_change(event.replica, event.state) or (
            shutting_down and not self.verbose
        ):
            return []
        after = f" after {format_duration(event.age)}" if event.age is not None else ""
        name, probe = name_and_probe(event)
        how = f" ({probe})" if probe else ""
        if event.state == "starting":
            return [f"{name} starting{how}"]
        if event.state in ("ready", "completed"):
            timing = ", as before" if event.adopted else after
            return [f"{name} {event.state}{timing}{how}"]
        detail = f": {event.detail}" if event.detail else ""
        return [f"{name} {event.state}{detail}"]

    def _canary_lines(self, event: CanaryChanged) -> list[str]:
        key, name = f"canary {event.service} {event.unit}", f"{event.service} canary"
        if event.outcome != "running":
            outcome = "failed" if event.outcome in ("worse", "hung") else event.outcome
            after = format_duration(event.age)
            return [f"{name} {outcome} after {after}: {event.counts}"]
        is_first = key not in self._last
        quarters = min(4 * event.new_finished // event.wanted, 4)
        stage = quarters, event.wanted, event.new_failed > 0, event.age // _CANARY_INTERVAL
        if not self._record_change(key, stage):
            return []
        return [canary_start_line(event) if is_first else f"{name}: {event.counts}"]

    def _record_change(self, key: str, value: object) -> bool:
        """Remember the value, and return whether it differs from the last one for this key."""
        if len(self._last) > _MAX_REMEMBERED:
            del self._last[next(iter(self._last))]
        changed, self._last[key] = self._last.get(key) != value, value
        return changed


def name_and_probe(event: ReplicaChanged) -> tuple[str, str]:
    """Return what to show for a replica. A proxy's container name and probe are readyup's own."""
    if parse_proxy_name(event.service):
        return display_name(event.service, event.host), ""
    return event.replica, event.probe


def canary_start_line(event: CanaryChanged) -> str:
    goal = f"{count(event.wanted, event.unit)} or {format_duration(event.timeout)}"
    return f"{event.service} canary: the new replicas get {event.weight}%, for {goal}"


def progress_text(event: Progress) -> str:
    if not event.total:
        return event.text
    scale, unit = (1e6, "MB") if event.total >= 1e6 else (1e3, "kB")
    done = "" if event.finished else f" {event.done / scale:.1f} of"
    return f"{event.text}{done} {event.total / scale:.1f} {unit}"


def verdict_line(verdict: Verdict) -> str:
    if verdict.ok:
        return paint(verdict.summary, "green", sys.stderr)
    return f"{paint('CRITICAL:', 'red', sys.stderr)} {verdict.summary}"


class DaemonLogRenderer(PlainRenderer):
    """Prints the daemon's log: plain lines with timestamps, unless journald adds its own."""

    def print_lines(self, lines: list[str]) -> None:
        stamp = "" if os.environ.get("JOURNAL_STREAM") else f"{timestamp()} "
        is_log_excerpt = lines[0].startswith("--- begin ")
        super().print_lines(lines if is_log_excerpt else [stamp + line for line in lines])


class JsonRenderer(Renderer):
    """Prints each event as a line of JSON on stdout. With `verdict`, an error prints a verdict."""

    def __init__(self, *, verbose: bool = False, verdict: bool = False) -> None:
        super().__init__(verbose=verbose)
        self.error_event: ErrorEvent = "verdict" if verdict else "note"

    def show(self, event: Event) -> None:
        if isinstance(event, Progress) and event.output and not self.verbose:
            return
        if isinstance(event, RolloutBegan):
            return
        data = event.to_json()
        lines = data.pop("lines") if isinstance(event, Output) else None
        objects = [data] if lines is None else [{**data, "line": line} for line in lines]
        write(sys.stdout, map(json.dumps, objects))
        if isinstance(event, Verdict):
            write(sys.stderr, [verdict_line(event)])
