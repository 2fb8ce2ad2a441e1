"""Decides what the daemon does on a cluster, beyond what the controllers do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.actions import Remove, Resize
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.healing.backoff import Backoff, RestartState


def replacements(
    slots: Sequence[SlotState], restarts: Mapping[Slot, RestartState], now: float
) -> list[Remove]:
    """Remove each running pod whose failure has been reported and whose back-off is over."""
    actions = []
    for it in slots:
        state, replica = restarts.get(it.slot), it.replica
        has_failed = replica and replica.running and it.condition.reason
        if (
            state
            and replica
            and has_failed
            and state.to_remove == replica.id
            and now >= state.retry_at
        ):
            actions.append(Remove(replica, replica.grace))
    return actions


def resizes(present: Mapping[str, int], wanted: Mapping[str, int]) -> list[Resize]:
    return [Resize(name, size) for name, size in wanted.items() if size != present.get(name)]


def recovered(
    slots: Sequence[SlotState], restarts: Mapping[Slot, RestartState], backoff: Backoff, now: float
) -> list[Slot]:
    """Return the slots that had failed, and have since been ready for long enough."""

    def is_stable(it: SlotState) -> bool:
        state, evidence = restarts.get(it.slot), it.condition.evidence
        if not (state and (state.failures or state.crash_loop_length) and it.condition.good):
            return False
        return bool(evidence and now - (evidence.ready_at or now) >= backoff.stable)

    return [it.slot for it in slots if is_stable(it)]
