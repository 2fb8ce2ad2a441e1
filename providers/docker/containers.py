"""Inspects the containers of one Docker engine, whether or not readyup started them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from readyup.providers.docker.api.client import Api, ConflictError
from readyup.providers.docker.api.endings import read_ending
from readyup.providers.docker.api.engine_kind import is_podman
from readyup.providers.docker.api.execs import AttachedExec, Execs
from readyup.providers.docker.api.image_platforms import inspect_image
from readyup.providers.docker.api.inspection import (
    image_of,
    listed_container_of,
    platform_of,
    replica_of,
)
from readyup.providers.docker.api.partial_lines import PartialLineReader
from readyup.providers.docker.api.streams import Events, Logs
from readyup.providers.docker.network_access import NetworkAccess, parse_table, sockets_by_exec
from readyup.providers.docker.podman.containers import corrected
from readyup.supervisor.backend.containers import MAX_OUTPUT_BYTES, ChangeCallback, Completed
from readyup.supervisor.errors import GoneError
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.replica import PROJECT_LABEL, RUN_LABEL, PortAddress, Replica, Socket
from readyup.supervisor.model.spec import Image, Json
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.log import ignoring

# Following a replica's unfinished lines takes a connection, and sends its output a second time.
_MAX_SLOTS_FOLLOWED = 4
_MAX_BYTES_FOLLOWED = 8 << 20


class DockerContainers:
    """Implements `Containers` for one Docker engine."""

    def __init__(self, api: Api, access: NetworkAccess) -> None:
        self.api, self.access = api, access
        self._execs = Execs(api)
        self._partial_line_readers: dict[str, PartialLineReader] = {}

    def close(self) -> None:
        for reader in list(self._partial_line_readers.values()):
            reader.close()
        self.api.close()

    @property
    def platform(self) -> str:
        return platform_of(self.api.info)

    def platform_of(self, replica: Replica) -> str:
        return self.platform

    def now(self, replica: Replica) -> float:
        return self.api.now()

    def ping(self, replica: Replica) -> None:
        self.api.ping()

    def engines(self) -> Mapping[str, DockerContainers]:
        return {self.access.host: self}

    def unreachable_hosts(self) -> Mapping[str, str]:
        return {}

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        filters = {"label": [f"{key}={value}" for key, value in labels.items()]}
        return [
            it["Id"] for it in self.api.get("/containers/json", all=not running, filters=filters)
        ]

    def list_containers(
        self, labels: Mapping[str, str], *, using: Sequence[str] = ()
    ) -> list[ListedContainer]:
        filters = {"label": [f"{key}={value}" for key, value in labels.items()], "volume": using}
        wanted = {key: list(values) for key, values in filters.items() if values}
        found = self.api.get("/containers/json", all=True, filters=wanted)
        return [listed_container_of(it, self.access.host) for it in found]

    def list_projects(self) -> dict[str, tuple[int, float]]:
        """Return each project's number of running containers, and when its oldest was created."""
        found: dict[str, tuple[int, float]] = {}
        for it in self.api.get("/containers/json", all=True, filters={"label": [PROJECT_LABEL]}):
            project = it["Labels"][PROJECT_LABEL]
            running, oldest = found.get(project, (0, it["Created"]))
            found[project] = running + (it["State"] == "running"), min(oldest, it["Created"])
        return found

    def inspect(self, container: str) -> Replica | None:
        try:
            data = self.api.get(f"/containers/{quote(container, safe='')}/json")
        except GoneError:
            return None
        replica = replica_of(data, self.api.now(), self.access.routed, self.access.host)
        if is_podman(self.api):
            replica = corrected(replica, data)
        ports = {}
        for port, address in replica.ports.items():
            host, _, number = address.rpartition(":")
            ports[port] = f"{self.access.published(host)}:{number}"
        return replace(replica, ports=ports, bindings=replica.ports)

    def watch(self, labels: Mapping[str, str], on_change: ChangeCallback) -> Events:
        return Events(self.api, labels, on_change)

    def logs(
        self,
        replica: Replica,
        *,
        since: float = 0,
        until: float = 0,
        tail: int | None = None,
        follow: bool = False,
        timestamps: bool = False,
    ) -> Logs:
        return Logs(self.api, replica, since, until, tail, follow, timestamps)

    def _read_partial_lines(self, replica: Replica, *, is_probed: bool) -> None:
        """Follow a replica's unfinished lines: for a log probe, or else for a failure report."""
        if not is_probed and (replica.slot > _MAX_SLOTS_FOLLOWED or is_system(replica.service)):
            return
        if RUN_LABEL in replica.labels:
            return
        for container, reader in list(self._partial_line_readers.items()):
            if reader.ended or container == replica.id:
                self._partial_line_readers.pop(container, reader).close()
        max_bytes = math.inf if is_probed else _MAX_BYTES_FOLLOWED
        self._partial_line_readers[replica.id] = PartialLineReader(self.api, replica, max_bytes)

    def partial_output(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        reader = self._partial_line_readers.get(replica.id)
        lines = reader.partial_output(settled=not last_time) if reader else []
        if reader and last_time:
            reader.close()
        return lines

    def exec(
        self,
        replica: Replica,
        command: Sequence[str],
        *,
        timeout: float,
        user: str = "",
        directory: str = "",
        environment: Mapping[str, str] | None = None,
        privileged: bool = False,
        stdin: bytes | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> Completed:
        options = _exec_options(user, directory, environment) | {"Privileged": privileged}
        return self._execs.run(replica.id, command, timeout, options, stdin, max_output)

    def attach(
        self,
        replica: Replica,
        command: Sequence[str],
        *,
        tty: bool,
        user: str = "",
        directory: str = "",
        environment: Mapping[str, str] | None = None,
    ) -> AttachedExec:
        options = _exec_options(user, directory, environment)
        return AttachedExec(self.api, replica.id, command, tty=tty, options=options)

    def address(self, replica: Replica, port: int) -> PortAddress | None:
        if replica.network_owner and (owner := self.inspect(replica.network_owner)):
            replica = owner
        if replica.host_network:
            return self.access.direct("127.0.0.1", port)
        if replica.addresses:
            return self.access.direct(next(iter(replica.addresses.values())), port)
        host, _, number = replica.ports.get(f"{port}/tcp", "").rpartition(":")
        address = self.access.direct(host.strip("[]"), int(number)) if number else None
        return address._replace(proxied=True) if address else None

    def sockets(self, replica: Replica) -> list[Socket] | None:
        if (text := self.access.tcp_table(replica)) is not None:
            return parse_table(text)
        return sockets_by_exec(self, replica)

    def ending(self, replica: Replica) -> Ending:
        return read_ending(self.api, replica)

    def image(self, reference: str, platform: str = "") -> Image | None:
        found = inspect_image(self.api, reference, platform)
        return image_of(found) if found else None

    def kill(self, replica: Replica) -> None:
        with ignoring(ConflictError):  # It has ended already.
            self.api.call("POST", f"/containers/{replica.id}/kill")


def _exec_options(user: str, directory: str, environment: Mapping[str, str] | None) -> Json:
    variables = [f"{name}={value}" for name, value in (environment or {}).items()]
    return {"User": user, "WorkingDir": directory, "Env": variables}
