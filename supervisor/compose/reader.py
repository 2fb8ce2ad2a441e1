"""The ways in: from files, from Python values, and the project's name alone."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from readyup.supervisor.compose import yaml_scalars as scalars
from readyup.supervisor.compose.consistency import check_consistency
from readyup.supervisor.compose.discovery import (
    Found,
    Paths,
    discover,
    given_name,
    no_file,
    written_name,
)
from readyup.supervisor.compose.document import Document
from readyup.supervisor.compose.encoding import read_text
from readyup.supervisor.compose.merge import Layers, Scope
from readyup.supervisor.compose.model import build_model, file_contents
from readyup.supervisor.compose.problems import Locator, Report, Spot
from readyup.supervisor.compose.profiles import add_implied_dependencies, select
from readyup.supervisor.compose.python_reader import from_python
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.tree import INVALID, KeyPath, Map, Place, section
from readyup.supervisor.compose.yaml_reader import read_documents
from readyup.supervisor.errors import ConfigError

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
    report = Report(_working_directory(cwd))
    environ = dict(os.environ if environ is None else environ)
    found = discover(files, env_files, environ, report)
    if not found.files:
        report.fail(Place(), (), f"{no_file(report.cwd)}; name the file with -f")
    layers = Layers(report, environ.get("HOME") or os.path.expanduser("~"))
    documents = layers.documents(found.files, Spot(report))
    if not any(documents):
        report.raise_errors()
        report.fail(Place(report.label(found.files[0])), (), "is empty; add `services:` to it")
    name = given_name(name, found.variables) or written_name(documents, found, report)
    found.variables["COMPOSE_PROJECT_NAME"] = name
    tree = layers.project(documents, Scope(found.directory, found.variables, found.files[:1]))
    # With none set this is the empty profile, which `profiles: ["${OFF:-}"]` relies on.
    profiles = profiles or [
        p.strip() for p in found.variables.get("COMPOSE_PROFILES", "").split(",")
    ]
    return _finish(name, found, profiles, services, Locator(report, tree))


def read_mapping(
    data: Mapping[str, Any],
    *,
    name: str | None = None,
    profiles: Sequence[str] = (),
    services: Sequence[str] = (),
    cwd: Path | None = None,
) -> Document:
    """Read a project given as Python values. Text is literal: a `$` is only a dollar."""
    report = Report(_working_directory(cwd))
    document = from_python(data, Spot(report))
    if not isinstance(document, Map) or not document:
        raise ConfigError("a project must be a mapping with the key 'services'")
    found = Found((), report.cwd, dict(os.environ))
    name = given_name(name, {}) or written_name([_literal_name(document)], found, report)
    layers = Layers(report, os.path.expanduser("~"))
    tree = layers.project([document], Scope(found.directory, found.variables), literal=True)
    return _finish(name, found, profiles, services, Locator(report, tree))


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
    report = Report(_working_directory(cwd))
    # What is wrong elsewhere in an env file must not stand in the way of `down`.
    forgiving = _Forgiving(report.cwd)
    found = discover(files, env_files, environ, forgiving)
    forgiving.insist_on("COMPOSE_PROJECT_NAME")
    if given := given_name(None, found.variables):
        return given
    if not found.files:
        raise ConfigError(f"{no_file(report.cwd)}; name the project with -p or the file with -f")
    documents = [document for path in found.files for document in _naming(path, report)]
    report.raise_errors()
    for document in documents:
        for variable in re.findall(r"\$\{?(\w+)", str(document.get("name"))):
            forgiving.insist_on(variable)
    name = written_name(documents, found, report)
    if report.warnings:  # A name with a part missing could be another project's.
        raise ConfigError("\n".join(report.warnings) + "; or name the project with -p")
    report.raise_errors()
    return name


def locate_files(files: Paths = (), env_files: Paths = ()) -> tuple[str, tuple[str, ...]]:
    """Return the project's folder and files without reading those; nothing if there are none."""
    with suppress(ConfigError):
        found = discover(files, env_files, os.environ, _Forgiving(_working_directory(None)))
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
    """Yield what each file that is YAML has under a top-level key, as it is written."""
    for path in files:
        with suppress(ConfigError):
            for document in read_documents(path, Spot(Report(os.path.dirname(path)))) or ():
                if isinstance(entries := document.get(key), Map):
                    yield entries


class _Forgiving(Report):
    """Holds back the problems of an env file's lines, until the name turns out to rest on one."""

    def __init__(self, cwd: str) -> None:
        super().__init__(cwd)
        self._held: dict[str | int, tuple[Place, KeyPath, str]] = {}

    def error(self, place: Place, path: KeyPath, text: str) -> None:
        if not place.line:  # A whole file is lost, and with it perhaps the name.
            _refuse_to_guess(place, path, text)
        if path:
            self._held[path[0]] = place, path, text

    def insist_on(self, variable: str) -> None:
        if variable in self._held:
            _refuse_to_guess(*self._held[variable])


def _refuse_to_guess(place: Place, path: KeyPath, text: str) -> NoReturn:
    Report().fail(place, path, f"{text}; or name the project with -p")


def _naming(path: str, report: Report) -> list[Map]:
    """Return a file's documents or, if it is not even YAML, what its `name:` lines say."""
    with suppress(ConfigError):
        if (documents := read_documents(path, Spot(Report(report.cwd)))) is not None:
            return documents
    document = Map()
    for written in _NAME_LINE.findall(read_text(path, Spot(report)) or ""):
        document.put("name", scalars.resolve(written.strip()), Place(report.label(path)))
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


def _finish(
    name: str, found: Found, profiles: Sequence[str], named: Sequence[str], locator: Locator
) -> Document:
    report, tree = locator.report, locator.tree
    defined = section(tree, "services")
    for service in defined.values():
        if service is not INVALID:
            add_implied_dependencies(service)
    active = select(defined, profiles, named, Spot(report))
    model = build_model(name, active, found.variables, locator)
    check_consistency(model, locator)
    if named:
        _drop_absent_dependencies(model["services"])
    settings = _settings(tree, locator.spot(), "project")
    service_settings = {
        key: _settings(defined[key], locator.spot("services", key), "service")
        for key in model["services"]
    }
    report.raise_errors()
    return Document(
        name=name,
        directory=found.directory,
        files=found.files,
        model=model,
        settings=settings,
        service_settings=service_settings,
        contents=file_contents(model, locator),
        inactive=frozenset(defined.keys() - active),
        warnings=report.warnings,
        tree=tree,
        relative=frozenset(report.relative),
        sensitive=report.sensitive,
        personal=frozenset(report.personal),
    )


def _drop_absent_dependencies(services: dict[str, Any]) -> None:
    for service in services.values():
        kept = {k: v for k, v in service.pop("depends_on", {}).items() if k in services}
        if kept:
            service["depends_on"] = kept


def _settings(owner: Map, spot: Spot, level: str) -> dict[str, Any]:
    if owner.get(SETTINGS, INVALID) is INVALID:
        return {}
    # Importing pydantic takes longer than reading most projects.
    from readyup.supervisor.compose.settings import read_settings

    return read_settings(owner[SETTINGS], spot.child(owner, SETTINGS), level)
