"""Inspects the containers of several hosts as if they were on one engine."""

from __future__ import annotations

import errno
import socket
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from readyup.providers.docker.runtime import DockerRuntime
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.supervisor.backend.containers import (
    Attachment,
    ChangeCallback,
    Closeable,
    Completed,
    Stream,
)
from readyup.supervisor.errors import ReadyupError, UnavailableError
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.replica import PortAddress, Replica, Socket
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.text import listed

log = get_logger(__name__)

_MAX_PARALLEL_INSPECTIONS = 12


class _NoAnswer(NamedTuple):
    """An inspection that did not reach its host."""

    host: Host
    why: str


class MultiHostContainers:
    """Implements `Containers` for several hosts.

    The containers of an unreachable host keep their last known state, and `unreachable_hosts` names
    the host.
    """

    def __init__(self, host_set: HostSet) -> None:
        self.host_set = host_set
        # By container id.
        self._host_names: dict[str, str] = {}
        self._last_seen: dict[str, Replica] = {}
        # By host: why it was unreachable. A host stays here until its containers have been listed
        # again. Otherwise one that has just come back would seem empty, and get duplicate replicas.
        self._unreachable: dict[str, str] = {}
        self._watches: list[_Watch] = []
        self._last_dialled_from = ""

    def close(self) -> None:
        self.host_set.close()

    def engine_of(self, replica: Replica) -> DockerRuntime:
        if host := self.host_set.hosts.get(replica.host):
            return host.engine
        raise UnavailableError(f"{replica.host} is no longer a host of the project")

    def engines(self) -> Mapping[str, DockerRuntime]:
        hosts = self.host_set.reachable_hosts(include_forgotten=True)
        return {it.name: it.engine for it in hosts if it.name not in self._unreachable}

    def platform_of(self, replica: Replica) -> str:
        return self.engine_of(replica).platform

    def now(self, replica: Replica) -> float:
        return self.engine_of(replica).now(replica)

    def ping(self, replica: Replica) -> None:
        self.engine_of(replica).ping(replica)

    def unreachable_hosts(self) -> dict[str, str]:
        members = self.host_set.members
        down = {host.name: str(host.link.down()) for host in members if not host.link.wait()}
        unreachable = self._unreachable = self._unreachable | down
        return {host.name: unreachable[host.name] for host in members if host.name in unreachable}

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        hosts = self.host_set.reachable_hosts(include_forgotten=True)
        for watch in self._watches:
            watch.subscribe_to(hosts)
        found = self.host_set.each(lambda host: host.engine.find(labels, running=running), hosts)
        errors = {host.name: it for host, it in found.items() if isinstance(it, ReadyupError)}
        absent = {h.name: h.link.down() for h in self.host_set.members if h not in found}
        self._unreachable = {name: str(error) for name, error in (absent | errors).items()}
        if errors and len(errors) == len(found):
            raise next(iter(errors.values()))
        ids = {id_: host.name for host, it in found.items() if isinstance(it, list) for id_ in it}
        self._host_names.update(ids)
        return list(ids)

    def list_containers(
        self, labels: Mapping[str, str], *, using: Sequence[str] = ()
    ) -> list[ListedContainer]:
        hosts = [it for it in self.host_set.reachable_hosts() if it.name not in self._unreachable]
        lists = self.host_set.all(lambda it: it.engine.list_containers(labels, using=using), hosts)
        found = [container for own in lists.values() for container in own]
        self._host_names.update({it.id: it.host for it in found})
        return found

    def find_and_inspect(
        self, labels: Mapping[str, str], known: Sequence[str]
    ) -> tuple[list[str], dict[str, Replica | None]]:
        # A host that is not known to answer is listed first, which may also give it another name.
        if self.unreachable_hosts():
            return self.find(labels), {}
        found, answers = clock.both(
            lambda: self.find(labels),
            lambda: clock.parallel("inspect", self._ask, known, _MAX_PARALLEL_INSPECTIONS),
        )
        # A failure is recorded only now, because `find` would have erased it.
        return found, {
            it: self._record(it, answer) for it, answer in zip(known, answers, strict=True)
        }

    def inspect(self, container: str) -> Replica | None:
        return self._record(container, self._ask(container))

    def _ask(self, container: str) -> Replica | _NoAnswer | None:
        if (host := self.host_set.hosts.get(self._host_names.get(container, ""))) is None:
            return None
        try:
            return host.engine.inspect(container)
        except UnavailableError as error:
            log.debug("could not inspect %.12s on %s: %s", container, host.name, error)
            return _NoAnswer(host, str(error))

    def _record(self, container: str, replica: Replica | _NoAnswer | None) -> Replica | None:
        if isinstance(replica, _NoAnswer):
            if replica.host.name not in self.host_set.forgotten:
                self._unreachable[replica.host.name] = replica.why
                return self._last_seen.get(container)
            replica = None
        if replica:
            self._last_seen[container] = replica
        else:
            self._last_seen.pop(container, None)
            self._host_names.pop(container, None)
        return replica

    def remember_host(self, container: str, host: Host) -> None:
        self._host_names[container] = host.name

    def watch(self, labels: Mapping[str, str], on_change: ChangeCallback) -> Closeable:
        watch = _Watch(self, labels, on_change)
        watch.subscribe_to(self.host_set.members)
        self._watches = [*(it for it in self._watches if not it.closed), watch]
        return watch

    def logs(self, replica: Replica, **options: Any) -> Stream:
        return self.engine_of(replica).logs(replica, **options)

    def partial_output(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        return self.engine_of(replica).partial_output(replica, last_time=last_time)

    def exec(self, replica: Replica, command: Sequence[str], **options: Any) -> Completed:
        return self.engine_of(replica).exec(replica, command, **options)

    def attach(self, replica: Replica, command: Sequence[str], **options: Any) -> Attachment:
        return self.engine_of(replica).attach(replica, command, **options)

    def address(self, replica: Replica, port: int) -> PortAddress | None:
        return self.engine_of(replica).address(replica, port)

    def has_hosts(self) -> bool:
        return bool(self.host_set.members)

    def dial(self, host: str, port: int) -> socket.socket:
        tried = []
        for it in sorted(self.host_set.members, key=lambda it: it.name != self._last_dialled_from):
            tried.append(it.name)
            with ignoring(OSError, UnavailableError):
                if it.link.wait():
                    connection = it.link.dial(host, port)
                    self._last_dialled_from = it.name
                    return connection
        raise ConnectionRefusedError(
            errno.ECONNREFUSED, f"It cannot be reached from {listed(tried) or 'any host'}"
        )

    def sockets(self, replica: Replica) -> list[Socket] | None:
        return self.engine_of(replica).sockets(replica)

    def ending(self, replica: Replica) -> Ending:
        return self.engine_of(replica).ending(replica)


class _Watch:
    """A subscription to the container events of every host."""

    def __init__(
        self, runtime: MultiHostContainers, labels: Mapping[str, str], on_change: ChangeCallback
    ) -> None:
        self._runtime, self._labels, self._on_change = runtime, labels, on_change
        self._streams: dict[Host, Closeable] = {}
        self._lock = threading.Lock()
        self.closed = False

    def subscribe_to(self, hosts: list[Host]) -> None:
        """Subscribe to these hosts, and unsubscribe from any that have left the host set."""
        with self._lock:
            for host in [
                it for it in self._streams if it not in self._runtime.host_set.hosts.values()
            ]:
                self._streams.pop(host).close()
            for host in hosts:
                if host not in self._streams and not self.closed:
                    self._streams[host] = host.engine.watch(self._labels, self._hint_from(host))

    def _hint_from(self, host: Host) -> ChangeCallback:
        def on_change(container: str | None, exit_code: int | None) -> None:
            if container:
                self._runtime.remember_host(container, host)
            self._on_change(container, exit_code)

        return on_change

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for stream in self._streams.values():
                stream.close()
