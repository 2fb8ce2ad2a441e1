"""Which hosts a project has: those that were asked for, and those that the hosts remember."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from readyup.providers.ssh.destination import Destination
from readyup.providers.ssh.host import Host
from readyup.supervisor import clock
from readyup.supervisor.errors import ConfigError, ReadyupError, UnavailableError
from readyup.supervisor.text import listed

T = TypeVar("T")

_FILE = "hosts.json"
# A daemon learns within this time of hosts that another operator has added or forgotten.
_FRESH = 2.0
# How long a deploy waits to see whether a forgotten host is back.
_RETURN = 2.0

# Finds a host by the name that the roster has for it; None if there is no such host any more.
Lookup = Callable[[str], Destination | None]


class Roster:
    """`wanted` hosts take replicas. Others are leaving: they are only cleared."""

    def __init__(
        self,
        project: str,
        destinations: Iterable[Destination],
        lookup: Lookup,
        connect: Callable[[Destination, str], Host] = Host,
    ) -> None:
        self.project, self._lookup, self._connect = project, lookup, connect
        self.hosts: dict[str, Host] = {}
        self.wanted: list[str] = []
        # Declared dead. They are not waited for, and are cleared if they come back.
        self.forgotten: set[str] = set()
        # Called before each change to a host. Whoever holds the project's lock sets it.
        self.fence: Callable[[Host], None] = lambda host: None
        self._declared: set[str] = set()
        self._read_at: float | None = None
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
        return [host.name for host in self.hosts.values() if host.destination.is_called(text)]

    def close(self) -> None:
        for host in self.hosts.values():
            host.close()

    @property
    def members(self) -> list[Host]:
        """The hosts that are expected to answer."""
        if self._read_at is None:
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
        """Read the roster from each host as it connects, so that a dead one holds up none."""
        if self._read_at is not None and clock.monotonic() - self._read_at < _FRESH:
            return
        asked: set[str] = set()
        forgotten = set(self._declared)
        while waiting := [h for h in self.hosts.values() if h.name not in asked | forgotten]:
            tried = [host for host in waiting if host.link.tried]
            if not tried:
                waiting[0].link.wait(0.005)
            for host in tried:
                asked.add(host.name)
                forgotten |= self._learn(host)
        self.forgotten, self._read_at = forgotten, clock.monotonic()

    def _learn(self, host: Host) -> set[str]:
        with suppress(ReadyupError, ValueError, LookupError, TypeError):
            saved = json.loads(host.files.read(_FILE) or b"{}")
            for name in saved["hosts"]:
                if name not in self.hosts and (found := self._lookup(name)):
                    self.hosts = self.hosts | {name: self._connect(found, self.project)}
            return set(saved["forgotten"])
        return set()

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
        data = json.dumps({"hosts": list(self.hosts), "forgotten": sorted(self.forgotten)}).encode()

        def write(host: Host) -> None:
            self.fence(host)
            host.files.write(_FILE, data)

        self.all(write, self.answering())
