"""The entry points: read a project from files or from Python values, or find just its name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from readyup.supervisor.compose import yaml_scalars
from readyup.supervisor.compose.consistency import check_consistency
from readyup.supervisor.compose.discovery import (
    Discovered,
    Paths,
    discover,
    given_name,
    no_file_message,
    written_name,
)
from readyup.supervisor.compose.document import Document
from readyup.supervisor.compose.encoding import read_text
from readyup.supervisor.compose.merge import Layers, Scope
from readyup.supervisor.compose.model import build_model, file_contents
from readyup.supervisor.compose.problems import Cursor, Locator, Problems
from readyup.supervisor.compose.profiles import add_implied_dependencies, select
from readyup.supervisor.compose.python_reader import from_python
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.tree import INVALID, KeyPath, Map, Place, section
from readyup.supervisor.compose.yaml_reader import read_documents
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

_NAME_LINE = re.compile(r"""^["']?name["']?[ \t]*:[ \t]+["']?([^"'\r\n#]*)""", re.MULTILINE)


def read_project(
    files: Paths = (),
    *,
    name: str | None = None,
    env_files: Paths = (),
    profiles: Sequence[str] = (),
    services: Sequence[str] = (),
    environ: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Document:
    """Read a project as Compose does, or raise one `ConfigError` that lists every problem.

    `services` narrows it to those and their dependencies, whatever their profiles.
    """
    problems = Problems(_working_directory(cwd))
    environ = dict(os.environ if environ is None else environ)
    found = discover(files, env_files, environ, problems)
    if not found.files:
        problems.fail(Place(), (), f"{no_file_message(problems.cwd)}; name the file with -f")
    log.debug("reading %s", ", ".join(found.files))
    layers = Layers(problems, environ.get("HOME") or os.path.expanduser("~"))
    documents = layers.documents(found.files, Cursor(problems))
    if not any(documents):
        problems.raise_errors()
        problems.fail(Place(problems.label(found.files[0])), (), "is empty; add `services:` to it")
    name = given_name(name, found.variables) or written_name(documents, found, problems)
    found.variables["COMPOSE_PROJECT_NAME"] = name
    tree = layers.project(documents, Scope(found.directory, found.variables, found.files[:1]))
    # If COMPOSE_PROFILES is unset, this enables the empty profile, which `profiles: ["${OFF:-}"]`
    # relies on.
    profiles = profiles or [
        p.strip() for p in found.variables.get("COMPOSE_PROFILES", "").split(",")
    ]
    return _build_document(name, found, profiles, services, Locator(problems, tree))


def read_mapping(
    data: Mapping[str, Any],
    *,
    name: str | None = None,
    profiles: Sequence[str] = (),
    services: Sequence[str] = (),
    cwd: Path | None = None,
) -> Document:
    """Read a project given as Python values. Text is literal: a `$` is only a dollar."""
    problems = Problems(_working_directory(cwd))
    document = from_python(data, Cursor(problems))
    if not isinstance(document, Map) or not document:
        raise ConfigError("a project must be a mapping with the key 'services'")
    found = Discovered((), problems.cwd, dict(os.environ))
    name = given_name(name, {}) or written_name([_literal_name(document)], found, problems)
    layers = Layers(problems, os.path.expanduser("~"))
    tree = layers.project([document], Scope(found.directory, found.variables), literal=True)
    return _build_document(name, found, profiles, services, Locator(problems, tree))


def project_name(
    files: Paths = (),
    *,
    name: str | None = None,
    env_files: Paths = (),
    environ: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Return the project's name, even if its files are otherwise too broken to deploy."""
    environ = os.environ if environ is None else environ
    if given := given_name(name, environ):
        return given
    problems = Problems(_working_directory(cwd))
    # An unrelated error in an env file must not prevent `down`.
    deferred = _DeferredProblems(problems.cwd)
    found = discover(files, env_files, environ, deferred)
    deferred.raise_for("COMPOSE_PROJECT_NAME")
    if given := given_name(None, found.variables):
        return given
    if not found.files:
        raise ConfigError(
            f"{no_file_message(problems.cwd)}; name the project with -p or the file with -f"
        )
    documents = [
        document for path in found.files for document in _documents_for_name(path, problems)
    ]
    problems.raise_errors()
    for document in documents:
        for variable in re.findall(r"\$\{?(\w+)", str(document.get("name"))):
            deferred.raise_for(variable)
    name = written_name(documents, found, problems)
    if problems.warnings:  # A name with a part missing could be another project's.
        raise ConfigError("\n".join(problems.warnings) + "; or name the project with -p")
    problems.raise_errors()
    return name


def locate_files(files: Paths = (), env_files: Paths = ()) -> tuple[str, tuple[str, ...]]:
    """Return the project's directory and files without parsing them, or empty values if none."""
    with ignoring(ConfigError):
        found = discover(files, env_files, os.environ, _DeferredProblems(_working_directory(None)))
        if found.files:
            return found.directory, found.files
    return "", ()


def service_names(files: Sequence[str]) -> set[str]:
    """Return the services that the files list, even if they are too broken to deploy."""
    return {name for entries in _sections(files, "services") for name in entries}


def has_external_volumes(files: Sequence[str]) -> bool:
    volumes = (it for entries in _sections(files, "volumes") for it in entries.values())
    return any(isinstance(it, Map) and "external" in it for it in volumes)


def _sections(files: Sequence[str], key: str) -> Iterator[Map]:
    """Yield the unvalidated mapping under a top-level key, from each file that is valid YAML."""
    for path in files:
        with ignoring(ConfigError):
            for document in read_documents(path, Cursor(Problems(os.path.dirname(path)))) or ():
                if isinstance(entries := document.get(key), Map):
                    yield entries


class _DeferredProblems(Problems):
    """Defers errors in an env file's lines until the project's name is known to depend on one."""

    def __init__(self, cwd: str) -> None:
        super().__init__(cwd)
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


def _documents_for_name(path: str, problems: Problems) -> list[Map]:
    """Return a file's documents or, if it is not valid YAML, a document from its `name:` lines."""
    with ignoring(ConfigError):
        if (documents := read_documents(path, Cursor(Problems(problems.cwd)))) is not None:
            return documents
    document = Map()
    for written in _NAME_LINE.findall(read_text(path, Cursor(problems)) or ""):
        document.put("name", yaml_scalars.resolve(written.strip()), Place(problems.label(path)))
    return [document]


def _literal_name(document: Map) -> Map:
    named = Map()
    if isinstance(document.get("name"), str):
        named.put("name", document["name"].replace("$", ""), Place())
    return named


def _working_directory(cwd: Path | None) -> str:
    try:
        return os.path.abspath(cwd or os.getcwd())
    except OSError as error:
        raise ConfigError("the current folder no longer exists; change to another") from error


def _build_document(
    name: str, found: Discovered, profiles: Sequence[str], named: Sequence[str], locator: Locator
) -> Document:
    problems, tree = locator.problems, locator.tree
    defined = section(tree, "services")
    for service in defined.values():
        if service is not INVALID:
            add_implied_dependencies(service)
    active = select(defined, profiles, named, Cursor(problems))
    model = build_model(name, active, found.variables, locator)
    check_consistency(model, locator)
    if named:
        _drop_absent_dependencies(model["services"])
    settings = _read_settings(tree, locator.cursor(), "project")
    service_settings = {
        key: _read_settings(defined[key], locator.cursor("services", key), "service")
        for key in model["services"]
    }
    problems.raise_errors()
    return Document(
        name=name,
        directory=found.directory,
        files=found.files,
        model=model,
        settings=settings,
        service_settings=service_settings,
        contents=file_contents(model, locator),
        inactive=frozenset(defined.keys() - active),
        warnings=problems.warnings,
        tree=tree,
        relative=frozenset(problems.relative),
        sensitive=problems.sensitive,
        home_relative=frozenset(problems.home_relative),
    )


def _drop_absent_dependencies(services: dict[str, Any]) -> None:
    for service in services.values():
        kept = {k: v for k, v in service.pop("depends_on", {}).items() if k in services}
        if kept:
            service["depends_on"] = kept


def _read_settings(owner: Map, cursor: Cursor, level: str) -> dict[str, Any]:
    if owner.get(SETTINGS, INVALID) is INVALID:
        return {}
    # Imported here because loading pydantic takes longer than reading most projects.
    from readyup.supervisor.compose.settings import read_settings

    return read_settings(owner[SETTINGS], cursor.child(owner, SETTINGS), level)
