"""Checks the service names that a user has given."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.text import listed


def require_services(project: str, names: Iterable[str], known: Collection[str]) -> None:
    """Raise `ConfigError` for the first name that is not known, and suggest a similar one."""
    for name in names:
        require_text(name)
        if name not in known:
            raise ConfigError(f"{project} has no service {name!r}. {_advice(project, name, known)}")


def require_text(*names: object) -> None:
    """Raise `ConfigError` if a Python caller has passed something else in place of a name."""
    for name in names:
        if not isinstance(name, str):
            raise ConfigError(f"Expected a service's name, not this {type(name).__name__}.")


def _advice(project: str, name: str, known: Collection[str]) -> str:
    if not known:
        return "It has no services. Is it deployed?"
    pattern = rf"(?:{re.escape(project)}-)?(.+?)-(?:(run)|\d+)(?:-[0-9a-f]+)?"
    if (container := re.fullmatch(pattern, name)) and container[1] in known:
        if container[2]:
            return (
                f"That is a one-off container, whose output is in `readyup logs {container[1]}`. "
                "To stop it, use `docker stop`, or on Kubernetes delete its Job."
            )
        return f"Did you mean {container[1]}? Commands take a service's name, not a replica's."
    close = difflib.get_close_matches(name, known, 1)
    return f"Did you mean {close[0]}?" if close else f"It has {listed(sorted(known))}."
