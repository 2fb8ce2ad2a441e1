"""Finds the secrets whose earlier values a rollback would bring back."""

from __future__ import annotations

from collections.abc import Collection

from readyup.supervisor.model.spec import Spec
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.masking import secrets_among


def rotated_secrets(current: Spec, earlier: Spec) -> list[str]:
    """Return the names of the secrets that both revisions have, with different values."""
    known = {*_own_secrets(current), *_own_secrets(earlier)}
    now, before = _secrets(current, known), _secrets(earlier, known)
    in_use = {value for values in now.values() for value in values}
    stale = {name: before[name] - in_use for name in before if name in now}
    # A variable that is only made from a rotated secret is not named as well.
    named = {name: it for (service, name), it in stale.items() if it and not service}
    covered = {value for values in named.values() for value in values}
    variables = (name for (service, name), it in stale.items() if service and it - covered)
    return sorted({*named, *variables})


def _own_secrets(spec: Spec) -> dict[str, str]:
    """Return the values of `secrets`, and of the secret variables that filled the file."""
    contents = (it for it in spec.contents.items() if it[0].startswith("secrets/"))
    return {key.removeprefix("secrets/").strip("$ "): value for key, value in contents}


def _secrets(spec: Spec, known: Collection[str]) -> dict[tuple[str, str], set[str]]:
    """Return the secret values by service and name. The project's own have no service."""
    own = _own_secrets(spec)
    found = {("", name): {value} for name, value in own.items()}
    for service in spec.services.values():
        variables = {} if is_system(service.name) else service.config.get("environment") or {}
        for name, value in variables.items():
            # A variable may have been fetched in only one of the revisions.
            whole = [value] if value and (name in known or value in own.values()) else []
            found[service.name, name] = {*secrets_among({name: value}), *whole}
    return found
