"""Decides whether a replica is removed at once, or first drains to finish its work."""

from __future__ import annotations

from readyup.supervisor.model.labels import service_from_label
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.planner.actions import Drain, Remove
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.observation import Observation


def may_drain(replica: Replica, seen: Observation, now: float) -> bool:
    """Whether the replica may still have work, and its drain deadline has not passed."""
    overdue = replica.drains_until is not None and now > replica.drains_until
    possible = replica.state == "running" and seen.working.get(replica.id) is not False
    return possible and not overdue and service_from_label(replica).drains


def drain_once(replica: Replica, seen: Observation) -> list[Drain]:
    """Return a `Drain` action, unless the replica has already been told to drain."""
    return [] if replica.id in seen.working else [Drain(replica)]


def remove_action(replica: Replica, grace: float) -> Remove:
    """Return the action that removes a replica.

    A draining replica is not monitored, so if it has crashed, the action reports that failure.
    """
    if not (replica.draining and not replica.alive and (replica.oom or _crashed(replica))):
        return Remove(replica, grace)
    condition = Condition("failed", "oom" if replica.oom else "exited")
    return Remove(
        replica,
        grace,
        report=SlotState(service_from_label(replica), replica.place, replica, condition),
    )


def _crashed(replica: Replica) -> bool:
    # Higher codes mean that a signal killed it, and usually readyup sent that signal.
    return 0 < (replica.exit_code or 0) < 128
