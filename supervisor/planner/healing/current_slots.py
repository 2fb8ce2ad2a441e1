"""Matches a running project's replicas to its slots, for `status`, waits and the daemon."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.condition import (
    NAMESPACE_OWNER_GONE,
    Condition,
    SlotState,
    assess,
    empty_slot_condition,
    has_completed,
    lost_namespace,
)
from readyup.supervisor.planner.goal import present_sizes
from readyup.supervisor.planner.healing.backoff import CRASH_LOOP_THRESHOLD
from readyup.supervisor.planner.observation import Observation


def current_slots(
    spec: Revision,
    completed: Collection[str],
    seen: Observation,
    now: float,
    sizes: Mapping[str, int] = {},
    ordered: Mapping[str, Replica] = {},
) -> list[SlotState]:
    """Return each slot of the revision with its best replica.

    `ordered` has, by id, replicas whose `started` is their rank in the order of starts that the
    caller has watched.
    """
    sizes = {**present_sizes(spec, seen.replicas), **sizes}
    filled: dict[Slot, Replica] = {}
    slots: list[SlotState] = []
    for service in (it for it in spec.ordered if not it.is_scheduled_job):
        for slot in service.slots[: sizes.get(service.name)]:
            candidates = [
                SlotState(service, slot, replica, assess(spec, replica, seen, now, completed))
                for replica in seen.at(slot)
                if spec.wants(replica)
            ]
            done = has_completed(service, slot, completed)
            empty_condition = (
                Condition("completed") if done else _assess_empty_slot(spec, slot, seen)
            )
            empty = SlotState(service, slot, None, empty_condition)
            slot_state = max(candidates, key=_preference, default=empty)
            if replica := slot_state.replica:
                filled[slot] = ordered.get(replica.id, replica)
                if replica.running and lost_namespace_owner(slot_state, slots, filled):
                    slot_state = as_failed(slot_state, NAMESPACE_OWNER_GONE)
            slots.append(slot_state)
    return slots


def _assess_empty_slot(spec: Revision, slot: Slot, seen: Observation) -> Condition:
    error = seen.unreachable_hosts.get(spec.host_of(slot))
    return empty_slot_condition(slot, seen) if error is None else Condition("unknown", detail=error)


def _preference(slot_state: SlotState) -> tuple[bool, bool, float]:
    """Rank a slot's replicas: prefer one that is not terminal, then running, then the oldest."""
    replica = slot_state.replica
    assert replica is not None
    return not slot_state.condition.reason, replica.running, -replica.started


def lost_namespace_owner(
    slot_state: SlotState, others: list[SlotState], filled: dict[Slot, Replica]
) -> bool:
    """Whether the replica has certainly lost a namespace that it joined."""
    service, replica = slot_state.service, filled.get(slot_state.slot)
    if replica is None or not lost_namespace(service, replica, filled):
        return False
    owners = [it for it in others if it.slot.service in service.namespace_owners]
    return not any(map(is_unknown, [slot_state, *owners]))


def is_unknown(slot_state: SlotState) -> bool:
    return slot_state.condition.state == "unknown"


def as_failed(slot_state: SlotState, detail: str) -> SlotState:
    return replace(slot_state, condition=Condition("failed", "unhealthy", detail=detail))


def is_never_replaced(slot_state: SlotState) -> bool:
    """Whether the daemon never replaces the replica: completed, a job, or `restart: no`."""
    service = slot_state.service
    return slot_state.condition.state == "completed" or service.is_job or service.restart == "no"


def stays_failed(
    slot_state: SlotState, has_daemon: Callable[[], bool], *, self_healing: bool
) -> bool:
    """Whether nothing will replace a failed replica, so that waiting for it is pointless."""
    if not self_healing:
        return is_never_replaced(slot_state) or not has_daemon()
    replica = slot_state.replica
    if replica is None or slot_state.service.is_job or slot_state.condition.reason == "launch":
        return True
    # The platform restarts a replica that exits. Only the daemon replaces one that fails a probe.
    return not has_daemon() if replica.running else replica.restarts + 1 >= CRASH_LOOP_THRESHOLD
