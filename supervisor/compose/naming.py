"""Helps to find a project's name in files that are too broken to deploy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NoReturn

from readyup.supervisor.compose import yaml_scalars
from readyup.supervisor.compose.encoding import read_text
from readyup.supervisor.compose.problems import Cursor, FileCache, Problems
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.tree import KeyPath, Map, Place
from readyup.supervisor.compose.yaml_reader import read_documents
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import ignoring

_NAME_LINE = re.compile(r"""^["']?name["']?[ \t]*:[ \t]+["']?([^"'\r\n#]*)""", re.MULTILINE)
_LOCAL_TARGET = re.compile(r"\btargets\b.*?[\s{,]local[\"']?:", re.DOTALL)


class DeferredProblems(Problems):
    """Defers errors in an env file's lines until the project's name is known to depend on one."""

    def __init__(self, cwd: str, files: FileCache) -> None:
        super().__init__(cwd, files)
        self._errors_by_variable: dict[str | int, tuple[Place, KeyPath, str]] = {}

    def error(self, place: Place, path: KeyPath, text: str) -> None:
        if not place.line:  # The whole file is unreadable, and it may set the name.
            _fail_unknown_name(place, path, text)
        if path:
            self._errors_by_variable[path[0]] = place, path, text

    def raise_for(self, variable: str) -> None:
        if variable in self._errors_by_variable:
            _fail_unknown_name(*self._errors_by_variable[variable])


def _fail_unknown_name(place: Place, path: KeyPath, text: str) -> NoReturn:
    Problems().fail(place, path, f"{text}; or name the project with -p")


def documents_for_name(path: str, problems: Problems) -> list[Map]:
    """Return a file's documents or, if it is not valid YAML, a document from its `name:` lines."""
    with ignoring(ConfigError):
        if (documents := read_documents(path, Cursor(problems.quiet()))) is not None:
            return documents
    document = Map()
    for written in _NAME_LINE.findall(read_text(path, Cursor(problems)) or ""):
        document.put("name", yaml_scalars.resolve(written.strip()), Place(problems.label(path)))
    return [document]


def literal_name(document: Map) -> Map:
    named = Map()
    if isinstance(document.get("name"), str):
        named.put("name", document["name"].replace("$", ""), Place())
    return named


def refuse_unread_local_name(paths: Sequence[str], problems: Problems) -> None:
    """Raise if files that cannot be parsed may give the project another name on this engine."""
    for path in paths:
        text = read_text(path, Cursor(problems.quiet())) or ""
        if _LOCAL_TARGET.search(text.partition(SETTINGS)[2]):
            problem = (
                "targets.local may set the project name, but a Compose file cannot be parsed; fix "
                "that file"
            )
            _fail_unknown_name(Place(problems.label(path)), (), problem)
