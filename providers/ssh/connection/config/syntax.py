"""The lines, words and patterns of an ssh config file, as ssh_config(5) defines them."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import ignoring

SYSTEM_CONFIG = "/etc/ssh/ssh_config"
MAX_INCLUDE_DEPTH = 16

_LINE = re.compile(r"[ \t]*(?P<keyword>[^\s#][^\s=]*)[ \t]*=?[ \t]*(?P<rest>.*)")
_PIECE = re.compile(r"""\\['"\\ ]|.""", re.DOTALL)


@dataclass(frozen=True)
class Directive:
    """One line of a config file."""

    path: str
    number: int
    spelling: str
    # What follows the keyword, with its quotes and its comment.
    rest: str

    @property
    def keyword(self) -> str:
        return self.spelling.lower()

    def words(self) -> list[str]:
        try:
            return split_words(self.rest)
        except ValueError as error:
            raise self.refusal(str(error)) from error

    def refusal(self, why: str) -> ConfigError:
        return ConfigError(
            f"Your ssh config cannot be used: {self.path} line {self.number}: {why}."
        )


def user_config() -> str:
    return os.path.expanduser("~/.ssh/config")


def read_directives(path: str) -> list[Directive]:
    """Return the directives of one file. Raises `OSError`."""
    with open(path, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        matches = [_LINE.match(line.rstrip(" \t\r\n\f")) for line in file]
    return [
        Directive(path, number, match["keyword"], match["rest"])
        for number, match in enumerate(matches, 1)
        if match
    ]


def directives_if_readable(path: str) -> list[Directive]:
    with ignoring(OSError):
        return read_directives(path)
    return []


def included_paths(pattern: str, folder: str) -> list[str]:
    """Return the files of one word of an Include. A relative one starts at `folder`."""
    if pattern.startswith("~"):
        home, _, pattern = pattern.partition("/")
        folder = os.path.expanduser(home)
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)), key=os.fsencode)


def split_words(text: str) -> list[str]:
    """Split at spaces outside quotes, up to a word that starts with `#`. Raises `ValueError`."""
    words: list[str] = []
    in_word, quote = False, ""
    for piece in _PIECE.findall(text):
        if not quote and piece in (" ", "\t"):
            in_word = False
            continue
        if not in_word:
            if piece == "#":
                break
            words.append("")
            in_word = True
        if piece == quote or (not quote and piece in ("'", '"')):
            quote = "" if quote else piece
        else:
            words[-1] += piece if quote and piece == "\\ " else piece[-1]
    if quote:
        raise ValueError("a quote is not closed")
    return words


def quote_word(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def matches(text: str, pattern: str) -> bool:
    """Match a pattern in which only `*` and `?` are special."""
    return fnmatch.fnmatchcase(text, pattern.replace("[", "[[]"))


def matches_list(text: str, patterns: Iterable[str]) -> bool:
    """Return whether a pattern matches, and none of those that start with `!` does."""
    hits = [it for it in patterns if matches(text, it.removeprefix("!"))]
    return bool(hits) and not any(it.startswith("!") for it in hits)


def select_algorithms(setting: str, default: Sequence[str], supported: Sequence[str]) -> list[str]:
    """Apply a list such as `a,b*`, which changes the default if it starts with `+`, `-` or `^`."""
    patterns = setting.lstrip("+-^").split(",")
    named = [it for pattern in patterns for it in supported if matches(it, pattern)]
    if setting.startswith("-"):
        return [it for it in default if it not in named]
    chosen = {"+": [*default, *named], "^": [*named, *default]}.get(setting[:1], named)
    return list(dict.fromkeys(chosen if setting else default))
