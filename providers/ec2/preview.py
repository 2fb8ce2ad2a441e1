"""Describes, for `readyup plan`, the instances that a deploy would launch and terminate."""

from __future__ import annotations

from collections.abc import Iterator

from readyup.providers.ec2.placement import Ec2Placement
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.deploy.changes import Change
from readyup.supervisor.util.durations import format_duration


def instance_changes(placement: Ec2Placement, spec: Revision) -> Iterator[Change]:
    host_set, settings, slots = (
        placement.host_set,
        placement.settings_of(spec),
        placement.instance_slots(spec),
    )
    taken = {instance.slot_name for instance in host_set.live.values()}
    empty = [slot for slot in slots if slot.name not in taken]
    images = host_set.resources.images(empty)
    for slot in empty:
        details = [
            f"{'spot ' if settings.spot else ''}{slot.instance_type} in {settings.region}",
            f"image {images[slot.instance_type].id}",
            f"an encrypted disk of {settings.disk} GiB",
            *([f"terminated after {format_duration(settings.ttl)}"] if settings.ttl else []),
        ]
        yield Change(f"instance {slot.name}", "launch", 0, 1, [", ".join(details)])
    for instance in host_set.live.values():
        if instance.slot_name not in {slot.name for slot in slots}:
            reason = f"{instance.id} is terminated, unless it holds data"
            yield Change(f"instance {instance.slot_name}", "terminate", 1, 0, [reason])
