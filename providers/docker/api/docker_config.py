"""Reads the docker CLI's own settings: the engine to use, and proxies for containers.

The usual settings are read here. docker-py, which is slow to import, reads the others.
"""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from readyup.providers.docker.api.connections import socket_path
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import ignoring


def client_options() -> dict[str, Any]:
    """Return docker-py's client options for DOCKER_HOST, or else for the current context.

    They have no `base_url` if neither names an engine.
    """
    host = os.environ.get("DOCKER_HOST")
    context = os.environ.get("DOCKER_CONTEXT") or _config().get("currentContext") or "default"
    if not (os.environ.get("DOCKER_CERT_PATH") or os.environ.get("DOCKER_TLS_VERIFY")):
        if url := host or (context != "default" and _socket_of_context(str(context))):
            return {"base_url": url}
        if context == "default":
            return {}
    from readyup.providers.docker.api import docker_py_workarounds

    options = docker_py_workarounds.client_options(
        None if host or context == "default" else context
    )
    if options is None:
        raise UnavailableError(
            f"The Docker context {context!r} does not exist; `docker context ls` lists the "
            "available contexts."
        )
    return options


def proxy_variables(engine_url: str) -> dict[str, str]:
    """Return the proxy variables that the settings give to an engine's containers."""
    if not (configured := _config().get("proxies")):
        return {}
    from readyup.providers.docker.api.docker_py_workarounds import proxy_environment

    return proxy_environment(configured.get(engine_url, configured.get("default", {})))


def _config_folder() -> Path:
    chosen = os.environ.get("DOCKER_CONFIG")
    if chosen and os.path.exists(os.path.join(chosen, "config.json")):
        return Path(chosen)
    return Path(os.path.expanduser("~"), ".docker")


def _config() -> Json:
    return _read(_config_folder() / "config.json")


def _socket_of_context(name: str) -> str | None:
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    described = _read(_config_folder() / "contexts/meta" / digest / "meta.json")
    with ignoring(KeyError, TypeError):
        if socket_path(url := str(described["Endpoints"]["docker"]["Host"])):
            return url
    return None


def _read(path: Path) -> Json:
    with ignoring(OSError, ValueError):
        if os.path.exists(path) and isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}
