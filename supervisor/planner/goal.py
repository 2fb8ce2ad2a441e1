"""The goal of a rollout, and the choice of the replica that fills each of its slots."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from readyup.supervisor.model.replica import Replica, SlotAddresses
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.condition import (
    NAMESPACE_OWNER_GONE,
    Condition,
    SlotState,
    assess,
    empty_slot_condition,
    has_completed,
    has_run_its_task,
    lost_namespace,
    may_have_been_stopped,
)
from readyup.supervisor.planner.observation import Observation

# The stop grace period, in seconds, of a container that has no data to save.
SHORT_GRACE = 1.0


@dataclass(frozen=True)
class Goal:
    """The desired state of a deploy or an undo, and how to treat the existing containers.

    The sets hold container ids unless their comments say otherwise.
    """

    spec: Revision
    # In dependency order.
    slots: tuple[Slot, ...]
    # Containers that existed before the rollout. If one of them is terminal, it is replaced.
    preexisting: frozenset[str] = frozenset()
    # Containers that readyup stopped, or may have stopped, and that should be running.
    to_restore: frozenset[str] = frozenset()
    # Running containers that a killed deploy may have told to stop, so they may exit soon.
    maybe_stopping: frozenset[str] = frozenset()
    # Running containers with a restart policy. If one exits because another service is down, it is
    # started again and not replaced.
    may_exit: frozenset[str] = frozenset()
    # The names of the services whose inherited replicas must be restarted.
    restart: frozenset[str] = frozenset()
    # By service, the reason why its replicas are replaced although their digest is current.
    recreate: Mapping[str, str] = field(default_factory=dict)
    # The containers of those services.
    superseded: frozenset[str] = frozenset()
    # The names of the services whose failure is only a warning.
    may_fail: frozenset[str] = frozenset()
    # The addresses that the slots had before the rollout, and those of them that should be kept.
    last_addresses: SlotAddresses = field(default_factory=dict)
    addresses: SlotAddresses = field(default_factory=dict)
    # Whether the engine lets a replica have the addresses of the one that stopped before it.
    can_reuse_addresses: bool = True
    # The `job_key` of each completed job.
    completed: frozenset[str] = frozenset()
    # Containers that the rollout must neither use nor change.
    protected: frozenset[str] = frozenset()
    # Containers of no stored revision. An undo could not give them their aliases back.
    unrecorded: frozenset[str] = frozenset()
    # Stopped containers that must not be started, since an undo would not stop them again.
    unusable: frozenset[str] = frozenset()
    # Containers that have no data to save, and so are stopped with `SHORT_GRACE`.
    short_grace: frozenset[str] = frozenset()
    # Whether this is an undo. Of the inherited containers, an undo uses only those in `to_restore`.
    # It also continues after a failure.
    undoing: bool = False
    # Containers that an undo starts but does not wait for.
    skip_wait: frozenset[str] = frozenset()
    # By service, the percentage of its traffic that goes to the new replicas while they are being
    # tested. Any other service switches to its new replicas as soon as they are ready.
    shares: Mapping[str, int] = field(default_factory=dict)
    # The names of the new proxies that would interrupt a service, and so wait for `verify` jobs.
    late_proxies: frozenset[str] = frozenset()
    # The names of the services that were stopped on purpose, and are started again.
    resumed: frozenset[str] = frozenset()

    def grace(self, replica: Replica) -> float:
        return min(replica.grace, SHORT_GRACE) if replica.id in self.short_grace else replica.grace

    def eligible(self, replica: Replica) -> bool:
        """Whether the replica may fill a slot. Only such a replica can fail a deploy."""
        if replica.service not in self.spec.services or replica.id in self.protected:
            return False
        if self.undoing and replica.id in self.preexisting:
            return replica.id in self.to_restore
        if replica.id in self.superseded:
            return False
        must_restart = replica.id in self.preexisting and replica.service in self.restart
        return self.spec.wants(replica) and not (
            must_restart and self.spec.services[replica.service].restarts_by_replacement
        )

    def is_outdated(self, replica: Replica) -> bool:
        """Whether the replica runs another version of its service than the goal's."""
        service = self.spec.services.get(replica.service)
        return replica.id in self.superseded or service is None or replica.digest != service.digest

    def needs_start(self, replica: Replica, seen: Observation) -> bool:
        """Whether this rollout still has to start or restart the replica."""
        if seen.starts.get(replica.id) or replica.id in seen.refusals:
            return False
        must_restart = replica.id in self.preexisting and replica.service in self.restart
        stopped = replica.id in self.maybe_stopping or (
            replica.id in self.to_restore and not replica.alive
        )
        has_exited = replica.id in self.may_exit and not replica.running
        return replica.state == "created" or must_restart or stopped or has_exited


def slots_of(
    spec: Revision, names: Iterable[str], sizes: Mapping[str, int] = {}
) -> tuple[Slot, ...]:
    """Return the slots of the named services, in dependency order and with `verify` jobs last.

    `sizes` gives the number of replicas for each autoscaled service. A scheduled job has none.
    """
    wanted = set(names)
    ordered = sorted(spec.ordered, key=lambda service: service.settings.verify)
    services = (
        service for service in ordered if service.name in wanted and not service.is_scheduled_job
    )
    return tuple(slot for s in services for slot in s.slots[: sizes.get(s.name)])


def present_sizes(spec: Revision, replicas: Iterable[Replica]) -> dict[str, int]:
    """Return each autoscaled service's size. It is not stored, so it is read from containers."""
    scaling = {name: s.scaling for name, s in spec.services.items() if s.scaling}
    sizes = {name: bounds.min for name, bounds in scaling.items()}
    for replica in replicas:
        if replica.service in scaling and not replica.draining:
            size = max(sizes[replica.service], replica.slot)
            sizes[replica.service] = scaling[replica.service].bounded(size)
    return sizes


def dependents_to_restart(spec: Spec, changing: Iterable[str]) -> frozenset[str]:
    """Return the services that must restart because the `changing` ones do.

    These are the direct and indirect dependents that have `depends_on.restart` or join a namespace.
    """
    affected, dependents = set(changing), set[str]()
    for service in spec.ordered:
        must_restart = any(d.restart and d.service in affected for d in service.dependencies)
        # A namespace ends when its owner stops, so the services that joined it must restart.
        must_restart = must_restart or not affected.isdisjoint(service.namespace_owners)
        # `job_runs.py` decides when a job runs again.
        if must_restart and not service.is_job:
            dependents.add(service.name)
            affected.add(service.name)
    return frozenset(dependents)


def slot_states(goal: Goal, seen: Observation, now: float) -> list[SlotState]:
    """Return the state of each of the goal's slots, in dependency order."""
    filled: dict[Slot, Replica] = {}
    slots = []
    for slot in goal.slots:
        slot_state = _fill_slot(goal, goal.spec.services[slot.service], slot, seen, filled, now)
        if slot_state.replica:
            filled[slot] = slot_state.replica
        slots.append(slot_state)
    return slots


def _fill_slot(
    goal: Goal,
    service: Service,
    slot: Slot,
    seen: Observation,
    filled: dict[Slot, Replica],
    now: float,
) -> SlotState:
    """Choose the replica that fills a slot. `filled` has the replicas of the earlier slots."""
    candidates = []
    for replica in (r for r in seen.at(slot) if goal.eligible(r) and r.id not in goal.unusable):
        condition = _assess_for_goal(goal, replica, seen, now)
        is_from_this_rollout = replica.id not in goal.preexisting or bool(
            seen.starts.get(replica.id)
        )
        # Such a replica fills the slot even if it has failed. Any other is replaced if it has.
        is_irreplaceable = is_from_this_rollout or goal.undoing or replica.id in seen.refusals
        if (
            is_irreplaceable
            and has_run_its_task(service, replica)
            and not goal.needs_start(replica, seen)
        ):
            # It started well enough to take a task. The task's result does not affect the deploy.
            condition = Condition("completed", detail="it has run its one task")
        if (
            is_irreplaceable
            and condition.state == "ready"
            and _joined_dead_owner(goal, service, replica, filled)
        ):
            condition = Condition("failed", "unhealthy", detail=NAMESPACE_OWNER_GONE)
        is_in_doubt = may_have_been_stopped(service, replica, goal.completed)
        if is_irreplaceable and is_in_doubt and condition.state == "unknown":
            condition = Condition("completed")
        has_ended = condition.reason or has_run_its_task(service, replica) or is_in_doubt
        if is_irreplaceable or not (has_ended or _is_disconnected(goal, service, replica, filled)):
            rank = is_from_this_rollout, replica.running, condition.good, replica.started
            candidates.append((rank, SlotState(service, slot, replica, condition)))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    if has_completed(service, slot, goal.completed) and service.name not in goal.restart:
        return SlotState(service, slot, None, Condition("completed"))
    if not service.image.id:
        gone = "its container is gone, and there is no revision on record to recreate it from"
        return SlotState(service, slot, None, Condition("failed", "launch", detail=gone))
    return SlotState(service, slot, None, empty_slot_condition(slot, seen))


def _is_disconnected(
    goal: Goal, service: Service, replica: Replica, filled: dict[Slot, Replica]
) -> bool:
    """Whether the replica has lost its network alias, or a namespace that it joined."""
    if replica.running and not replica.announced:
        # A deploy that was killed while adding the alias may have left it on no network.
        return True
    if not service.namespace_owners or not all(
        Slot(name, 1) in goal.slots for name in service.namespace_owners
    ):
        return False
    if service.name in goal.restart:
        # It is about to restart, so it matters only whether a namespace owner was replaced.
        return not {r.id for r in filled.values()} >= replica.joined
    return lost_namespace(service, replica, filled)


def _joined_dead_owner(
    goal: Goal, service: Service, replica: Replica, filled: dict[Slot, Replica]
) -> bool:
    """Whether the replica joined the namespace of an inherited container that has since died."""
    if goal.undoing or not all(Slot(name, 1) in goal.slots for name in service.namespace_owners):
        return False
    owners = (filled.get(Slot(name, 1)) for name in service.namespace_owners)
    return any(owner is None or owner.id not in replica.joined for owner in owners)


def _assess_for_goal(goal: Goal, replica: Replica, seen: Observation, now: float) -> Condition:
    if goal.needs_start(replica, seen):
        return Condition("starting", detail="not started yet", awaits_start=True)
    # A record of completion says nothing about a run that this rollout has started.
    completed = () if seen.starts.get(replica.id) else goal.completed
    condition = assess(goal.spec, replica, seen, now, completed)
    if replica.id in goal.skip_wait and replica.id not in seen.refusals and not condition.good:
        detail = "not waited for" if seen.starts.get(replica.id) or condition.detail else ""
        return Condition(
            "unready" if condition.reason else "starting", None, None, detail, is_skipped=True
        )
    timeout = goal.spec.timeout_for(goal.spec.services[replica.service])
    evidence = condition.evidence
    if condition.state == "unknown" and evidence and now - evidence.failing_since > timeout:
        # An unknown state is no reason to replace a replica, but the wait must time out.
        return Condition("unknown", None, evidence, condition.detail, overdue=True)
    return condition
