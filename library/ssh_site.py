"""A target whose hosts are reached over SSH."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import readyup.targets as targets
from readyup.providers.local import connect, find_endpoint
from readyup.providers.ssh.connection.destination import Destination, destination
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.providers.ssh.runtime import Fleet
from readyup.providers.ssh.state.storage import FleetShelf
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.state.storage import Latch, Shelf
from readyup.targets import Target, TargetSite

if TYPE_CHECKING:
    from readyup.supervisor.events import Teardown
    from readyup.supervisor.reconcile.session import Context


class SshSite(TargetSite):
    """Serves one project. Connecting begins when it is opened, and is waited for on first use."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.roster = Roster(target.project, self.destinations(), self.look_up)
        self.provider = Fleet(self.roster, lambda: connect(find_endpoint()))
        self._shelf = FleetShelf(self.roster, target.folder)

    def destinations(self) -> list[Destination]:
        """The hosts that take replicas."""
        settings = self.target.settings
        found = [self._destination(written) for written in settings["hosts"]]
        for name in settings.get("private_addresses", {}):
            if not any(it.is_called(name) for it in found):
                raise ConfigError(f"private_addresses names {name}, which is not among the hosts.")
        return found

    def look_up(self, name: str) -> Destination | None:
        """Find a host that the project has though it is not listed, with a listed one's user."""
        user, at, _ = self.target.settings["hosts"][0].rpartition("@")
        try:
            return self._destination(f"{user}{at}{name}")
        except ConfigError:
            return None

    def _destination(self, written: str) -> Destination:
        found = destination(written, self.target.settings.get("identity"))
        given = self.target.settings.get("private_addresses", {})
        private = next((ip for name, ip in given.items() if found.is_called(name)), "")
        return replace(found, private_address=private)

    def earlier_target(self) -> str:
        target, hosts = self.target, set(self.target.settings.get("hosts", ()))
        others = (it for it in targets.deployed(target.project) if it.named and it.revision)
        shared = (it.name for it in others if not hosts.isdisjoint(it.settings.get("hosts", ())))
        return next(shared, "") if target.named and not target.revision else ""

    def shelf(self, project: str) -> Shelf:
        return self._shelf

    def down(self, context: Context, latch: Latch, *, volumes: bool) -> Teardown:
        result = super().down(context, latch, volumes=volumes)
        hosts = (self.roster.hosts.get(name) for name in sorted(self.roster.forgotten))
        away = [it.name for it in hosts if it and it.link.trouble]
        kept = [f"whatever is on {name}, which is forgotten and does not answer" for name in away]
        return replace(result, kept=[*result.kept, *kept])

    def forget(self, host: str) -> str:
        return self.roster.forget(host)

    def record_hosts(self) -> None:
        self.roster.save()
