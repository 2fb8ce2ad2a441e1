"""Looks at the containers of several hosts as if they had one engine."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from readyup.providers.docker.runtime import EngineProvider
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.supervisor.backend.containers import Attachment, Closeable, Completed, Hint, Stream
from readyup.supervisor.errors import ReadyupError, UnavailableError
from readyup.supervisor.model.replica import Address, Replica, Socket
from readyup.supervisor.model.spec import Image


class FleetContainers:
    """A silent host's containers stay as they were last seen, and `silent` names the host."""

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self._homes: dict[str, str] = {}
        self._last: dict[str, Replica] = {}
        # Hosts that have failed to answer, and have not listed their containers since. One that is
        # back but not yet looked at would seem empty, and get duplicates.
        self._mute: dict[str, str] = {}
        self._watches: list[_Watch] = []

    def close(self) -> None:
        self.roster.close()

    def engine_of(self, replica: Replica) -> EngineProvider:
        if host := self.roster.hosts.get(replica.host):
            return host.engine
        raise UnavailableError(f"{replica.host} is no longer a host of the project")

    def platform_of(self, replica: Replica) -> str:
        return self.engine_of(replica).platform

    def now(self, replica: Replica) -> float:
        return self.engine_of(replica).now(replica)

    def knock(self, replica: Replica) -> None:
        self.engine_of(replica).knock(replica)

    def silent(self) -> dict[str, str]:
        members = self.roster.members
        down = {host.name: str(host.link.down()) for host in members if not host.link.wait()}
        mute = self._mute = self._mute | down
        return {host.name: mute[host.name] for host in members if host.name in mute}

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        hosts = self.roster.answering(forgotten_too=True)
        for watch in self._watches:
            watch.cover(hosts)
        found = self.roster.each(lambda host: host.engine.find(labels, running=running), hosts)
        errors = {host.name: it for host, it in found.items() if isinstance(it, ReadyupError)}
        absent = {h.name: h.link.down() for h in self.roster.members if h not in found}
        self._mute = {name: str(error) for name, error in (absent | errors).items()}
        if errors and len(errors) == len(found):
            raise next(iter(errors.values()))
        ids = {id_: host.name for host, it in found.items() if isinstance(it, list) for id_ in it}
        self._homes.update(ids)
        return list(ids)

    def census(self) -> dict[str, tuple[int, float]]:
        total: dict[str, tuple[int, float]] = {}
        found = self.roster.all(lambda host: host.engine.census(), self.roster.answering())
        for name, (running, oldest) in (item for it in found.values() for item in it.items()):
            before = total.get(name, (0, oldest))
            total[name] = before[0] + running, min(before[1], oldest)
        return total

    def inspect(self, container: str) -> Replica | None:
        host = self.roster.hosts.get(self._homes.get(container, ""))
        try:
            replica = host.engine.inspect(container) if host else None
        except UnavailableError as error:
            assert host is not None
            if host.name not in self.roster.forgotten:
                self._mute[host.name] = str(error)
                return self._last.get(container)
            replica = None
        if replica:
            self._last[container] = replica
        else:
            self._last.pop(container, None)
            self._homes.pop(container, None)
        return replica

    def note(self, container: str, host: Host) -> None:
        self._homes[container] = host.name

    def watch(self, labels: Mapping[str, str], hint: Hint) -> Closeable:
        watch = _Watch(self, labels, hint)
        watch.cover(self.roster.members)
        self._watches = [*(it for it in self._watches if not it.closed), watch]
        return watch

    def logs(self, replica: Replica, **options: Any) -> Stream:
        return self.engine_of(replica).logs(replica, **options)

    def unfinished(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        return self.engine_of(replica).unfinished(replica, last_time=last_time)

    def exec(self, replica: Replica, command: Sequence[str], **options: Any) -> Completed:
        return self.engine_of(replica).exec(replica, command, **options)

    def attach(self, replica: Replica, command: Sequence[str], **options: Any) -> Attachment:
        return self.engine_of(replica).attach(replica, command, **options)

    def address(self, replica: Replica, port: int) -> Address | None:
        return self.engine_of(replica).address(replica, port)

    def sockets(self, replica: Replica) -> list[Socket] | None:
        return self.engine_of(replica).sockets(replica)

    def image(self, reference: str) -> Image | None:
        found = (host.engine.image(reference) for host in self.roster.answering())
        return next(filter(None, found), None)


class _Watch:
    def __init__(self, fleet: FleetContainers, labels: Mapping[str, str], hint: Hint) -> None:
        self._fleet, self._labels, self._hint = fleet, labels, hint
        self._streams: dict[Host, Closeable] = {}
        self._lock = threading.Lock()
        self.closed = False

    def cover(self, hosts: list[Host]) -> None:
        with self._lock:
            for host in [it for it in self._streams if it not in self._fleet.roster.hosts.values()]:
                self._streams.pop(host).close()
            for host in hosts:
                if host not in self._streams and not self.closed:
                    self._streams[host] = host.engine.watch(self._labels, self._hint_from(host))

    def _hint_from(self, host: Host) -> Hint:
        def hint(container: str | None, exit_code: int | None) -> None:
            if container:
                self._fleet.note(container, host)
            self._hint(container, exit_code)

        return hint

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for stream in self._streams.values():
                stream.close()
