"""Runs a deploy's stages: start the new replicas, verify them, run the canaries, and switch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from readyup.supervisor.backend.rollout import NotReady
from readyup.supervisor.events import Note
from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.planner.actions import SetRoutes, SlotAction
from readyup.supervisor.planner.canary.plan import CanaryPlan
from readyup.supervisor.planner.deploy.rollout import Plan
from readyup.supervisor.planner.deploy.stages import must_verify, stages_before_switch
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.canary import CanaryStage
from readyup.supervisor.reconcile.proxies import read_states
from readyup.supervisor.reconcile.reconciler import Reconciler
from readyup.supervisor.reconcile.task_splits import TaskSplits


def converge_in_stages(
    reconciler: Reconciler, goal: Goal, canaries: CanaryPlan, before_acting: Callable[[], None]
) -> Plan | NotReady:
    """Return the plan with which the last stage ended, or the report of a failed canary."""
    for service, reason in canaries.skipped.items():
        reconciler.session.context.emit(Note(f"{service} gets no canary: {reason}."))
    splits, is_promoted = TaskSplits(reconciler.session.store, goal, canaries.splits), False
    canary = CanaryStage(reconciler, canaries, splits)
    try:
        for stage in (stages := stages_before_switch(goal, canaries.services)):
            plan = reconciler.converge(stage, before_acting, splits.review)
            if not plan.done:
                return plan
        if must_verify(goal):
            _warn_of_untested(reconciler, goal, plan)
        if canaries.canaries:
            plan = canary.run(stages[-1], plan, before_acting)
            if not plan.done:
                failure = canary.failure(goal)
                _withdraw_traffic(reconciler, stages[-1])
                return failure or plan
        is_promoted = True
    finally:
        splits.end(is_promoted=is_promoted)
    return reconciler.converge(goal, before_acting)


def _withdraw_traffic(reconciler: Reconciler, held: Goal) -> None:
    """Give the old replicas all requests back. With --keep-failed, no undo would do that."""

    def only_routes(seen: Observation, step: Plan) -> Plan:
        actions: list[SlotAction] = [it for it in step.actions if isinstance(it, SetRoutes)]
        return replace(step, actions=actions, done=not (actions or seen.busy))

    reconciler.converge(replace(held, may_fail=frozenset(held.spec.services)), review=only_routes)


def _warn_of_untested(reconciler: Reconciler, goal: Goal, plan: Plan) -> None:
    """Warn of each proxied service whose new replicas had no request from a `verify` job."""
    replicas = [it.replica for it in plan.slots if it.replica and it.replica.running]
    changed = {r.service for r in replicas if r.is_proxied and r.id not in goal.preexisting}
    # In a first deploy there are no old replicas that the job could have reached instead.
    for service in sorted(changed if goal.preexisting else ()):
        previews = [r for r in replicas if parse_proxy_name(r.service) == ("preview", service)]
        states = read_states(reconciler.runtime, previews).values()
        if not any(it.has_failed or any(own.begun for own in it.traffic.values()) for it in states):
            reconciler.session.context.warn(
                f"No `verify` job has called the new replicas of {service}. A job reaches them "
                f"only by calling {service} itself; other services still reach the old ones."
            )
