"""Reads an error or a warning that is only a message, with no stack trace."""

from __future__ import annotations

import re
from collections.abc import Sequence

from readyup.supervisor.failures.log_errors.model import Level, Line, Location, LoggedError, Raised
from readyup.supervisor.failures.log_errors.sources import own_location

# Words that make an error of a line whose level says otherwise, or says nothing.
_STRONG_WORDS = re.compile(
    r"refused|denied|unauthorized|no such|unreachable|not found|timed out|not known|econn|enotfound"
    r"|eai_again|name resolution|(?:could not|couldn't|cannot|can't|unable to|failed to) "
    r"|(?:error|exception)[:=]|failed:|\b(?:401|403|429) "
    r"|^ *(?:invalid|unrecognized|unknown|missing|syntax error) "
)
_WORDS = re.compile(
    r"error|exception|fatal|panic|fail|invalid|missing|required|unknown|unrecognized|unbound"
    r"|unexpected|unsupported|incompatible|illegal|forbidden|read-only|already in use|bad "
    r"|not (?:yet )?(?:set|defined|permitted|allowed|valid|ready|exist|provided|supported)"
    r"|must |no (?:module|space|route)|out of memory|killed$|corrupt"
)
_EXCEPTION = re.compile(r"[\w.]{0,120}(?:Error|Exception): ")
_URL = re.compile(r"https?://\S+")
_FATAL = re.compile(r"[ *]*fatal\b")
# The lines after one of these say what is wrong.
_HEADING = re.compile(
    r"[ *]*(?:BOOT FAILED|APPLICATION FAILED TO START|(?:FATAL )?CONFIG FILE ERROR"
    r"|You must install or update \.NET)"
)
_DETAIL = re.compile(r"\b(?:DETAIL|HINT|CONTEXT|detail): +(.*)")
# A line of a script or of a configuration file.
_LOCATION = re.compile(
    r"(?<![\w./-])([\w./-]{1,200}\.(?:sh|conf|cfg|ts))[:(] ?(?:line )?(\d{1,9})\b"
)
_DECORATION = re.compile(r"[\s=*^~─│╭╮╰╯|-]*$")
_MAX_FURTHER_LINES = 16


def read_message(lines: Sequence[Line], start: int) -> LoggedError | None:
    line = lines[start]
    level = line.level
    if level < Level.WARNING:
        lowered = (_URL.sub("", line.text) if "://" in line.text else line.text).lower()
        is_error = _STRONG_WORDS.search(lowered) or (level is Level.NONE and _WORDS.search(lowered))
        if not is_error or line.fields:
            return None
        if level is Level.NONE and _FATAL.match(lowered):
            level = Level.FATAL
        elif level is Level.NONE and _EXCEPTION.match(line.text):
            level = Level.ERROR
    parts, end = [line.text.strip(" \t│")], start + 1
    is_heading = bool(_HEADING.match(line.text))
    for index in range(start + 1, min(len(lines), start + 1 + _MAX_FURTHER_LINES)):
        following = lines[index]
        text = following.text.strip(" \t│")
        is_heading = is_heading or (parts[-1].endswith(":") and bool(_HEADING.match(text)))
        announces_more = is_heading or parts[-1].endswith(":") or "─" in parts[-1]
        if line.is_record and (detail := _DETAIL.search(text, 0, 1000)):
            text = detail[1]
        elif (
            following.is_record
            or text == "Action:"
            or _starts_trace(lines, index)
            or not (announces_more or following.is_indented)
        ):
            break
        if not _DECORATION.match(text):
            parts.append(text)
            end = index + 1
    message = " ".join(part.strip("─╭╮ ") for part in parts)
    level = Level.FATAL if is_heading else level
    return LoggedError((Raised(message, location_in(message)),), start, end, level)


def location_in(message: str) -> Location | None:
    place = _LOCATION.search(message, 0, 400)
    return own_location(place[1], place[2]) if place else None


def _starts_trace(lines: Sequence[Line], index: int) -> bool:
    following = lines[index + 1].text.lstrip() if index + 1 < len(lines) else ""
    return "Traceback (most" in lines[index].text or following.startswith(("at ", "---> "))
