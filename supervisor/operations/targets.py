"""Turns --target or --host into a `Target`."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from readyup.supervisor.compose.document import Document
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.targets import Target, recorded
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import listed

log = get_logger(__name__)


def resolve_target(
    project: str,
    name: str | None,
    hosts: Sequence[str],
    identity: str | None,
    read: Callable[[], Document],
) -> Target:
    if name and hosts:
        raise ConfigError("Pass --target or --host, not both.")
    label = name or " ".join(sorted(set(hosts)))
    known = recorded(project, label)
    if name:
        settings = _read_target_settings(project, name, read, known)
    else:
        settings = {**(known.settings if known else {}), "provider": "ssh", "hosts": list(hosts)}
    if identity:
        settings = {**settings, "identity": os.path.abspath(os.path.expanduser(identity))}
    if known is None:
        return Target(project, label, settings, bool(name))
    return replace(known, settings=settings, place=known.place or known.present_place)


def _read_target_settings(
    project: str, name: str, read: Callable[[], Document], known: Target | None
) -> Json:
    """Return the settings of a named target from the Compose file.

    If the file cannot be read or no longer has the target, return those of the last deploy.
    """
    try:
        document = read()
    except ConfigError as error:
        if known:
            log.debug("using the recorded settings of the target %s: %s", name, error)
            return known.settings
        raise ConfigError(f"{project} has no target {name!r} on record, and: {error}") from error
    defined = document.settings.get("targets", {})
    if name not in defined:
        if known:
            return known.settings
        close = difflib.get_close_matches(name, defined, 1)
        suggestion = (
            f"Did you mean {close[0]}?" if close else f"It has {listed(defined) or 'none'}."
        )
        raise ConfigError(f"x-readyup.targets has no {name!r}. {suggestion}")
    settings = dict(defined[name])
    for key in settings.keys() & {"identity", "kubeconfig"}:
        settings[key] = os.path.join(document.directory, os.path.expanduser(settings[key]))
    return settings
