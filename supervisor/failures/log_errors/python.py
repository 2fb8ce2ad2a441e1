"""Reads Python's tracebacks: chains, exception groups, and the styles of Rich and Loguru."""

from __future__ import annotations

import re
from collections.abc import Sequence

from readyup.supervisor.failures.log_errors.model import Level, Line, Location, LoggedError, Raised
from readyup.supervisor.failures.log_errors.sources import own_location

_TRACEBACK = "Traceback (most recent call last)"
_IMPLICIT = "During handling of the above exception"
_EXPLICIT = "The above exception was the direct cause"
_OTHER_OUTPUT = (
    _IMPLICIT,
    _EXPLICIT,
    "Exception i",
    "Process ",
    "Unclosed ",
    "sys:1: ",
    "Task was",
)
_FRAME = re.compile(r'[ >]*File "([^"]{1,300})", line (\d{1,9})|│ (\S{1,300}):(\d{1,9}) in\b')
_FAULT_REPORT = re.compile(r'$|  File "|(?:Current t|T)hread 0x|Extension modules: ')
_GROUP_MARGIN = re.compile(r" {2,40}(?:\|(?: |$)|\+-[-+ \d.]*$|\+ )")
_CLASS = re.compile(r"((?:[\w<>]{1,60}\.){0,12})([A-Za-z_]\w{0,80})(?:: |:$|$)")
_CLASS_SUFFIXES = ("Error", "Exception", "Exit", "Interrupt", "Group")
# The message of these is one line, so a line that follows it is other output.
_ONE_LINE = re.compile(
    r"(?:ModuleNotFound|Key|Name|Attribute|Index|Syntax|Indentation|ZeroDivision|Type)Error"
    r"|\S+ \[Errno "
)
_NOT_PART_OF_MESSAGE = re.compile(
    r"[\s^~]*$|\s*(?:\(Background on this error|For (?:further|troubleshooting|more) )"
)
_HAS_DETAILS = re.compile(
    r"""['"`=]|^[-*] |(?i:\b(?:not|must|missing|invalid|required|please)\b)"""
)
_PYDANTIC_DETAILS = re.compile(r" \[type=\w+(?:, input_value=(.*), input_type=\w+)?\]$")
# How many lines of other output may come between a traceback's frames.
_MAX_OTHER_LINES = 6
_MAX_MESSAGE_LINES = 40
# More lines than this, with no indentation and no blank line, are other output.
_MAX_PLAIN_MESSAGE_LINES = 8


def read_traceback(lines: Sequence[Line], start: int) -> LoggedError | None:
    first = lines[start].text
    if _TRACEBACK not in first and not ('File "' in first and _FRAME.match(_text(lines[start]))):
        return None
    chain: list[Raised] = []
    index, is_implicit, in_group = start, False, None
    while True:
        index, location = _skip_frames(lines, index)
        if index == len(lines) or not _is_exception(lines, index):
            break
        text, index = _read_message(lines, index)
        # A group's members follow it, and say more than it does.
        if text.partition(":")[0].endswith("ExceptionGroup"):
            in_group = location or in_group
        else:
            chain.append(Raised(text, location, is_implicit))
        following = _next_in_chain(lines, index)
        if following is None:
            break
        index, is_implicit = following
    if not chain:
        return LoggedError((), start, index, Level.NONE)
    chain[-1] = chain[-1]._replace(location=chain[-1].location or in_group)
    return LoggedError(tuple(chain), start, index, Level.ERROR, has_trace=True)


def read_fatal_error(lines: Sequence[Line], start: int) -> LoggedError | None:
    """Read the fault handler's report, which has the innermost frame first."""
    if not lines[start].text.startswith("Fatal Python error: "):
        return None
    location, index = None, start + 1
    while index < len(lines) and _FAULT_REPORT.match(lines[index].text):
        if frame := _FRAME.match(lines[index].text):
            location = location or own_location(frame[1], frame[2])
        index += 1
    chain = (Raised(lines[start].text, location),)
    return LoggedError(chain, start, index, Level.FATAL, has_trace=True)


def _text(line: Line) -> str:
    """Return the line without the margin of an exception group."""
    margin = _GROUP_MARGIN.match(line.text)
    return line.text[margin.end() :] if margin else line.text


def _skip_frames(lines: Sequence[Line], index: int) -> tuple[int, Location | None]:
    """Return the index of the line after the frames, and the innermost frame in the user's code."""
    location, other_lines = None, 0
    while index < len(lines) and other_lines <= _MAX_OTHER_LINES:
        text = _text(lines[index])
        if frame := _FRAME.match(text):
            location = own_location(frame[1] or frame[3], frame[2] or frame[4]) or location
            other_lines = 0
        elif _TRACEBACK in text:
            other_lines = 0
        elif _is_exception(lines, index):
            return index, location
        elif text[:1] not in " \t│╭╰":
            other_lines += 1
        index += 1
    return index - other_lines, location


def _is_exception(lines: Sequence[Line], index: int) -> bool:
    line = lines[index]
    match = _CLASS.match(_text(line))
    if not match or line.level is Level.INFO:
        return False
    module, name = match.groups()
    if name.endswith(_CLASS_SUFFIXES):
        return True
    # Any other name could also be output that arrived between two frames.
    is_class = bool(module) or (name.lstrip("_")[:1].isupper() and not name.isupper())
    follows_frame = index > 0 and _text(lines[index - 1])[:1] in " \t╰"
    following = _text(lines[index + 1]) if index + 1 < len(lines) else ""
    return is_class and follows_frame and not _FRAME.match(following)


def _read_message(lines: Sequence[Line], start: int) -> tuple[str, int]:
    """Return an exception's text with its further lines, and the index of the line after them."""
    first = _text(lines[start]).strip()
    if _ONE_LINE.match(first):
        return first, start + 1
    parts, index, plain_lines = [first], start + 1, 0
    is_list = "validation error" in first
    # A library's exception often has several lines. After any other, a line may be other output.
    is_built_in = "." not in first.partition(":")[0]
    while index < min(len(lines), start + _MAX_MESSAGE_LINES):
        line, text = lines[index], _text(lines[index])
        if _ends_message(line, text) or (line.is_record and not lines[start].is_record):
            break
        if not text.strip():
            # A blank line ends the message, unless the message has announced more.
            if not parts[-1].endswith(":") and not _announces_more(lines, index + 1):
                break
        elif text[0] not in " \t" and not is_list:
            if is_built_in and not (":" in first[-1] + parts[-1][-1] or _HAS_DETAILS.search(text)):
                break
            plain_lines += 1
        if plain_lines > _MAX_PLAIN_MESSAGE_LINES:
            return " ".join(parts[: 3 if first.endswith(":") else 1]), start + 1
        if not (_NOT_PART_OF_MESSAGE.match(text) or first.endswith(text)):
            parts.append(_field_problem(text) if is_list else text.strip())
        index += 1
    if is_list and len(parts) > 1:
        return f"{first}: {' '.join(parts[1:]).rstrip(';')}", index
    return " ".join(parts), index


def _announces_more(lines: Sequence[Line], index: int) -> bool:
    text = lines[index].text if index < len(lines) and not lines[index].is_record else ""
    return text.endswith(":") or text.startswith(("Original error", "Did you"))


def _ends_message(line: Line, text: str) -> bool:
    if line.text != text and "+-" in line.text[:40]:
        return True
    return _TRACEBACK in text or text.startswith(_OTHER_OUTPUT)


def _field_problem(text: str) -> str:
    """Shorten a line of a pydantic error, which has a field on one line and its problem next."""
    if not text.startswith(" "):
        return f"{text}:"
    details = _PYDANTIC_DETAILS.search(text)
    if not details:
        return f"{text.strip()};"
    value = details[1] or "{"
    got = "" if value.startswith("{") else f" (got {value})"
    return f"{text[: details.start()].strip()}{got};"


def _next_in_chain(lines: Sequence[Line], index: int) -> tuple[int, bool] | None:
    """Return where the chain's next exception starts and whether it is implicit, or None."""
    for position in range(index, min(index + _MAX_OTHER_LINES, len(lines))):
        line, text = lines[position], _text(lines[position]).strip()
        if text.startswith((_IMPLICIT, _EXPLICIT)):
            return position + 1, text.startswith(_IMPLICIT)
        if line.text.strip() and not text and any(c.isdigit() for c in line.text):
            # The numbered rule above a member of an exception group.
            return position + 1, False
        if _TRACEBACK in text:
            break
    return None
