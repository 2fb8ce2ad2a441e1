"""Gathers the facts about the hosts that the planner needs in order to place slots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from readyup.providers.docker.api.image_platforms import inspect_image
from readyup.providers.docker.api.inspection import image_of
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.providers.ssh.images.transfer import fingerprint
from readyup.providers.ssh.mounts import copies
from readyup.providers.ssh.mounts.folders import ExistingCopies
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.mount_paths import DATA, copy_name_on_host
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.hosts import networking
from readyup.supervisor.planner.hosts.image_ingress import ImageIngress, find_callees
from readyup.supervisor.planner.hosts.placement import (
    CurrentPlacement,
    lost_data_warnings,
    place,
    place_with_fallback,
    with_last_images,
)
from readyup.supervisor.planner.proxies.proxy_services import behind_proxies, with_proxies
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import one_line


class HostPlacement:
    """Implements `Placement` and `Ingress` for a set of SSH hosts."""

    def __init__(self, host_set: HostSet, *, must_use_every_host: bool = False) -> None:
        """Without `must_use_every_host`, a new host stays unused if ports would clash on it."""
        self._host_set, self._must_use_every_host = host_set, must_use_every_host

    def place(
        self,
        spec: Revision,
        previous: Revision | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Revision:
        host_set = self._host_set
        for name in [] if preview else host_set.readmit_forgotten():
            emit(Note(f"{name} is reachable again, and is no longer forgotten."))
        for host in (it for it in host_set.members if it.name != it.destination.name):
            emit(
                Note(f"{host.destination.name} is the host that {spec.name} knows as {host.name}.")
            )
        past, places = self.locate_data(spec, previous, replicas)
        nodes = self._nodes()
        spec = copies.with_copies(behind_proxies(spec, previous, nodes), places)
        if self._must_use_every_host:
            placement, unused = place(with_last_images(spec, previous), nodes, past), ""
        else:
            placement, unused = place_with_fallback(with_last_images(spec, previous), nodes, past)
        spec = replace(spec, placement=placement)
        warnings = [unused, *lost_data_warnings(spec, previous, past)]
        for warning in filter(None, [*warnings, *self._other_user_warnings(replicas)]):
            emit(Note(warning, "warning"))
        return with_proxies(spec, nodes)

    def add_ingress(
        self,
        spec: Revision,
        previous: Revision | None,
        replicas: Sequence[Replica],
        emit: Emit,
        nodes: Sequence[networking.Node] | None = None,
    ) -> Revision:
        """`nodes` is for a caller whose hosts may not all exist yet."""
        nodes = nodes or self._nodes()
        callees, services = find_callees(spec, nodes), dict(spec.services)
        hosts: list[Host] = []
        for callee in callees:
            service = services[callee.name]
            ports = service.image.ports or self._image_ports(spec, service, previous)
            services[service.name] = replace(service, image=replace(service.image, ports=ports))
            hosts += self._hosts_of(spec, service) if ports else []
        foreign = self._host_set.all(
            lambda host: _foreign_ports(host, spec, replicas), dict.fromkeys(hosts)
        )
        spec, warnings = ImageIngress(
            replace(spec, services=services),
            nodes,
            previous,
            replicas,
            {host.name: ports for host, ports in foreign.items()},
        ).add(callees)
        for warning in warnings:
            emit(Note(warning, "warning"))
        return spec

    def _nodes(self) -> list[networking.Node]:
        host_set = self._host_set
        wanted = [host_set.hosts[it] for it in host_set.wanted if it not in host_set.forgotten]
        return list(host_set.all(_node_of, wanted).values())

    def _hosts_of(self, spec: Revision, service: Service) -> list[Host]:
        names = dict.fromkeys(spec.host_of(slot) for slot in service.slots)
        return [self._host_set.hosts[name] for name in names if name in self._host_set.hosts]

    def _image_ports(
        self, spec: Revision, service: Service, previous: Revision | None
    ) -> list[str]:
        """Look up the ports of an image that has none on record.

        A revision from an earlier release records none, and a plan may not have the image.
        """
        image, last = service.image, previous.services.get(service.name) if previous else None
        if last and last.image.ports and image.id in ("", last.image.id):
            return last.image.ports
        for host in self._hosts_of(spec, service) if image.id and image.name else ():
            found = inspect_image(host.engine.api, image.name)
            if found and fingerprint(found) == image.id:
                return image_of(found).ports
        return []

    def check_revision(self, spec: Revision) -> None:
        if not spec.placement and any(service.replicas for service in spec.services.values()):
            raise ConfigError(
                f"This revision of {spec.name} was deployed on the host itself, so its images and "
                "mounts are local to that host. Run the command on the host, or first run `readyup "
                "deploy` from here."
            )

    def locate_data(
        self, spec: Revision, previous: Revision | None, replicas: Sequence[Replica]
    ) -> tuple[CurrentPlacement, ExistingCopies]:
        """Return where slots and volumes are now, and which copy holds each writable folder."""
        host_set = self._host_set
        found = host_set.all(_data_on, host_set.reachable_hosts())
        held = {host.name: names for host, names in found.items()}
        present = {name for names in held.values() for name in names if name.startswith(DATA)}
        hosts = host_set.reachable_hosts() if present and spec.relative else []
        stored = host_set.all(lambda host: host.copies.paths(), hosts).values()
        paths = {name: path for it in stored for name, path in it.items()}
        past = CurrentPlacement.of(
            previous, replicas, {host.name for host in host_set.members}, held
        )
        return past, ExistingCopies.of(previous, replicas, present, paths)

    def _other_user_warnings(self, replicas: Sequence[Replica]) -> list[str]:
        """Return a warning for each replica whose data is in another SSH user's copy.

        A revision gives each user's copy the same name, so a new replica would mount a different
        folder.
        """
        warnings = {
            f"{replica.service} keeps data in {one_line(mount.source)} on {host.name}, which is "
            "another user's copy. A replica that you create mounts your own copy instead."
            for replica in replicas
            for mount in replica.writable
            if copy_name_on_host(mount.source) and (host := self._host_set.hosts.get(replica.host))
            if not mount.source.startswith(f"{host.folder}/")
        }
        return sorted(warnings)


def _node_of(host: Host) -> networking.Node:
    destination = host.destination
    aliases = frozenset({host.name, destination.name, destination.address, *destination.aliases})
    return networking.Node(host.name, host.private_address, aliases, destination.dedicated)


def _foreign_ports(host: Host, spec: Revision, replicas: Sequence[Replica]) -> set[str]:
    """Return the ports in use on a host, except by replicas that a deploy may replace."""
    own = (it for it in replicas if it.host == host.name and it.service not in spec.spared)
    return host.bound_ports() - {port for it in own if it.alive for port in it.host_ports}


def _data_on(host: Host) -> list[str]:
    """Return the names of the volumes and copies on a host."""
    found, copied = clock.both(lambda: host.engine.api.get("/volumes"), host.copies.present)
    return [*(volume["Name"] for volume in found["Volumes"] or []), *(it.name for it in copied)]
