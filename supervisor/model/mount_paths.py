"""How a revision names the files that remote hosts get copies of."""

from __future__ import annotations

import re

from readyup.supervisor.model.spec import Service, Spec

# Stands, in a revision, for the project's folder on whichever host a replica lands on.
HOME = "/.readyup-host/"
# Read-only copies are named by their content, and writable ones by their place in the project.
FILES, DATA = "files", "data"
_ON_HOST = re.compile(rf"/((?:{FILES}|{DATA})/[0-9a-f]{{20}})/it(?:/|$)")


def copy_of(path: str) -> str:
    """Return the name of the copy that a mount's source lies in, if it lies in one."""
    return "/".join(path.removeprefix(HOME).split("/")[:2]) if path.startswith(HOME) else ""


def copy_in(path: str) -> str:
    """As `copy_of`, for a path as the host's engine reports it."""
    match = _ON_HOST.search(path)
    return match[1] if match else ""


def copies_of(spec: Spec, service: Service) -> set[str]:
    paths = [mount.get("source", "") for mount in service.config.get("volumes", [])]
    for kind in ("secrets", "configs"):
        paths += [
            spec.model[kind][it["source"]].get("file", "") for it in service.config.get(kind, [])
        ]
    return set(filter(None, map(copy_of, paths)))
