"""Which hosts a project has: those that were asked for, and those that the hosts remember."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.naming import Contact, HostList, name_hosts
from readyup.supervisor.errors import (
    ConfigError,
    LedgerError,
    ReadyupError,
    RefusedError,
    UnavailableError,
)
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed

T = TypeVar("T")

_FILE = "hosts.json"
# A daemon learns within this time of hosts that another operator has added or forgotten.
_FRESH = 2.0
# How long a deploy waits to see whether a forgotten host is back.
_RETURN = 2.0

# Finds a host by the address that it was last reached at; None if there is no such host any more.
Lookup = Callable[[str], Destination | None]


class Roster:
    """`wanted` hosts take replicas. Others are leaving: they are only cleared."""

    def __init__(
        self,
        project: str,
        destinations: Iterable[Destination],
        lookup: Lookup,
        connect: Callable[[Destination, str], Host] = Host,
        *,
        renaming: bool = True,
    ) -> None:
        """Without `renaming`, each destination's name is taken for its host's identity."""
        self.project, self._lookup, self._connect = project, lookup, connect
        self.hosts: dict[str, Host] = {}
        self.wanted: list[str] = []
        # Declared dead. They are not waited for, and are cleared if they come back.
        self.forgotten: set[str] = set()
        # Called before each change to a host. Whoever holds the project's lock sets it.
        self.fence: Callable[[Host], None] = lambda host: None
        self._declared: set[str] = set()
        self._read_at: float | None = None
        self._renaming, self._refreshing = renaming, clock.lock()
        # The hosts that have answered at some time.
        self._known: set[Host] = set()
        # Those that answer, but whose list of hosts could not be read.
        self._unread: dict[Host, ReadyupError] = {}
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
        """Stop knowing a host that no longer exists, or holds nothing of the project."""
        if host := self.hosts.get(name):
            self.hosts = {key: it for key, it in self.hosts.items() if it is not host}
            self.wanted = [key for key in self.wanted if key != name]
            host.close()

    def forget(self, text: str) -> str:
        """Declare a host dead, in memory until `save`, and return its name."""
        # Declared before the roster is read, so that the dead host is not waited for.
        self._declared.update(self._called(text))
        self.refresh()
        named = self._called(text)
        if not named:
            raise ConfigError(
                f"{text} is not a host of {self.project}, which has {listed(self.hosts)}."
            )
        if not set(self.wanted) - self.forgotten - {named[0]}:
            raise ConfigError(f"{text} is the last host of {self.project}; add another first.")
        self._declared.add(named[0])
        self.forgotten.add(named[0])
        return named[0]

    def _called(self, text: str) -> list[str]:
        return [
            it.name
            for it in self.hosts.values()
            if text == it.name or it.destination.is_called(text)
        ]

    def close(self) -> None:
        for host in self.hosts.values():
            host.close()

    @property
    def members(self) -> list[Host]:
        """The hosts that are expected to answer."""
        if self._read_at is None or self._has_stranger():
            self.refresh()
        return [host for host in self.hosts.values() if host.name not in self.forgotten]

    def answering(self, *, forgotten_too: bool = False) -> list[Host]:
        """Raise `UnavailableError` if no member answers."""
        members = self.members
        found = [host for host in members if host.link.wait()]
        if members and not found:
            raise UnavailableError("\n".join(f"{host.link.down()}." for host in members))
        returned = (h for h in self.hosts.values() if h not in members and h.link.trouble is None)
        return found + list(returned if forgotten_too else ())

    def each(
        self, work: Callable[[Host], T], hosts: Iterable[Host]
    ) -> dict[Host, T | ReadyupError]:
        """Do something on several hosts at once, and return what each gave or raised."""

        def guarded(host: Host) -> T | ReadyupError:
            try:
                return work(host)
            except ReadyupError as error:
                return error

        hosts = list(hosts)
        if len(hosts) <= 1:
            return {host: guarded(host) for host in hosts}
        return dict(zip(hosts, clock.parallel("host", guarded, hosts, 32), strict=True))

    def all(self, work: Callable[[Host], T], hosts: Iterable[Host]) -> dict[Host, T]:
        """As `each`, but the first error is raised once all have ended."""
        results = self.each(work, hosts)
        for result in results.values():
            if isinstance(result, ReadyupError):
                raise result
        return {host: it for host, it in results.items() if not isinstance(it, ReadyupError)}

    def refresh(self) -> None:
        """Read the list of hosts from each as it connects, so that a dead one holds up none."""
        if self._is_fresh():
            return
        with self._refreshing:
            if self._is_fresh():
                return
            contacts: dict[Host, Contact] = {}
            looked_up: set[str] = set()
            while True:
                self._ask_all(contacts)
                if self._renaming:
                    self._rename(contacts)
                lists = [it.stored for it in contacts.values() if it.stored]
                names = {name for it in lists for name in it.hosts} - {*self.hosts, *looked_up}
                if not names:
                    break
                looked_up |= names
                self._add(sorted(names), lists)
            self.forgotten = self._forgotten_in(contacts)
            self._read_at = clock.monotonic()

    def _is_fresh(self) -> bool:
        recent = self._read_at is not None and clock.monotonic() - self._read_at < _FRESH
        return recent and not self._has_stranger()

    def _has_stranger(self) -> bool:
        """Whether a host answers that has never said which one it is."""
        new = (it for it in self.hosts.values() if it not in self._known)
        return self._renaming and any(it.link.tried and it.link.trouble is None for it in new)

    def _ask_all(self, contacts: dict[Host, Contact]) -> None:
        failed: set[Host] = set()
        while True:
            forgotten = self._forgotten_in(contacts)
            for stored in filter(None, (contact.stored for contact in contacts.values())):
                forgotten.update([stored.addresses.get(name, name) for name in forgotten])
            unasked = (it for it in self.hosts.values() if it not in contacts and it not in failed)
            waiting = [it for it in unasked if it.name not in forgotten or self._is_back(it)]
            if not waiting:
                return
            tried = [host for host in waiting if host.link.tried]
            if not tried:
                waiting[0].link.wait(0.005)
            for host in tried:
                if contact := self._contact(host):
                    contacts[host] = _outdated(contact) if host.name in forgotten else contact
                else:
                    failed.add(host)

    def _contact(self, host: Host) -> Contact | None:
        """Return None if the host does not answer."""
        machine, stored = "", None
        try:
            machine = host.machine
            stored = HostList.decode(host.files.read(_FILE))
        except (LedgerError, RefusedError) as error:
            # It stays a stranger, so it is asked again before its name is relied on.
            self._unread[host] = error
        except UnavailableError:
            return None
        else:
            self._unread.pop(host, None)
            self._known.add(host)
        address = host.destination.name
        return Contact(address, host.name, machine or f"at {address}", stored)

    def _is_back(self, host: Host) -> bool:
        """A forgotten host is not waited for. One that answers may be a second way to another."""
        return self._renaming and host.link.tried and host.link.trouble is None

    def _forgotten_in(self, contacts: dict[Host, Contact]) -> set[str]:
        lists = (contact.stored for contact in contacts.values() if contact.stored)
        return self._declared.union(*(it.forgotten for it in lists))

    def _rename(self, contacts: dict[Host, Contact]) -> None:
        """Give each host the name that the project knows it by, and drop a second way to one."""
        hosts = sorted(self.hosts.values(), key=lambda host: host.name not in self.wanted)
        found = [
            replace(contacts.get(it) or Contact(it.destination.name, ""), name=it.name)
            for it in hosts
        ]
        names = dict(zip(hosts, name_hosts(found), strict=True))
        for host in [host for host, name in names.items() if name is None]:
            contacts.pop(host, None)
            if host.name in self.wanted or host.name in names.values():
                host.close()
            else:
                # The host that had this address may live on at another, so it is not known dead.
                host.link.give_up("its address now leads to another host of the project")
                names[host] = host.name
        renamed = {host.name: name for host, name in names.items() if name}
        wanted = [name for host, name in names.items() if name and host.name in self.wanted]
        self._declared = {renamed.get(name, name) for name in self._declared}
        for host, name in names.items():
            host.name = name or host.name
        self.hosts = {name: host for host, name in names.items() if name}
        self.wanted = wanted

    def _add(self, names: list[str], lists: list[HostList]) -> None:
        addresses = {name: address for it in lists for name, address in it.addresses.items()}
        for name in names:
            if found := self._lookup(addresses.get(name, name)):
                host = self._connect(found, self.project)
                host.name = name
                self.hosts = self.hosts | {name: host}

    def welcome_back(self) -> list[str]:
        """Take in again the forgotten hosts that are still wanted and now answer."""
        names = [name for name in self.wanted if name in self.forgotten - self._declared]
        back = [name for name in names if self.hosts[name].link.wait(_RETURN)]
        for name in back:
            # Its copy of the ledger is from before, and may even outrank a newer one.
            self.hosts[name].files.clear()
            self.forgotten.discard(name)
        return back

    def save(self) -> None:
        hosts = self.answering()
        for host in (it for it in hosts if it in self._unread and it not in self._known):
            # It may be a host of the project under another name, which must not be overwritten.
            raise LedgerError(str(self._unread[host]))
        names, forgotten = list(self.hosts), sorted(self.forgotten)
        reached = {name: host.destination.name for name, host in self.hosts.items()}
        addresses = {name: address for name, address in reached.items() if address != name}

        def write(host: Host) -> None:
            self.fence(host)
            stored = HostList(names, forgotten, host.name, addresses, host.engine_socket)
            host.files.write(_FILE, stored.encode())

        self.all(write, hosts)


def _outdated(contact: Contact) -> Contact:
    """Of what a forgotten host stores, only its own name still holds."""
    return replace(contact, stored=contact.stored and HostList((), (), contact.stored.own))
