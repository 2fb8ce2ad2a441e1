"""What a rollout aims at, and which replica fills each of its slots."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.condition import (
    HOST_GONE,
    Condition,
    Position,
    adrift,
    assess,
    has_completed,
    spent,
    vacant,
)
from readyup.supervisor.planner.observation import Observation

HURRIED_GRACE = 1.0


@dataclass(frozen=True)
class Goal:
    spec: Spec
    # In dependency order.
    slots: tuple[Slot, ...]
    # Containers that were there before. If one of them is terminal it is replaced.
    inherited: frozenset[str] = frozenset()
    # Containers that readyup stopped, or may have, and that are wanted running.
    revive: frozenset[str] = frozenset()
    # Containers that a killed deploy may have told to stop. They run, but perhaps not for long.
    halted: frozenset[str] = frozenset()
    # Services whose inherited replicas must begin a new run.
    restart: frozenset[str] = frozenset()
    # Marks of the jobs that have completed.
    completed: frozenset[str] = frozenset()
    # Containers that are neither used nor touched.
    protected: frozenset[str] = frozenset()
    # Stopped containers that must not be started, since an undo would not stop them again.
    unusable: frozenset[str] = frozenset()
    # Containers that hold no data worth a graceful stop.
    hurried: frozenset[str] = frozenset()
    # An undo uses only the containers to revive, and goes on past failures.
    undoing: bool = False
    # Containers that an undo starts but does not wait for.
    unawaited: frozenset[str] = frozenset()

    def grace(self, replica: Replica) -> float:
        return min(replica.grace, HURRIED_GRACE) if replica.id in self.hurried else replica.grace

    def eligible(self, replica: Replica) -> bool:
        """Whether it has the wanted configuration. No other fills a slot or fails a deploy."""
        if replica.service not in self.spec.services or replica.id in self.protected:
            return False
        if self.undoing and replica.id in self.inherited:
            return replica.id in self.revive
        used = replica.id in self.inherited and replica.service in self.restart
        # A new run in an ephemeral replica's container would not be a fresh start.
        fresh_only = self.spec.services[replica.service].tasks.ephemeral
        return self.spec.wants(replica) and not (used and fresh_only)

    def owes_start(self, replica: Replica, seen: Observation) -> bool:
        if seen.starts.get(replica.id) or replica.id in seen.refusals:
            return False
        stale = replica.id in self.inherited and replica.service in self.restart
        stopped = replica.id in self.halted or (replica.id in self.revive and not replica.alive)
        return replica.state == "created" or stale or stopped


def slots_of(spec: Spec, names: Iterable[str], sizes: Mapping[str, int] = {}) -> tuple[Slot, ...]:
    """`sizes` says how many of their slots the services that scale are to fill."""
    wanted = set(names)
    services = (service for service in spec.ordered if service.name in wanted)
    return tuple(slot for s in services for slot in s.slots[: sizes.get(s.name)])


def present_sizes(spec: Spec, replicas: Iterable[Replica]) -> dict[str, int]:
    """The size of each service that scales, which is on record nowhere but in its containers."""
    scaling = {name: s.scaling for name, s in spec.services.items() if s.scaling}
    sizes = {name: bounds.min for name, bounds in scaling.items()}
    for replica in replicas:
        if replica.service in scaling and not replica.draining:
            size = max(sizes[replica.service], replica.slot)
            sizes[replica.service] = scaling[replica.service].bounded(size)
    return sizes


def with_restarts(spec: Spec, changing: Iterable[str]) -> frozenset[str]:
    """Return the services that `depends_on.restart` or a namespace ties to those that change."""
    disturbed, tied = set(changing), set[str]()
    for service in spec.ordered:
        asks = any(d.restart and d.service in disturbed for d in service.dependencies)
        # A namespace ends with the run that made it, so its guests have no choice.
        asks = asks or not disturbed.isdisjoint(service.hosts)
        # A job runs once for each revision that changes it, whatever happens around it.
        if asks and not service.is_job:
            tied.add(service.name)
            disturbed.add(service.name)
    return frozenset(tied)


def survey(goal: Goal, seen: Observation, now: float) -> list[Position]:
    filled: dict[Slot, Replica] = {}
    positions = []
    for slot in goal.slots:
        position = _position(goal, goal.spec.services[slot.service], slot, seen, filled, now)
        if position.replica:
            filled[slot] = position.replica
        positions.append(position)
    return positions


def _position(
    goal: Goal,
    service: Service,
    slot: Slot,
    seen: Observation,
    filled: dict[Slot, Replica],
    now: float,
) -> Position:
    candidates = []
    for replica in (r for r in seen.at(slot) if goal.eligible(r) and r.id not in goal.unusable):
        condition = _condition(goal, replica, seen, now)
        ours = replica.id not in goal.inherited or bool(seen.starts.get(replica.id))
        bound = ours or goal.undoing or replica.id in seen.refusals
        if bound and spent(service, replica) and not goal.owes_start(replica, seen):
            # It got far enough to take a task, and what came of that is the task's affair.
            condition = Condition("completed", detail="it has run its one task")
        if bound and condition.state == "ready" and _stranded(goal, service, replica, filled):
            condition = Condition("failed", "unhealthy", detail=HOST_GONE)
        over = condition.reason or spent(service, replica)
        if bound or not (over or _loose(goal, service, replica, filled)):
            rank = ours, replica.running, condition.good, replica.started
            candidates.append((rank, Position(service, slot, replica, condition)))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    if has_completed(service, slot, goal.completed) and service.name not in goal.restart:
        return Position(service, slot, None, Condition("completed"))
    if not service.image.id:
        gone = "its container is gone, and no revision says how to make another"
        return Position(service, slot, None, Condition("failed", "launch", detail=gone))
    return Position(service, slot, None, vacant(slot, seen))


def _loose(goal: Goal, service: Service, replica: Replica, filled: dict[Slot, Replica]) -> bool:
    """Whether it has lost its place on the network, or in another container's namespace."""
    if replica.running and not replica.announced:
        # A deploy that was killed while it announced the replica may have left it on no network.
        return True
    if not service.hosts or not all(Slot(name, 1) in goal.slots for name in service.hosts):
        return False
    if service.name in goal.restart:
        # It is about to start again, so only a replaced host matters.
        return not {r.id for r in filled.values()} >= replica.joined
    return adrift(service, replica, filled)


def _stranded(goal: Goal, service: Service, replica: Replica, filled: dict[Slot, Replica]) -> bool:
    """Whether it joined the namespace of an inherited container that has died since."""
    if goal.undoing or not all(Slot(name, 1) in goal.slots for name in service.hosts):
        return False
    hosts = (filled.get(Slot(name, 1)) for name in service.hosts)
    return any(host is None or host.id not in replica.joined for host in hosts)


def _condition(goal: Goal, replica: Replica, seen: Observation, now: float) -> Condition:
    if goal.owes_start(replica, seen):
        return Condition("starting", detail="not started yet")
    if replica.id in goal.unawaited and replica.id not in seen.refusals:
        return Condition("ready", detail="not waited for")
    condition = assess(goal.spec, replica, seen, now)
    timeout = goal.spec.timeout_for(goal.spec.services[replica.service])
    evidence = condition.evidence
    if condition.state == "unknown" and evidence and now - evidence.failing_since > timeout:
        # Not knowing replaces nothing, but a wait must end.
        return Condition("unknown", None, evidence, condition.detail, overdue=True)
    return condition
