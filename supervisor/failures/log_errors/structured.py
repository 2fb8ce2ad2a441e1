"""Reads errors from JSON and logfmt lines, whichever logger wrote them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from readyup.supervisor.failures.log_errors.model import Level, Line, Location, LoggedError, Raised
from readyup.supervisor.failures.log_errors.sources import own_location
from readyup.supervisor.util.text import clean

# Finds the errors in a field that holds a printed stack trace.
FindErrors = Callable[[str], list[LoggedError]]

_MESSAGE_KEYS = ("msg", "message", "event", "Message", "@m", "@mt", "exc_value", "value")
_TYPE_KEYS = ("exc_type", "error.type", "exception_class", "class", "type", "name")
_TRACE_KEYS = (
    *("stack", "stack_trace", "stacktrace", "stackTrace", "error.stack_trace", "traceback"),
    *("exc_info", "exc_text", "exception", "Exception", "@x"),
)
_CAUSE_KEYS = (
    *("err", "error", "Error", "errors", "aggregateErrors", "cause", "causes", "thrown"),
    *("throwable", "reason", "panic", "errmsg", "error.message", "exception", "source_error"),
)
# Objects that some loggers put the fields of a record in.
_NESTED_KEYS = ("fields", "attr", "record", "extra", "context", "meta")
# Fields that say nothing about an error.
_IGNORED_KEY = re.compile(
    r"@?(?:time|timestamp|ts|t|version)|asctime|datetime|created|instant|elapsed|level\w*|severity"
    r"|log\.?level|lvl|@l|s|c|id|ctx|v|pid|process|hostname|name|logger\w*|category|eventid"
    r"|thread\w*|caller|source|file|filename|line|lineno|func\w*|module|pathname|target|service"
    r"|app|env|endofbatch|taskname|errno|syscall|errorverbose|spans?|(?:trace|span|request)_id"
    r"|text|attempt|length|routine",
    re.IGNORECASE,
)
_GO_FRAME = re.compile(r"\n\t(\S{1,300}\.go):(\d{1,9})")
_MAX_DEPTH = 8
_MAX_LIST_ITEMS = 4
_MAX_DETAILS = 6
_MAX_DETAIL_LENGTH = 160


def read_record(lines: Sequence[Line], start: int, find: FindErrors) -> LoggedError | None:
    line = lines[start]
    if line.fields is None:
        return None
    fields = _flattened(line.fields)
    has_error = any(fields.get(key) for key in (*_TRACE_KEYS, *_CAUSE_KEYS))
    if line.level is Level.INFO and not has_error:
        return LoggedError((), start, start + 1, Level.INFO)
    if "record" in line.fields and isinstance(line.fields.get("text"), str):
        # Loguru has the traceback only in the formatted text.
        fields["traceback"] = line.fields["text"]
    chain = tuple(reversed([*_outermost_first(fields, find, 0)]))
    if line.level is Level.NONE and not has_error:
        found = find(" ".join(raised.text for raised in chain))
        return LoggedError(chain if found else (), start, start + 1, Level.NONE)
    has_trace = any(raised.location for raised in chain) or len(chain) > 2
    return LoggedError(chain, start, start + 1, line.level, has_trace)


def _flattened(fields: Mapping[str, Any]) -> dict[str, Any]:
    flat = dict(fields)
    for key in _NESTED_KEYS:
        if isinstance(flat.get(key), dict):
            flat = flat.pop(key) | flat
    return flat


def _outermost_first(value: Any, find: FindErrors, depth: int) -> Iterator[Raised]:
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, str):
        yield from _from_text(value, find)
    elif isinstance(value, list):
        for item in value[:_MAX_LIST_ITEMS]:
            yield from _outermost_first(item, find, depth + 1)
    elif isinstance(value, dict):
        yield from _from_object(value, find, depth)


def _from_text(text: str, find: FindErrors) -> list[Raised]:
    traces = [it for it in find(text) if it.has_trace] if "\n" in text.strip() else []
    if traces:
        title = text.strip().partition("\n")[0] if traces[-1].start else ""
        outer = [Raised(clean(title))] if title else []
        return [*outer, *(it._replace(text=clean(it.text)) for it in reversed(traces[-1].chain))]
    return [Raised(clean(" ".join(text.split())))] if text.strip() else []


def _from_object(fields: Mapping[str, Any], find: FindErrors, depth: int) -> Iterator[Raised]:
    message_key = next((key for key in _MESSAGE_KEYS if fields.get(key)), "")
    message = fields.get(message_key, "")
    own = [*_outermost_first(message, find, depth + 1)] or [Raised("")]
    kind = _first_text(fields, _TYPE_KEYS) if depth else ""
    text = f"{kind}: {own[0].text}" if kind and kind not in own[0].text else own[0].text
    inner: list[Raised] = []
    if trace := _first_text(fields, _TRACE_KEYS):
        found = _from_text(trace, find)
        # The stack of a Go logger has only frames.
        inner += found if len(found) > 1 or found[0].location or "\n\t" not in trace else []
    for key in _CAUSE_KEYS:
        if key in fields and fields[key] is not trace:
            inner += _outermost_first(fields[key], find, depth + 1)
    known = " ".join([text, *(raised.text for raised in inner)])
    if details := _details(fields, known, message_key):
        text = f"{text.rstrip(': ')} ({details})" if text else details
    if text:
        yield Raised(
            text, own[0].location or _innermost_frame(fields), is_message=bool(inner) and not depth
        )
    yield from own[1:]
    yield from inner


def _first_text(fields: Mapping[str, Any], keys: Sequence[str]) -> str:
    values = (fields.get(key) for key in keys)
    return next((value for value in values if isinstance(value, str) and value.strip()), "")


def _details(fields: Mapping[str, Any], known: str, message_key: str) -> str:
    """Return the other fields, such as a host or a path, that the messages do not mention."""
    pairs = []
    for key, value in fields.items():
        is_used = key == message_key or key in _TRACE_KEYS or key in _CAUSE_KEYS
        if is_used or key in _TYPE_KEYS or _IGNORED_KEY.fullmatch(key):
            continue
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = ", ".join(value)
        if isinstance(value, bool) or not isinstance(value, str | int):
            continue
        if 0 < len(str(value)) <= _MAX_DETAIL_LENGTH and str(value) not in known:
            pairs.append(f"{key}={value}")
            if len(pairs) == _MAX_DETAILS:
                break
    return clean(" ".join(pairs))


def _innermost_frame(fields: Mapping[str, Any]) -> Location | None:
    """Return the location from the stack of a Go logger, or from structlog's list of frames."""
    for file, line in _GO_FRAME.findall(_first_text(fields, _TRACE_KEYS)):
        if location := own_location(clean(file), line):
            return location
    frames = fields.get("frames")
    for frame in reversed(frames) if isinstance(frames, list) else ():
        if not isinstance(frame, dict) or type(frame.get("lineno")) is not int:
            continue
        if location := own_location(clean(str(frame.get("filename")))[:300], str(frame["lineno"])):
            return location
    return None
