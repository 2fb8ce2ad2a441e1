"""An EC2 target's settings, and the instances that a project needs there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from readyup.supervisor.model.spec import Json, Slot, Spec


@dataclass(frozen=True)
class Settings:
    """The keys of a target, as the file's reader normalises them, with their defaults."""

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
    def of(cls, target: Json) -> Settings:
        return cls(**{key.name: target[key.name] for key in fields(cls) if key.name in target})

    def as_of(self, spec: Spec | None, target: str) -> Settings:
        """A revision says what is launched for it. How to get there is this operator's affair."""
        recorded = spec.settings.get("targets", {}).get(target, {}) if spec else {}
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
class Seat:
    """A lasting position for an instance, as a slot is for a replica."""

    name: str
    instance_type: str
    # The one replica that a dedicated instance is for.
    slot: Slot | None = None


def seats_for(settings: Settings, spec: Spec | None) -> list[Seat]:
    """Return the shared seats, then the dedicated ones."""
    seats = [Seat(f"shared-{n}", settings.instance_type) for n in range(1, settings.count + 1)]
    for service in spec.services.values() if spec else ():
        if kind := service.settings.get("instance_type"):
            # With the type in the name, a change of type is a new instance beside the old one.
            seats += [Seat(f"{s.service}-{s.number}.{kind}", kind, s) for s in service.slots]
    return seats
