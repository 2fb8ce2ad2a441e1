"""Tracks the replicas that a rollout replaces or removes, and which must stop first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from readyup.supervisor.model.proxies import parse_proxy_name, service_behind
from readyup.supervisor.model.replica import Mount, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.actions import Drain, RemoveAlias, Stop
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.drain import drain_once, may_drain, may_have_tasks, may_have_traffic
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation, Refusal


def stop_first(spec: Revision, service: Service) -> str | None:
    """Return why an old replica must stop before its replacement starts, or None."""
    is_anchor = any(
        service.name in other.namespace_and_volume_owners for other in spec.services.values()
    )
    return service.stop_first or (
        "another service using its volumes or namespace" if is_anchor else None
    )


def parallelism(spec: Revision, service: Service) -> int:
    """Return how many replicas are updated at a time; 0 means all."""
    if service.parallelism is not None:
        return service.parallelism
    # Such replicas are on different hosts, and something outside the project balances over them.
    return 1 if service.host_ports and service.replicas > 1 and spec.placement else 0


class OldReplicas:
    """The containers that fill no slot of a goal and are not protected.

    In an undo, these are the containers that the failed deploy created.
    """

    def __init__(
        self, goal: Goal, seen: Observation, slots: Iterable[SlotState], now: float
    ) -> None:
        self._seen, self._now = seen, now
        self._goal, self._refusals = goal, seen.refusals
        kept = {it.replica.id for it in slots if it.replica} | goal.protected
        # A stopped container matters only while it holds a container_name.
        self._all = [r for r in seen.replicas if r.id not in kept and (r.alive or r.holds_name)]
        self.blockers = Blockers(goal, seen, self._all)

    def of(self, service: str) -> list[Replica]:
        """Return the service's live old replicas, except those that drain or failed to stop."""
        alive = (r for r in self._all if r.alive and r.service == service)
        return [r for r in alive if not self._is_draining(r) and r.id not in self._refusals]

    def _is_draining(self, replica: Replica) -> bool:
        seen = self._seen
        if replica.draining:
            return may_drain(replica, seen, self._now)
        # It is marked only after the commit, so that an undo can give it its traffic back.
        has_lost_route = seen.state_of_proxy(replica) and not seen.is_routed(replica)
        is_finishing = has_lost_route and may_have_traffic(replica, seen)
        return bool(is_finishing) and not may_have_tasks(replica, seen)

    def running(self, service: str) -> list[Replica]:
        return [r for r in self._all if r.service == service and r.running]

    def with_traffic(self, service: str) -> list[Replica]:
        """Return the old replicas that have traffic. With no routes yet, all of them count."""
        seen = self._seen
        own = [r for r in self.running(service) if r.is_proxied]
        has_routes = any(
            r.running and seen.is_routed(r) for r in seen.replicas if r.service == service
        )
        return [r for r in own if seen.is_routed(r) or not (has_routes or r.draining)]

    def is_on_trial(self, service: str) -> bool:
        """Whether the service's old version keeps its traffic while the new one is tested."""
        if service not in self._goal.shares:
            return False
        own = self._goal.spec.services[service]
        # Workers have tasks, and replicas from before the proxy have the service's name.
        others = (r for r in self.of(service) if own.takes_tasks or not r.is_proxied)
        return any(map(self._goal.is_outdated, [*self.with_traffic(service), *others]))

    def at(self, slot: Slot) -> list[Replica]:
        return [replica for replica in self.of(slot.service) if replica.place == slot]

    def reachable(self, service: Service) -> list[Replica]:
        """Return the service's old replicas that a new client could reach, by name or by a task."""
        if self.is_on_trial(service.name):
            named = (r for r in self.of(service.name) if r.announced and not r.is_proxied)
            return [] if service.only_takes_tasks or service.is_proxied else list(named)
        own = [r for r in self.of(service.name) if self._has_name(r) or service.takes_tasks]
        return own if service.is_proxied else [*own, *self._old_proxies(service)]

    def _old_proxies(self, service: Service) -> list[Replica]:
        """Return the proxies that still have the name of a service which no longer wants one."""
        proxies = (r for r in self._all if parse_proxy_name(r.service) == ("proxy", service.name))
        return [r for r in proxies if r.alive and r.id not in self._refusals]

    def _has_name(self, replica: Replica) -> bool:
        if not replica.is_proxied:
            return replica.announced
        return self._goal.spec.services[replica.service].is_proxied and self._seen.is_routed(
            replica
        )

    def make_unreachable(self, service: Service) -> Iterator[RemoveAlias | Stop | Drain]:
        """Keep new clients from the service's old replicas, which keep serving their own."""
        for replica in self.reachable(service):
            if replica.service != service.name:
                yield from self.stops([replica])
            elif replica.is_proxied or not replica.announced or service.only_takes_tasks:
                yield from self.drain_or_stop([replica])
            elif replica.id in self._goal.unrecorded:
                yield from self.stops([replica])
            else:
                yield RemoveAlias(replica, self._goal.grace(replica))

    def stops(self, replicas: Iterable[Replica]) -> list[Stop]:
        return [Stop(r, self._goal.grace(r)) for r in replicas if r.id not in self._refusals]

    def drain_or_stop(self, replicas: Iterable[Replica]) -> Iterator[Stop | Drain]:
        """Drain the replicas that can drain, and stop the rest. None may block a new replica."""
        for replica in replicas:
            if self._seen.proxy_of(replica) and self._keeps_proxy(replica):
                is_routed = self._seen.is_routed(replica) or not self._seen.state_of_proxy(replica)
                if is_routed or self._is_draining(replica):
                    continue
            can_drain = not self._goal.undoing and may_drain(replica, self._seen, self._now)
            yield from drain_once(replica, self._seen) if can_drain else self.stops([replica])

    def _keeps_proxy(self, replica: Replica) -> bool:
        return self._goal.spec.services[replica.service].is_proxied


class Blockers:
    """Finds the old replicas that must stop before a slot's replica can start."""

    def __init__(self, goal: Goal, seen: Observation, old: Sequence[Replica]) -> None:
        self._goal, self._refusals, self._old = goal, seen.refusals, old
        self._wanted = set(goal.slots)

    def of(self, slot_state: SlotState) -> list[Replica]:
        return [
            it
            for it in self._old
            if self._is_blocking_predecessor(slot_state, it)
            or self._holds_needed_resource(slot_state, it)
        ]

    def stop_error(self, slot_state: SlotState) -> Refusal | None:
        """Return the error of a failed stop, of a blocker or of an old replica of the service."""
        if not self._refusals:
            return None
        # In an undo only blockers count. The others are removed in the cleanup afterwards.
        own = [r for r in self._old if r.service == slot_state.slot.service]
        blocking = self.of(slot_state) + ([] if self._goal.undoing else own)
        found = (self._refusals.get(replica.id) for replica in blocking)
        return next(filter(None, found), None)

    def _is_blocking_predecessor(self, slot_state: SlotState, other: Replica) -> bool:
        """Whether `other` is a predecessor, on any host, that must not run beside the new one."""
        service = slot_state.service
        if not other.alive or other.service != service.name:
            return False
        # Only a rolling update lets the old version run on in other slots, and only in wanted ones.
        awaits_its_turn = other.place in self._wanted and parallelism(self._goal.spec, service)
        if other.place != slot_state.slot and (
            awaits_its_turn or not self._goal.is_outdated(other)
        ):
            return False
        # An undo with no stored revision has only the containers' own mounts to go by.
        shared = _shared_mounts(slot_state.replica, other) and not service.shares_mounts
        return bool(shared or stop_first(self._goal.spec, service))

    def _holds_needed_resource(self, slot_state: SlotState, other: Replica) -> bool:
        """Whether `other` holds a container name, address, port or volume that the slot needs."""
        service, replica = slot_state.service, slot_state.replica
        if other.host != (replica.host if replica else self._goal.spec.host_of(slot_state.slot)):
            return False
        if other.holds_name and other.container_name == service.config.get("container_name"):
            return True
        wanted = self._goal.addresses.get(slot_state.slot, {})
        # A service's address passes to a new proxy, and back when the proxy is removed.
        names = {service.name, other.service}
        is_handover = len(names) > len(set(map(service_behind, names)))
        if (self._goal.undoing or is_handover) and wanted.items() & other.endpoints.items():
            return True
        ports = service.host_ports | (replica.host_ports if replica else frozenset())
        # Services may share a volume. But if the volume moves from one service to another, the old
        # service must stop first.
        mounts = _shared_mounts(replica, other) if other.service != service.name else []
        volume_moves = any(not self._keeps_mount(other, mount) for mount in mounts)
        return other.alive and bool(other.host_ports & ports or volume_moves)

    def _keeps_mount(self, replica: Replica, mount: Mount) -> bool:
        """Whether the replica's service still writes to the mount in the goal's revision."""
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


def _shared_mounts(replica: Replica | None, other: Replica) -> list[Mount]:
    """Return the writable mounts of `other` that `replica` also has."""
    own = replica.writable if replica and replica.host == other.host else ()
    return [mount for mount in other.writable if any(it.source == mount.source for it in own)]
