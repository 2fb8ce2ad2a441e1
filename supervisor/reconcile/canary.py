"""The stage of a deploy in which new replicas get a share of the traffic, and are judged by it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from readyup.supervisor.backend.rollout import NotReady
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.events import CanaryChanged
from readyup.supervisor.planner.canary.counts import RequestCounter
from readyup.supervisor.planner.canary.plan import CanaryPlan, PlannedCanary, outdated_replicas
from readyup.supervisor.planner.canary.verdict import Canary, Counts, advance, begin
from readyup.supervisor.planner.condition import SlotState, assess
from readyup.supervisor.planner.deploy.rollout import Plan
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.reconciler import Reconciler
from readyup.supervisor.reconcile.task_splits import TaskSplits
from readyup.supervisor.util import clock
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT

# The seconds between two readings of a proxy, so that a bad release gets few requests.
_READ_INTERVAL = 0.25
# The least and the most seconds between two events of one canary.
_MIN_EVENT_INTERVAL, _MAX_EVENT_INTERVAL = 0.5, 5.0


@dataclass
class _Running:
    """One canary, and what the stage needs to follow it."""

    planned: PlannedCanary
    state: Canary
    # For requests: the counter, and the server names of the old replicas.
    counter: RequestCounter | None
    old: set[str]
    reported: CanaryChanged | None = None
    reported_at: float = -math.inf


class CanaryStage:
    """Runs all canaries of a deploy at once, until each has an outcome or one has failed."""

    def __init__(self, reconciler: Reconciler, plan: CanaryPlan, splits: TaskSplits) -> None:
        self._reconciler, self._plan, self._splits = reconciler, plan, splits
        self._context = reconciler.session.context
        self._unstarted: list[PlannedCanary] = []
        self._running: list[_Running] = []
        self._slots: list[SlotState] = []

    def run(self, held: Goal, reached: Plan, before_acting: Callable[[], None]) -> Plan:
        """Run the canaries. `held` is the goal of the stage before, which ended with `reached`."""
        # An optional service may have failed without ending the deploy.
        failed = {it.slot.service for it in reached.slots if it.condition.reason}
        self._unstarted = [it for it in self._plan.canaries if it.service not in failed]
        weights = {it.service: it.settings.weight for it in self._unstarted}
        goal = replace(held, shares={**held.shares, **weights})
        proxies = self._reconciler.executor.proxies
        interval, proxies.interval = proxies.interval, _READ_INTERVAL
        try:
            return self._reconciler.converge(goal, before_acting, partial(self._review, goal))
        finally:
            proxies.interval = interval

    def failure(self, goal: Goal) -> NotReady | None:
        """Return the report of the canaries that have failed, if any has."""
        failures = [
            self._reconciler.session.collector.of_canary(
                goal.spec, self._slots_of(it.planned.service), _event(it)
            )
            for it in self._running
            if it.state.has_failed
        ]
        texts = (f"{it.service} failed its canary: {it.located_cause}" for it in failures)
        return NotReady(failures, "; ".join(texts)) if failures else None

    def _review(self, goal: Goal, seen: Observation, step: Plan) -> Plan:
        step, now = self._splits.review(seen, step), clock.monotonic()
        self._running += filter(None, (_start(it, goal, seen) for it in self._unstarted))
        self._slots, self._unstarted = step.slots, []
        if dead := step.failures or self._dead_replicas(goal, seen, now):
            return replace(step, actions=[], failures=dead, done=False)
        for running in (it for it in self._running if it.state.outcome == "running"):
            if counts := self._counts(running, seen):
                running.state = advance(running.state, *counts, now)
                self._report(running, now)
            elif now - running.state.updated > UNAVAILABLE_TIMEOUT:
                service, unit, _ = running.planned
                raise UnavailableError(f"the canary of {service} cannot read its {unit} counts")
        failed = (it.planned.service for it in self._running if it.state.has_failed)
        if slots := [slot_state for name in failed for slot_state in self._slots_of(name)]:
            return replace(step, actions=[], failures=slots, done=False)
        is_over = all(it.state.outcome != "running" for it in self._running)
        return replace(step, done=step.done and is_over)

    def _dead_replicas(self, goal: Goal, seen: Observation, now: float) -> list[SlotState]:
        """Return the new replicas that have failed, even if their settings allow another start."""
        slots = (it for each in self._running for it in self._slots_of(each.planned.service))
        assessed = {
            it.slot: replace(it, condition=assess(goal.spec, it.replica, seen, now))
            for it in slots
            if it.replica
        }
        return [it for it in assessed.values() if it.condition.reason]

    def _slots_of(self, service: str) -> list[SlotState]:
        return [it for it in self._slots if it.slot.service == service]

    def _counts(self, running: _Running, seen: Observation) -> tuple[Counts, Counts] | None:
        service = running.planned.service
        if running.counter is None:
            return self._splits.counts(service)
        new = {it.replica.server_name for it in self._slots_of(service) if it.replica}
        is_readable = running.counter.is_readable(seen)
        return running.counter.count(seen, new, running.old) if is_readable else None

    def _report(self, running: _Running, now: float) -> None:
        event, last = _event(running), running.reported
        is_changed = last is None or replace(last, age=event.age) != event
        interval = _MIN_EVENT_INTERVAL if is_changed else _MAX_EVENT_INTERVAL
        if event.outcome == "running" and now - running.reported_at < interval:
            return
        running.reported, running.reported_at = event, now
        self._context.emit(event)
        if event.outcome == "inconclusive" and not running.state.has_failed:
            from readyup.supervisor.failures.canary import describe_canary

            self._context.warn(
                f"The canary of {event.service} is inconclusive: {describe_canary(event)}. The "
                "deploy continues; `inconclusive: fail` would undo it."
            )


def _start(planned: PlannedCanary, goal: Goal, seen: Observation) -> _Running | None:
    state = begin(planned.settings, clock.monotonic())
    if planned.unit == "task":
        return _Running(planned, state, None, set())
    old = outdated_replicas(goal, seen, planned.service)
    # They have no route if they have died, or if a deploy was killed after its switch.
    names = {replica.server_name for replica in old if seen.is_routed(replica)}
    return _Running(planned, state, RequestCounter(planned.service, seen), names) if names else None


def _event(running: _Running) -> CanaryChanged:
    state, (service, unit, settings) = running.state, running.planned
    return CanaryChanged(
        service,
        unit,
        state.outcome,
        settings.weight,
        state.wanted,
        new_finished=state.new.finished,
        new_failed=state.new.failed,
        new_unfinished=state.new.unfinished,
        old_finished=state.old.finished,
        old_failed=state.old.failed,
        old_unfinished=state.old.unfinished,
        age=round(state.updated - state.began, 3),
        timeout=settings.timeout,
    )
