"""Lays files over one another: several `-f`, `include` and `extends`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from readyup.supervisor.compose import limits
from readyup.supervisor.compose.discovery import dot_env, with_env_files
from readyup.supervisor.compose.interpolation import Interpolator
from readyup.supervisor.compose.keys import PROJECT, SERVICE
from readyup.supervisor.compose.problems import Report, Spot, suggest
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.special_shapes import LISTED
from readyup.supervisor.compose.tree import INVALID, Map, section
from readyup.supervisor.compose.yaml_reader import read_documents

RESOURCES = ("networks", "volumes", "secrets", "configs")
# Where a secret or config keeps the value of its `environment`; no file can spell this key.
VALUE = ("value",)
_REMOTE = re.compile(r"[a-z]+://|git@|github\.com/")


@dataclass(frozen=True)
class Scope:
    """What a file is read against. An included project has its own."""

    directory: str
    variables: Mapping[str, str]
    including: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _File:
    """A file's services. Those of an extended file are checked only if something extends them."""

    scope: Scope
    spot: Spot
    services: Map
    unread: Sequence[Map] = ()

    def service(self, name: str) -> Any:
        if name not in self.services:
            spots = [(d[name], self.spot.child(d, name)) for d in self.unread if name in d]
            layers = [SERVICE.read(written, spot) for written, spot in spots]
            merged = INVALID if INVALID in layers else reduce(SERVICE.merge, layers)
            self.services.put(name, merged, spots[-1][1].place)
        return self.services[name]


_Chain = tuple[tuple[_File, str], ...]


class Layers:
    def __init__(self, report: Report, home: str) -> None:
        self._report = report
        self._home = home
        self._files_read = 0
        self._bases: dict[tuple[str, int], _File] = {}

    def documents(self, paths: Sequence[str], asked_at: Spot) -> list[Map]:
        """Parse files, and stop if one is unreadable: whatever it defines would seem missing."""
        self._files_read += len(paths)
        if self._files_read > limits.FILES:
            too_many = f"the project reads over the limit of {limits.FILES} files; include fewer"
            self._report.fail(asked_at.place, asked_at.path, too_many)
        parsed = [read_documents(path, asked_at) for path in paths]
        if None in parsed:
            self._report.raise_errors()
        return [document for documents in parsed for document in documents or ()]

    def project(self, documents: Sequence[Map], scope: Scope, *, literal: bool = False) -> Map:
        merged = Map()
        for document in documents:
            written = document if literal else self._interpolated(document, scope)
            layer = self._with_included(PROJECT.read(written, self._spot(scope)), scope)
            file = _File(
                scope, self._spot(scope).child(None, "services"), section(layer, "services")
            )
            for name in file.services:
                self._extend(name, file, ())
            merged = PROJECT.merge(merged, layer)
        self._settle(merged, scope)
        return merged

    def _spot(self, scope: Scope) -> Spot:
        return Spot(self._report, scope.directory, self._home)

    def _interpolated(self, document: Map, scope: Scope) -> Map:
        sources = [secret.get("environment") for secret in _entries(document, "secrets")]
        secrets = {variable for variable in sources if isinstance(variable, str)}
        result: Map = Interpolator(scope.variables, secrets).tree(document, self._spot(scope))
        return result

    def _with_included(self, layer: Map, scope: Scope) -> Map:
        entries = section(layer, "include")
        imported = Map()
        for index, (key, entry) in enumerate(entries.items()):
            spot = self._spot(scope).child(layer, "include").child(entries, key, index)
            # Of two includes that define one thing, the first has the last word.
            imported = PROJECT.merge(self._included(entry, scope, spot), imported)
        layer.pop("include", None)
        layer.places.pop("include", None)
        merged: Map = PROJECT.merge(imported, layer)
        return merged

    def _included(self, entry: Map, scope: Scope, spot: Spot) -> Map:
        paths = [self._local(path, spot) for path in entry["path"].values()]
        if not paths:
            return Map()
        if paths[0] in scope.including or len(scope.including) > limits.DEPTH:
            chain = " -> ".join(map(self._report.label, (*scope.including[-5:], paths[0])))
            self._report.fail(spot.place, spot.path, f"includes go in a cycle: {chain}; remove one")
        directory = entry.get("project_directory") or os.path.dirname(paths[0])
        env_files = list(section(entry, "env_file").values()) or dot_env(directory)
        variables = with_env_files(scope.variables, env_files, spot)
        inner = Scope(directory, variables, (*scope.including, paths[0]))
        project = self.project(self.documents(paths, spot), inner)
        if SETTINGS in project:
            self._spot(inner).child(project, SETTINGS).warn(
                "is ignored in an included file; move it to the main one"
            )
        imported = Map()
        for key in ("services", *RESOURCES):
            if key in project:
                imported.put(key, self._untagged(project[key]), project.places[key])
        return imported

    def _local(self, path: str, spot: Spot) -> str:
        if _REMOTE.match(path):
            spot.error("{} is remote, which is not supported; download it and give its path", path)
            self._report.raise_errors()
        return spot.absolute(path)

    def _extend(self, name: str, file: _File, chain: _Chain) -> Any:
        """Replace a service by its base with the service laid over it, and return the result."""
        service = file.service(name)
        if service is INVALID or "extends" not in service:
            return service
        spot = file.spot.child(None, name).child(service, "extends")
        link = (file, name)
        if link in chain or len(chain) > limits.DEPTH:
            names = " -> ".join(step for _, step in (*chain[-5:], link))
            problem = "go in a cycle" if link in chain else f"pass the limit of {limits.DEPTH}"
            self._report.fail(spot.place, spot.path, f"its bases {problem}: {names}; remove one")
        base = self._base(service["extends"], file, spot, (*chain, link))
        merged = SERVICE.merge(Map() if base is INVALID else self._untagged(base), service)
        del merged["extends"], merged.places["extends"]
        if base is INVALID or "extends" in base:
            # Marks the service as incomplete, so that what the base would give is not missed too.
            merged.put("extends", INVALID, spot.place)
        file.services[name] = merged
        return merged

    def _base(self, extends: Any, file: _File, spot: Spot, chain: _Chain) -> Any:
        if extends is INVALID or INVALID in extends.values():
            return INVALID
        if extends.get("file"):
            file = self._base_file(self._local(extends["file"], spot), file.scope, spot)
        name = extends["service"]
        if not any(name in services for services in (file.services, *file.unread)):
            known = [key for services in (file.services, *file.unread) for key in services]
            fix = suggest(name, known, "define it, or say in which `file` it is")
            spot.error(f"there is no service {{}} to extend; {fix}", name)
            return INVALID
        return self._extend(name, file, chain)

    def _base_file(self, path: str, scope: Scope, spot: Spot) -> _File:
        key = (path, id(scope.variables))
        if key not in self._bases:
            inner = replace(scope, directory=os.path.dirname(path))
            documents = [self._interpolated(d, inner) for d in self.documents([path], spot)]
            unread = [section(document, "services") for document in documents]
            self._bases[key] = _File(
                inner, self._spot(inner).child(None, "services"), Map(), unread
            )
        return self._bases[key]

    def _untagged(self, node: Any) -> Any:
        """Copy a base. Its !reset tags have done their work, and must not act a second time."""
        if not isinstance(node, Map):
            return node
        copy = type(node)()
        for key, value in node.items():
            place = node.places[key]
            self._report.spend(place, *_weight(value))
            copy.put(key, self._untagged(value), place)
        return copy

    def _settle(self, project: Map, scope: Scope) -> None:
        """Fill in what depends on this project's own folder and variables."""
        for service in _entries(project, "services"):
            build = service.get("build")
            if isinstance(build, Map) and not build.get("context"):
                build.put("context", scope.directory, service.places["build"])
            environment = section(service, "environment")
            for name, value in environment.items():
                if value is LISTED and name in scope.variables:
                    environment[name] = scope.variables[name]
        for volume in _entries(project, "volumes"):
            options = section(volume, "driver_opts")
            binds = volume.get("driver") == "local" and options.get("o") == "bind"
            if binds and isinstance(options.get("device"), str):
                options["device"] = self._spot(scope).absolute(options["device"] or ".")
        for file in _entries(project, "secrets") + _entries(project, "configs"):
            if isinstance(file.get("environment"), str) and file["environment"] in scope.variables:
                file.put(VALUE, scope.variables[file["environment"]], file.places["environment"])


def _entries(project: Map, key: str) -> list[Map]:
    return [entry for entry in section(project, key).values() if isinstance(entry, Map)]


def _weight(value: Any) -> tuple[int, int]:
    """Return the values and characters that copying `value` adds, a mapping's entries apart."""
    if isinstance(value, list):
        return 1 + len(value), sum(len(item) for item in value if isinstance(item, str))
    return 1, len(value) if isinstance(value, str) else 0
