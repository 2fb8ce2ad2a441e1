"""Collects a reading's errors and warnings, each with its file, line and key."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Hashable
from typing import NoReturn

from readyup.supervisor.compose import limits
from readyup.supervisor.compose.tree import NOWHERE, KeyPath, Map, Place, Seq, dotted, find
from readyup.supervisor.errors import ConfigError

SECRET_NAME = re.compile(r"key|token|secret|pass|credential|auth|_pwd?\b", re.IGNORECASE)
_URL_LOGIN = re.compile(r"://[^/\s]*@")


class InvalidValueError(Exception):
    """A value cannot be used. `{}` in the text stands for the value, where that may be quoted."""


class Report:
    def __init__(self, cwd: str = "") -> None:
        self.cwd = cwd
        self._errors: dict[str, Place] = {}
        self._warnings: dict[str, Place] = {}
        self._warned: set[Hashable] = set()
        # The absolute form of each path that was written relative to its file.
        self.relative: set[str] = set()
        # Likewise, of each that began with `~`.
        self.personal: set[str] = set()
        # The variables that went into the text and may be secrets.
        self.sensitive: dict[str, str] = {}
        self._values = 0
        self._characters = 0

    def error(self, place: Place, path: KeyPath, text: str) -> None:
        self._errors[_line(place, path, text)] = place
        if len(self._errors) >= limits.MESSAGES:
            raise ConfigError(f"{self._listing()}\nStopped after {limits.MESSAGES} problems.")

    def warn(self, place: Place, path: KeyPath, text: str) -> None:
        # A line that many services share, through an anchor or `extends`, is warned of once.
        cause = (place, tuple(path[-1:] if place.line else path), text)
        if len(self._warnings) < limits.MESSAGES and cause not in self._warned:
            self._warned.add(cause)
            self._warnings[_line(place, path, text)] = place

    def fail(self, place: Place, path: KeyPath, text: str) -> NoReturn:
        """Report a problem that makes reading on pointless."""
        self.error(place, path, text)
        raise ConfigError(self._listing())

    def raise_errors(self) -> None:
        if self._errors:
            raise ConfigError(self._listing())

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(_in_order(self._warnings))

    def spend(self, place: Place, values: int, characters: int = 0) -> None:
        """Count towards the limits that keep a small file from expanding into a huge project."""
        self._values += values
        self._characters += characters
        if self._values > limits.VALUES or self._characters > limits.CHARACTERS:
            self.fail(
                place,
                (),
                f"the project expands past the limit of {limits.VALUES:,} values or "
                f"{limits.CHARACTERS >> 20} MiB; look for aliases or variables that multiply",
            )

    def label(self, path: str) -> str:
        """Return a file's name as the user would type it."""
        return path.removeprefix(self.cwd.rstrip(os.sep) + os.sep) if self.cwd else path

    def _listing(self) -> str:
        return "\n".join(_in_order(self._errors))


class Spot:
    """A position in a file being read: where problems go, and where relative paths start."""

    __slots__ = ("directory", "home", "path", "place", "report")

    def __init__(
        self,
        report: Report,
        directory: str = "",
        home: str = "",
        path: tuple[str | int, ...] = (),
        place: Place = NOWHERE,
    ) -> None:
        self.report = report
        self.directory = directory
        self.home = home
        self.path = path
        self.place = place

    def child(self, parent: object, key: Hashable, step: str | int | None = None) -> Spot:
        place = parent.places.get(key, self.place) if isinstance(parent, Map | Seq) else self.place
        if step is None:
            step = key if isinstance(key, str | int) else ""
        return Spot(self.report, self.directory, self.home, (*self.path, step), place)

    def error(self, text: str, value: object = "") -> None:
        self.report.error(self.place, self.path, text.replace("{}", quote(value, self.place), 1))

    def warn(self, text: str) -> None:
        self.report.warn(self.place, self.path, text)

    def absolute(self, path: str) -> str:
        if not path or os.path.isabs(path) or re.match(r"[A-Za-z]:[\\/]|\\\\", path):
            return path
        if path.startswith("~"):
            self.report.personal.add(resolved := os.path.normpath(f"{self.home}/{path[1:]}"))
            return resolved
        resolved = os.path.normpath(os.path.join(self.directory, path))
        self.report.relative.add(resolved)
        return resolved


class Locator:
    """Reports against the finished model, finding each line only when there is a problem."""

    def __init__(self, report: Report, tree: Map) -> None:
        self.report = report
        self.tree = tree

    def spot(self, *path: str | int) -> Spot:
        return Spot(self.report, path=path, place=find(self.tree, path))

    def error(self, path: KeyPath, text: str, value: object = "") -> None:
        self.spot(*path).error(text, value)


def quote(value: object, place: Place) -> str:
    if place.secret:
        return f"the value made from ${place.secret}"
    text = _URL_LOGIN.sub("://***@", str(value)[:4096])
    return repr(text if len(text) <= 200 else text[:200] + "...")


def closest(word: str, known: Collection[str]) -> str | None:
    import difflib  # Only a faulty file pays for the import.

    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, known: Collection[str], otherwise: str) -> str:
    match = closest(word, known)
    return f"did you mean {match!r}?" if match else otherwise


def _line(place: Place, path: KeyPath, text: str) -> str:
    if place.secret:  # Further down, as in a list of dependencies, the value itself is a key.
        path = path[:3]
    line = ": ".join(part for part in (str(place), dotted(path), text) if part)
    # Keys and file names come from the file, and must not bring control sequences to a terminal.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def _in_order(messages: dict[str, Place]) -> list[str]:
    return sorted(messages, key=lambda message: messages[message][:2])
