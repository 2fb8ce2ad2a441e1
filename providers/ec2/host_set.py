"""Keeps the project's set of hosts in line with the instances that EC2 lists."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from readyup.providers.ec2.access import address_of, destination_of
from readyup.providers.ec2.aws import instances
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.boot import await_boot
from readyup.providers.ec2.resources import AwsResources
from readyup.providers.ec2.settings import InstanceSlot, Settings
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.supervisor.errors import ReadyupError, UnavailableError
from readyup.supervisor.util.log import ignoring

_DISCOVERY_INTERVAL = 5.0


class Ec2HostSet(HostSet):
    """The project's instances as SSH hosts.

    An instance is a host from the end of its first boot until EC2 reports it as terminated or
    shutting down.
    """

    def __init__(self, resources: AwsResources) -> None:
        super().__init__(resources.owner.project, [], lambda name: None, renaming=False)
        self.resources = resources
        # Every instance that is not gone, whether or not it has booted.
        self.live: dict[str, Instance] = {}
        # By slot name, the last host that was terminated.
        self.lost: dict[str, Instance] = {}
        # The ids of the instances that this command launched and saw finish booting.
        self.newly_booted: set[str] = set()
        # Whether this machine's address may be added to the security group.
        self.may_update_ingress = True
        self._discovered_at: float | None = None
        self._discovery_lock = threading.RLock()

    def refresh(self) -> None:
        if self._discovered_at is None:
            self.discover()
        elif self._all_unreachable and time.monotonic() - self._discovered_at > _DISCOVERY_INTERVAL:
            with ignoring(ReadyupError):
                self.discover()
        super().refresh()

    @property
    def _all_unreachable(self) -> bool:
        return all(host.link.tried and host.link.down_reason for host in self.hosts.values())

    def discover(
        self, resources: AwsResources | None = None, *, include_unlisted: bool = False
    ) -> None:
        """Update the hosts from EC2's list of instances.

        A listing can omit an instance. Before destroying anything, pass `include_unlisted` to also
        look up each instance that has a launch record.
        """
        resources = resources or self.resources
        with self._discovery_lock:
            if self._discovered_at is not None:
                self._discovered_at = time.monotonic()
            listed = {instance.id: instance for instance in resources.list_instances()}
            for id_ in self.hosts.keys() - listed.keys():
                listed[id_] = instances.describe_with_retries(resources.aws, id_)
            for id_ in (
                resources.recorded_instance_ids() - listed.keys() if include_unlisted else ()
            ):
                if found := instances.describe(resources.aws, id_):
                    listed[id_] = found
            for id_, instance in listed.items():
                # The host key tag, which marks the boot as finished, may not be visible yet.
                if id_ in self.hosts and not (instance.booted or instance.gone):
                    listed[id_] = self.live[id_]
            self._update_hosts(list(listed.values()), resources)
            self._discovered_at = time.monotonic()

    def _update_hosts(self, found: Sequence[Instance], resources: AwsResources) -> None:
        """Add the booted instances as hosts, and drop those that are gone."""
        for instance in found:
            if instance.gone:
                if instance.id in self.hosts:
                    self.lost[instance.slot_name or self.live[instance.id].slot_name] = instance
                self.drop(instance.id)
                self.live = {id_: it for id_, it in self.live.items() if id_ != instance.id}
                continue
            host, address = self.hosts.get(instance.id), address_of(instance, resources.settings)
            # An instance that was stopped and started has a new public address.
            if (
                host
                and address
                and address != address_of(self.live[instance.id], resources.settings)
            ):
                self.drop(instance.id)
            self.live = self.live | {instance.id: instance}
        new = [it for it in self.live.values() if it.booted and it.id not in self.hosts]
        if (
            self.may_update_ingress
            and not resources.settings.ssh_from
            and self._all_unreachable
            and (new or self.hosts)
        ):
            # This machine's address may be new. An error is ignored, because the rule may not be
            # needed, and the connection fails if it was.
            with ignoring(ReadyupError):
                resources.update_ingress_rules()
        if new:
            identity = resources.identity()
            kept = [self.hosts[name].destination for name in self.wanted]
            self.want([*kept, *(destination_of(it, resources.settings, identity) for it in new)])

    def instances_by_slot(self) -> dict[str, Instance]:
        """Return the booted instances by slot name. If a slot has two, the older one counts."""
        oldest_last = sorted(self.live.values(), key=lambda it: it.launched, reverse=True)
        return {instance.slot_name: instance for instance in oldest_last if instance.booted}

    def empty_slots(self, slots: Sequence[InstanceSlot]) -> list[InstanceSlot]:
        """Return the slots that have no booted instance."""
        return [slot for slot in slots if slot.name not in self.instances_by_slot()]

    def launch_missing(self, slots: Sequence[InstanceSlot], recorded: Settings | None) -> None:
        """Launch or adopt an instance for each empty slot, and wait until it is a host."""
        if empty := self.empty_slots(slots):
            booted = await_boot(self.resources, self.resources.ensure_instances(empty, recorded))
            self.newly_booted |= {
                it.id for it in booted if it.slot_name in self.resources.requested_slots
            }
            with self._discovery_lock:
                self._update_hosts(booted, self.resources)

    def use_only(self, chosen: Sequence[Instance]) -> None:
        """Place new replicas only on these instances from now on."""
        with self._discovery_lock:
            self._update_hosts([], self.resources)
            self.want([self.hosts[instance.id].destination for instance in chosen])

    def remove_hosts(self, ids: Sequence[str], *, terminated: bool) -> None:
        """Stop using these instances as hosts. If they were `terminated`, forget them too."""
        with self._discovery_lock:
            for id_ in ids:
                self.drop(id_)
            self.live = {
                id_: it for id_, it in self.live.items() if not (terminated and id_ in ids)
            }

    def require_none_stopped(self) -> None:
        for instance in self.live.values():
            if instance.stopped and instance.id not in self.forgotten:
                raise UnavailableError(
                    f"{instance.label} is {instance.state_description}. Its disk is intact, "
                    "so it is not replaced. Start it, or terminate it to get a new one."
                )
