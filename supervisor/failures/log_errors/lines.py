"""Separates each line of a log from the timestamp, level and other prefixes that loggers add."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from readyup.supervisor.failures.log_errors.model import Level, Line
from readyup.supervisor.failures.log_errors.rich import without_layout

# A longer line keeps its start and its end, which bounds the time that a pattern can take.
_MAX_TEXT_LENGTH = 1500
_MAX_PREFIX_LENGTH = 120
# A logger's name, a time zone and a month may come before the level.
_MAX_WORDS_BEFORE_LEVEL = 3

_LEVEL_NAMES = {
    Level.INFO: "trace debug info information informational notice note log verbose dbug dbg inf "
    "trc trce debu system i d d1 d2",
    Level.WARNING: "warning warn wrn w",
    Level.ERROR: "error err erro severe fail e",
    Level.FATAL: "fatal critical crit panic dpanic emerg alert ftl fata pani f",
}
LEVELS = {name: level for level, names in _LEVEL_NAMES.items() for name in names.split()}
_LEVEL_KEYS = ("level", "levelname", "severity", "LogLevel", "log.level", "lvl", "@l", "Level", "s")

# The name of one of several processes, from foreman, pm2, concurrently or a similar tool.
_PROCESS = re.compile(
    r"(?:\d\d:\d\d:\d\d )?(?:\d+\|)?[A-Za-z][\w.-]{0,30} {0,20}\|(?: |$)"
    r"|\[(?:\d{1,2}|[a-z][\w:.-]{0,20})\](?: |$)"
)
_CAPITALS = (
    "FATAL|CRITICAL|PANIC|ERROR|SEVERE|WARNING|WARN|INFO|NOTICE|DEBUG|TRACE|LOG"
    "|FATA|ERRO|FTL|ERR|WRN|INF|DBG"
)
_WORDS = "fatal|critical|crit|emerg|alert|error|warning|warn|notice|note|info|debug|system"
_LEVEL = re.compile(
    rf"(?<![\w./'\"=-])({_CAPITALS})(?![\w.'\"=])"
    rf"|\[ ?((?i:{_WORDS})) {{0,8}}\]|\[\w{{1,12}}:({_WORDS})\]"
    rf"|(?<![\w./'\"=-])(fatal|error|warning|warn|info|debug|fail|crit|dbug|Warning)(?::|\t)"
    r"|^npm (error|warn|notice)\b|^([IWEF])\d{4} [\d:.]+ +\d+ \S+\]"
)
_BRACKETED = re.compile(r"\[[^\]]*\]|\([^)]*\)|\S*\d\S*")
_WORD = re.compile(r"[A-Za-z][\w.-]+")
# What loggers put between the level and the message: brackets, a thread and a logger's name.
_AFTER_LEVEL = re.compile(
    r"(?:/[\w-]{1,40})?(?:\[\d{1,7}\]| {0,5}\d{1,7} ---)?[\]!:]{0,3}"
    r"(?: {0,8}(?:\| {1,2}(?=\S)|--? (?=\S)|\d+#\d+:|\[(?:[\w .:/-]{1,40})\]:?(?= \S)(?<!\d\]) ))?"
)
_TIMESTAMP = re.compile(
    r"\[?(?:\d+:[MCSX] \d\d \w{3} \d{4}|\d{4}[-/]\d\d[-/]\d\d)?[T ]?"
    r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?\]?:?(?: ([#*.-]))?(?: |$)"
    r"|\d{10}: "
)
_RICH_SOURCE = re.compile(r"(?<= )\w{1,60}\.py:\d{1,6}$")
_ERLANG_PROCESS = re.compile(r" ?<\d{1,9}\.\d{1,9}\.\d{1,9}> ?")
_ERLANG_REPORT = re.compile(r" {2,8}(?:\w+(?: \w+)?:(?: |$)|in (?:function|call))| {9}")
_LOGFMT_START = re.compile(r"(?:time|ts|t|level|lvl|timestamp)=\S")
_LOGFMT_PAIR = re.compile(r"""(?<!\S)([\w.@-]{1,60})=("(?:[^"\\]|\\.)*+"|'[^']*+'|\S*)""")


def parse_lines(lines: Sequence[str], *, structured: bool = True) -> list[Line]:
    return [_parse(line.rstrip(), structured) for line in without_layout(lines)]


def _parse(text: str, structured: bool) -> Line:
    if not text or text[0] == "\t" or text[:2] == "  ":
        return Line(shortened(text, _MAX_TEXT_LENGTH))
    if (process := _PROCESS.match(text)) and process[0].strip("[] |").lower() not in LEVELS:
        text = text[process.end() :]
    if structured and (fields := _fields_of(text)):
        return Line(shortened(text, _MAX_TEXT_LENGTH), _level_of(fields), True, fields)
    text = shortened(text, _MAX_TEXT_LENGTH)
    if text[:1] == "\t" or text[:2] == "  ":
        return Line(text)
    match = _LEVEL.search(text, 0, _MAX_PREFIX_LENGTH)
    if match and _is_prefix(text[: match.start()]):
        after = _AFTER_LEVEL.match(text, match.end())
        assert after is not None
        level = LEVELS[match[match.lastindex or 0].lower()]
        message = text[after.end() :].removeprefix(" ")
        message = message.removeprefix("root:")
        if erlang := _ERLANG_PROCESS.match(message):
            return _erlang_line(message[erlang.end() :], level)
        return Line(_RICH_SOURCE.sub("", message) if "   " in message else message, level, True)
    if timestamp := _TIMESTAMP.match(text):
        # Redis marks a warning or an error with `#`.
        mark = {"#": Level.WARNING, None: Level.NONE}.get(timestamp[1], Level.INFO)
        return Line(text[timestamp.end() :], mark, True)
    return Line(text)


def _erlang_line(text: str, level: Level) -> Line:
    """Erlang has a prefix on every line of a message. Its reports on processes name no cause."""
    if _ERLANG_REPORT.match(text):
        return Line("")
    return Line(text) if text[:1] in ("", " ", "=") else Line(text, level, True)


def _is_prefix(text: str) -> bool:
    """Whether the text before a level's name is a logger's prefix, and not part of a message."""
    if not text:
        return True
    if "Error" in text or "Exception" in text or text.startswith("Caused by"):
        return False
    words = _WORD.findall(rest := _BRACKETED.sub("", text))
    return len(words) <= (_MAX_WORDS_BEFORE_LEVEL if rest != text else 1)


def _fields_of(text: str) -> Mapping[str, Any] | None:
    if text.startswith('{"') and text.endswith("}"):
        try:
            fields: dict[str, Any] = json.loads(text, strict=False)
        except (ValueError, RecursionError):
            return None
        return fields
    if _LOGFMT_START.match(text):
        return {key: _unquoted(value) for key, value in _LOGFMT_PAIR.findall(text)}
    return None


def _unquoted(value: str) -> str:
    if len(value) < 2 or value[0] not in "\"'":
        return value
    return value[1:-1].replace("\\n", "\n").replace("\\t", "\t").replace('\\"', '"')


def _level_of(fields: Mapping[str, Any]) -> Level:
    # Loguru nests its fields under `record`.
    record = fields["record"] if isinstance(fields.get("record"), dict) else fields
    value = next((record[key] for key in _LEVEL_KEYS if key in record), None)
    if isinstance(value, dict):
        value = value.get("name")
    if isinstance(value, int):
        # The numbers of pino and bunyan.
        return Level(min(max(value // 10 - 2, Level.INFO), Level.FATAL))
    return LEVELS.get(str(value).lower(), Level.NONE)


def shortened(text: str, limit: int) -> str:
    """Cut out the middle of a long text. A wrapped error names its origin at the end."""
    if len(text) <= limit:
        return text
    head = limit * 3 // 5
    return f"{text[:head].rstrip()} … {text[head + 3 - limit :].lstrip()}"
