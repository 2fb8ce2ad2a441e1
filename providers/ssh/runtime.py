"""Runs a project on several hosts: each change goes to the engine of the slot's host."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from readyup.providers.docker.runtime import DockerRuntime
from readyup.providers.ssh.containers import MultiHostContainers
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.providers.ssh.images.distributor import ImageDistributor
from readyup.providers.ssh.mounts import copies
from readyup.providers.ssh.shared_calls import SharedCalls
from readyup.supervisor.backend.runtime import Launch
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.mount_paths import DATA, FILES, copies_of
from readyup.supervisor.model.mounts import DataMount, mounts_in
from readyup.supervisor.model.owner import origin_labels_in
from readyup.supervisor.model.replica import (
    DEPLOY_LABEL,
    AddressRequest,
    Replica,
    Resource,
    RestartPolicy,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Service, Slot
from readyup.supervisor.planner.hosts import networking
from readyup.supervisor.util import clock


class MultiHostRuntime(MultiHostContainers):
    """Implements `Runtime` for several hosts, by sending each change to the right engine."""

    def __init__(self, host_set: HostSet, images: ImageDistributor) -> None:
        super().__init__(host_set)
        self._images = images
        self._upload_lock = clock.lock()
        self._preparations = SharedCalls[Image]()

    def close(self) -> None:
        self._images.close()
        super().close()

    def resources(self, project: str) -> list[Resource]:
        unreachable = self.unreachable_hosts()
        hosts = [
            h
            for h in self.host_set.reachable_hosts(include_forgotten=True)
            if h.name not in unreachable
        ]
        found = self.host_set.all(lambda host: resources_on(host, project), hosts)
        return [resource for resources in found.values() for resource in resources]

    def data_mounts(self, spec: Revision) -> list[DataMount]:
        return mounts_in(spec)

    def foreign_volumes(self, project: str) -> list[Resource]:
        found = self.host_set.all(
            lambda it: it.engine.foreign_volumes(project), self.host_set.reachable_hosts()
        )
        return [it._replace(host=host.name) for host, volumes in found.items() for it in volumes]

    def _services_by_host(
        self, spec: Revision, services: Sequence[Service]
    ) -> dict[Host, list[Service]]:
        """Return, for each reachable host, the services that have a replica on it."""
        return {
            host: [s for s in services if any(spec.host_of(slot) == host.name for slot in s.slots)]
            for host in self.host_set.reachable_hosts()
        }

    def missing(
        self, spec: Revision, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        by_host = self._services_by_host(spec, services)

        def on_host(host: Host) -> list[Resource]:
            absent = _missing_copies(host, _copies_for(spec, services, by_host[host]))
            copied = (
                Resource("volume" if it.startswith(DATA) else "copy", it, host.name)
                for it in absent
            )
            return [*host.engine.missing(spec, by_host[host], warn), *copied]

        return [it for found in self.host_set.all(on_host, by_host).values() for it in found]

    def network_conflicts(
        self, spec: Revision, services: Sequence[Service], previous: Revision | None
    ) -> list[str]:
        by_host = self._services_by_host(spec, services)
        found = self.host_set.all(
            lambda host: host.engine.network_conflicts(spec, by_host[host], previous), by_host
        )
        return sorted({text for texts in found.values() for text in texts})

    def ensure_resources(
        self, spec: Revision, services: Sequence[Service], origin: Mapping[str, str]
    ) -> None:
        by_host = self._services_by_host(spec, services)

        def on_host(host: Host) -> None:
            self.host_set.fence(host)
            self._upload_copies(host, spec, _copies_for(spec, services, by_host[host]), origin)
            host.engine.ensure_resources(spec, by_host[host], origin)

        self.host_set.all(on_host, by_host)

    def _upload_copies(
        self, host: Host, spec: Revision, names: set[str], origin: Mapping[str, str]
    ) -> None:
        for name in _missing_copies(host, names):
            host.copies.upload(name, spec.copies.get(name), origin.get(DEPLOY_LABEL, ""))

    def remove_resource(self, resource: Resource) -> None:
        host = self.host_set.hosts[resource.host]
        self.host_set.fence(host)
        if "/" in resource.name:
            host.copies.remove(resource.name)
        else:
            host.engine.remove_resource(resource)

    def create(self, launch: Launch) -> str:
        spec, origin = launch.spec, origin_labels_in(launch.labels)
        entry = spec.placement.get(Slot(launch.service.name, launch.slot).key)
        if entry is None:
            raise RefusedError("its revision was deployed on the host itself, and not over SSH")
        host = self.host_set.hosts.get(entry["host"])
        if host is None or host.name in self.host_set.forgotten:
            raise UnavailableError(f"{entry['host']} is gone; `readyup deploy` moves its replicas")
        self.host_set.fence(host)
        # The replicas of a service that are created together need the same things.
        image = self._preparations.run(
            (host, id(spec), launch.service.name, launch.service.image.id),
            partial(self._prepare, host, spec, launch.service, origin),
        )
        spec, service = copies.on_host(
            spec, networking.with_placement_entry(spec, launch.service, entry), host.folder
        )
        service = replace(service, image=image)
        container = host.engine.create(replace(launch, spec=spec, service=service))
        self.remember_host(container, host)
        return container

    def _prepare(
        self, host: Host, spec: Revision, service: Service, origin: Mapping[str, str]
    ) -> Image:
        """Create what a service's containers need on a host, and return its image there."""

        def ensure_resources() -> None:
            with self._upload_lock:
                self._upload_copies(host, spec, copies_of(spec, service), origin)
            host.engine.ensure_resources(spec, [service], origin)

        def learn_networks() -> None:
            # The engine's runtime remembers the answers, which it needs to create a container.
            for key in service.config.get("networks", {}):
                host.engine.access.routed(spec.model["networks"][key]["name"])

        find_image = partial(self._images.on, host, service.image)
        return clock.both(partial(clock.both, ensure_resources, learn_networks), find_image)[1]

    def _engine_for_change(self, replica: Replica) -> DockerRuntime:
        """Return the replica's engine for a change, after checking that we still hold the lock."""
        engine = self.engine_of(replica)
        self.host_set.fence(self.host_set.hosts[replica.host])
        return engine

    def start(
        self,
        spec: Revision,
        service: Service,
        replica: Replica,
        *,
        announced: bool,
        addresses: AddressRequest,
    ) -> bool:
        engine = self._engine_for_change(replica)
        return engine.start(spec, service, replica, announced=announced, addresses=addresses)

    def add_alias(self, spec: Revision, service: Service, replica: Replica) -> bool:
        return self._engine_for_change(replica).add_alias(spec, service, replica)

    def remove_alias(self, replica: Replica) -> bool:
        return self._engine_for_change(replica).remove_alias(replica)

    def stop(self, replica: Replica, grace: float) -> None:
        self._engine_for_change(replica).stop(replica, grace)

    def kill(self, replica: Replica) -> None:
        self._engine_for_change(replica).kill(replica)

    def set_held(self, replica: Replica, held: bool) -> None:
        self._engine_for_change(replica).set_held(replica, held)

    def rename(self, replica: Replica, name: str) -> None:
        self._engine_for_change(replica).rename(replica, name)

    def remove(self, replica: Replica) -> None:
        self._engine_for_change(replica).remove(replica)

    def set_policy(self, replica: Replica, policy: RestartPolicy) -> None:
        self._engine_for_change(replica).set_policy(replica, policy)


def resources_on(host: Host, project: str) -> list[Resource]:
    on_engine, copied = clock.both(partial(host.engine.resources, project), host.copies.present)
    return [resource._replace(host=host.name) for resource in (*on_engine, *copied)]


def _missing_copies(host: Host, names: set[str]) -> list[str]:
    return sorted(names - {it.name for it in host.copies.present()}) if names else []


def _copies_for(spec: Revision, services: Sequence[Service], placed: Sequence[Service]) -> set[str]:
    """Return the copies that a host needs, given the services that are `placed` on it.

    Read-only copies go to every host, so that a replica can move without the operator's files.
    """
    everywhere = {n for s in services for n in copies_of(spec, s) if n.startswith(FILES)}
    return everywhere.union(*(copies_of(spec, service) for service in placed))
