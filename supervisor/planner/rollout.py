"""Plans a deploy, or its undo, up to the moment when every desired replica is ready.

It never removes a container. Old containers are at most stopped, so an undo only has to start them
again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.actions import AddAlias, Create, SlotAction, Start, runnable
from readyup.supervisor.planner.condition import SlotState, anchor_ids, assess
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.old_replicas import stop_first
from readyup.supervisor.planner.rollout_progress import RolloutProgress


@dataclass(frozen=True)
class Plan:
    """The result of one round of a rollout: the slots' states, and what to do next."""

    slots: list[SlotState]
    actions: list[SlotAction]
    # The slots to report as failed. Except in an undo, any failure ends the rollout.
    failures: list[SlotState]
    done: bool


def plan(goal: Goal, seen: Observation, now: float) -> Plan:
    """Plan the next actions towards the goal."""
    progress = RolloutProgress(goal, seen, now)
    failures = [it for it in progress.slots if it.condition.reason and it.slot not in seen.busy]
    if failures and not goal.undoing:
        return Plan(progress.slots, [], _failures_to_report(failures, progress), done=False)
    planner = _SlotPlanner(goal, seen, now, progress)
    actions = [action for own in progress.services.values() for action in planner.advance(own)]
    done = progress.all_ready and not actions and not seen.busy
    return Plan(progress.slots, runnable(actions, seen.busy), failures, done)


def _failures_to_report(failed: list[SlotState], progress: RolloutProgress) -> list[SlotState]:
    """Return the slots to report. Timeouts are reported only if nothing else has failed."""
    if terminal := [it for it in failed if it.condition.reason != "timeout"]:
        return terminal
    # After a timeout, any replica that is not ready may be the one that blocks the others.
    return failed + [
        replace(it, condition=replace(it.condition, reason="timeout"))
        for it in progress.slots
        if it.replica and it.replica.running and not progress.is_unstarted(it)
        if not it.condition.good and not it.condition.reason
    ]


class _SlotPlanner:
    """Plans each slot's next step: create its replica, start it, or switch traffic to it."""

    def __init__(
        self, goal: Goal, seen: Observation, now: float, progress: RolloutProgress
    ) -> None:
        self.goal, self.seen, self.now = goal, seen, now
        self.progress, self.old_replicas = progress, progress.old_replicas

    def advance(self, slots: list[SlotState]) -> Iterator[SlotAction]:
        """Yield the next actions for the slots of one service."""
        service, progress = slots[0].service, self.progress
        unfinished = [it.slot for it in slots if not self._is_updated(it)]
        batch = set(unfinished[: service.parallelism or None])
        for slot_state in slots:
            replica = slot_state.replica
            if progress.is_unstarted(slot_state):
                if replica is None:
                    yield from self._create(slot_state)
                elif slot_state.slot in batch or not self._had_replica(slot_state):
                    yield from self._start(slot_state, replica)
            elif replica and slot_state.condition.good:
                yield from self._switch_traffic(slot_state, replica, slots)
        # A dependent that caches addresses starts only once the old replicas have stopped.
        old = self.old_replicas.of(service.name)
        replaced = old and all(map(progress.is_serving, slots))
        if replaced and any(
            dependency.restart for dependency in progress.pending_dependencies_on(service)
        ):
            yield from self.old_replicas.drain_or_stop(old)

    def _is_updated(self, slot_state: SlotState) -> bool:
        """Whether a rolling update is done with the slot. In an undo, a failed slot counts."""
        has_no_old_replica = not self.old_replicas.at(slot_state.slot)
        return self.progress.is_serving(slot_state) and (
            has_no_old_replica or not slot_state.condition.good
        )

    def _had_replica(self, slot_state: SlotState) -> bool:
        """Whether the slot had a replica before, and so waits its turn in a rolling update."""
        return any(r.id in self.goal.preexisting for r in self.seen.at(slot_state.slot))

    def _create(self, slot_state: SlotState) -> Iterator[SlotAction]:
        anchors = self._anchors(slot_state.service)
        if anchors is not None and self.progress.system_is_ready(slot_state.service):
            yield Create(slot_state.slot, anchors, self._find_failed_replica(slot_state))

    def _anchors(self, service: Service) -> dict[str, str] | None:
        if not service.namespace_and_volume_owners:
            return {}
        protected = {r.place: r for r in self.seen.replicas if r.id in self.goal.protected}
        filled = {it.slot: it.replica for it in self.progress.slots if it.replica}
        return anchor_ids(service, protected | filled)

    def _find_failed_replica(self, slot_state: SlotState) -> SlotState | None:
        for replica in filter(self.goal.eligible, self.seen.at(slot_state.slot)):
            condition = assess(self.goal.spec, replica, self.seen, self.now)
            if condition.reason:
                return replace(slot_state, replica=replica, condition=condition)
        return None

    def _start(self, slot_state: SlotState, replica: Replica) -> Iterator[SlotAction]:
        spec, service = self.goal.spec, slot_state.service
        if self.progress.waits_for(slot_state) or not self.progress.system_is_ready(service):
            return
        if blockers := self.old_replicas.blockers(slot_state):
            yield from self.old_replicas.stops(blockers)
            return
        # While an old version serves, clients must not reach a new replica that is not ready.
        old = any(r.running and not spec.wants(r) for r in self.old_replicas.of(service.name))
        yield Start(replica, announced=not old or bool(stop_first(spec, service)))

    def _switch_traffic(
        self, slot_state: SlotState, replica: Replica, service_slots: list[SlotState]
    ) -> Iterator[SlotAction]:
        """Add a ready replica's alias, and then retire its predecessor in a rolling update.

        The alias is added as late as possible, so that clients never reach a replica of an update
        that then fails.
        """
        service, progress = slot_state.service, self.progress
        if progress.is_serving(slot_state):
            if service.parallelism:
                yield from self.old_replicas.drain_or_stop(self.old_replicas.at(slot_state.slot))
            return
        dependent_waits = all(
            map(progress.is_settled, service_slots)
        ) and progress.pending_dependencies_on(service)
        if progress.all_ready or service.parallelism or dependent_waits:
            yield AddAlias(replica)
