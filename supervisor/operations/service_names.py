"""Checks the service names that a user has given."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.text import listed


def require_services(project: str, names: Iterable[str], known: Collection[str]) -> None:
    """Raise `ConfigError` for the first name that is not known, and suggest a similar one."""
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            suggestion = (
                f"Did you mean {close[0]}?"
                if close
                else f"It has {listed(sorted(known)) or 'none'}."
            )
            raise ConfigError(f"{project} has no service {name!r}. {suggestion}")
