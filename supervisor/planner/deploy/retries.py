"""Decides whether a deploy starts a replica again that has exited under a restart policy.

Under Compose, many services exit and are restarted until another service is up. A deploy does that
too, as long as waiting could help.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.observation import ExitRecord, Observation

_FIRST_PAUSE, _MAX_PAUSE = 0.5, 4.0
# Nothing shows when a service with no probe has finished starting, so it is given this long.
_UNVERIFIED_START = 30.0
# The time that a service which is itself retried needs to notice that another one is ready.
_CHAIN_ALLOWANCE = 10.0
# The longest that a new run must last to count as ready: after runs that were never ready, and
# after one that was.
_MAX_TRIAL, _MAX_TRIAL_AFTER_READY = 5.0, 30.0
_MIN_TRIAL = 3.0

ON_TRIAL = Condition("starting", detail="restarted; waiting to see that it stays up")


def awaiting_retry(cause: str) -> Condition:
    """Return the condition of a replica that has failed, and is started again."""
    return Condition("starting", detail=f"{cause.rstrip('.')}; retrying")


def has_exited_under_policy(service: Service, condition: Condition) -> bool:
    """Whether the run has ended in a way that the service's restart policy covers."""
    return service.has_restart_policy and condition.reason in ("exited", "reported")


def retry_at(record: ExitRecord, starts: int) -> float:
    """Return when the back-off after the last of `starts` runs ends."""
    return record.at + min(_FIRST_PAUSE * 2.0 ** min(starts - 1, 8), _MAX_PAUSE)


def is_on_trial(replica: Replica, seen: Observation, now: float) -> bool:
    """Whether the replica has exited before, and its present run has not outlasted those runs.

    Such a run is not ready, whatever its probes say, because it may be part of a crash loop.
    """
    record = seen.exits.get(replica.id)
    if record is None or (replica.exit_code == 0 and replica.run != record.run):
        return False
    limit = _MAX_TRIAL_AFTER_READY if record.was_ready else _MAX_TRIAL
    has_lasted = now - replica.started >= min(max(1.5 * record.longest + 0.5, _MIN_TRIAL), limit)
    return not (has_lasted and replica.running and replica.run != record.run)


class Retries:
    """Judges exits by their cause and by the progress of the rollout's other slots."""

    def __init__(
        self, spec: Revision, slots: Sequence[SlotState], seen: Observation, now: float
    ) -> None:
        """`slots` are in dependency order."""
        self._spec, self._slots, self._seen = spec, slots, seen
        self._failing = {
            it.slot.service for it in slots if it.replica and is_on_trial(it.replica, seen, now)
        }
        # The slots whose replica is started again. A dependency is judged before its dependents.
        self.allowed: set[Slot] = set()
        for slot_state in slots:
            if self._allows(slot_state):
                self.allowed.add(slot_state.slot)

    def _allows(self, slot_state: SlotState) -> bool:
        """Whether the slot's replica has exited, and should be started again."""
        service, replica = slot_state.service, slot_state.replica
        record = self._seen.exits.get(replica.id) if replica else None
        if replica is None or record is None or record.run != replica.run:
            return False
        if not has_exited_under_policy(service, slot_state.condition):
            return False
        starts = self._seen.starts.get(replica.id, 0)
        is_over_limit = 0 < service.max_restarts < starts
        is_declined = replica.exit_code == 0 and service.restart == "on-failure"
        if is_over_limit or is_declined or (service.monitor and record.was_ready):
            return False
        if record.kind == "permanent":
            return False
        if "start_retries" in service.settings.written:
            # The file has set its own limit, to which only a start before a dependency is added.
            needed = {d.service for d in service.dependencies}
            dependencies = (it for it in self._slots if it.slot.service in needed)
            return any(replica.started < self._ready_at(it, 0) for it in dependencies)
        timeout = self._spec.timeout_for(service)
        if record.kind == "transient":
            return (
                record.at < max(record.first_started, self._others_ready_at(service, 0)) + timeout
            )
        others_ready_at = self._others_ready_at(service, min(_UNVERIFIED_START, timeout))
        is_in_chain = bool(self._failing - self._spec.with_dependents([service.name]))
        return replica.started < others_ready_at + (_CHAIN_ALLOWANCE if is_in_chain else 0)

    def _others_ready_at(self, service: Service, unverified_start: float) -> float:
        """Return when the last service that this one might need became ready.

        That is infinity while one is still starting. Services that wait for this one do not count.
        Nor do those that keep exiting, unless it depends on them: they may be failing for lack of
        this one. A proxy may be waiting for its service, and so counts only if that does.
        """
        needed = self._spec.with_dependencies([service.name]) - {service.name}
        excluded = self._spec.with_dependents({service.name, *self._failing}) - needed
        return max(
            (
                self._ready_at(it, unverified_start)
                for it in self._slots
                if service_behind(it.slot.service) not in excluded
            ),
            default=-math.inf,
        )

    def _ready_at(self, other: SlotState, unverified_start: float) -> float:
        replica, condition = other.replica, other.condition
        if not condition.good:
            has_failed = condition.reason and other.slot not in self.allowed
            return -math.inf if has_failed else math.inf
        # A service that this command did not start was ready all along, regardless of when it was
        # first probed.
        if replica is None or not self._seen.starts.get(replica.id):
            return -math.inf
        if condition.state == "completed" or condition.evidence is None:
            return replica.ended
        ready_at = condition.evidence.ready_at or replica.started
        return max(
            ready_at, replica.started + (unverified_start if other.service.unverified else 0)
        )
