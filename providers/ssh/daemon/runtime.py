"""Runs the replicas of one host from that host itself, exactly as a command would over SSH."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.daemon.site import Installation
from readyup.providers.docker.runtime import DockerRuntime
from readyup.providers.local.endpoint import Endpoint
from readyup.providers.local.network_access import LocalNetworkAccess
from readyup.providers.ssh.daemon.copies import ReadOnlyCopies
from readyup.providers.ssh.hosts.naming import HOSTS_FILE, HostList
from readyup.providers.ssh.images.transfer import find_image
from readyup.providers.ssh.mounts import copies
from readyup.supervisor.backend.runtime import Launch
from readyup.supervisor.errors import LedgerError, RefusedError, UnavailableError
from readyup.supervisor.model.mount_paths import copies_of
from readyup.supervisor.model.replica import PortAddress, Replica, Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.hosts import networking
from readyup.supervisor.state.ledger import STATE_FILE, Ledger
from readyup.supervisor.state.storage import LocalStorage
from readyup.supervisor.store.config import PASSWORD_VARIABLE, password_of
from readyup.supervisor.util.log import ignoring

_ELSEWHERE = "it is watched by the daemon on that host"


class InstalledRuntime(DockerRuntime):
    """Implements `Runtime` and `SharesStore` for the daemon's own host.

    The project's other hosts count as unreachable, so nothing on them is treated as dead.
    """

    def __init__(self, endpoint: Endpoint, installation: Installation) -> None:
        api = Api(endpoint.options, remedy="The daemon restarts if the engine stays unreachable.")
        access = LocalNetworkAccess(api, endpoint)
        access.host = self._host = installation.host
        super().__init__(api, access)
        self.proxy_variables = dict(installation.proxies)
        self._copies_folder = installation.copies_folder
        self._copies = ReadOnlyCopies(installation.copies_folder)
        self._storage = LocalStorage(Path(installation.ledger_folder))
        # The ledger file as it was last read, and where its revision has the store.
        self._store: tuple[bytes | None, Replica | None, PortAddress | None] = None, None, None

    def unreachable_hosts(self) -> Mapping[str, str]:
        if self._host == "local":
            return {}
        if (stored := HostList.decode(self._storage.read(HOSTS_FILE))) is None:
            return {"any other host": "this host has no list of the project's hosts"}
        return dict.fromkeys(sorted({*stored.hosts} - {*stored.forgotten, self._host}), _ELSEWHERE)

    def store_elsewhere(self) -> Replica | None:
        with ignoring(LedgerError):
            if self._host != "local" and (raw := self._storage.read(STATE_FILE)) != self._store[0]:
                ledger = Ledger(self._storage)
                self._store = raw, *self._find_store(ledger.current(ledger.load()))
        return self._store[1]

    def _find_store(self, spec: Revision | None) -> tuple[Replica | None, PortAddress | None]:
        entry = spec.placement.get(Slot(STORE, 1).key, {}) if spec else {}
        if spec is None or "door" not in entry or entry["host"] == self._host:
            return None, None
        variables = {PASSWORD_VARIABLE: password_of(spec) or ""}
        store = Replica(STORE, STORE, STORE, 1, environment=variables, host=entry["host"])
        return store, PortAddress(entry["door"]["address"], entry["door"]["ports"][0][0])

    def address(self, replica: Replica, port: int) -> PortAddress | None:
        return super().address(replica, port) if replica.host == self._host else self._store[2]

    def resources(self, project: str) -> list[Resource]:
        found = [*super().resources(project), *self._copies.present()]
        return [it._replace(host=self._host) for it in found]

    def remove_resource(self, resource: Resource) -> None:
        if resource.kind == "copy":
            self._copies.remove(resource.name)
        else:
            super().remove_resource(resource)

    def missing(
        self, spec: Revision, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        return super().missing(spec, self._placed_here(spec, services), warn)

    def ensure_resources(
        self, spec: Revision, services: Sequence[Service], origin: Mapping[str, str]
    ) -> None:
        super().ensure_resources(spec, self._placed_here(spec, services), origin)

    def _placed_here(self, spec: Revision, services: Sequence[Service]) -> list[Service]:
        return [it for it in services if self._host in map(spec.host_of, it.slots)]

    def create(self, launch: Launch) -> str:
        if self._host == "local":
            return super().create(launch)
        spec, service = launch.spec, launch.service
        entry = spec.placement.get(Slot(service.name, launch.slot).key)
        if entry is None or entry["host"] != self._host:
            raise UnavailableError(f"its slot is not on {self._host}; `readyup deploy` moves it")
        for name in sorted(copies_of(spec, service)):
            # The engine would mount a new, empty folder in its place.
            if not os.path.lexists(f"{self._copies_folder}/{name}/it"):
                raise RefusedError(
                    f"{self._host} is missing its copy of "
                    f"{spec.copies.get(name, 'a mounted file')}; run `readyup deploy` from the "
                    "project's folder"
                )
        service = networking.with_placement_entry(spec, service, entry)
        spec, service = copies.on_host(spec, service, self._copies_folder)
        if (image := find_image(self.api, service.image)) is None:
            raise RefusedError(f"No such image on {self._host}: {service.image.name}")
        service = replace(service, image=replace(service.image, id=image["Id"]))
        return super().create(replace(launch, spec=spec, service=service))
