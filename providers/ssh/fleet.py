"""Runs a project on several hosts: each change goes to the engine of the slot's host."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from readyup.providers.engine import translate
from readyup.providers.engine.provider import EngineProvider
from readyup.providers.ssh import copies
from readyup.providers.ssh.containers import FleetContainers
from readyup.providers.ssh.examine import examine_host
from readyup.providers.ssh.host import Host
from readyup.providers.ssh.roster import Roster
from readyup.providers.ssh.supply import Supply
from readyup.supervisor import clock
from readyup.supervisor.copied import FILES, copies_of
from readyup.supervisor.errors import ReadyupError, UnavailableError
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.planner import wiring
from readyup.supervisor.planner.placement import Past, lost_data, place, with_last_images
from readyup.supervisor.provider import Finding, Launch, Sourcing
from readyup.supervisor.replica import Policy, Replica, Resource
from readyup.supervisor.spec import Image, Service, Slot, Spec


class Fleet(FleetContainers):
    """`operator` opens the engine on this machine, which builds images and may hold others."""

    def __init__(self, roster: Roster, operator: Callable[[], EngineProvider]) -> None:
        super().__init__(roster)
        self._supply = Supply(roster, operator)
        self._copying = clock.lock()

    def close(self) -> None:
        self._supply.close()
        super().close()

    def arrange(
        self,
        spec: Spec,
        previous: Spec | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Spec:
        roster = self.roster
        for name in [] if preview else roster.welcome_back():
            emit(Note(f"{name} answers again, and is no longer forgotten."))
        spec = copies.with_copies(spec)
        wanted = [roster.hosts[name] for name in roster.wanted if name not in roster.forgotten]
        berths = list(roster.all(_berth, wanted).values())
        past = self._past(previous, replicas)
        spec = replace(spec, placement=place(with_last_images(spec, previous), berths, past))
        for warning in (*wiring.unreachable(spec), *lost_data(spec, previous, past)):
            emit(Note(warning, "warning"))
        if not preview:
            self._dismiss_empty_hosts(replicas)
            roster.save()
        return spec

    def _past(self, previous: Spec | None, replicas: Sequence[Replica]) -> Past:
        living = {host.name for host in self.roster.members}
        held = self.roster.all(_data_on, self.roster.answering())
        return Past.of(previous, replicas, living, {host.name: it for host, it in held.items()})

    def _dismiss_empty_hosts(self, replicas: Sequence[Replica]) -> None:
        """A host that is no longer listed is let go once the project has nothing left on it."""
        used = {*self.roster.wanted, *(replica.host for replica in replicas)}
        for host in self.roster.answering():
            if host.name not in used:
                found = _resources(host, self.roster.project)
                if not any(resource.kind == "volume" for resource in found):
                    for resource in found:
                        self.discard(resource)
                    host.files.clear()
                    self.roster.drop(host.name)

    def obtain(
        self,
        spec: Spec,
        services: Sequence[Service],
        sourcing: Sourcing,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        return self._supply.obtain(spec, services, sourcing, emit, cancel)

    def deliver(
        self, spec: Spec, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        self._supply.deliver(spec, services, emit, cancel)

    def examine(self, spec: Spec | None) -> Iterator[Finding]:
        for host in self.roster.members:
            try:
                yield from examine_host(host, spec)
            except ReadyupError as error:
                yield Finding("engine", "problem", str(error))
        if spec and not self.silent():
            try:
                placed = self.arrange(spec, None, [], lambda event: None, preview=True)
            except ReadyupError as error:
                yield Finding("file", "problem", str(error))
            else:
                yield Finding("placement", "ok", f"{len(placed.placement)} replicas fit the hosts")

    def resources(self, project: str) -> list[Resource]:
        silent = self.silent()
        hosts = [h for h in self.roster.answering(forgotten_too=True) if h.name not in silent]
        found = self.roster.all(lambda host: _resources(host, project), hosts)
        return [resource for resources in found.values() for resource in resources]

    def _shares(self, spec: Spec, services: Sequence[Service]) -> dict[Host, list[Service]]:
        """For each host, the services that have a replica on it."""
        return {
            host: [s for s in services if any(spec.host_of(slot) == host.name for slot in s.slots)]
            for host in self.roster.answering()
        }

    def missing(
        self, spec: Spec, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[str]:
        shares = self._shares(spec, services)

        def on(host: Host) -> list[str]:
            absent = _copies_for(spec, services, shares[host]) - {
                it.name for it in host.copies.present()
            }
            return [*host.engine.missing(spec, shares[host], warn), *absent]

        names = {name for found in self.roster.all(on, shares).values() for name in found}
        # A volume of that name on another host holds data, which a failed deploy must respect.
        held = (
            {it.name for it in self.resources(spec.name) if it.kind.endswith("volume")}
            if names
            else set()
        )
        return sorted(names - held)

    def provide(self, spec: Spec, services: Sequence[Service]) -> None:
        shares = self._shares(spec, services)

        def on(host: Host) -> None:
            self.roster.fence(host)
            self._copy(host, spec, _copies_for(spec, services, shares[host]))
            host.engine.provide(spec, shares[host])
            host.copies.prune()

        self.roster.all(on, shares)

    def _copy(self, host: Host, spec: Spec, names: set[str]) -> None:
        for name in sorted(names - {it.name for it in host.copies.present()}) if names else ():
            host.copies.upload(name, spec.copies.get(name))

    def discard(self, resource: Resource) -> None:
        host = self.roster.hosts[resource.host]
        self.roster.fence(host)
        if "/" in resource.name:
            host.copies.discard(resource.name)
        else:
            host.engine.discard(resource)

    def create(self, launch: Launch) -> str:
        spec = launch.spec
        entry = spec.placement[Slot(launch.service.name, launch.slot).key]
        host = self.roster.hosts.get(entry["host"])
        if host is None or host.name in self.roster.forgotten:
            raise UnavailableError(f"{entry['host']} is gone; `readyup deploy` moves its replicas")
        self.roster.fence(host)
        with self._copying:
            self._copy(host, spec, copies_of(spec, launch.service))
        host.engine.provide(spec, [launch.service])
        spec, service = copies.on_host(spec, wiring.wired(launch.service, entry), host.folder)
        service = replace(service, image=self._supply.on(host, service.image))
        container = host.engine.create(replace(launch, spec=spec, service=service))
        self.note(container, host)
        return container

    def _changing(self, replica: Replica) -> EngineProvider:
        engine = self.engine_of(replica)
        self.roster.fence(self.roster.hosts[replica.host])
        return engine

    def start(self, spec: Spec, service: Service, replica: Replica, *, announced: bool) -> None:
        self._changing(replica).start(spec, service, replica, announced=announced)

    def announce(self, spec: Spec, service: Service, replica: Replica) -> bool:
        return self._changing(replica).announce(spec, service, replica)

    def withdraw(self, replica: Replica) -> None:
        self._changing(replica).withdraw(replica)

    def stop(self, replica: Replica, grace: float) -> None:
        self._changing(replica).stop(replica, grace)

    def kill(self, replica: Replica) -> None:
        self._changing(replica).kill(replica)

    def rename(self, replica: Replica, name: str) -> None:
        self._changing(replica).rename(replica, name)

    def remove(self, replica: Replica) -> None:
        self._changing(replica).remove(replica)

    def policy_of(self, service: Service) -> Policy:
        policy = translate.restart_policy(service.config)
        return Policy(policy["Name"], policy["MaximumRetryCount"])

    def set_policy(self, replica: Replica, policy: Policy) -> None:
        self._changing(replica).set_policy(replica, policy)


def _berth(host: Host) -> wiring.Berth:
    to = host.destination
    aliases = frozenset({to.name, to.address, *to.aliases})
    return wiring.Berth(host.name, host.private_address, aliases, to.dedicated)


def _resources(host: Host, project: str) -> list[Resource]:
    found = [resource._replace(host=host.name) for resource in host.engine.resources(project)]
    return found + host.copies.present()


def _data_on(host: Host) -> list[str]:
    volumes = host.engine.api.get("/volumes")["Volumes"] or []
    return [*(volume["Name"] for volume in volumes), *(it.name for it in host.copies.present())]


def _copies_for(spec: Spec, services: Sequence[Service], placed: Sequence[Service]) -> set[str]:
    """Read-only copies go to every host, so a replica can move without the operator's files."""
    everywhere = {n for s in services for n in copies_of(spec, s) if n.startswith(FILES)}
    return everywhere.union(*(copies_of(spec, service) for service in placed))
