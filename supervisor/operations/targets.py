"""Turns --target or --host into a `Target`, from the file or else from this machine's record."""

from __future__ import annotations

import difflib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.targets import Target, named_by, recorded
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.text import listed

if TYPE_CHECKING:
    from readyup.supervisor.compose import Document, ProjectFiles

log = get_logger(__name__)


def name_on_target(files: ProjectFiles, target: str) -> str:
    """Return the project's name on a named target.

    If the files can no longer tell, return the name that they gave it at the last deploy.
    """
    with ignoring(ConfigError):
        if files.environment.is_defined:
            return files.name()
    known = named_by(next(iter(files.location()[1]), ""), target)
    return known[0].project if len(known) == 1 else files.name()


def require_environment(files: ProjectFiles, target: str, given_name: str | None) -> None:
    """Raise if the files lack the target, unless its record is all that a deploy needs."""
    environment = files.environment
    if environment.is_defined or environment.targets is None:
        return
    known = recorded(given_name or name_on_target(files, target), target)
    if known is None:
        raise _no_such_target(target, environment.targets)
    if known.has_environment:
        raise ConfigError(
            f"x-readyup.targets no longer has {target!r}, which had settings of its own. A deploy "
            "would now use the default settings instead, so add the target to the file again."
        )


def resolve_target(
    project: str,
    name: str | None,
    hosts: Sequence[str],
    identity: str | None,
    files: ProjectFiles,
    document: Document | None,
) -> Target:
    """Return the target. `document` is the whole project, if the command has read it."""
    if name and hosts:
        raise ConfigError("Pass --target or --host, not both.")
    label = name or " ".join(sorted(set(hosts)))
    known = recorded(project, label)
    target = Target(project, label, {}, bool(name))
    if known:
        target = replace(known, place=known.place or known.present_place)
    if not name:
        remembered = _without_missing_key(target.settings)
        target.settings = {**remembered, "provider": "ssh", "hosts": list(hosts)}
    elif document:
        target = _from_document(target, document)
    else:
        target = _from_files(target, files)
    if identity:
        key = os.path.abspath(os.path.expanduser(identity))
        target.settings = {**target.settings, "identity": key}
    return target


def _without_missing_key(settings: Json) -> Json:
    """Drop the key of the last deploy if its file is gone, as a temporary one in CI would be."""
    if (path := settings.get("identity")) is None or os.path.isfile(path):
        return settings
    log.debug("the SSH key of the last deploy, %s, no longer exists", path)
    return {key: value for key, value in settings.items() if key != "identity"}


def _from_document(target: Target, document: Document) -> Target:
    defined = document.settings.get("targets", {})
    if target.name not in defined:
        return _as_recorded(target, _no_such_target(target.name, list(defined)))
    return replace(
        target,
        settings=_with_absolute_paths(defined[target.name], document.directory),
        file=next(iter(document.files), ""),
        has_fixed_name=document.has_fixed_name,
        has_environment=bool(document.environment_keys),
        protected=document.is_protected,
    )


def _from_files(target: Target, files: ProjectFiles) -> Target:
    """Read only the target's entry. It stays protected until a deploy says otherwise."""
    try:
        environment = files.environment
        if environment.targets is None:
            files.read()  # This reports why the files cannot be parsed.
        if _is_another_projects(files, target):
            return target
        if environment.is_defined:
            target = replace(target, protected=target.protected or environment.protected)
            settings = files.target_settings(target.project)
            directory = environment.found.directory
            return replace(target, settings=_with_absolute_paths(settings, directory))
    except ConfigError as error:
        text = (
            f"{target.project} has no target {target.name!r} on record, and it could not be read "
            f"from the Compose file: {error}"
        )
        return _as_recorded(target, ConfigError(text))
    return _as_recorded(target, _no_such_target(target.name, environment.targets or ()))


def _is_another_projects(files: ProjectFiles, known: Target) -> bool:
    """Whether the current folder's file is that of another project than the one that -p names."""
    if not known.file or files.environment.inputs.files or known.file in files.location()[1]:
        return False
    return files.name() != known.project


def _as_recorded(target: Target, error: ConfigError) -> Target:
    if not target.settings:
        raise error
    log.debug("using the recorded settings of the target %s: %s", target.name, error)
    return target


def _no_such_target(name: str, defined: Sequence[str]) -> ConfigError:
    close = difflib.get_close_matches(name, defined, 1)
    suggestion = f"Did you mean {close[0]}?" if close else f"It has {listed(defined) or 'none'}."
    return ConfigError(f"x-readyup.targets has no {name!r}. {suggestion}")


def _with_absolute_paths(written: Json, directory: str) -> Json:
    settings = dict(written)
    for key in settings.keys() & {"identity", "kubeconfig"}:
        settings[key] = os.path.join(directory, os.path.expanduser(settings[key]))
    return settings
