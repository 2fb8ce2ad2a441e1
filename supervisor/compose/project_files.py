"""`ProjectFiles`, which reads a project, or only its name or its target, for one target."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from readyup.supervisor.compose.discovery import (
    Discovered,
    Inputs,
    Paths,
    given_name,
    no_file_message,
    written_name,
)
from readyup.supervisor.compose.environment import (
    NO_REFERENCES,
    Environment,
    find_environment,
    readable_documents,
    unset_variables,
    used_variables,
)
from readyup.supervisor.compose.interpolation import Interpolator
from readyup.supervisor.compose.naming import (
    DeferredProblems,
    documents_for_name,
    literal_name,
    refuse_unread_local_name,
)
from readyup.supervisor.compose.problems import Cursor, FileCache, Locator, Problems
from readyup.supervisor.compose.python_reader import from_python
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.target_blocks import (
    provider_keys,
    target_cursor,
    without_environments,
)
from readyup.supervisor.compose.tree import Map, Place, section
from readyup.supervisor.compose.variables import Variables
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.owner import LOCAL
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.text import listed

if TYPE_CHECKING:
    from readyup.supervisor.compose.document import Document
    from readyup.supervisor.compose.fetching import Fetch

log = get_logger(__name__)


class ProjectFiles:
    """A project's files, as they are for one target. Each file is read at most once."""

    def __init__(
        self,
        files: Paths | Mapping[str, Any] = (),
        env_files: Paths = (),
        *,
        target: str = LOCAL,
        environ: Mapping[str, str] | None = None,
        overrides: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        inline: str | Mapping[str, Any] | None = None,
        directory: str | None = None,
    ) -> None:
        """`files` may instead be the project itself, as Python values whose text is literal.

        `inline` is YAML text or Python values, which `read` merges last.
        """
        self._inline = inline
        self._data = files if isinstance(files, Mapping) else None
        self._inputs = Inputs(
            () if isinstance(files, Mapping) else files,
            [env_files] if isinstance(env_files, str | os.PathLike) else env_files,
            target,
            dict(os.environ if environ is None else environ),
            overrides or {},
            is_literal=self._data is not None,
            directory=directory,
        )
        self._cwd, self._cache = cwd, FileCache()

    @cached_property
    def environment(self) -> Environment:
        problems = self._problems()
        return find_environment(self._inputs, problems, self._mapping(problems.quiet()))

    @property
    def opened(self) -> set[str]:
        """The files that have been read so far, or that a reading has failed to find."""
        return self._cache.opened

    def for_no_target(self) -> ProjectFiles:
        """Return the same files, without the changes that the target makes."""
        other = ProjectFiles(cwd=self._cwd)
        other._inputs = replace(self._inputs, target="")
        other._data, other._cache = self._data, self._cache
        return other

    def read(
        self,
        name: str | None = None,
        profiles: Sequence[str] = (),
        services: Sequence[str] = (),
        fetch: Fetch | None = None,
        *,
        only_to_validate: bool = False,
    ) -> Document:
        """Read the project, or raise one `ConfigError` that lists every problem.

        `services` narrows it to those and their dependencies, whatever their profiles. A reference
        that is not fetched leaves a placeholder.
        """
        # Imported here, because most commands need only the name and the target.
        from readyup.supervisor.compose.building import build_document
        from readyup.supervisor.compose.fetching import read_with_values
        from readyup.supervisor.compose.merge import Layers, Scope

        environment, problems = self.environment, self._problems()
        found, documents = self._load(problems)
        if self._inline:
            from readyup.supervisor.compose.inline import inline_documents

            is_interpolated = not self._inputs.is_literal
            documents += inline_documents(self._inline, problems, is_interpolated=is_interpolated)
        is_name_given, name = bool(name), self._name_from(name, found, documents, problems)
        if not self._inputs.is_literal:
            found.variables["COMPOSE_PROJECT_NAME"] = name
        variables = environment.variables(documents, found, problems)
        _warn_of_exported(environment, documents, variables.values, problems)
        target = self._inputs.target
        _refuse_fetched(
            provider_keys(environment.block), variables, target_cursor(target, problems)
        )
        if variables.references:
            problems.raise_errors()
        documents = [
            without_environments(it, target, environment.has_own_variables, problems)
            for it in documents
        ]
        profiles = self._profiles(profiles, found.variables)

        def read(values: dict[str, str], problems: Problems) -> Document:
            scope = Scope(found.directory, values, found.files[:1])
            layers = Layers(problems, self._home)
            tree = layers.project(documents, scope, literal=self._inputs.is_literal)
            own = replace(found, variables=values)
            return build_document(
                name, own, profiles, services, Locator(problems, tree), environment
            )

        document = read_with_values(
            read,
            variables,
            problems,
            (lambda it: fetch(it, found.directory, self._inputs.variables)) if fetch else None,
            only_to_validate=only_to_validate,
        )
        if is_name_given:
            return replace(document, is_name_given=True)
        has_fixed_name = bool(environment.name) and environment.block["name"] == name
        return replace(document, has_fixed_name=has_fixed_name, other_names=self.other_names())

    def name(self) -> str:
        """Return the project's name, even if its files are otherwise too broken to deploy."""
        return self.environment.name or self._default_name()

    def other_names(self) -> frozenset[str]:
        """Return the names that it would have without the target's `name`, or the target."""
        names = set()
        for files in (self, self.for_no_target()) if self.environment.keys else ():
            with ignoring(ConfigError):
                names.add(files._default_name())
        return frozenset(names)

    def _default_name(self) -> str:
        environment, problems = self.environment, self._problems()
        if mapping := self._mapping(problems):
            return written_name([literal_name(mapping)], environment.found, problems)
        if environment.targets is None and self._inputs.target == LOCAL:
            refuse_unread_local_name(environment.found.files, problems)
        if given := given_name(None, environment.inputs.variables):
            return given
        # An unrelated error in an env file must not prevent `down`.
        deferred = DeferredProblems(problems.cwd, self._cache)
        found = environment.discover(deferred)
        deferred.raise_for("COMPOSE_PROJECT_NAME")
        if given := given_name(None, found.variables):
            return given
        if not found.files:
            raise ConfigError(
                f"{no_file_message(problems.cwd)}; name the project with -p or the file with -f"
            )
        documents = [it for path in found.files for it in documents_for_name(path, problems)]
        problems.raise_errors()
        for document in documents:
            for variable in re.findall(r"\$\{?(\w+)", str(document.get("name"))):
                deferred.raise_for(variable)
        name = self._written_name(found, documents, problems)
        if problems.warnings:  # A name with a part missing could be another project's.
            raise ConfigError("\n".join(problems.warnings) + "; or name the project with -p")
        problems.raise_errors()
        return name

    def location(self) -> tuple[str, tuple[str, ...]]:
        """Return the project's directory and files, or empty values if there are none."""
        for files in (self, self.for_no_target()):
            with ignoring(ConfigError):
                if (found := files.environment.found).files:
                    return found.directory, found.files
        return "", ()

    def target_settings(self, name: str) -> dict[str, Any]:
        """Return the provider's keys of the target, for the project of that name.

        Only that target is validated, and nothing is fetched.
        """
        from readyup.supervisor.compose.settings import read_target

        environment, problems = self.environment, self._problems()
        causes, block = problems.quiet(), provider_keys(environment.block)
        cursor = target_cursor(self._inputs.target, problems)
        if not self._inputs.is_literal:
            found = environment.discover(causes)
            found.variables["COMPOSE_PROJECT_NAME"] = name
            documents = readable_documents(found.files, problems)
            variables = environment.variables(documents, found, causes)
            if unset_variables(block, variables.values):
                causes.raise_errors()
            _refuse_fetched(block, variables, cursor)
            problems.raise_errors()
            block = Interpolator(variables.values).tree(block, cursor)
        settings = read_target(self._inputs.target, block, cursor)
        problems.raise_errors()
        return settings

    @property
    def _home(self) -> str:
        return self._inputs.variables.get("HOME") or os.path.expanduser("~")

    def _problems(self) -> Problems:
        return Problems(_working_directory(self._cwd), self._cache)

    def _mapping(self, problems: Problems) -> Map | None:
        if self._data is None:
            return None
        document = from_python(self._data, Cursor(problems))
        if not isinstance(document, Map) or not document:
            raise ConfigError("a project must be a mapping with the key 'services'")
        return document

    def _load(self, problems: Problems) -> tuple[Discovered, list[Map]]:
        from readyup.supervisor.compose.merge import Layers

        environment = self.environment
        if document := self._mapping(problems):
            return environment.found, [document]
        if environment.env_file:
            development = os.path.join(environment.found.directory, ".env")
            problems.replaced_paths[development] = environment.env_file
        found = environment.discover(problems)
        if not found.files:
            problems.fail(Place(), (), f"{no_file_message(problems.cwd)}; name the file with -f")
        log.debug("reading %s", ", ".join(found.files))
        layers, own = Layers(problems, self._home), environment.own_files
        documents = layers.documents([it for it in found.files if it not in own], Cursor(problems))
        if not any(documents):
            problems.raise_errors()
            place = Place(problems.label(found.files[0]))
            problems.fail(place, (), "is empty; add `services:` to it")
        cursor = target_cursor(self._inputs.target, problems).child(environment.block, "files")
        for document in layers.documents(own, cursor) if own else ():
            if "targets" in (settings := section(document, SETTINGS)):
                cursor = Cursor(problems, path=(SETTINGS,)).child(settings, "targets")
                problems.fail(cursor.place, cursor.path, "belongs in the main file; move it there")
            documents.append(document)
        return found, documents

    def _name_from(
        self, given: str | None, found: Discovered, documents: Sequence[Map], problems: Problems
    ) -> str:
        if self._inputs.is_literal:
            name = given_name(given or self.environment.name, {})
            return name or written_name([*map(literal_name, documents)], found, problems)
        name = given_name(given or self.environment.name, found.variables)
        return name or self._written_name(found, documents, problems)

    def _written_name(self, found: Discovered, documents: Sequence[Map], problems: Problems) -> str:
        variables = self.environment.variables(documents, found, problems.quiet())
        name = written_name(documents, replace(found, variables=variables.values), problems)
        if variables.placeholders_in(name):
            raise ConfigError(f"the project's `name` {NO_REFERENCES}")
        return name

    def _profiles(self, given: Sequence[str], variables: Mapping[str, str]) -> Sequence[str]:
        if (own := self.environment.profiles) is not None:
            return [*own, *given] or [""]
        if given or self._inputs.is_literal:
            return given
        # If COMPOSE_PROFILES is unset, this enables the empty profile, which
        # `profiles: ["${OFF:-}"]` relies on.
        return [it.strip() for it in variables.get("COMPOSE_PROFILES", "").split(",")]


def _refuse_fetched(block: Map, variables: Variables, cursor: Cursor) -> None:
    """Report the provider's keys that use a reference. They are also stored on this machine."""
    for key, value in block.items():
        if not variables.secret_names.isdisjoint(used_variables(value)):
            cursor.child(block, key).error(NO_REFERENCES)


def _warn_of_exported(
    environment: Environment,
    documents: Sequence[Map],
    values: Mapping[str, str],
    problems: Problems,
) -> None:
    ignored = {name for name, value in environment.exported.items() if values.get(name) != value}
    if used := ignored and ignored & used_variables(documents):
        Cursor(problems).warn(
            f"ignoring the shell's {listed(sorted(used))}, because the value is the same as in "
            ".env, and this target uses another env_file"
        )


def _working_directory(cwd: Path | None) -> str:
    try:
        return os.path.abspath(cwd or os.getcwd())
    except OSError as error:
        raise ConfigError(
            "the current folder no longer exists; change to another folder"
        ) from error
