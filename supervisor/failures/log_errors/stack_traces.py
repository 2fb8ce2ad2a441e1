"""Reads errors that print a message, then frames, then their causes.

Node.js, Deno, Bun, the JVM, .NET, Ruby, PHP and Rust's error reports all do.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from readyup.supervisor.failures.log_errors.model import Level, Line, Location, LoggedError, Raised
from readyup.supervisor.failures.log_errors.sources import is_library_class, own_location

_FRAME = re.compile(
    r"\s+at \S|\s+from \S+:\d|\s+\.\.\. \d+ |\s*--- End of |#\d+ [/{\[]|Stack trace:$"
    r"|Emitted 'error' event|\s*\d+: 0x[0-9a-f]+ |-+ Native stack trace"
    r"|\s*\S{1,300}:\d{1,9}:in [`'][^']*'$"
)
_JVM_FRAME = re.compile(r"\s+at (?:\S*/)?([\w$.<>]+)\((\w+\.\w+):(\d{1,9})\)")
_FRAME_LOCATION = re.compile(
    r"(?:^|[ (])((?:file://|node:)?[\w./@~<+-]{1,300})(?::(?:line )?|\()(\d{1,9})(?:[:)]|$)"
)
_EXCEPTION = re.compile(
    r"(?:Error|Exception)\w{0,30}(?: \[\w+\]| \(\w+\))?(?::|$| \{$)|^Exception in thread "
)
_UNCAUGHT = re.compile(
    r'Exception in thread "([^"]*)" |Unhandled [Ee]xception[.:] ?|Uncaught (?:\(in promise\) )?'
    r"|(?:PHP )?(?:Fatal|Parse) error: +(?:Uncaught )?"
)
_CAUSE = re.compile(
    r"\s*(?:Caused by:?|\[cause\]:|---> (?:\(Inner Exception #\d+\))?"
    r"|(?:cause|parent|original|originalError|err|error|reason): (?=\[?\w*(?:Error|error)\b))\s*"
)
_NUMBERED_CAUSE = re.compile(r"\s+\d+: ")
_RUBY_ERROR = re.compile(r"(\S{1,300}):(\d{1,9}):in [`'][^']{0,200}': (.+)")
_PHP_LOCATION = re.compile(r" in (\S{1,300}\.php)(?::| on line )(\d{1,9})$")
# Before an uncaught error, Node.js prints its file and line, the source line, and a caret.
_NODE_SOURCE = re.compile(r"((?:file://|node:)?[\w./@~+-]{1,300}):(\d{1,9})$")
_CARET = re.compile(r"\s*\^+$")
# The properties of a Node.js error that say what failed.
_PROPERTY = re.compile(
    r"\s+(?:code|path|host|hostname|port|status|statusCode|detail|hint|message|input|error): "
    r"(?![\[{<]|undefined|null)(.{1,300}?),?$"
)
_MAX_MESSAGE_LINES = 30
_MAX_CAUSES = 12


@dataclass
class _Entry:
    """An exception while it is being read."""

    parts: list[str]
    location: Location | None = None
    has_frames: bool = False

    def add_frame(self, text: str) -> None:
        self.has_frames = True
        if self.location:
            return
        if frame := _JVM_FRAME.match(text):
            self.location = None if is_library_class(frame[1]) else own_location(*frame.group(2, 3))
        elif (frame := _FRAME_LOCATION.search(text)) and "." in frame[1]:
            self.location = own_location(frame[1], frame[2])

    def add_property(self, text: str) -> None:
        found = _PROPERTY.match(text)
        if found and found[1].strip("'\"") not in " ".join(self.parts) and len(self.parts) < 8:
            self.parts.append(f"({text.strip().rstrip(',')})")


@dataclass
class _Trace:
    """A stack trace while it is being read. The outermost exception comes first."""

    entries: list[_Entry] = field(default_factory=list)
    level: Level = Level.ERROR

    def add(self, text: str) -> None:
        text, location = text.strip().removesuffix(" {").removesuffix("<---"), None
        if uncaught := _UNCAUGHT.match(text):
            # Another thread's exception does not end a Java program.
            self.level = Level.FATAL if uncaught[1] in (None, "main") else Level.ERROR
            text = text[uncaught.end() :]
        if ruby := _RUBY_ERROR.match(text):
            text, location = ruby[3], own_location(ruby[1], ruby[2])
        elif php := _PHP_LOCATION.search(text):
            text, location = text[: php.start()], own_location(php[1], php[2])
        entry = _Entry([text], location)
        if text.startswith("Next "):
            # PHP prints the origin first.
            entry.parts[0] = text.removeprefix("Next ")
            self.entries.insert(0, entry)
        elif len(self.entries) < _MAX_CAUSES:
            self.entries.append(entry)
        else:
            self.entries[-1] = entry


def read_stack_trace(lines: Sequence[Line], start: int) -> LoggedError | None:
    trace, first = _Trace(), start
    source = _NODE_SOURCE.match(lines[start].text)
    if source and (after := _after_node_source(lines, start)):
        trace.level, first = Level.FATAL, after
    elif _FRAME.match(lines[start].text):
        # The frames of an error whose message is no longer in the log.
        return LoggedError((), start, start + 1, Level.NONE)
    elif not _starts_error(lines, start):
        return None
    trace.add(lines[first].text)
    end = _read_rest(lines, first + 1, trace)
    has_frames = any(entry.has_frames or entry.location for entry in trace.entries)
    if first == start and not has_frames and len(trace.entries) == 1 and trace.level < Level.FATAL:
        return None
    if source and first != start:
        outermost = trace.entries[0]
        is_syntax_error = outermost.parts[0].startswith("SyntaxError")
        if is_syntax_error or not any(entry.location for entry in trace.entries):
            outermost.location = own_location(source[1], source[2]) or outermost.location
    chain = (Raised(" ".join(it.parts).strip(), it.location) for it in reversed(trace.entries))
    level = max(trace.level, lines[first].level)
    if trace.level < Level.FATAL and lines[first].level in (Level.INFO, Level.WARNING):
        level = Level.WARNING
    return LoggedError(tuple(it for it in chain if it.text), start, end, level, has_trace=True)


def _after_node_source(lines: Sequence[Line], start: int) -> int | None:
    """Return the index of the error that follows Node.js's excerpt of the source, or None."""
    following = range(start + 2, min(start + 4, len(lines)))
    if not any(_CARET.match(lines[index].text) or not lines[index].text for index in following):
        return None
    candidates = range(start + 2, min(start + 8, len(lines)))
    return next((it for it in candidates if lines[it].text.strip(" \t^")), None)


def _starts_error(lines: Sequence[Line], index: int) -> bool:
    text = lines[index].text
    if _EXCEPTION.search(text) or _UNCAUGHT.match(text) or _RUBY_ERROR.match(text):
        return True
    following = lines[index + 1].text if index + 1 < len(lines) else ""
    return bool(_FRAME.match(following))


def _read_rest(lines: Sequence[Line], index: int, trace: _Trace) -> int:
    """Add the frames and causes to the trace, and return the index of the line after them."""
    # Lines that belong to the message if frames or a cause follow them.
    pending: list[str] = []
    end, current, suppressed_indent, is_list = index, trace.entries[-1], None, False
    while index < len(lines) and index - end < _MAX_MESSAGE_LINES:
        line, text = lines[index], lines[index].text
        index += 1
        stripped = text.lstrip()
        indent = len(text) - len(stripped)
        if not stripped:
            continue
        if suppressed_indent is not None and indent >= suppressed_indent:
            end = index
            continue
        suppressed_indent = None
        if _FRAME.match(text):
            current.add_frame(text)
        elif text == "Stack backtrace:":
            is_list, current.has_frames = False, True
        elif line.is_record and not lines[end - 1].is_record:
            break
        elif stripped.startswith("Suppressed: "):
            suppressed_indent = max(indent, 1)
        elif cause := _CAUSE.match(text):
            current.parts += pending
            pending, is_list = [], cause.end() == len(text)
            if not is_list:
                trace.add(text[cause.end() :])
        elif is_list and (line.is_indented or not current.has_frames or lines[index - 2].text):
            # Rust and Rake put the causes on the lines after `Caused by:`.
            is_first = _CAUSE.match(lines[end - 1].text)
            if is_first or _NUMBERED_CAUSE.match(text):
                trace.add(_NUMBERED_CAUSE.sub("", text, count=1))
            elif stripped.strip("|^ "):
                current.parts.append(stripped)
            is_list = line.is_indented and index < len(lines) and lines[index].is_indented
        elif _NUMBERED_CAUSE.match(text) and trace.entries[0].parts == ["Error:"]:
            trace.add(_NUMBERED_CAUSE.sub("", text, count=1))
        elif current.has_frames:
            if _is_next_cause(line, lines[index - 2]):
                trace.add(text)
            elif line.is_indented and not line.is_record:
                current.add_property(text)
            elif stripped not in ("}", "]", "})"):
                break
        elif line.is_record or (not line.is_indented and _EXCEPTION.search(text)):
            break
        else:
            pending.append(stripped)
            continue
        current.parts += pending
        latest = trace.entries[0 if text.startswith("Next ") else -1]
        pending, end = [], index
        current = current if _FRAME.match(text) else latest
    return end


def _is_next_cause(line: Line, previous: Line) -> bool:
    """Whether a line after the frames is a further exception of the same error."""
    if line.is_indented:
        # A member of a Node.js AggregateError.
        return bool(_EXCEPTION.search(line.text.lstrip().partition(":")[0] + ":"))
    is_ruby_cause = previous.text.startswith("\tfrom ") and _RUBY_ERROR.match(line.text)
    return bool(is_ruby_cause) or line.text.startswith("Next ")
