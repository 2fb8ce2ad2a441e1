"""Computes how far each slot of a rollout has come, and what it is waiting for.

A slot goes through three stages. It is unstarted until its replica's run begins, settled once that
run is ready, and serving once the service's name resolves to the replica.
"""

from __future__ import annotations

from dataclasses import replace

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Dependency, Service, Slot
from readyup.supervisor.model.system import SYSTEM_SERVICES, is_system
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.goal import Goal, slot_states
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.old_replicas import OldReplicas


class RolloutProgress:
    """The stage and the condition of every slot of a rollout, at one moment."""

    def __init__(self, goal: Goal, seen: Observation, now: float) -> None:
        self._goal, self._seen = goal, seen
        assessed = slot_states(goal, seen, now)
        self.old_replicas = OldReplicas(goal, seen, assessed, now)
        self._rank = {slot.service: index for index, slot in enumerate(goal.slots)}
        # Slots whose replica has failed and will be started again.
        self._retrying: set[Slot] = set()
        # Filled in dependency order, because a slot's condition depends on its dependencies'.
        self.services: dict[str, list[SlotState]] = {}
        for slot_state in assessed:
            self.services.setdefault(slot_state.slot.service, []).append(
                self._adjust_condition(slot_state)
            )
        self.slots = [it for slots in self.services.values() for it in slots]
        self.all_ready = all(map(self.is_settled, self.slots))

    def is_unstarted(self, slot_state: SlotState) -> bool:
        if slot_state.replica is None:
            return not self.is_settled(slot_state)
        needs_start = self._goal.needs_start(slot_state.replica, self._seen)
        return (needs_start or slot_state.slot in self._retrying) and not self.is_settled(
            slot_state
        )

    def is_settled(self, slot_state: SlotState) -> bool:
        """Whether the slot is ready or completed. In an undo, a failed slot also counts."""
        return slot_state.condition.good or (
            self._goal.undoing and bool(slot_state.condition.reason)
        )

    def is_serving(self, slot_state: SlotState) -> bool:
        """Whether the slot is settled, and its replica does not still need its alias."""
        replica = slot_state.replica
        # Without a stored revision there is no image id, and its aliases are not known.
        needs_alias = (
            replica and replica.running and not replica.announced and slot_state.service.image.id
        )
        return self.is_settled(slot_state) and not (needs_alias and slot_state.condition.good)

    def system_is_ready(self, service: Service) -> bool:
        """Whether the service is a system service, or all system services are ready.

        They start first, because the store must confirm that old status keys are gone.
        """
        system = (it for name in SYSTEM_SERVICES for it in self.services.get(name, []))
        return is_system(service.name) or all(map(self.is_settled, system))

    def waits_for(self, slot_state: SlotState) -> list[str]:
        """Return the dependencies that keep the slot's replica from starting."""
        # A replica that exited because a dependency was not ready would only exit again.
        require_ready = slot_state.slot in self._retrying and _has_restart_policy(
            slot_state.service
        )
        return [
            d.service
            for d in self._dependencies_of(slot_state.service)
            if not self._is_met(d, require_ready)
        ]

    def pending_dependencies_on(self, service: Service) -> list[Dependency]:
        """Return the dependencies on this service of the services that have not started yet."""
        return [
            dependency
            for slots in self.services.values()
            for dependency in slots[0].service.dependencies
            if dependency.service == service.name and any(map(self.is_unstarted, slots))
        ]

    def _dependencies_of(self, service: Service) -> list[Dependency]:
        # Only dependencies that come earlier in the order, so that a cycle cannot stall a rollout.
        own = self._rank[service.name]
        return [d for d in service.dependencies if self._rank.get(d.service, own) < own]

    def _is_met(self, dependency: Dependency, require_ready: bool) -> bool:
        # A dependent that caches addresses must not resolve one that is about to disappear.
        if dependency.restart and self.old_replicas.of(dependency.service):
            return False
        running_is_enough = dependency.condition == "service_started" and not require_ready
        slots = self.services[dependency.service]
        return all(
            self.is_serving(it) or (running_is_enough and self._is_reachable(it)) for it in slots
        )

    def _is_reachable(self, slot_state: SlotState) -> bool:
        replica = slot_state.replica
        running = replica is not None and replica.running and replica.announced
        return running and not self.is_unstarted(slot_state)

    def _adjust_condition(self, slot_state: SlotState) -> SlotState:
        """Adjust a slot's condition for failed stops, retries, timeouts and dependencies."""
        condition = slot_state.condition
        if not condition.reason and (refusal := self.old_replicas.stop_error(slot_state)):
            detail = f"its predecessor could not be stopped: {refusal.message}"
            condition = Condition("failed", "launch", detail=detail)
        elif slot_state.replica and self._may_retry(slot_state, slot_state.replica):
            self._retrying.add(slot_state.slot)
            condition = Condition("starting", detail=f"{condition.detail}; it gets another try")
        elif condition.overdue:
            condition = replace(condition, state="failed", reason="timeout")
        elif not condition.reason and self.is_unstarted(slot_state):
            awaited = ", ".join(self.waits_for(slot_state))
            detail = f"waiting for {awaited}" if awaited else condition.detail
            condition = replace(condition, detail=detail)
        return replace(slot_state, condition=condition)

    def _may_retry(self, slot_state: SlotState, replica: Replica) -> bool:
        """Whether a failed replica has `start_retries` left, or started before a dependency."""
        service, condition = slot_state.service, slot_state.condition
        starts = self._seen.starts.get(replica.id, 0)
        if condition.reason in (None, "launch", "timeout"):
            return False
        if max(starts, 1) <= service.start_retries:
            return True
        was_ready = condition.evidence is not None and condition.evidence.ready_at is not None
        if not starts or replica.running or was_ready or not _has_restart_policy(service):
            return False
        needed = (it for d in self._dependencies_of(service) for it in self.services[d.service])
        return any(self._became_ready_later(dependency, replica) for dependency in needed)

    def _became_ready_later(self, dependency: SlotState, replica: Replica) -> bool:
        """Whether the dependency was not ready yet when the replica's run began."""
        if not self.is_settled(dependency):
            return True
        # A dependency that this command did not start was ready all along, regardless of when we
        # first probed it.
        new = dependency.replica and self._seen.starts.get(dependency.replica.id)
        evidence = dependency.condition.evidence
        return bool(new and evidence and (evidence.ready_at or 0) > replica.started)


def _has_restart_policy(service: Service) -> bool:
    return service.restart not in (None, "no")
