"""The backend of an installed daemon. It reaches one engine and one copy of the ledger."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from readyup.providers.docker.backend import docker_backend
from readyup.providers.docker.daemon.site import Installation
from readyup.providers.local.backend import LocalPlacement
from readyup.providers.local.endpoint import find_endpoint
from readyup.providers.ssh.daemon.runtime import InstalledRuntime
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import ConfigError, NotWrittenError
from readyup.supervisor.events import Emit
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.state.ledger import STATE_FILE
from readyup.supervisor.state.storage import LocalStorage


def open_backend(encoded: str) -> Backend:
    """Return the backend for the value of `INSTALLATION_VARIABLE`."""
    installation = Installation.decode(encoded)
    runtime = InstalledRuntime(find_endpoint(), installation)
    storage = _HostCopy(Path(installation.ledger_folder), runtime)
    placement = LocalPlacement() if installation.host == "local" else _StoredPlacement()
    backend = docker_backend(runtime, runtime, placement, lambda _: storage, runtime.run_checks)
    return replace(backend, only_host=installation.host)


class _HostCopy(LocalStorage):
    """The host's copy of the ledger. Its state cannot be changed if other hosts have one too."""

    def __init__(self, path: Path, runtime: InstalledRuntime) -> None:
        super().__init__(path)
        self._runtime = runtime

    def write(self, name: str, data: bytes) -> None:
        self._refuse_shared(name)
        super().write(name, data)

    def delete(self, name: str) -> None:
        self._refuse_shared(name)
        super().delete(name)

    def _refuse_shared(self, name: str) -> None:
        is_shared = name == STATE_FILE or name.startswith("revision-")
        if is_shared and self._runtime.unreachable_hosts():
            raise NotWrittenError(
                f"{name} can only be changed by a command that reaches every host."
            )


class _StoredPlacement:
    """Implements `Placement` for revisions that an operator's command has placed."""

    def place(
        self,
        spec: Revision,
        previous: Revision | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Revision:
        raise ConfigError("The daemon's container cannot deploy. Run readyup on your own machine.")

    def check_revision(self, spec: Revision) -> None:
        if not spec.placement and any(it.replicas for it in spec.services.values()):
            raise ConfigError(
                f"This revision of {spec.name} was deployed on the host itself, and this daemon "
                "was installed over SSH. Run `readyup deploy` again."
            )
