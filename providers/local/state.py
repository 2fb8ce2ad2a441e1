"""Finds the folder in which this machine keeps a project's ledger for a local engine."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from readyup.providers.local.endpoint import Endpoint
from readyup.supervisor.state.ledger import STATE_FILE
from readyup.supervisor.state.lock import LOCK
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)


def engine_folder(state: Path, endpoint: Endpoint) -> Path:
    # Projects with the same name on different engines are separate projects.
    return state / "local" / hashlib.sha256(endpoint.identity.encode()).hexdigest()[:12]


def ledger_folder(state: Path, endpoint: Endpoint, project: str) -> Path:
    """Return the folder that holds a project's ledger and lock.

    If the project was deployed to this machine with --host, this is the folder that --host uses.
    `providers.ssh.hosts.host` makes the same choice, so that local and SSH deploys share one ledger
    and one lock.
    """
    local = engine_folder(state, endpoint) / project
    by_ssh = Path(os.path.expanduser("~"), ".local/state/readyup", project)
    if _modified_at(local / STATE_FILE):
        ssh_is_newer = _modified_at(by_ssh / STATE_FILE) > _modified_at(local / STATE_FILE)
    else:
        ssh_is_newer = bool(_modified_at(by_ssh / STATE_FILE) or _modified_at(by_ssh / LOCK))
    return by_ssh if ssh_is_newer and _socket_used_by_ssh(by_ssh) == endpoint.identity else local


def _modified_at(path: Path) -> int:
    """Return a file's modification time, or 0 if it is missing or cannot be accessed."""
    try:
        return path.stat().st_mtime_ns
    except OSError as error:
        log.debug("treating a state file as missing: %s", error)
        return 0


def _socket_used_by_ssh(folder: Path) -> str:
    with ignoring(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((folder / "hosts.json").read_bytes())["socket"])
    usual = "/var/run/docker.sock", f"/run/user/{os.getuid()}/docker.sock"
    return next((os.path.realpath(it) for it in usual if os.access(it, os.W_OK)), "")
