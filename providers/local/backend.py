"""The backend of the local Docker engine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from readyup.providers.docker.backend import docker_backend
from readyup.providers.local.endpoint import find_endpoint
from readyup.providers.local.network_access import connect
from readyup.providers.local.state import ledger_folder
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.daemon import DaemonInstaller
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Emit
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.proxies.proxy_services import (
    LOCAL_NODES,
    behind_proxies,
    with_proxies,
)
from readyup.supervisor.state.storage import LocalStorage, state_directory


def open_backend() -> Backend:
    """Return the backend. The engine is not contacted until it is used."""
    endpoint, directory = find_endpoint(), state_directory()
    engine = connect(endpoint)

    def storage(project: str) -> LocalStorage:
        return LocalStorage(ledger_folder(directory, endpoint, project))

    def installer() -> DaemonInstaller:
        from readyup.providers.docker.daemon.installer import DockerDaemonInstaller
        from readyup.providers.local.daemon_site import local_site

        return DockerDaemonInstaller(lambda it: [local_site(endpoint, engine, storage(it))], engine)

    backend = docker_backend(engine, engine, LocalPlacement(), storage, engine.run_checks)
    return replace(backend, daemon_installer=installer, connect=lambda: engine.api.version)


class LocalPlacement:
    """Implements `Placement` for one engine, which mounts this machine's files directly."""

    def place(
        self,
        spec: Revision,
        previous: Revision | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Revision:
        spec = behind_proxies(replace(spec, relative={}), previous, LOCAL_NODES)
        return with_proxies(spec, LOCAL_NODES)

    def check_revision(self, spec: Revision) -> None:
        if spec.placement:
            raise ConfigError(
                f"This revision of {spec.name} was deployed over SSH, so its images and mounts "
                "refer to the SSH hosts. Pass --host or --target, or run `readyup deploy` here "
                "first."
            )
