"""Runs a deploy's stages: start the new replicas, verify them, run the canaries, and switch."""

from __future__ import annotations

from collections.abc import Callable

from readyup.supervisor.backend.rollout import NotReady
from readyup.supervisor.events import Note
from readyup.supervisor.planner.canary_plan import CanaryPlan
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.planner.stages import stages_before_switch
from readyup.supervisor.reconcile.canary import CanaryStage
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
        if canaries.canaries:
            plan = canary.run(stages[-1], plan, before_acting)
            if not plan.done:
                return canary.failure(goal) or plan
        is_promoted = True
    finally:
        splits.end(is_promoted=is_promoted)
    return reconciler.converge(goal, before_acting)
