"""Tracks a project's hosts: those that the user named, and those listed on the hosts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.naming import HOSTS_FILE, HostInfo, HostList, name_hosts
from readyup.supervisor.errors import (
    ConfigError,
    LedgerError,
    ReadyupError,
    RefusedError,
    UnavailableError,
)
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import listed

log = get_logger(__name__)

T = TypeVar("T")

# The host list is read again after this long, so that a daemon notices hosts that another operator
# has added or forgotten.
_REFRESH_INTERVAL = 2.0
# How long a deploy waits to see whether a forgotten host is reachable again.
_READMIT_TIMEOUT = 2.0

# Finds a host by the address at which it was last reached. Returns None if it no longer exists.
Lookup = Callable[[str], Destination | None]


class HostSet:
    """The hosts of one project.

    Replicas are placed on the `wanted` hosts. The other hosts are leaving the project, and readyup
    only removes things from them.
    """

    def __init__(
        self,
        project: str,
        destinations: Iterable[Destination],
        lookup: Lookup,
        connect: Callable[[Destination, str], Host] = Host,
        *,
        renaming: bool = True,
    ) -> None:
        """Start connecting to the destinations.

        With `renaming`, a host takes the name that is stored on it. Without, it keeps the name of
        its destination.
        """
        self.project, self._lookup, self._connect = project, lookup, connect
        self.hosts: dict[str, Host] = {}
        self.wanted: list[str] = []
        # Hosts that the user has declared dead. Commands do not wait for them, and clean them up if
        # they become reachable again.
        self.forgotten: set[str] = set()
        # Called before each change to a host, to check that the project's lock is still held there.
        # The lock's holder sets it.
        self.fence: Callable[[Host], None] = lambda host: None
        # Hosts that this process has declared dead, as opposed to those in the stored lists.
        self._declared_dead: set[str] = set()
        self._read_at: float | None = None
        self._renaming, self._refresh_lock = renaming, clock.lock()
        # The hosts whose stored host list has been read at least once, so that their names are
        # known.
        self._identified: set[Host] = set()
        # For reachable hosts that are not identified yet: why their list could not be read.
        self._read_errors: dict[Host, ReadyupError] = {}
        self.want(destinations)

    def want(self, destinations: Iterable[Destination]) -> None:
        """Set the hosts that take replicas. Connecting to new ones begins at once."""
        given = {destination.name: destination for destination in destinations}
        new = {
            name: self._connect(it, self.project)
            for name, it in given.items()
            if name not in self.hosts
        }
        self.hosts, self.wanted = self.hosts | new, list(given)

    def drop(self, name: str) -> None:
        """Remove a host that no longer exists, or that holds nothing of the project."""
        if host := self.hosts.get(name):
            self.hosts = {key: it for key, it in self.hosts.items() if it is not host}
            self.wanted = [key for key in self.wanted if key != name]
            host.close()

    def forget(self, text: str) -> str:
        """Declare a host dead and return its name. This is stored only by `save`."""
        # Declared before the host list is read, so that reading does not wait for the dead host.
        self._declared_dead.update(self._names_matching(text))
        self.refresh()
        named = self._names_matching(text)
        if not named:
            raise ConfigError(
                f"{text} is not a host of {self.project}, which has {listed(self.hosts)}."
            )
        if not set(self.wanted) - self.forgotten - {named[0]}:
            raise ConfigError(f"{text} is the last host of {self.project}; add another host first.")
        self._declared_dead.add(named[0])
        self.forgotten.add(named[0])
        return named[0]

    def _names_matching(self, text: str) -> list[str]:
        return [
            it.name
            for it in self.hosts.values()
            if text == it.name or it.destination.has_name(text)
        ]

    def close(self) -> None:
        for host in self.hosts.values():
            host.close()

    @property
    def members(self) -> list[Host]:
        """The hosts that are expected to be reachable: all but the forgotten ones."""
        if self._read_at is None or self._has_unidentified_host():
            self.refresh()
        return [host for host in self.hosts.values() if host.name not in self.forgotten]

    def reachable_hosts(self, *, include_forgotten: bool = False) -> list[Host]:
        """Return the reachable members. Raise `UnavailableError` if all are unreachable."""
        members = self.members
        found = [host for host in members if host.link.wait()]
        if members and not found:
            raise UnavailableError("\n".join(f"{host.link.down()}." for host in members))
        returned = (
            h for h in self.hosts.values() if h not in members and h.link.down_reason is None
        )
        return found + list(returned if include_forgotten else ())

    def each(
        self, work: Callable[[Host], T], hosts: Iterable[Host]
    ) -> dict[Host, T | ReadyupError]:
        """Run `work` on several hosts in parallel, and return each host's result or error."""

        def result_or_error(host: Host) -> T | ReadyupError:
            try:
                return work(host)
            except ReadyupError as error:
                return error

        hosts = list(hosts)
        if len(hosts) <= 1:
            return {host: result_or_error(host) for host in hosts}
        return dict(zip(hosts, clock.parallel("host", result_or_error, hosts, 32), strict=True))

    def all(self, work: Callable[[Host], T], hosts: Iterable[Host]) -> dict[Host, T]:
        """Run `work` like `each`, but raise the first error once all calls have ended."""
        results = self.each(work, hosts)
        for result in results.values():
            if isinstance(result, ReadyupError):
                raise result
        return {host: it for host, it in results.items() if not isinstance(it, ReadyupError)}

    def refresh(self) -> None:
        """Read the stored host lists, unless that was done recently.

        Each host is read as soon as it connects, so a dead host does not delay the others.
        """
        if self._is_fresh():
            return
        with self._refresh_lock:
            if self._is_fresh():
                return
            infos: dict[Host, HostInfo] = {}
            looked_up: set[str] = set()
            while True:
                self._read_all(infos)
                if self._renaming:
                    self._rename(infos)
                lists = [it.stored for it in infos.values() if it.stored]
                names = {name for it in lists for name in it.hosts} - {*self.hosts, *looked_up}
                if not names:
                    break
                looked_up |= names
                self._connect_listed(sorted(names), lists)
            self.forgotten = self._forgotten_in(infos)
            self._read_at = clock.monotonic()

    def _is_fresh(self) -> bool:
        recent = self._read_at is not None and clock.monotonic() - self._read_at < _REFRESH_INTERVAL
        return recent and not self._has_unidentified_host()

    def _has_unidentified_host(self) -> bool:
        """Return whether a host is reachable whose stored name has never been read."""
        new = (it for it in self.hosts.values() if it not in self._identified)
        return self._renaming and any(it.link.tried and it.link.down_reason is None for it in new)

    def _read_all(self, infos: dict[Host, HostInfo]) -> None:
        """Add each reachable host to `infos`, without waiting for hosts found to be forgotten."""
        failed: set[Host] = set()
        while True:
            forgotten = self._forgotten_in(infos)
            for stored in filter(None, (info.stored for info in infos.values())):
                forgotten.update([stored.addresses.get(name, name) for name in forgotten])
            unread = (it for it in self.hosts.values() if it not in infos and it not in failed)
            waiting = [
                it for it in unread if it.name not in forgotten or self._is_reachable_again(it)
            ]
            if not waiting:
                return
            tried = [host for host in waiting if host.link.tried]
            if not tried:
                waiting[0].link.wait(0.005)
            for host in tried:
                if info := self._read_info(host):
                    infos[host] = _own_name_only(info) if host.name in forgotten else info
                else:
                    failed.add(host)

    def _read_info(self, host: Host) -> HostInfo | None:
        """Read a host's machine id and stored host list. Return None if it is unreachable."""
        machine, stored = "", None
        try:
            machine = host.machine
            stored = HostList.decode(host.files.read(HOSTS_FILE))
        except (LedgerError, RefusedError) as error:
            # A host that is not identified yet is read again before its name is relied on.
            if host not in self._identified:
                self._read_errors[host] = error
            log.debug("cannot read the host list on %s: %s", host.name, error)
        except UnavailableError as error:
            log.debug("skipping the host list on %s: %s", host.name, error)
            return None
        else:
            self._read_errors.pop(host, None)
            self._identified.add(host)
        address = host.destination.name
        return HostInfo(address, host.name, machine or f"at {address}", stored)

    def _is_reachable_again(self, host: Host) -> bool:
        """Return whether a forgotten host is reachable right now, without waiting for it.

        It is then read too, because its address may now lead to another host of the project.
        """
        return self._renaming and host.link.tried and host.link.down_reason is None

    def _forgotten_in(self, infos: dict[Host, HostInfo]) -> set[str]:
        lists = (info.stored for info in infos.values() if info.stored)
        return self._declared_dead.union(*(it.forgotten for it in lists))

    def _rename(self, infos: dict[Host, HostInfo]) -> None:
        """Give each host the project's name for it, and drop duplicate connections to a host."""
        hosts = sorted(self.hosts.values(), key=lambda host: host.name not in self.wanted)
        found = [
            replace(infos.get(it) or HostInfo(it.destination.name, ""), name=it.name)
            for it in hosts
        ]
        names = dict(zip(hosts, name_hosts(found), strict=True))
        for host in [host for host, name in names.items() if name is None]:
            infos.pop(host, None)
            if host.name in self.wanted or host.name in names.values():
                host.close()
            else:
                # The host that had this address may still run at another address, so it counts as
                # unreachable and not as gone.
                host.link.close_permanently("its address now points to another host of the project")
                names[host] = host.name
        renamed = {host.name: name for host, name in names.items() if name}
        wanted = [name for host, name in names.items() if name and host.name in self.wanted]
        self._declared_dead = {renamed.get(name, name) for name in self._declared_dead}
        for host, name in names.items():
            host.name = name or host.name
        self.hosts = {name: host for host, name in names.items() if name}
        self.wanted = wanted

    def _connect_listed(self, names: list[str], lists: list[HostList]) -> None:
        addresses = {name: address for it in lists for name, address in it.addresses.items()}
        for name in names:
            if found := self._lookup(addresses.get(name, name)):
                host = self._connect(found, self.project)
                host.name = name
                self.hosts = self.hosts | {name: host}

    def readmit_forgotten(self) -> list[str]:
        """Readmit the forgotten hosts that are still wanted and are reachable again."""
        names = [name for name in self.wanted if name in self.forgotten - self._declared_dead]
        back = [name for name in names if self.hosts[name].link.wait(_READMIT_TIMEOUT)]
        for name in back:
            # Its copy of the ledger is outdated, and may even have a higher counter than the
            # current one.
            self.hosts[name].files.clear()
            self.forgotten.discard(name)
        return back

    def save(self) -> None:
        """Write the host list to every reachable member."""
        hosts = self.reachable_hosts()
        for host in hosts:
            if error := self._read_errors.get(host):
                # The project may know this host by another name, which must not be overwritten.
                raise LedgerError(str(error))
        names, forgotten = list(self.hosts), sorted(self.forgotten)
        reached = {name: host.destination.name for name, host in self.hosts.items()}
        addresses = {name: address for name, address in reached.items() if address != name}

        def write(host: Host) -> None:
            self.fence(host)
            stored = HostList(names, forgotten, host.name, addresses, host.engine_socket)
            if not host.files.is_known_to_hold(HOSTS_FILE, stored.encode()):
                host.files.write(HOSTS_FILE, stored.encode())

        self.all(write, hosts)


def _own_name_only(info: HostInfo) -> HostInfo:
    """Keep only a forgotten host's own name, because the rest of its list is outdated."""
    return replace(info, stored=info.stored and HostList((), (), info.stored.own))
