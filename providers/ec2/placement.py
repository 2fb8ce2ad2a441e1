"""Launches the instances that a revision needs, and places its slots on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.domain_ports import require_domain_ports
from readyup.providers.ec2.host_set import Ec2HostSet
from readyup.providers.ec2.settings import InstanceSlot, Settings, instance_slots_for
from readyup.providers.ssh.mounts import copies
from readyup.providers.ssh.mounts.folders import ExistingCopies
from readyup.providers.ssh.placement import HostPlacement
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.planner.hosts.networking import Node
from readyup.supervisor.planner.hosts.placement import CurrentPlacement, place
from readyup.supervisor.planner.proxies.proxy_services import behind_proxies, with_proxies

# A placeholder for the private address of an instance that does not exist yet.
_PLACEHOLDER_ADDRESS = "10.0.0.1"


class Ec2Placement:
    """Implements `Placement` and `Ingress` for EC2, by treating the instances as SSH hosts."""

    def __init__(self, host_set: Ec2HostSet, on_new_hosts: Callable[[], object]) -> None:
        """`on_new_hosts` is called after hosts were added under the project's lock."""
        self.host_set, self._on_new_hosts = host_set, on_new_hosts
        # Each instance costs money, so none may stay unused.
        self._on_hosts = HostPlacement(host_set, must_use_every_host=True)
        # Whether the current deploy is of the file rather than of a revision from the ledger.
        self.from_file = True
        # The last spec that was placed, with the services that a partial deploy carries over.
        self.last_placed: Revision | None = None

    def check_revision(self, spec: Revision) -> None:
        self._on_hosts.check_revision(spec)

    def settings_of(self, spec: Revision | None) -> Settings:
        resources = self.host_set.resources
        return resources.settings.for_revision(spec, resources.owner.target)

    def instance_slots(self, spec: Revision | None) -> list[InstanceSlot]:
        return instance_slots_for(self.settings_of(spec), spec)

    def launch_instances(self, spec: Revision) -> None:
        """Launch the instances that the spec lacks.

        The placement is tried first, so that a spec that would not fit is rejected before any
        launch.
        """
        self._require_domain_ports(spec)
        if self.host_set.empty_slots(self.instance_slots(spec)):
            self.preview_placement(spec, CurrentPlacement())
            self.host_set.launch_missing(
                self.instance_slots(spec), None if self.from_file else self.settings_of(spec)
            )

    def _require_domain_ports(self, spec: Revision) -> None:
        if self.from_file:
            require_domain_ports(self.settings_of(spec), spec)

    def preview_placement(
        self, spec: Revision, past: CurrentPlacement, existing_copies: ExistingCopies | None = None
    ) -> Revision:
        """Place the spec without launching. An empty instance slot's name serves as its host."""
        instances = self.host_set.instances_by_slot()
        nodes = [_node_for(slot, instances.get(slot.name)) for slot in self.instance_slots(spec)]
        spec = copies.with_copies(spec, existing_copies or ExistingCopies())
        unpinned = behind_proxies(_without_host_pins(spec), None, nodes)
        placed = replace(unpinned, placement=place(unpinned, nodes, past))
        return _with_settings_of(spec, with_proxies(placed, nodes))

    def place(
        self,
        spec: Revision,
        previous: Revision | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Revision:
        host_set, slots, self.last_placed = self.host_set, self.instance_slots(spec), spec
        self._require_domain_ports(spec)
        if host_set.empty_slots(slots):
            previewed = self.preview_placement(
                spec, *self._on_hosts.locate_data(spec, previous, replicas)
            )
            if preview:
                return previewed
            self.launch_instances(spec)
            self._on_new_hosts()
        instances = host_set.instances_by_slot()
        host_set.use_only([instances[slot.name] for slot in slots])
        for slot in slots if self.from_file else ():
            if warning := _drift_warning(slot, instances[slot.name], self.settings_of(spec)):
                emit(Note(warning, "warning"))
        placed = self._on_hosts.place(
            _without_host_pins(spec), previous, replicas, emit, preview=preview
        )
        return _with_settings_of(spec, placed)

    def add_ingress(
        self, spec: Revision, previous: Revision | None, replicas: Sequence[Replica], emit: Emit
    ) -> Revision:
        instances = self.host_set.instances_by_slot()
        nodes = [_node_for(slot, instances.get(slot.name)) for slot in self.instance_slots(spec)]
        unpinned = _without_host_pins(spec)
        return _with_settings_of(
            spec, self._on_hosts.add_ingress(unpinned, previous, replicas, emit, nodes)
        )


def _with_settings_of(spec: Revision, placed: Revision) -> Revision:
    """Give the placed services their `hosts` back."""
    services = dict(placed.services)
    for name, service in spec.services.items():
        if service.settings.hosts:
            settings = ServiceSettings(
                {**service.settings.written, **services[name].settings.written}
            )
            services[name] = replace(services[name], settings=settings)
    return replace(placed, services=services)


def _node_for(slot: InstanceSlot, instance: Instance | None) -> Node:
    name, address = (instance.id, instance.private_address) if instance else (slot.name, "")
    return Node(
        name,
        address or _PLACEHOLDER_ADDRESS,
        dedicated=slot.replica_slot.key if slot.replica_slot else "",
    )


def _without_host_pins(spec: Revision) -> Revision:
    """Remove each service's `hosts` setting, which applies only to SSH targets."""
    services = {
        n: replace(it, settings=it.settings.without("hosts")) for n, it in spec.services.items()
    }
    return replace(spec, services=services)


def _drift_warning(slot: InstanceSlot, instance: Instance, settings: Settings) -> str | None:
    """Return a warning if the instance's type or purchase option differs from the settings."""

    def described(instance_type: str, spot: bool) -> str:
        return f"{'a spot' if spot else 'an on-demand'} {instance_type}"

    has = described(instance.instance_type, instance.spot)
    wants = described(slot.instance_type, settings.spot)
    if has == wants:
        return None
    return (
        f"{instance.label} is still {has}, because replacing it would destroy its disk. To get "
        f"{wants}, terminate it and deploy again."
    )
