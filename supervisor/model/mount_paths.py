"""The paths by which a revision refers to files that are copied to remote hosts."""

from __future__ import annotations

import re

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service

# In a revision, the placeholder for the project's folder on the host that runs the replica.
HOME = "/.readyup-host/"
# Read-only copies are named by their content, and writable ones by their path in the project.
FILES, DATA = "files", "data"
_ON_HOST = re.compile(rf"/((?:{FILES}|{DATA})/[0-9a-f]{{20}})/it(?:/|$)")


def copy_name(path: str) -> str:
    """Return the name of the copy that contains a path of a revision, or "" if there is none."""
    return "/".join(path.removeprefix(HOME).split("/")[:2]) if path.startswith(HOME) else ""


def copy_name_on_host(path: str) -> str:
    """Return the name of the copy that contains a path which a host's engine reports, or ""."""
    match = _ON_HOST.search(path)
    return match[1] if match else ""


def copies_of(spec: Revision, service: Service) -> set[str]:
    """Return the names of the copies that a service mounts."""
    paths = [mount.get("source", "") for mount in service.config.get("volumes", [])]
    for kind in ("secrets", "configs"):
        paths += [
            spec.model[kind][it["source"]].get("file", "") for it in service.config.get(kind, [])
        ]
    return set(filter(None, map(copy_name, paths)))
