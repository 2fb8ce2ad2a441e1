"""Collects the errors and warnings about Compose files, each with its file, line and key."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Collection, Hashable
from typing import NamedTuple, NoReturn

from readyup.supervisor.compose import limits
from readyup.supervisor.compose.links import leads_to
from readyup.supervisor.compose.tree import NOWHERE, KeyPath, Map, Place, Seq, dotted, find
from readyup.supervisor.errors import ConfigError, Problem

SECRET_NAME = re.compile(r"key|token|secret|pass|credential|auth|_pwd?\b", re.IGNORECASE)
_URL_LOGIN = re.compile(r"://[^/\s]*@")


class InvalidValueError(Exception):
    """A value is invalid. `{}` in the message is replaced by the value, unless it is a secret."""


class ParsedFile(NamedTuple):
    """A YAML file's documents, and their size."""

    documents: list[Map]
    values: int
    characters: int


class FileCache:
    """The files read so far. A project is read in passes, and a pipe gives its text only once."""

    def __init__(self) -> None:
        self.data: dict[str, bytes] = {}
        # Also those that could not be read.
        self.opened: set[str] = set()
        # Only files that gave no error and no warning.
        self.parsed: dict[str, ParsedFile] = {}


class Problems:
    """The errors and warnings found while reading one project.

    It also tracks the project's size, its relative paths and its secret variables.
    """

    def __init__(self, cwd: str = "", files: FileCache | None = None) -> None:
        self.cwd = cwd
        self.files = files or FileCache()
        # The project's `.env`, and the file that the target has in its place.
        self.replaced_paths: dict[str, str] = {}
        # The variables that are secrets whatever their names.
        self.secret_variables: Collection[str] = ()
        self._errors: dict[str, Place] = {}
        self._warnings: dict[str, Place] = {}
        self._warned: set[Hashable] = set()
        # The absolute form of each path that was written relative to its file.
        self.relative: set[str] = set()
        # The absolute form of each path that began with `~`.
        self.home_relative: set[str] = set()
        # The interpolated variables that may be secrets.
        self.sensitive: dict[str, str] = {}
        self._values = 0
        self._characters = 0

    def quiet(self) -> Problems:
        """Return a collector for a pass whose problems a later pass reports, if they matter."""
        return _QuietProblems(self.cwd, self.files)

    def copy(self) -> Problems:
        """Return a collector that starts with what this one has found."""
        other = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set):
                setattr(other, name, value.copy())
        return other

    @property
    def secrets_at_errors(self) -> set[str]:
        """The secret variables that were interpolated into invalid values."""
        return {place.secret for place in self._errors.values() if place.secret}

    @property
    def tally(self) -> tuple[int, int, int]:
        """How many problems, values and characters have been counted."""
        return len(self._errors) + len(self._warnings), self._values, self._characters

    def error(self, place: Place, path: KeyPath, text: str) -> None:
        self._errors[_format_message(place, path, text)] = place
        if len(self._errors) >= limits.MESSAGES:
            raise self._as_error(f"\nStopped after {limits.MESSAGES} problems.")

    def warn(self, place: Place, path: KeyPath, text: str) -> None:
        # Warn only once about a line that services share through an anchor or `extends`.
        cause = (place, tuple(path[-1:] if place.line else path), text)
        if len(self._warnings) < limits.MESSAGES and cause not in self._warned:
            self._warned.add(cause)
            self._warnings[_format_message(place, path, text)] = place

    def fail(self, place: Place, path: KeyPath, text: str) -> NoReturn:
        """Record an error and raise at once, because reading cannot continue."""
        self.error(place, path, text)
        raise self._as_error()

    def raise_errors(self) -> None:
        if self._errors:
            raise self._as_error()

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(_sorted_by_place(self._warnings))

    def add_size(self, place: Place, values: int, characters: int = 0) -> None:
        """Add to the project's size, and fail at the limit. A small file can expand hugely."""
        self._values += values
        self._characters += characters
        if self._values > limits.VALUES or self._characters > limits.CHARACTERS:
            self.fail(
                place,
                (),
                f"the project expands to more than the limit of {limits.VALUES:,} values or "
                f"{limits.CHARACTERS >> 20} MiB; look for YAML aliases or variables that expand "
                "repeatedly",
            )

    def replacement(self, path: str) -> str:
        """Return the target's env file if the path leads to the project's `.env`, else the path."""
        return next((new for old, new in self.replaced_paths.items() if leads_to(path, old)), path)

    def label(self, path: str) -> str:
        """Return a file's name as the user would type it."""
        return path.removeprefix(self.cwd.rstrip(os.sep) + os.sep) if self.cwd else path

    def _as_error(self, ending: str = "") -> ConfigError:
        places = {message: self._errors[message] for message in _sorted_by_place(self._errors)}
        error = ConfigError("\n".join(places) + ending)
        error.problems = [
            Problem(it, at.file or None, at.line or None) for it, at in places.items()
        ]
        return error


class _QuietProblems(Problems):
    """Does not raise at the limit on messages, but drops the errors past it."""

    def error(self, place: Place, path: KeyPath, text: str) -> None:
        if len(self._errors) < limits.MESSAGES - 1:
            super().error(place, path, text)


class Cursor:
    """The position of the value being read: its key path, file and line.

    Errors and warnings are reported through it, and it resolves relative paths.
    """

    __slots__ = ("directory", "home", "path", "place", "problems")

    def __init__(
        self,
        problems: Problems,
        directory: str = "",
        home: str = "",
        path: tuple[str | int, ...] = (),
        place: Place = NOWHERE,
    ) -> None:
        self.problems = problems
        self.directory = directory
        self.home = home
        self.path = path
        self.place = place

    def child(self, parent: object, key: Hashable, step: str | int | None = None) -> Cursor:
        place = parent.places.get(key, self.place) if isinstance(parent, Map | Seq) else self.place
        if step is None:
            step = key if isinstance(key, str | int) else ""
        return Cursor(self.problems, self.directory, self.home, (*self.path, step), place)

    def error(self, text: str, value: object = "") -> None:
        self.problems.error(self.place, self.path, text.replace("{}", quote(value, self.place), 1))

    def warn(self, text: str) -> None:
        self.problems.warn(self.place, self.path, text)

    def absolute(self, path: str) -> str:
        replaced = self.problems.replacement
        if not path or os.path.isabs(path) or re.match(r"[A-Za-z]:[\\/]|\\\\", path):
            return path
        if path.startswith("~"):
            resolved = os.path.normpath(f"{self.home}/{path[1:]}")
            self.problems.home_relative.add(resolved := replaced(resolved))
            return resolved
        resolved = os.path.normpath(os.path.join(self.directory, path))
        self.problems.relative.add(resolved := replaced(resolved))
        return resolved


class Locator:
    """Reports problems by their path in the merged model, and looks up their file and line."""

    def __init__(self, problems: Problems, tree: Map) -> None:
        self.problems = problems
        self.tree = tree

    def cursor(self, *path: str | int) -> Cursor:
        return Cursor(self.problems, path=path, place=find(self.tree, path))

    def error(self, path: KeyPath, text: str, value: object = "") -> None:
        self.cursor(*path).error(text, value)


def quote(value: object, place: Place) -> str:
    if place.secret:
        return f"the value made from ${place.secret}"
    text = _URL_LOGIN.sub("://***@", str(value))
    return repr(text if len(text) <= 200 else text[:200] + "...")


def closest(word: str, known: Collection[str]) -> str | None:
    import difflib  # Imported here because only an invalid file needs it.

    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, known: Collection[str], otherwise: str) -> str:
    match = closest(word, known)
    return f"did you mean {match!r}?" if match else otherwise


def _format_message(place: Place, path: KeyPath, text: str) -> str:
    if place.secret:  # A deeper key may be the secret itself, as in a list of dependencies.
        path = path[:3]
    line = ": ".join(part for part in (str(place), dotted(path), text) if part)
    # Keys and file names are untrusted, so control characters are escaped.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def _sorted_by_place(messages: dict[str, Place]) -> list[str]:
    return sorted(messages, key=lambda message: messages[message][:2])
