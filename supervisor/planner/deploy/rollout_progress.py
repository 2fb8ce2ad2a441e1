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
from readyup.supervisor.planner.deploy.old_replicas import OldReplicas, stop_first
from readyup.supervisor.planner.deploy.retries import (
    ON_TRIAL,
    Retries,
    awaiting_retry,
    is_on_trial,
    retry_at,
)
from readyup.supervisor.planner.deploy.stopping import needs_through_jobs
from readyup.supervisor.planner.goal import Goal, slot_states
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.routes import is_starting, proxy_groups
from readyup.supervisor.util.durations import format_duration


class RolloutProgress:
    """The stage and the condition of every slot of a rollout, at one moment."""

    def __init__(self, goal: Goal, seen: Observation, now: float) -> None:
        self._goal, self._seen, self._now = goal, seen, now
        assessed = slot_states(goal, seen, now)
        self._retries = Retries(goal.spec, assessed, seen, now)
        self.old_replicas = OldReplicas(goal, seen, assessed, now)
        self.proxy_groups = proxy_groups(assessed, seen)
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
        """Whether the slot is ready or completed, or has failed without ending the rollout."""
        has_failed = bool(slot_state.condition.reason)
        return slot_state.condition.good or (has_failed and not self.is_fatal(slot_state))

    def is_fatal(self, slot_state: SlotState) -> bool:
        """Whether the slot has failed, and that ends the rollout."""
        goal, slot = self._goal, slot_state.slot
        is_unreachable = goal.spec.host_of(slot) in self._seen.unreachable_hosts
        may_fail = goal.undoing or (slot.service in goal.may_fail and not is_unreachable)
        return bool(slot_state.condition.reason) and not may_fail

    def is_monitored(self, slot_state: SlotState) -> bool:
        """Whether a replica that replaces another is ready, but not yet for all of `monitor`."""
        replica, evidence = slot_state.replica, slot_state.condition.evidence
        if self._goal.undoing or replica is None or slot_state.condition.state != "ready":
            return False
        ready_for = self._now - evidence.ready_at if evidence and evidence.ready_at else 0
        if ready_for >= slot_state.service.monitor:
            return False
        return replica.id not in self._goal.preexisting and self.had_replica(slot_state)

    def had_replica(self, slot_state: SlotState) -> bool:
        """Whether the slot had a replica before this rollout."""
        return any(r.id in self._goal.preexisting for r in self._seen.at(slot_state.slot))

    def is_backing_off(self, replica: Replica) -> bool:
        """Whether the replica has exited under its restart policy, too recently to be started."""
        record = self._seen.exits.get(replica.id)
        return bool(record and self._now < retry_at(record, self._seen.starts.get(replica.id, 1)))

    def is_serving(self, slot_state: SlotState) -> bool:
        """Whether the slot is settled, and its replica does not still need its alias."""
        replica = slot_state.replica
        if replica and replica.is_proxied and replica.running and slot_state.condition.good:
            return self._is_routed(replica)
        # Without a stored revision there is no image id, and its aliases are not known.
        needs_alias = (
            replica and replica.running and not replica.announced and slot_state.service.image.id
        )
        return self.is_settled(slot_state) and not (needs_alias and slot_state.condition.good)

    def _is_routed(self, replica: Replica) -> bool:
        """While the old replicas keep their traffic, only a preview leads to the new ones."""
        is_on_trial = self.old_replicas.is_on_trial(replica.service)
        # A preview is set once, when all the replicas are ready.
        has_preview = not is_starting(self.services[replica.service])
        return all(
            group.routes_to(replica)
            for group in self.proxy_groups
            if group.name.service == replica.service
            if (has_preview if group.name.kind == "preview" else not is_on_trial)
        )

    def system_is_ready(self, service: Service) -> bool:
        """Whether the service is a system service, or all system services are ready.

        They start first, because the store must confirm that old status keys are gone.
        """
        system = (it for name in SYSTEM_SERVICES for it in self.services.get(name, []))
        return is_system(service.name) or all(map(self.is_settled, system))

    def waits_for(self, slot_state: SlotState) -> list[str]:
        """Return the dependencies that keep the slot's replica from starting."""
        # A replica that exited because a dependency was not ready would only exit again.
        require_ready = slot_state.slot in self._retrying and slot_state.service.has_restart_policy
        return [
            d.service
            for d in self._dependencies_of(slot_state.service)
            if not self._is_met(d, require_ready)
        ]

    def has_waiting_dependents(self, service: Service) -> bool:
        """Whether a service that depends on this one has yet to start."""
        return any(
            dependency.service == service.name and any(map(self.is_unstarted, slots))
            for slots in self.services.values()
            for dependency in self._all_dependencies_of(slots[0].service)
        )

    def _all_dependencies_of(self, service: Service) -> list[Dependency]:
        """A `verify` job depends on every service that is not one."""
        if self._goal.resumed and not service.settings.verify:
            # A completed job does not run again, so it holds nothing back until its own are ready.
            return needs_through_jobs(self._goal.spec, service)
        if not service.settings.verify:
            return service.dependencies
        others = (it for it in self._rank if not self._goal.spec.services[it].settings.verify)
        return [*service.dependencies, *(Dependency(it, "service_healthy", False) for it in others)]

    def _dependencies_of(self, service: Service) -> list[Dependency]:
        # Only dependencies that come earlier in the order, so that a cycle cannot stall a rollout.
        own = self._rank[service.name]
        every = {d.service: d for d in self._all_dependencies_of(service)}.values()
        return [d for d in every if self._rank.get(d.service, own) < own]

    def _is_met(self, dependency: Dependency, require_ready: bool) -> bool:
        # A dependent must neither be answered by the old version, nor cache its address.
        if self.old_replicas.reachable(self._goal.spec.services[dependency.service]):
            return False
        running_is_enough = dependency.condition == "service_started" and not require_ready
        slots = self.services[dependency.service]
        return all(
            self.is_serving(it) or (running_is_enough and self._is_reachable(it)) for it in slots
        )

    def _is_reachable(self, slot_state: SlotState) -> bool:
        replica = slot_state.replica
        running = replica is not None and replica.running and replica.announced
        # A proxy routes only to replicas that are ready.
        return running and not (slot_state.service.is_proxied or self.is_unstarted(slot_state))

    def _adjust_condition(self, slot_state: SlotState) -> SlotState:
        """Adjust a slot's condition for failed stops, retries, timeouts and dependencies."""
        condition, replica = slot_state.condition, slot_state.replica
        if not condition.reason and (obstacle := self._find_obstacle(slot_state)):
            condition = Condition("failed", "launch", detail=obstacle)
        elif replica and self._may_retry(slot_state, replica):
            self._retrying.add(slot_state.slot)
            record = self._seen.exits.get(replica.id)
            why = record.cause if record and record.run == replica.run else condition.detail
            condition = awaiting_retry(why)
        elif condition.overdue:
            condition = replace(condition, state="failed", reason="timeout")
        elif replica and condition.reason:
            condition = self._with_circumstances(condition, replica)
        elif replica and condition.state == "ready" and is_on_trial(replica, self._seen, self._now):
            condition = ON_TRIAL
        elif self.is_monitored(slot_state):
            monitor = format_duration(slot_state.service.monitor)
            condition = replace(condition, detail=f"it is monitored for {monitor}")
        elif not condition.reason and self.is_unstarted(slot_state):
            awaited = ", ".join(self.waits_for(slot_state))
            detail = f"waiting for {awaited}" if awaited else condition.detail
            condition = replace(condition, detail=detail)
        return replace(slot_state, condition=condition)

    def _find_obstacle(self, slot_state: SlotState) -> str | None:
        """Return the reason why the slot can never get a running replica, if there is one."""
        if refusal := self.old_replicas.blockers.stop_error(slot_state):
            return f"the old replica could not be stopped: {refusal.message}"
        if slot_state.replica or slot_state.condition.good:
            return None
        for name in slot_state.service.namespace_and_volume_owners:
            if slots := self.services.get(name):
                is_missing = slots[0].replica is None and self.is_settled(slots[0])
            else:
                is_missing = name not in self._rank and not self._seen.at(Slot(name, 1))
            if is_missing:
                return f"it uses the volumes or namespace of {name}, which has no container"
        return None

    def _may_retry(self, slot_state: SlotState, replica: Replica) -> bool:
        """Whether a failed replica has `start_retries` left, or its restart policy applies."""
        if slot_state.condition.reason in (None, "launch", "timeout"):
            return False
        has_retries = (
            max(self._seen.starts.get(replica.id, 0), 1) <= slot_state.service.start_retries
        )
        return has_retries or slot_state.slot in self._retries.allowed

    def _with_circumstances(self, condition: Condition, replica: Replica) -> Condition:
        """Add to a failure what only the rollout knows about it."""
        old = (r for r in self.old_replicas.of(replica.service) if self._goal.is_outdated(r))
        service = self._goal.spec.services[replica.service]
        overlapped = any(old) and not (self._goal.undoing or stop_first(self._goal.spec, service))
        # Behind a proxy the old replica cannot answer for the new one, and stop-first is no remedy.
        overlapped = overlapped and not service.is_proxied
        attempts = max(self._seen.starts.get(replica.id, 0), 1)
        return replace(condition, attempts=attempts, overlapped=overlapped)
