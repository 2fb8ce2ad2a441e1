"""Finds the failures that the daemon has yet to report, and counts each once against its slot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.condition import (
    SlotState,
    has_run_its_task,
)
from readyup.supervisor.planner.healing.backoff import CRASH_LOOP_THRESHOLD, Backoff, RestartState
from readyup.supervisor.planner.healing.current_slots import (
    is_never_replaced,
    is_unknown,
)
from readyup.supervisor.planner.observation import Observation


@dataclass(frozen=True)
class UnreportedFailure:
    """A failure that has not been reported yet. No action is planned for its slot until it is."""

    slot_state: SlotState
    # Identifies the failure, so that it is counted only once.
    failure_id: str
    # The engine has already restarted the container.
    already_restarted: bool = False
    # The time that it had to start, if that was not the service's own timeout.
    timeout: float | None = None


def find_unreported_failure(
    slot_state: SlotState, restart_state: RestartState, seen: Observation, runs: Mapping[str, str]
) -> UnreportedFailure | None:
    """Return the slot's failure, if it has one that has not been counted yet."""
    replica = slot_state.replica
    if replica is None:
        refusal = None if is_unknown(slot_state) else seen.refusals.get(slot_state.slot)
        unreported = UnreportedFailure(slot_state, f"refused:{refusal.at}") if refusal else None
    elif replica.id == restart_state.to_remove:
        return None
    elif slot_state.condition.reason:
        unreported = UnreportedFailure(slot_state, f"{replica.id}:{replica.run}")
    elif replica.running and replica.restarts and runs.get(replica.id) not in (None, replica.run):
        # A manual restart resets the engine's restart count to 0, and is not a failure.
        unreported = UnreportedFailure(
            slot_state, f"{replica.id}:{runs[replica.id]}", already_restarted=True
        )
    else:
        return None
    return unreported if unreported and unreported.failure_id != restart_state.failure_id else None


def with_timeout(
    unreported: UnreportedFailure, spec: Revision, restart_state: RestartState
) -> UnreportedFailure:
    """Return the failure with the longer timeout that its slot had, if it had one."""
    if not restart_state.start_timeouts:
        return unreported
    timeout = restart_state.start_timeout(spec.timeout_for(unreported.slot_state.service))
    return replace(unreported, timeout=timeout)


def with_failure(
    restart_state: RestartState,
    unreported: UnreportedFailure,
    cause: str,
    now: float,
    backoff: Backoff,
    jitter: float,
) -> RestartState:
    """Return the slot's restart state with this failure added."""
    slot_state, replica = unreported.slot_state, unreported.slot_state.replica
    restart_state = replace(
        restart_state, failure_id=unreported.failure_id, cause=cause, total=restart_state.total + 1
    )
    if is_never_replaced(slot_state) or has_run_its_task(slot_state.service, replica):
        return restart_state
    failures = restart_state.failures + 1
    looping = failures >= CRASH_LOOP_THRESHOLD
    # The engine will not restart a running replica, and must not restart one in a crash loop.
    must_remove = (
        replica
        and not unreported.already_restarted
        and (replica.running or (replica.alive and looping))
    )
    reason = slot_state.condition.reason if must_remove else None
    return replace(
        restart_state,
        failures=failures,
        start_timeouts=restart_state.start_timeouts + (reason == "timeout"),
        was_unresponsive=restart_state.was_unresponsive or reason in ("timeout", "unhealthy"),
        retry_at=now + backoff.delay(failures, jitter),
        to_remove=replica.id if replica and must_remove else "",
        crash_loop_length=failures if looping else restart_state.crash_loop_length,
    )
