"""Runs a project on several hosts: each change goes to the engine of the slot's host."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from readyup.providers.docker.runtime import EngineProvider
from readyup.providers.docker.translate import bodies as translate
from readyup.providers.ssh.containers import FleetContainers
from readyup.providers.ssh.doctor import examine_host
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.providers.ssh.images.distributor import Supply
from readyup.providers.ssh.mounts import copies
from readyup.providers.ssh.mounts.folders import Places
from readyup.supervisor.backend.containers import Finding, Launch, Sourcing
from readyup.supervisor.errors import ConfigError, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.mount_paths import DATA, FILES, copies_of, copy_in
from readyup.supervisor.model.owner import origin_among
from readyup.supervisor.model.replica import DEPLOY_LABEL, PROJECT_LABEL, Policy, Replica, Resource
from readyup.supervisor.model.spec import Image, Json, Service, Slot, Spec
from readyup.supervisor.planner import networking as wiring
from readyup.supervisor.planner import resource_cleanup as cleanup
from readyup.supervisor.planner.placement import Past, lost_data, place_or_stay, with_last_images
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed, one_line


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
        for host in (it for it in roster.members if it.name != it.destination.name):
            emit(
                Note(f"{host.destination.name} is the host that {spec.name} knows as {host.name}.")
            )
        held = self._held()
        spec = copies.with_copies(spec, self._places(spec, previous, replicas, held))
        wanted = [roster.hosts[name] for name in roster.wanted if name not in roster.forgotten]
        berths = list(roster.all(_berth, wanted).values())
        past = self._past(previous, replicas, held)
        placement = self.place(with_last_images(spec, previous), berths, past, emit)
        spec = replace(spec, placement=placement)
        for warning in (
            *wiring.unreachable(spec),
            *lost_data(spec, previous, past),
            *self._in_other_homes(replicas),
        ):
            emit(Note(warning, "warning"))
        return spec

    def place(
        self, spec: Spec, berths: Sequence[wiring.Berth], past: Past, emit: Emit
    ) -> dict[str, Json]:
        placement, warning = place_or_stay(spec, berths, past)
        if warning:
            emit(Note(warning, "warning"))
        return placement

    def check_revision(self, spec: Spec) -> None:
        if not spec.placement and any(service.replicas for service in spec.services.values()):
            raise ConfigError(
                f"This revision of {spec.name} was deployed on the host itself, and names its "
                "images and files in that way. Run the command there, or first run "
                "`readyup deploy` from here."
            )

    def record_hosts(self) -> None:
        self.roster.save()

    def _held(self) -> dict[str, list[str]]:
        """The names of the volumes and copies on each host."""
        found = self.roster.all(_data_on, self.roster.answering())
        return {host.name: names for host, names in found.items()}

    def _places(
        self,
        spec: Spec,
        previous: Spec | None,
        replicas: Sequence[Replica],
        held: Mapping[str, Sequence[str]],
    ) -> Places:
        present = {name for names in held.values() for name in names if name.startswith(DATA)}
        hosts = self.roster.answering() if present and spec.relative else []
        stored = self.roster.all(lambda host: host.copies.paths(), hosts).values()
        paths = {name: path for found in stored for name, path in found.items()}
        return Places.of(previous, replicas, present, paths)

    def _in_other_homes(self, replicas: Sequence[Replica]) -> list[str]:
        """Each login has its own copies, though its revisions name them alike."""
        warnings = {
            f"{replica.service} keeps data in {one_line(mount.source)} on {host.name}, which is "
            "another user's copy. A replica that this user makes gets this user's copy."
            for replica in replicas
            for mount in replica.writable
            if copy_in(mount.source) and (host := self.roster.hosts.get(replica.host))
            if not mount.source.startswith(f"{host.folder}/")
        }
        return sorted(warnings)

    def _past(
        self, previous: Spec | None, replicas: Sequence[Replica], held: Mapping[str, Sequence[str]]
    ) -> Past:
        return Past.of(previous, replicas, {host.name for host in self.roster.members}, held)

    def release_hosts(self, emit: Emit) -> None:
        roster = self.roster
        for host in (it for it in roster.answering() if it.name not in roster.wanted):
            if host.engine.find({PROJECT_LABEL: roster.project}):
                continue
            plan = cleanup.after_down(_resources(host, roster.project), volumes=False)
            if plan.kept:
                volumes = listed(sorted(it.name for it in plan.kept))
                text = (
                    f"{host.name} is no longer listed, and stays a host since it holds {volumes}."
                )
                emit(Note(f"{text} Delete that there, or run `readyup forget {host.name}`."))
                continue
            for action in plan.actions:
                self.discard(action.resource)
            host.files.clear()
            roster.drop(host.name)
            roster.save()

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

    def foreign_volumes(self, project: str) -> list[Resource]:
        found = self.roster.all(
            lambda it: it.engine.foreign_volumes(project), self.roster.answering()
        )
        return [it._replace(host=host.name) for host, volumes in found.items() for it in volumes]

    def _shares(self, spec: Spec, services: Sequence[Service]) -> dict[Host, list[Service]]:
        """For each host, the services that have a replica on it."""
        return {
            host: [s for s in services if any(spec.host_of(slot) == host.name for slot in s.slots)]
            for host in self.roster.answering()
        }

    def missing(
        self, spec: Spec, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        shares = self._shares(spec, services)

        def on(host: Host) -> list[Resource]:
            absent = _lacking(host, _copies_for(spec, services, shares[host]))
            copied = (
                Resource("volume" if it.startswith(DATA) else "copy", it, host.name)
                for it in absent
            )
            return [*host.engine.missing(spec, shares[host], warn), *copied]

        return [it for found in self.roster.all(on, shares).values() for it in found]

    def provide(self, spec: Spec, services: Sequence[Service], origin: Mapping[str, str]) -> None:
        shares = self._shares(spec, services)

        def on(host: Host) -> None:
            self.roster.fence(host)
            self._copy(host, spec, _copies_for(spec, services, shares[host]), origin)
            host.engine.provide(spec, shares[host], origin)
            host.copies.prune(_mounted_copies(host, spec.name))

        self.roster.all(on, shares)

    def _copy(self, host: Host, spec: Spec, names: set[str], origin: Mapping[str, str]) -> None:
        for name in _lacking(host, names):
            host.copies.upload(name, spec.copies.get(name), origin.get(DEPLOY_LABEL, ""))

    def discard(self, resource: Resource) -> None:
        host = self.roster.hosts[resource.host]
        self.roster.fence(host)
        if "/" in resource.name:
            host.copies.discard(resource.name)
        else:
            host.engine.discard(resource)

    def create(self, launch: Launch) -> str:
        spec, origin = launch.spec, origin_among(launch.labels)
        entry = spec.placement.get(Slot(launch.service.name, launch.slot).key)
        if entry is None:
            raise RefusedError("its revision was deployed on the host itself, and not over SSH")
        host = self.roster.hosts.get(entry["host"])
        if host is None or host.name in self.roster.forgotten:
            raise UnavailableError(f"{entry['host']} is gone; `readyup deploy` moves its replicas")
        self.roster.fence(host)
        with self._copying:
            self._copy(host, spec, copies_of(spec, launch.service), origin)
        host.engine.provide(spec, [launch.service], origin)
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
    aliases = frozenset({host.name, to.name, to.address, *to.aliases})
    return wiring.Berth(host.name, host.private_address, aliases, to.dedicated)


def _resources(host: Host, project: str) -> list[Resource]:
    found = [*host.engine.resources(project), *host.copies.present()]
    return [resource._replace(host=host.name) for resource in found]


def _lacking(host: Host, names: set[str]) -> list[str]:
    return sorted(names - {it.name for it in host.copies.present()}) if names else []


def _mounted_copies(host: Host, project: str) -> set[str]:
    """A container that no revision describes still needs its files."""
    filters = {"label": [f"{PROJECT_LABEL}={project}"]}
    containers = host.engine.api.get("/containers/json", all=True, filters=filters)
    sources = (mount.get("Source", "") for it in containers for mount in it.get("Mounts") or ())
    return set(filter(None, map(copy_in, sources)))


def _data_on(host: Host) -> list[str]:
    volumes = host.engine.api.get("/volumes")["Volumes"] or []
    return [*(volume["Name"] for volume in volumes), *(it.name for it in host.copies.present())]


def _copies_for(spec: Spec, services: Sequence[Service], placed: Sequence[Service]) -> set[str]:
    """Read-only copies go to every host, so a replica can move without the operator's files."""
    everywhere = {n for s in services for n in copies_of(spec, s) if n.startswith(FILES)}
    return everywhere.union(*(copies_of(spec, service) for service in placed))
