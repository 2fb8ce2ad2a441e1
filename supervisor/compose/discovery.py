"""Finds the files, the variables and the project's name, in Compose's order of precedence."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from readyup.supervisor.compose.dotenv import EnvFiles
from readyup.supervisor.compose.encoding import STDIN, UNDECODED
from readyup.supervisor.compose.interpolation import Interpolator
from readyup.supervisor.compose.problems import Cursor, Problems
from readyup.supervisor.compose.tree import Map
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.owner import LOCAL

Paths = Sequence[str | os.PathLike[str]]

FILE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
OVERRIDE_NAMES = (
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
)


@dataclass(frozen=True)
class Inputs:
    """The options and variables that decide which files are read, and how."""

    files: Paths = ()
    env_files: Paths = ()
    # A name under `x-readyup.targets`. Empty for --host.
    target: str = LOCAL
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Variables that override all others.
    overrides: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Whether the project is given as Python values, in which a `$` is only a dollar.
    is_literal: bool = False
    # The project's directory, if it is not that of the first file.
    directory: str | None = None

    @property
    def variables(self) -> dict[str, str]:
        return {**self.environ, **self.overrides}


@dataclass(frozen=True)
class Discovered:
    """A project's Compose files, its directory, and the variables for interpolation."""

    files: tuple[str, ...]
    directory: str
    variables: dict[str, str]
    # The override file, if it is among the files although nothing names it.
    automatic_override: str | None = None


def discover(
    files: Paths,
    env_files: Paths,
    environ: Mapping[str, str],
    problems: Problems,
    given_directory: str | None = None,
) -> Discovered:
    cwd = problems.cwd
    given = given_directory and _absolute([given_directory], cwd)[0]
    if given and not os.path.isdir(given):
        raise ConfigError(f"--project-directory: {given_directory!r} is not a folder")
    variables = {"PWD": cwd, **environ}
    listed = env_files or [p.strip() for p in environ.get("COMPOSE_ENV_FILES", "").split(",") if p]
    chosen = _absolute(listed, cwd)
    paths = _absolute(files, cwd)
    # The first env file may set COMPOSE_FILE, which decides the project's directory.
    start = given or _project_directory(paths, cwd)
    variables = with_env_files(
        variables, chosen or _default_env_files(start, environ), Cursor(problems)
    )
    named = paths or _files_from_variables(variables, cwd)
    paths = named or _search_upwards(given or cwd, problems)
    directory = given or _project_directory(paths, cwd)
    if UNDECODED.search(directory):
        raise ConfigError(
            f"the folder {directory!a} is not UTF-8; rename it, or use a UTF-8 locale"
        )
    if directory != start and not chosen:
        variables = with_env_files(
            variables, _default_env_files(directory, environ), Cursor(problems)
        )
    override = paths[1] if len(paths) > 1 and not named else None
    return Discovered(tuple(paths), directory, variables, override)


def with_env_files(
    variables: Mapping[str, str], paths: Sequence[str], at: Cursor
) -> dict[str, str]:
    """Return `variables` plus those that the env files set. `variables` takes precedence."""
    loaded: dict[str, str] = {}
    for path in paths:
        EnvFiles().load(path, at, loaded, variables)
    return {**loaded, **variables}


def dot_env(directory: str) -> list[str]:
    # A folder named .env is usually a virtualenv. A named pipe is accepted, because secret managers
    # create one.
    path = os.path.join(directory, ".env")
    return [path] if os.path.exists(path) and not os.path.isdir(path) else []


def given_name(name: str | None, variables: Mapping[str, str]) -> str | None:
    """Return the name from the caller or COMPOSE_PROJECT_NAME. An invalid name is an error."""
    source = "the project name" if name else "COMPOSE_PROJECT_NAME"
    name = name or variables.get("COMPOSE_PROJECT_NAME")
    if name and name != _normalised(name):
        raise ConfigError(
            f"{source} {name[:100]!r} is not valid: use lower-case letters, digits, - and _, "
            f"starting with a letter or digit, such as {_normalised(name)[:100] or 'shop'!r}"
        )
    return name or None


def written_name(documents: Sequence[Map], found: Discovered, problems: Problems) -> str:
    """Return the last `name` in the files, or else the folder's name, minus invalid characters."""
    named = [d for d in documents if isinstance(d.get("name"), str) and d["name"]]
    if not named:
        name = _normalised(os.path.basename(found.directory))
        if not name:
            raise ConfigError(
                f"the name of the folder {found.directory!r} cannot be a project name; pass -p "
                "NAME or set `name:`"
            )
        return name
    cursor = Cursor(problems).child(named[-1], "name")
    text = Interpolator(found.variables).text(named[-1]["name"], cursor)
    if text is not None and not _normalised(text):
        cursor.error("needs at least one letter or digit; change it or pass -p NAME")
    return _normalised(text or "")


def no_file_message(cwd: str) -> str:
    return f"no compose.yaml or docker-compose.yml in {cwd} or its parent folders"


def _normalised(name: str) -> str:
    return re.sub("[^a-z0-9_-]", "", name.lower()).lstrip("_-")


def _absolute(paths: Paths, cwd: str) -> list[str]:
    texts = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    return [p if p == STDIN else os.path.normpath(os.path.join(cwd, p)) for p in texts]


def _project_directory(paths: Sequence[str], cwd: str) -> str:
    return next((os.path.dirname(path) for path in paths if path != STDIN), cwd)


def _default_env_files(directory: str, environ: Mapping[str, str]) -> list[str]:
    disabled = environ.get("COMPOSE_DISABLE_ENV_FILE", "").lower() in ("1", "t", "true")
    return [] if disabled else dot_env(directory)


def _files_from_variables(variables: Mapping[str, str], cwd: str) -> list[str]:
    separator = variables.get("COMPOSE_PATH_SEPARATOR") or os.pathsep
    return _absolute([p for p in variables.get("COMPOSE_FILE", "").split(separator) if p], cwd)


def _search_upwards(directory: str, problems: Problems) -> list[str]:
    while not (found := _first_existing(directory, FILE_NAMES, problems)):
        if directory == os.path.dirname(directory):
            return []
        directory = os.path.dirname(directory)
    return found + _first_existing(directory, OVERRIDE_NAMES, problems)


def _first_existing(directory: str, names: Sequence[str], problems: Problems) -> list[str]:
    present = [p for name in names if os.path.exists(p := os.path.join(directory, name))]
    for other in present[1:]:
        Cursor(problems).warn(
            f"{problems.label(other)} is ignored, because {problems.label(present[0])} takes "
            "precedence"
        )
    return present[:1]
