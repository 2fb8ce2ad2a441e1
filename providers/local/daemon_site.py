"""Describes the local engine as a place for an installed daemon."""

from __future__ import annotations

import os

from readyup.providers.docker.api.docker_config import proxy_variables
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.daemon.site import Access, Installation, Site
from readyup.providers.local.endpoint import Endpoint
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.state.lock import DAEMON
from readyup.supervisor.state.storage import LocalStorage


def local_site(endpoint: Endpoint, engine: DockerContainers, storage: LocalStorage) -> Site:
    def installation() -> Installation:
        return Installation("local", str(storage.path.resolve()), "", proxy_variables(endpoint.url))

    def access() -> Access:
        is_desktop = "Docker Desktop" in engine.api.info.get("OperatingSystem", "")
        if is_desktop or endpoint.socket is None:
            where = "Docker Desktop" if is_desktop else f"the engine at {endpoint.url}"
            raise ConfigError(
                f"A container on {where} cannot share the project's lock with this machine. Run "
                "`readyup daemon` here instead, or deploy to a Linux host with --host."
            )
        folder, socket = storage.path.stat(), os.stat(endpoint.identity)
        return Access(endpoint.identity, folder.st_uid, folder.st_gid, socket.st_gid)

    return Site("local", engine, installation, access, storage.lock(DAEMON).holder)
