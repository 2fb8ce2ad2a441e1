"""A rule: how to recognize one kind of failure, and what to advise."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from readyup.supervisor.failures.hints.finding import Finding
from readyup.supervisor.planner.observation import ExitKind

_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])+\]")
_INNERMOST_GROUP = re.compile(r"\([^()]*\)")
_NOT_LITERAL = re.compile(r".(?:[?*]|\{[\d,]+\})|[.+^$\0]")


class Rule(NamedTuple):
    """One kind of failure.

    Patterns ignore case. Each has literal text outside its groups, and no `|` outside them. The
    first group that matches replaces `{}` in the hint and in the cause.
    """

    code: str
    patterns: Sequence[str] = ()
    hint: str | Callable[[Finding], str] = ""
    # Whether waiting for other services can heal it.
    kind: ExitKind = "unknown"
    # False if another error in the same chain or nearby may say more.
    is_specific: bool = True
    # Replaces the matched text as the cause.
    cause: str = ""

    def advise(self, finding: Finding) -> str:
        if isinstance(self.hint, str):
            return self.hint.replace("{}", finding.name)
        return self.hint(finding)


class RuleMatch(NamedTuple):
    """A rule, and what its pattern's group matched."""

    rule: Rule
    name: str = ""
    # False if the chain has another error that could be the cause, and that needs another remedy.
    is_certain: bool = True


def first_match(rules: Sequence[Rule], text: str) -> RuleMatch | None:
    lowered = text.lower()
    for rule in rules:
        for pattern in rule.patterns:
            # Looking for the literal first is much faster, and most patterns are never compiled.
            if literal_of(pattern) in lowered and (found := _compiled(pattern).search(text)):
                return RuleMatch(rule, next(filter(None, found.groups()), ""))
    return None


@cache
def literal_of(pattern: str) -> str:
    """Return the longest text that every match of the pattern contains, in lower case."""
    text, groups = _ESCAPE_OR_CLASS.sub("\0", pattern), 1
    while groups:
        text, groups = _INNERMOST_GROUP.subn("\0", text)
    return max(_NOT_LITERAL.split(text), key=len).lower()


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)
