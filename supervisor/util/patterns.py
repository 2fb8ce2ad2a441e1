"""Searches with a user's regular expression, under a time limit.

Patterns have the syntax of `re`. But `re` has no time limit and stops every other thread while it
searches, so they are run by the `regex` library.
"""

from __future__ import annotations

import re

# An escape, a set, a counted repeat, or a single character.
_TOKEN = re.compile(
    r"\\N\{[^}]*\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(?:(\d+)|(\d*),\d*)\}|.", re.DOTALL
)
# `regex` gives a meaning to `{e}` and to `[:alpha:]`, which are plain characters in `re`.
_EXTENSION = re.compile(r"\\N\{[^}]*\}|\\[^\[]|(\\?\[\^?)(:)|\\\[|(\{)(?!(?:\d+|\d*,\d*)\})")
_FLAGS = ("ASCII", "DOTALL", "IGNORECASE", "MULTILINE", "VERBOSE")
# `regex` makes a copy for each required repeat, and compiling has no time limit. This is well above
# the length of the longest line.
_MAX_EXPANDED_SIZE = 250_000


def check_pattern(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    """Return the pattern as `re` compiles it. Raise `ValueError` with the reason if it is bad."""
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError, TypeError) as error:
        reason = "it is too large" if isinstance(error, RecursionError) else error
        raise ValueError(getattr(error, "msg", reason)) from None
    if not isinstance(compiled.pattern, str):
        raise ValueError("it must be text, not bytes")
    if _expanded_size(compiled.pattern) > _MAX_EXPANDED_SIZE:
        raise ValueError("its repetition counts are too large")
    return compiled


class TimedPattern:
    """A user's regular expression. Other threads keep running while it searches."""

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        import regex

        checked = check_pattern(pattern)
        self.source = checked.pattern
        flags = sum(getattr(regex, name) for name in _FLAGS if checked.flags & getattr(re, name))
        try:
            self._compiled = regex.compile(_EXTENSION.sub(_escaped, self.source), flags | regex.V0)
        except (regex.error, RecursionError) as error:
            raise ValueError(getattr(error, "msg", "it is too large")) from None

    def is_in(self, text: str, timeout: float) -> bool:
        """Return whether it matches anywhere. Raise `TimeoutError` after `timeout` seconds."""
        return self._compiled.search(text, timeout=timeout, concurrent=True) is not None


def _escaped(match: re.Match[str]) -> str:
    special = match[2] or match[3]
    return f"{match[1] or ''}\\{special}" if special else match[0]


def _expanded_size(pattern: str) -> int:
    """Return about how many items the pattern has when its counted repeats are written out."""
    # The size of each group that is open, and of the item that a repeat would apply to.
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif least := int(token[1] or token[2] or 0):
            groups[-1] += last * (least - 1)
        else:
            last = 1
            groups[-1] += 1
    return sum(groups)
