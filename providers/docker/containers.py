"""Looks at one engine's containers, whoever started them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.execs import Attached, Execs
from readyup.providers.docker.api.inspection import image_of, platform_of, replica_of
from readyup.providers.docker.api.partial_lines import Eavesdropper
from readyup.providers.docker.api.streams import Events, Logs
from readyup.providers.docker.network_access import Reach, parse_table, table_by_exec
from readyup.supervisor.backend.containers import Completed, Hint
from readyup.supervisor.errors import GoneError
from readyup.supervisor.model.replica import PROJECT_LABEL, Address, Replica, Socket
from readyup.supervisor.model.spec import Image


class EngineContainers:
    def __init__(self, api: Api, reach: Reach) -> None:
        self.api, self.reach = api, reach
        self._execs = Execs(api)
        self._eavesdroppers: dict[str, Eavesdropper] = {}

    def close(self) -> None:
        for listener in list(self._eavesdroppers.values()):
            listener.close()
        self.api.close()

    @property
    def platform(self) -> str:
        return platform_of(self.api.info)

    def platform_of(self, replica: Replica) -> str:
        return self.platform

    def now(self, replica: Replica) -> float:
        return self.api.now()

    def knock(self, replica: Replica) -> None:
        self.api.knock()

    def silent(self) -> Mapping[str, str]:
        return {}

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        filters = {"label": [f"{key}={value}" for key, value in labels.items()]}
        return [
            it["Id"] for it in self.api.get("/containers/json", all=not running, filters=filters)
        ]

    def census(self) -> dict[str, tuple[int, float]]:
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
        replica = replica_of(data, self.api.now(), self.reach.routed, self.reach.host)
        ports = {}
        for port, address in replica.ports.items():
            host, _, number = address.rpartition(":")
            ports[port] = f"{self.reach.published(host)}:{number}"
        return replace(replica, ports=ports)

    def watch(self, labels: Mapping[str, str], hint: Hint) -> Events:
        return Events(self.api, labels, hint)

    def logs(
        self,
        replica: Replica,
        *,
        since: float = 0,
        until: float = 0,
        tail: int | None = None,
        follow: bool = False,
    ) -> Logs:
        return Logs(self.api, replica, since, until, tail, follow)

    def _eavesdrop(self, replica: Replica) -> None:
        for container, listener in list(self._eavesdroppers.items()):
            if listener.ended or container == replica.id:
                self._eavesdroppers.pop(container, listener).close()
        self._eavesdroppers[replica.id] = Eavesdropper(self.api, replica)

    def unfinished(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        listener = self._eavesdroppers.get(replica.id)
        lines = listener.unfinished() if listener else []
        if listener and last_time:
            listener.close()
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
    ) -> Completed:
        variables = [f"{name}={value}" for name, value in (environment or {}).items()]
        options = {
            "User": user,
            "WorkingDir": directory,
            "Env": variables,
            "Privileged": privileged,
        }
        return self._execs.run(replica.id, command, timeout, options)

    def attach(
        self, replica: Replica, command: Sequence[str], *, tty: bool, user: str = ""
    ) -> Attached:
        return Attached(self.api, replica.id, command, tty=tty, user=user)

    def address(self, replica: Replica, port: int) -> Address | None:
        if replica.network_owner and (owner := self.inspect(replica.network_owner)):
            replica = owner
        if replica.host_network:
            return self.reach.direct("127.0.0.1", port)
        if replica.addresses:
            return self.reach.direct(next(iter(replica.addresses.values())), port)
        host, _, number = replica.ports.get(f"{port}/tcp", "").rpartition(":")
        address = self.reach.direct(host.strip("[]"), int(number)) if number else None
        return address._replace(proxied=True) if address else None

    def sockets(self, replica: Replica) -> list[Socket] | None:
        if (text := self.reach.table(replica)) is not None:
            return parse_table(text)
        return table_by_exec(self, replica)

    def image(self, reference: str) -> Image | None:
        try:
            return image_of(self.api.get(f"/images/{quote(reference, safe='/:@')}/json"))
        except GoneError:
            return None
