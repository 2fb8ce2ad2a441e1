"""The replicas that a rollout replaces or drops, and which of them stand in a successor's way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from readyup.supervisor.model.replica import Mount, Replica
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.actions import Drain, Stop
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.planner.drain import may_drain, unasked
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation, Refusal


def stop_first(spec: Spec, service: Service) -> str | None:
    """Why a replica must stop before its successor starts, if it must."""
    lends = any(service.name in other.anchors for other in spec.services.values())
    return service.stop_first or ("another service is tied to its container" if lends else None)


class Outgoing:
    def __init__(
        self, goal: Goal, seen: Observation, positions: Iterable[Position], now: float
    ) -> None:
        self._seen, self._now = seen, now
        self._goal, self._refusals, self._wanted = goal, seen.refusals, set(goal.slots)
        kept = {p.replica.id for p in positions if p.replica} | goal.protected
        # One that has ended matters only while it holds a container_name.
        self._all = [r for r in seen.replicas if r.id not in kept and (r.alive or r.holds_name)]

    def of(self, service: str) -> list[Replica]:
        """Those that are alive and can be stopped, but for those that finish their work."""
        alive = (r for r in self._all if r.alive and r.service == service)
        alive = (r for r in alive if not (r.draining and may_drain(r, self._seen, self._now)))
        return [replica for replica in alive if replica.id not in self._refusals]

    def at(self, slot: Slot) -> list[Replica]:
        return [replica for replica in self.of(slot.service) if replica.place == slot]

    def stops(self, replicas: Iterable[Replica]) -> list[Stop]:
        return [Stop(r, self._goal.grace(r)) for r in replicas if r.id not in self._refusals]

    def retirements(self, replicas: Iterable[Replica]) -> Iterator[Stop | Drain]:
        """For those that are in nobody's way, and so may finish their work."""
        for replica in replicas:
            patient = not self._goal.undoing and may_drain(replica, self._seen, self._now)
            yield from unasked(replica, self._seen) if patient else self.stops([replica])

    def rivals(self, position: Position) -> list[Replica]:
        """Those that must stop before the position's replica starts."""
        return [it for it in self._all if self._precedes(position, it) or self._holds(position, it)]

    def refusal(self, position: Position) -> Refusal | None:
        """Why a predecessor or a rival of the position would not stop."""
        if not self._refusals:
            return None
        # An undo leaves to its sweep those that are not in the way.
        own = [r for r in self._all if r.service == position.slot.service]
        blocking = self.rivals(position) + ([] if self._goal.undoing else own)
        found = (self._refusals.get(replica.id) for replica in blocking)
        return next(filter(None, found), None)

    def _precedes(self, position: Position, other: Replica) -> bool:
        """Whether it is a predecessor that must not run beside it, on whichever host."""
        service = position.service
        if not other.alive or other.service != service.name:
            return False
        # A surplus replica of the old version would otherwise run beside the new one.
        surplus = other.place not in self._wanted and other.digest != service.digest
        if other.place != position.slot and not surplus:
            return False
        # An undo with no revision on record knows only what the containers themselves say.
        shared = _shared(position.replica, other) and not service.shares_mounts
        return bool(shared or stop_first(self._goal.spec, service))

    def _holds(self, position: Position, other: Replica) -> bool:
        """Whether it has a name, a port or a volume that passes to the position's replica."""
        service, replica = position.service, position.replica
        if other.host != (replica.host if replica else self._goal.spec.host_of(position.slot)):
            return False
        if other.holds_name and other.container_name == service.config.get("container_name"):
            return True
        ports = service.host_ports | (replica.host_ports if replica else frozenset())
        # Services may share a volume. One that passes it on must let go of it first.
        mounts = _shared(replica, other) if other.service != service.name else []
        passed_on = any(not self._keeps(other, mount) for mount in mounts)
        return other.alive and bool(other.host_ports & ports or passed_on)

    def _keeps(self, replica: Replica, mount: Mount) -> bool:
        """Whether its service is still to write to that mount."""
        spec = self._goal.spec
        service, volumes = spec.services.get(replica.service), spec.model.get("volumes", {})
        if service is None or not service.replicas:
            return False
        return bool(service.config.get("volumes_from")) or any(
            volumes[it["source"]]["name"] == mount.source
            if it.get("source") in volumes
            else it["target"] == mount.target
            for it in service.writable_mounts
        )


def _shared(replica: Replica | None, other: Replica) -> list[Mount]:
    """The other's writable mounts that the replica has too."""
    own = replica.writable if replica and replica.host == other.host else ()
    return [mount for mount in other.writable if any(it.source == mount.source for it in own)]
