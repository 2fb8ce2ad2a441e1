"""Where this machine keeps the ledgers of a local engine."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from readyup.providers.local.endpoint import Endpoint
from readyup.supervisor.state.ledger import STATE_FILE
from readyup.supervisor.state.lock import LOCK


def engine_folder(state: Path, endpoint: Endpoint) -> Path:
    # One name on two engines is two projects.
    return state / "local" / hashlib.sha256(endpoint.identity.encode()).hexdigest()[:12]


def ledger_folder(state: Path, endpoint: Endpoint, project: str) -> Path:
    """Return the project's folder, which is that of --host if it was deployed so to this machine.

    `providers.ssh.host` makes the same choice, so that both ways share one ledger and one lock.
    """
    own = engine_folder(state, endpoint) / project
    by_ssh = Path(os.path.expanduser("~"), ".local/state/readyup", project)
    if _changed(own / STATE_FILE):
        chosen = _changed(by_ssh / STATE_FILE) > _changed(own / STATE_FILE)
    else:
        chosen = bool(_changed(by_ssh / STATE_FILE) or _changed(by_ssh / LOCK))
    return by_ssh if chosen and _socket_used_by_ssh(by_ssh) == endpoint.identity else own


def _changed(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


def _socket_used_by_ssh(folder: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads((folder / "hosts.json").read_bytes())["socket"])
    usual = "/var/run/docker.sock", f"/run/user/{os.getuid()}/docker.sock"
    return next((os.path.realpath(it) for it in usual if os.access(it, os.W_OK)), "")
