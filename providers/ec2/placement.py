"""The SSH provider, on hosts that are launched as a revision needs them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from readyup.providers.docker.runtime import EngineProvider
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.host_set import Ec2Roster
from readyup.providers.ec2.settings import Seat, Settings, seats_for
from readyup.providers.ssh.mounts import copies
from readyup.providers.ssh.mounts.folders import Places
from readyup.providers.ssh.runtime import Fleet
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.planner.networking import Berth
from readyup.supervisor.planner.placement import Past, place

# Stands for the private address of an instance that does not exist yet.
_SOME_ADDRESS = "10.0.0.1"


class Ec2Fleet(Fleet):
    """`joined` is called when hosts were added under the project's lock."""

    roster: Ec2Roster

    def __init__(
        self,
        roster: Ec2Roster,
        operator: Callable[[], EngineProvider],
        joined: Callable[[], object],
    ) -> None:
        super().__init__(roster, operator)
        self._joined = joined
        # Whether the deploy under way is of the file, and not of a revision on record.
        self.from_file = True
        # With the services that a partial deploy carries over.
        self.last_arranged: Spec | None = None

    def settings_of(self, spec: Spec | None) -> Settings:
        estate = self.roster.estate
        return estate.settings.as_of(spec, estate.owner.target)

    def seats(self, spec: Spec | None) -> list[Seat]:
        return seats_for(self.settings_of(spec), spec)

    def staff(self, spec: Spec) -> None:
        """Get the spec its hosts. One that they could not hold is refused before any launch."""
        if self.roster.vacant(self.seats(spec)):
            self.foresee(spec, Past())
            self.roster.fill(self.seats(spec), None if self.from_file else self.settings_of(spec))

    def foresee(self, spec: Spec, past: Past, places: Places | None = None) -> Spec:
        """Place the spec, with each vacant seat's name standing for its instance."""
        seated = self.roster.seated()
        berths = [_berth(seat, seated.get(seat.name)) for seat in self.seats(spec)]
        spec = copies.with_copies(spec, places or Places())
        return replace(spec, placement=place(_unpinned(spec), berths, past))

    def arrange(
        self,
        spec: Spec,
        previous: Spec | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Spec:
        roster, seats, self.last_arranged = self.roster, self.seats(spec), spec
        if roster.vacant(seats):
            held = self._held()
            places = self._places(spec, previous, replicas, held)
            foreseen = self.foresee(spec, self._past(previous, replicas, held), places)
            if preview:
                return foreseen
            self.staff(spec)
            self._joined()
        seated = roster.seated()
        roster.prefer([seated[seat.name] for seat in seats])
        for seat in seats if self.from_file else ():
            if warning := _drift(seat, seated[seat.name], self.settings_of(spec)):
                emit(Note(warning, "warning"))
        placed = super().arrange(_unpinned(spec), previous, replicas, emit, preview=preview)
        services = {
            name: replace(service, settings=spec.services[name].settings)
            for name, service in placed.services.items()
        }
        return replace(placed, services=services)

    def place(self, spec: Spec, berths: Sequence[Berth], past: Past, emit: Emit) -> dict[str, Json]:
        """No instance is left unused, since each costs money."""
        return place(spec, berths, past)

    def release_hosts(self, emit: Emit) -> None:
        """An instance stays a host until it is terminated."""


def _berth(seat: Seat, instance: Instance | None) -> Berth:
    name, address = (instance.id, instance.private_address) if instance else (seat.name, "")
    return Berth(name, address or _SOME_ADDRESS, dedicated=seat.slot.key if seat.slot else "")


def _unpinned(spec: Spec) -> Spec:
    """A service's `hosts` are those of the file's SSH targets."""

    def without(settings: Mapping[str, object]) -> dict[str, object]:
        return {key: value for key, value in settings.items() if key != "hosts"}

    services = {n: replace(it, settings=without(it.settings)) for n, it in spec.services.items()}
    return replace(spec, services=services)


def _drift(seat: Seat, instance: Instance, settings: Settings) -> str | None:
    def described(instance_type: str, spot: bool) -> str:
        return f"{'a spot' if spot else 'an on-demand'} {instance_type}"

    has = described(instance.instance_type, instance.spot)
    wants = described(seat.instance_type, settings.spot)
    if has == wants:
        return None
    return (
        f"{instance.label} stays {has}, since replacing it would destroy its disk. To get {wants}, "
        "terminate it and deploy again."
    )
