"""Keeps a deploy's task splits alive, from before its new replicas start until its switch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.planner.canary.plan import PlannedSplit, outdated_replicas
from readyup.supervisor.planner.canary.verdict import Counts
from readyup.supervisor.planner.deploy.rollout import Plan
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.tasks.split import TaskSplit
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring

_RENEW_INTERVAL = 0.25


@dataclass
class _Split:
    """One handler's split, as it was last renewed."""

    planned: PlannedSplit
    split: TaskSplit
    renewed_at: float = -math.inf
    # None if the last renewal failed.
    counts: tuple[Counts, Counts] | None = None
    # The names of the running replicas.
    old: tuple[str, ...] = ()
    new: tuple[str, ...] = ()


class TaskSplits:
    """Renews the splits from the deploy's own loop, so they end by themselves if it stops."""

    def __init__(self, store: StoreClient, goal: Goal, planned: Mapping[str, PlannedSplit]) -> None:
        self._goal = goal
        self._splits = {
            name: _Split(it, TaskSplit(Queue.of(store, goal.spec, name)))
            for name, it in planned.items()
        }

    def review(self, seen: Observation, step: Plan) -> Plan:
        """Renew the splits that are due. It is called before each round of actions."""
        for name, it in self._splits.items():
            old = outdated_replicas(self._goal, seen, name)
            new = (s.replica for s in step.slots if s.slot.service == name and s.replica)
            it.old, it.new = (tuple(r.name for r in side if r.running) for side in (old, new))
            if it.counts is None or clock.monotonic() - it.renewed_at > _RENEW_INTERVAL:
                it.counts, it.renewed_at = None, clock.monotonic()
                with ignoring(ReadyupError):
                    it.counts = it.split.renew(
                        it.planned.weight, it.old, it.new, it.planned.reserved
                    )
        return step

    def counts(self, service: str) -> tuple[Counts, Counts] | None:
        """Return the counts of the new and of the old replicas, or None if they are not known."""
        return self._splits[service].counts

    def end(self, *, is_promoted: bool) -> None:
        """Give the new replicas their full share of the tasks, or none until they are removed."""
        for name, it in self._splits.items():
            with ignoring(ReadyupError):
                if is_promoted:
                    it.split.end()
                    continue
                it.split.renew(0, it.old, it.new)
                # The undo can outlast the split, and --keep-failed does.
                within = math.ceil(self._goal.spec.services[name].tasks.drain * 1000)
                for replica in it.new if it.old else ():
                    it.split.queue.run("drain", replica, within)
