"""Plans a deploy, or its undo, up to the moment when every desired replica is ready.

It never removes a container. Old containers are at most stopped, so an undo only has to start them
again.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.actions import AddAlias, Create, SlotAction, Start, Stop, runnable
from readyup.supervisor.planner.condition import SlotState, anchor_ids, assess
from readyup.supervisor.planner.deploy.addresses import in_address_order
from readyup.supervisor.planner.deploy.old_replicas import parallelism, stop_first
from readyup.supervisor.planner.deploy.rollout_progress import RolloutProgress
from readyup.supervisor.planner.deploy.rollout_routes import RolloutRoutes
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation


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
    failed = [it for it in progress.slots if it.condition.reason and it.slot not in seen.busy]
    if fatal := list(filter(progress.is_fatal, failed)):
        return Plan(progress.slots, [], _failures_to_report(fatal, progress), done=False)
    planner = _SlotPlanner(goal, seen, now, progress)
    actions = [action for own in progress.services.values() for action in planner.advance(own)]
    actions, awaits_proxy = RolloutRoutes(goal, seen, now, progress).around(actions)
    is_monitored = any(map(progress.is_monitored, progress.slots))
    is_waiting = actions or seen.busy or awaits_proxy or is_monitored
    return Plan(
        progress.slots,
        in_address_order(runnable(actions, seen.busy), goal, seen, now),
        failed if goal.undoing else [],
        done=progress.all_ready and not is_waiting,
    )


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
        batch_size = parallelism(self.goal.spec, service)
        if service.is_proxied and self.goal.undoing and service.name in self.goal.restart:
            # An undo restarts the replicas in place, so the others must serve meanwhile.
            batch_size = 1
        unfinished = [it.slot for it in slots if not self._is_updated(it)]
        batch = set(unfinished[: batch_size or None])
        # The old replicas of all slots may have to stop, so each new one is created before that.
        is_created = all(it.replica or not progress.is_unstarted(it) for it in slots)
        for slot_state in slots:
            replica = slot_state.replica
            if progress.is_unstarted(slot_state):
                if replica is None:
                    yield from self._create(slot_state)
                elif slot_state.slot in batch or not progress.had_replica(slot_state):
                    yield from self._start(slot_state, replica, may_stop=is_created)
            elif replica and slot_state.condition.good:
                yield from self._switch_traffic(slot_state, replica, slots)
        is_replaced = self.old_replicas.reachable(service) and all(map(progress.is_serving, slots))
        if is_replaced and (
            progress.has_waiting_dependents(service) or any(map(progress.is_monitored, slots))
        ):
            yield from self.old_replicas.make_unreachable(service)

    def _is_updated(self, slot_state: SlotState) -> bool:
        """Whether a rolling update is done with the slot. A failure that is not fatal counts."""
        progress = self.progress
        is_rolling = parallelism(self.goal.spec, slot_state.service)
        has_old = is_rolling and self.old_replicas.at(slot_state.slot)
        is_on_trial = self.old_replicas.is_on_trial(slot_state.slot.service)
        is_waiting = (has_old and not is_on_trial) or progress.is_monitored(slot_state)
        return progress.is_serving(slot_state) and not (is_waiting and slot_state.condition.good)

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

    def _start(
        self, slot_state: SlotState, replica: Replica, *, may_stop: bool
    ) -> Iterator[SlotAction]:
        goal, service, progress = self.goal, slot_state.service, self.progress
        if progress.waits_for(slot_state) or not progress.system_is_ready(service):
            return
        if blockers := self.old_replicas.blockers.of(slot_state):
            if may_stop and not self._is_proxy_without_replica(service):
                yield from self.old_replicas.stops(blockers)
        elif replica.alive and slot_state.slot in goal.addresses:
            # This restart takes two steps, so that the start can be ordered by its address.
            yield Stop(replica, replica.grace)
        elif not progress.is_backing_off(replica):
            # While an old version serves, clients must not reach a new replica that is not ready.
            old = (r for r in self.old_replicas.of(service.name) if r.running)
            is_served = any(goal.is_outdated(r) or not goal.spec.wants(r) for r in old)
            has_name = service.is_proxied or stop_first(goal.spec, service)
            yield Start(replica, announced=not is_served or bool(has_name))

    def _is_proxy_without_replica(self, service: Service) -> bool:
        """Whether a new proxy would have nothing to route to if it took the ports over now."""
        proxy = parse_proxy_name(service.name)
        slots = self.progress.services.get(proxy.service, []) if proxy else []
        is_possible = not self.goal.undoing and not any(it.condition.good for it in slots)
        return is_possible and not all(map(self.progress.is_settled, slots))

    def _switch_traffic(
        self, slot_state: SlotState, replica: Replica, service_slots: list[SlotState]
    ) -> Iterator[SlotAction]:
        """Add a ready replica's alias, and then retire its predecessor in a rolling update.

        The alias is added as late as possible, so that clients never reach a replica of an update
        that then fails.
        """
        service, progress = slot_state.service, self.progress
        is_rolling = parallelism(self.goal.spec, service)
        if progress.is_serving(slot_state):
            if is_rolling and not self.old_replicas.is_on_trial(service.name):
                yield from self.old_replicas.drain_or_stop(self.old_replicas.at(slot_state.slot))
            return
        is_ready = all(map(progress.is_settled, service_slots))
        is_awaited = is_ready and progress.has_waiting_dependents(service)
        is_due = progress.all_ready or is_rolling or is_awaited or self.goal.undoing
        if is_due and not replica.is_proxied:
            yield AddAlias(replica)
