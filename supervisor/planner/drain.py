"""How a replica goes: at once, or after the work that it holds."""

from __future__ import annotations

from readyup.supervisor.model.labels import outlined
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.planner.actions import Drain, Remove
from readyup.supervisor.planner.condition import Condition, Position
from readyup.supervisor.planner.observation import Observation


def may_drain(replica: Replica, seen: Observation, now: float) -> bool:
    """Whether it may hold work that it still has time for."""
    overdue = replica.drains_until is not None and now > replica.drains_until
    possible = replica.state == "running" and seen.working.get(replica.id) is not False
    return possible and not overdue and outlined(replica).drains


def unasked(replica: Replica, seen: Observation) -> list[Drain]:
    return [] if replica.id in seen.working else [Drain(replica)]


def removal(replica: Replica, grace: float) -> Remove:
    """Nobody watches a replica that drains, so its failure is reported now."""
    if not (replica.draining and not replica.alive and (replica.oom or _crashed(replica))):
        return Remove(replica, grace)
    condition = Condition("failed", "oom" if replica.oom else "exited")
    return Remove(
        replica, grace, report=Position(outlined(replica), replica.place, replica, condition)
    )


def _crashed(replica: Replica) -> bool:
    # Higher codes are signals, and the signals are mostly ours.
    return 0 < (replica.exit_code or 0) < 128
