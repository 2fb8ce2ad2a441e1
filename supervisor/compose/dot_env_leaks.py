"""Finds how settings for development, or for another target, could reach a remote target."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from readyup.supervisor.compose.discovery import dot_env
from readyup.supervisor.compose.encoding import read_text
from readyup.supervisor.compose.environment import Environment
from readyup.supervisor.compose.links import leads_to, path_inside
from readyup.supervisor.compose.problems import Cursor, Locator
from readyup.supervisor.compose.tree import KeyPath


def check_leaks(model: Mapping[str, Any], environment: Environment, locator: Locator) -> None:
    """Refuse to copy `.env` to a target that has its own file, and warn of the other ways."""
    label = locator.problems.label
    development = dot_env(environment.found.directory)
    for path in development if environment.env_file else ():
        for key in _copies_of(path, model, locator):
            locator.error(
                key,
                f"would copy {label(path)} to a target that has its own env_file; mount a "
                "subfolder, or remove the mount in one of the target's `files`",
            )
        _warn_of_builds(path, model, locator)
    read = (*development, *environment.inputs.env_files)
    in_use = {os.path.realpath(os.path.join(locator.problems.cwd, it)) for it in read}
    for path in environment.all_env_files:
        if os.path.isfile(path) and os.path.realpath(path) not in in_use:
            for key in _copies_of(path, model, locator):
                locator.cursor(*key).warn(
                    f"copies {label(path)}, the env_file of another target, to this target; mount "
                    "a subfolder"
                )
            _warn_of_builds(path, model, locator)
    if environment.implied_override and environment.has_own_variables:
        name = os.path.basename(environment.implied_override)
        Cursor(locator.problems).warn(
            f"{name} applies to this target too; give the target `files: []` to leave it out, or "
            f"`files: [{name}]` to keep it"
        )


def _copies_of(path: str, model: Mapping[str, Any], locator: Locator) -> Iterator[KeyPath]:
    """Yield the mounts, secrets and configs that would copy the file to the target."""
    # A mount's absolute path is the host's own, and is not copied.
    copied = locator.problems.relative | locator.problems.home_relative
    for name, service in model["services"].items():
        for index, mount in enumerate(service.get("volumes", ())):
            source = mount.get("source", "") if mount["type"] == "bind" else ""
            if source in copied and path_inside(path, source):
                yield "services", name, "volumes", index
        for kind in ("secrets", "configs"):
            for index, used in enumerate(service.get(kind, ())):
                source = model.get(kind, {}).get(used["source"], {}).get("file", "")
                if source and (leads_to(source, path) or path_inside(path, source)):
                    yield "services", name, kind, index


def _warn_of_builds(path: str, model: Mapping[str, Any], locator: Locator) -> None:
    for name, service in model["services"].items():
        build = service.get("build", {})
        own = f"{build.get('dockerfile', 'Dockerfile')}.dockerignore"
        contexts = [(build.get("context", ""), [own, ".dockerignore"])]
        contexts += [
            (it, [".dockerignore"]) for it in build.get("additional_contexts", {}).values()
        ]
        if any(_is_sent(path, *context, locator) for context in contexts):
            locator.cursor("services", name, "build").warn(
                f"the build can copy {locator.problems.label(path)} into the target's image; "
                "list it in .dockerignore"
            )


def _is_sent(path: str, context: str, ignore_files: list[str], locator: Locator) -> bool:
    if (relative := path_inside(path, context)) is None:
        return False
    files = [it for name in ignore_files if os.path.isfile(it := os.path.join(context, name))]
    text = read_text(files[0], Cursor(locator.problems.quiet())) if files else None
    is_sent = True
    for line in map(str.strip, (text or "").splitlines()):
        pattern = os.path.normpath(line.removeprefix("!")).lstrip("/")
        forms = pattern, pattern.removeprefix("**/"), f"{pattern}/*"
        if any(fnmatchcase(relative, form) for form in forms):
            is_sent = line.startswith("!")
    return is_sent
