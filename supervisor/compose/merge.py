"""Merges Compose files: several `-f` files, `include` and `extends`."""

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
from readyup.supervisor.compose.problems import Cursor, Problems, suggest
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.special_shapes import LISTED
from readyup.supervisor.compose.tree import INVALID, Map, section
from readyup.supervisor.compose.yaml_reader import read_documents

RESOURCES = ("networks", "volumes", "secrets", "configs")
# The key under which a secret or config stores the value of its `environment` variable. It is a
# tuple so that it cannot collide with a key from a file.
VALUE = ("value",)
_REMOTE = re.compile(r"[a-z]+://|git@|github\.com/")


@dataclass(frozen=True)
class Scope:
    """The base directory and variables for reading a file. An included project has its own."""

    directory: str
    variables: Mapping[str, str]
    including: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _File:
    """One file's services. In a file named by `extends`, only the services used are validated."""

    scope: Scope
    cursor: Cursor
    services: Map
    unvalidated: Sequence[Map] = ()

    def service(self, name: str) -> Any:
        if name not in self.services:
            cursors = [(d[name], self.cursor.child(d, name)) for d in self.unvalidated if name in d]
            layers = [SERVICE.read(written, cursor) for written, cursor in cursors]
            merged = INVALID if INVALID in layers else reduce(SERVICE.merge, layers)
            self.services.put(name, merged, cursors[-1][1].place)
        return self.services[name]


_Chain = tuple[tuple[_File, str], ...]


class Layers:
    """Reads a project's files and merges them into one tree."""

    def __init__(self, problems: Problems, home: str) -> None:
        self._problems = problems
        self._home = home
        self._files_read = 0
        self._bases: dict[tuple[str, int], _File] = {}

    def documents(self, paths: Sequence[str], referenced_at: Cursor) -> list[Map]:
        """Parse files. Raise at once if one is unreadable, to avoid errors about missing keys."""
        self._files_read += len(paths)
        if self._files_read > limits.FILES:
            too_many = (
                f"the project reads more than the limit of {limits.FILES} files; include fewer"
            )
            self._problems.fail(referenced_at.place, referenced_at.path, too_many)
        parsed = [read_documents(path, referenced_at) for path in paths]
        if None in parsed:
            self._problems.raise_errors()
        return [document for documents in parsed for document in documents or ()]

    def project(self, documents: Sequence[Map], scope: Scope, *, literal: bool = False) -> Map:
        merged = Map()
        for document in documents:
            written = document if literal else self._interpolated(document, scope)
            layer = self._with_included(PROJECT.read(written, self._cursor(scope)), scope)
            file = _File(
                scope, self._cursor(scope).child(None, "services"), section(layer, "services")
            )
            for name in file.services:
                self._extend(name, file, ())
            merged = PROJECT.merge(merged, layer)
        self._apply_scope(merged, scope)
        return merged

    def _cursor(self, scope: Scope) -> Cursor:
        return Cursor(self._problems, scope.directory, self._home)

    def _interpolated(self, document: Map, scope: Scope) -> Map:
        sources = [secret.get("environment") for secret in _entries(document, "secrets")]
        secrets = {variable for variable in sources if isinstance(variable, str)}
        result: Map = Interpolator(scope.variables, secrets).tree(document, self._cursor(scope))
        return result

    def _with_included(self, layer: Map, scope: Scope) -> Map:
        entries = section(layer, "include")
        imported = Map()
        for index, (key, entry) in enumerate(entries.items()):
            cursor = self._cursor(scope).child(layer, "include").child(entries, key, index)
            # If two included files set the same key, the first takes precedence.
            imported = PROJECT.merge(self._read_included(entry, scope, cursor), imported)
        layer.pop("include", None)
        layer.places.pop("include", None)
        merged: Map = PROJECT.merge(imported, layer)
        return merged

    def _read_included(self, entry: Map, scope: Scope, cursor: Cursor) -> Map:
        paths = [self._local_path(path, cursor) for path in entry["path"].values()]
        if not paths:
            return Map()
        if paths[0] in scope.including or len(scope.including) > limits.DEPTH:
            chain = " -> ".join(map(self._problems.label, (*scope.including[-5:], paths[0])))
            self._problems.fail(
                cursor.place, cursor.path, f"the includes form a cycle: {chain}; remove one"
            )
        directory = entry.get("project_directory") or os.path.dirname(paths[0])
        env_files = list(section(entry, "env_file").values()) or dot_env(directory)
        variables = with_env_files(scope.variables, env_files, cursor)
        inner = Scope(directory, variables, (*scope.including, paths[0]))
        project = self.project(self.documents(paths, cursor), inner)
        if SETTINGS in project:
            self._cursor(inner).child(project, SETTINGS).warn(
                "is ignored in an included file; move it to the main one"
            )
        imported = Map()
        for key in ("services", *RESOURCES):
            if key in project:
                imported.put(key, self._copy_untagged(project[key]), project.places[key])
        return imported

    def _local_path(self, path: str, cursor: Cursor) -> str:
        if _REMOTE.match(path):
            cursor.error(
                "{} is remote, which is not supported; download it and give its path", path
            )
            self._problems.raise_errors()
        return cursor.absolute(path)

    def _extend(self, name: str, file: _File, chain: _Chain) -> Any:
        """Merge a service over its `extends` base, store the result and return it."""
        service = file.service(name)
        if service is INVALID or "extends" not in service:
            return service
        cursor = file.cursor.child(None, name).child(service, "extends")
        link = (file, name)
        if link in chain or len(chain) > limits.DEPTH:
            names = " -> ".join(step for _, step in (*chain[-5:], link))
            problem = (
                "form a cycle"
                if link in chain
                else f"are nested deeper than the limit of {limits.DEPTH}"
            )
            self._problems.fail(
                cursor.place, cursor.path, f"the extended services {problem}: {names}; remove one"
            )
        base = self._resolve_base(service["extends"], file, cursor, (*chain, link))
        merged = SERVICE.merge(Map() if base is INVALID else self._copy_untagged(base), service)
        del merged["extends"], merged.places["extends"]
        if base is INVALID or "extends" in base:
            # Mark the service as incomplete, so that keys from the base are not reported as
            # missing.
            merged.put("extends", INVALID, cursor.place)
        file.services[name] = merged
        return merged

    def _resolve_base(self, extends: Any, file: _File, cursor: Cursor, chain: _Chain) -> Any:
        if extends is INVALID or INVALID in extends.values():
            return INVALID
        if extends.get("file"):
            file = self._base_file(self._local_path(extends["file"], cursor), file.scope, cursor)
        name = extends["service"]
        if not any(name in services for services in (file.services, *file.unvalidated)):
            known = [key for services in (file.services, *file.unvalidated) for key in services]
            fix = suggest(name, known, "define it, or set `file` to the file that defines it")
            cursor.error(f"there is no service {{}} to extend; {fix}", name)
            return INVALID
        return self._extend(name, file, chain)

    def _base_file(self, path: str, scope: Scope, cursor: Cursor) -> _File:
        key = (path, id(scope.variables))
        if key not in self._bases:
            inner = replace(scope, directory=os.path.dirname(path))
            documents = [self._interpolated(d, inner) for d in self.documents([path], cursor)]
            unvalidated = [section(document, "services") for document in documents]
            self._bases[key] = _File(
                inner, self._cursor(inner).child(None, "services"), Map(), unvalidated
            )
        return self._bases[key]

    def _copy_untagged(self, node: Any) -> Any:
        """Copy a base without its !reset tags, which have been applied and must not apply again."""
        if not isinstance(node, Map):
            return node
        copy = type(node)()
        for key, value in node.items():
            place = node.places[key]
            self._problems.add_size(place, *_copy_cost(value))
            copy.put(key, self._copy_untagged(value), place)
        return copy

    def _apply_scope(self, project: Map, scope: Scope) -> None:
        """Fill in the values that depend on this project's directory and variables."""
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
                options["device"] = self._cursor(scope).absolute(options["device"] or ".")
        for file in _entries(project, "secrets") + _entries(project, "configs"):
            if isinstance(file.get("environment"), str) and file["environment"] in scope.variables:
                file.put(VALUE, scope.variables[file["environment"]], file.places["environment"])


def _entries(project: Map, key: str) -> list[Map]:
    return [entry for entry in section(project, key).values() if isinstance(entry, Map)]


def _copy_cost(value: Any) -> tuple[int, int]:
    """Return how many values and characters a copy adds, not counting a mapping's entries."""
    if isinstance(value, list):
        return 1 + len(value), sum(len(item) for item in value if isinstance(item, str))
    return 1, len(value) if isinstance(value, str) else 0
