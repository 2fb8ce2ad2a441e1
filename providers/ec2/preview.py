"""What a deploy would launch and terminate."""

from __future__ import annotations

from collections.abc import Iterator

from readyup.providers.ec2.placement import Ec2Fleet
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.planner.changes import Change
from readyup.supervisor.util.durations import format_duration


def instance_changes(fleet: Ec2Fleet, spec: Spec) -> Iterator[Change]:
    roster, settings, seats = fleet.roster, fleet.settings_of(spec), fleet.seats(spec)
    taken = {instance.seat for instance in roster.live.values()}
    vacant = [seat for seat in seats if seat.name not in taken]
    images = roster.estate.images(vacant)
    for seat in vacant:
        facts = [
            f"{'spot ' * settings.spot}{seat.instance_type} in {settings.region}",
            f"image {images[seat.instance_type].id}",
            f"an encrypted disk of {settings.disk} GiB",
            *([f"ends after {format_duration(settings.ttl)}"] if settings.ttl else []),
        ]
        yield Change(f"instance {seat.name}", "launch", 0, 1, [", ".join(facts)])
    for instance in roster.live.values():
        if instance.seat not in {seat.name for seat in seats}:
            reason = f"{instance.id} is terminated, unless it holds a named volume"
            yield Change(f"instance {instance.seat}", "terminate", 1, 0, [reason])
