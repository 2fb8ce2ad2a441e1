"""Finds a target's environment: the name, files, variables and profiles that a project has there.

These keys decide how the rest of the project is read, so they are read first, from the files that
Compose would read.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from readyup.supervisor.compose.discovery import (
    Discovered,
    Inputs,
    discover,
    dot_env,
    with_env_files,
)
from readyup.supervisor.compose.encoding import read_text
from readyup.supervisor.compose.interpolation import Interpolator
from readyup.supervisor.compose.problems import Cursor, Problems
from readyup.supervisor.compose.shapes import SETTINGS
from readyup.supervisor.compose.target_blocks import (
    SHAPES,
    environment_keys,
    merged_settings,
    target_cursor,
)
from readyup.supervisor.compose.tree import INVALID, Map, only, section
from readyup.supervisor.compose.variables import PLACEHOLDER, Variables, evaluate, layer_of
from readyup.supervisor.compose.yaml_reader import read_documents
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import ignoring

NO_REFERENCES = (
    "cannot use a secret reference, because commands that do not fetch secrets need this value too"
)
_VARIABLE_USE = re.compile(r"\$\{?([A-Za-z_]\w*)")


@dataclass(frozen=True)
class Environment:
    """What the selected target changes about a project, and the inputs that result."""

    inputs: Inputs
    # The project's files, the target's included.
    found: Discovered = field(repr=False)
    # The names under `targets`. None if there is no file, or one is not valid YAML.
    targets: tuple[str, ...] | None = None
    # The target's entry as it is written, and the keys in it that belong to the environment.
    block: Map = field(default_factory=Map, repr=False)
    keys: frozenset[str] = frozenset()
    name: str | None = None
    profiles: tuple[str, ...] | None = None
    protected: bool = False
    # The file that takes the place of the project's `.env`.
    env_file: str | None = None
    # The shell's variables that are ignored, because they were exported from that `.env`.
    exported: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The files that only the target names.
    own_files: tuple[str, ...] = ()
    # The override file, if it is merged only because the target has no `files`.
    implied_override: str | None = None
    # The env files of all targets.
    all_env_files: tuple[str, ...] = ()

    @property
    def is_defined(self) -> bool:
        return self.inputs.target in (self.targets or ())

    @property
    def has_own_variables(self) -> bool:
        return not self.keys.isdisjoint({"env_file", "variables"})

    def discover(self, problems: Problems) -> Discovered:
        """Load the env files again, and report what is wrong with them to `problems`."""
        inputs = self.inputs
        found = discover(
            inputs.files, inputs.env_files, inputs.variables, problems, inputs.directory
        )
        return replace(found, files=self.found.files)

    def variables(
        self, documents: Sequence[Map], found: Discovered, problems: Problems
    ) -> Variables:
        """Evaluate the top-level `variables` of the documents, and over them the target's."""
        layers = layer_of(merged_settings(documents), Cursor(problems, path=(SETTINGS,)))
        if "variables" in self.keys:
            layers += layer_of(self.block, target_cursor(self.inputs.target, problems))
        inputs = self.inputs
        return evaluate(layers, found.variables, inputs.overrides, literal=inputs.is_literal)


def find_environment(
    inputs: Inputs, problems: Problems, document: Map | None = None
) -> Environment:
    """Raise `ConfigError` only for an error in the environment's own keys.

    `document` is a project that was given as Python values, and has no files.
    """
    if document is None:
        found = discover(
            inputs.files, inputs.env_files, inputs.variables, problems.quiet(), inputs.directory
        )
        by_file = _documents_with_settings(found.files, problems)
    else:
        found = Discovered((), problems.cwd, inputs.variables)
        by_file = {"": [document]}
    if by_file is None:
        return Environment(inputs, found)
    documents = [document for documents in by_file.values() for document in documents]
    targets = section(merged_settings(documents), "targets")
    block = section(targets, inputs.target)
    environment = Environment(inputs, found, tuple(targets), block, environment_keys(block))
    environment = replace(environment, all_env_files=_env_files_of(targets, found.directory))
    if not environment.keys:
        return environment
    reader = _KeyReader(environment, problems.quiet())
    if inputs.is_literal:
        reader.refuse_files()
    defining = [path for path, it in by_file.items() if "targets" in merged_settings(it)][-1]
    if path := reader.read("env_file", inputs.variables):
        environment = _with_env_file(environment, path, defining, problems)
    # These errors are reported only if a key lacks a variable, since they may be why.
    found = environment.found if inputs.is_literal else environment.discover(reader.causes)
    documents = [it for path in (*found.files, "") for it in by_file.get(path, ())]
    variables = environment.variables(documents, found, reader.causes).values
    profiles, files = reader.read("profiles", variables), reader.read("files", variables)
    environment = replace(
        environment,
        name=reader.read("name", variables),
        profiles=None if profiles is None else tuple(profiles.values()),
        protected=bool(reader.read("protected", variables)),
    )
    if files is not None:
        return _with_files(environment, files.values(), defining)
    override = environment.found.automatic_override
    return replace(environment, implied_override=None if override == defining else override)


def readable_documents(paths: Iterable[str], problems: Problems) -> list[Map]:
    """Return the documents of those files that have `x-readyup` and are valid YAML."""
    found = (_documents_with_settings([path], problems) or {} for path in paths)
    return [document for by_file in found for it in by_file.values() for document in it]


def unset_variables(node: object, variables: Mapping[str, str]) -> set[str]:
    """Return the variables that are used in a written value, and that have no value."""
    return used_variables(node) - variables.keys()


def used_variables(node: object) -> set[str]:
    return set(_VARIABLE_USE.findall(repr(node).replace("$$", "")))


def _documents_with_settings(
    paths: Sequence[str], problems: Problems
) -> dict[str, list[Map]] | None:
    """Parse the files that have `x-readyup`. Return None if there is no file, or one is broken."""
    by_file, cursor = {}, Cursor(problems.quiet())
    with ignoring(ConfigError):
        for path in paths:
            if (written := read_text(path, cursor)) is None:
                return None
            if SETTINGS in written:
                if (documents := read_documents(path, cursor)) is None:
                    return None
                by_file[path] = documents
        return by_file if paths else None
    return None


def _with_env_file(
    environment: Environment, path: str, defining: str, problems: Problems
) -> Environment:
    """Find the files again without `.env`, which may have set COMPOSE_FILE."""
    inputs, before = environment.inputs, environment.found
    given = [os.path.join(problems.cwd, it) for it in inputs.env_files]
    chosen = list(map(os.path.normpath, given or [_in_folder(before.directory, path)]))
    development = dot_env(before.directory)
    if development and development[0] in chosen:
        return replace(environment, inputs=replace(inputs, env_files=chosen))
    # Tools such as direnv export `.env`, and the shell's variables override an env file.
    exported = _exported(development, inputs.environ, Cursor(problems.quiet()))
    environ = {k: value for k, value in inputs.environ.items() if k not in exported}
    inputs = replace(inputs, env_files=chosen, environ=environ)
    found = discover(inputs.files, chosen, inputs.variables, problems.quiet(), inputs.directory)
    if defining not in found.files or found.directory != before.directory:
        inputs = replace(inputs, files=list(dict.fromkeys([before.files[0], defining])))
        found = discover(inputs.files, chosen, inputs.variables, problems.quiet(), inputs.directory)
    return replace(environment, inputs=inputs, found=found, env_file=chosen[-1], exported=exported)


def _exported(paths: Sequence[str], environ: Mapping[str, str], at: Cursor) -> dict[str, str]:
    """Return the shell's variables that have the value which these env files give them."""
    written = with_env_files({}, paths, at)
    # A value may use the shell's other variables, such as HOME.
    expanded = with_env_files({k: it for k, it in environ.items() if k not in written}, paths, at)
    return {k: environ[k] for k in written if environ.get(k) in (written[k], expanded[k])}


def _env_files_of(targets: Map, directory: str) -> tuple[str, ...]:
    """Return the targets' env files whose paths use no variable."""
    written = (section(targets, name).get("env_file") for name in targets)
    fixed = (it for it in written if isinstance(it, str) and "$" not in it)
    return tuple(dict.fromkeys(_in_folder(directory, it) for it in fixed))


def _with_files(environment: Environment, paths: Iterable[str], defining: str) -> Environment:
    """Add the target's files. As with -f, they leave out an override file that was not named."""
    found = environment.found
    base = [it for it in found.files if it != found.automatic_override or it == defining]
    wanted = dict.fromkeys(_in_folder(found.directory, path) for path in paths)
    own = tuple(path for path in wanted if path not in base)
    return replace(environment, found=replace(found, files=(*base, *own)), own_files=own)


def _in_folder(directory: str, path: str) -> str:
    return os.path.normpath(os.path.join(directory, os.path.expanduser(path)))


class _KeyReader:
    """Interpolates and validates the keys of one target, and raises at the first invalid one."""

    def __init__(self, environment: Environment, problems: Problems) -> None:
        self._environment, self._problems = environment, problems
        self._cursor = target_cursor(environment.inputs.target, problems)
        self.causes = problems.quiet()

    def refuse_files(self) -> None:
        for key in sorted(self._environment.keys & {"files", "env_file"}):
            self._cursor.child(None, key).error(
                "cannot be used when the project is given as a Python mapping; remove it, or use "
                "a Compose file"
            )
        self._problems.raise_errors()

    def read(self, key: str, variables: Mapping[str, str]) -> Any:
        """Return the key's value, or None if the target does not have it."""
        block, problems = self._environment.block, self._problems
        if key not in self._environment.keys:
            return None
        value, cursor = block[key], self._cursor.child(block, key)
        if not self._environment.inputs.is_literal:
            if unset_variables(value, variables):
                self.causes.raise_errors()
            value = Interpolator(variables).tree(only(block, {key}), self._cursor)[key]
        if problems.warnings:  # With a part missing, it could name another project or file.
            raise ConfigError("\n".join(problems.warnings))
        if PLACEHOLDER.search(repr(value)):
            cursor.error(NO_REFERENCES)
            value = INVALID
        value = SHAPES[key].read(value, cursor)
        problems.raise_errors()
        return None if value is INVALID else value
