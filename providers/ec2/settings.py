"""An EC2 target's settings, and the instances that a project needs there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Slot


@dataclass(frozen=True)
class Settings:
    """The settings of an EC2 target, as the Compose loader normalises them, with their defaults."""

    region: str
    instance_type: str
    count: int = 1
    disk: int = 30
    spot: bool = False
    ssh_user: str = "ec2-user"
    ssh_from: Sequence[str] = ()
    ingress: Sequence[Json] = ()
    ttl: float | None = None
    subnet: str | None = None
    security_groups: Sequence[str] = ()
    image: str | None = None
    instance_profile: str | None = None
    private_addresses: bool = False
    identity: str | None = None
    instance_timeout: float = 600.0

    @classmethod
    def of(cls, target: Mapping[str, Any]) -> Settings:
        return cls(**{key.name: target[key.name] for key in fields(cls) if key.name in target})

    def for_revision(self, spec: Revision | None, target: str) -> Settings:
        """Return the settings to launch a revision's instances with.

        What to launch comes from the revision. The region, the SSH key, the kind of address and the
        timeout remain those of this operator.
        """
        recorded = spec.settings.targets.get(target, {}) if spec else {}
        if recorded.get("provider") != "ec2":
            return self
        return replace(
            Settings.of(recorded),
            region=self.region,
            identity=self.identity,
            private_addresses=self.private_addresses,
            instance_timeout=self.instance_timeout,
        )


@dataclass(frozen=True)
class InstanceSlot:
    """A named position for one instance. A replacement instance takes the same slot."""

    name: str
    instance_type: str
    # For a dedicated instance, the slot of the one replica that runs on it.
    replica_slot: Slot | None = None


def instance_slots_for(settings: Settings, spec: Revision | None) -> list[InstanceSlot]:
    """Return the slots for shared instances, followed by those for dedicated instances."""
    slots = [
        InstanceSlot(f"shared-{n}", settings.instance_type) for n in range(1, settings.count + 1)
    ]
    for service in spec.services.values() if spec else ():
        if instance_type := service.settings.instance_type:
            # The name includes the type, so that changing the type launches a new instance next to
            # the old one.
            slots += [
                InstanceSlot(
                    f"{replica.service}-{replica.number}.{instance_type}", instance_type, replica
                )
                for replica in service.slots
            ]
    return slots
