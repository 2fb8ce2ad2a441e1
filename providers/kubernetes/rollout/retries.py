"""Gives a pod that exits under a restart policy another try, as long as waiting could help."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.deploy.retries import (
    ON_TRIAL,
    Retries,
    awaiting_retry,
    has_exited_under_policy,
    is_on_trial,
    retry_at,
)
from readyup.supervisor.planner.observation import Evidence, ExitRecord, Observation
from readyup.supervisor.reconcile.exit_tracker import ExitTracker

# A run is assumed to have begun this much before it was seen to. A pod's status lags behind its
# container, and a Service's routes behind the status.
_LAG = 2.0
# Judging an exit takes a request for its log, and the first one may already end the rollout.
_MAX_NEW_EXITS_PER_PASS = 5


class PodRetries:
    """Applies the rules of `Retries` to pods.

    The kubelet's back-off grows to minutes, so the rollout replaces a pod that is due for another
    try. The new pod inherits the history of the one that it replaces.
    """

    def __init__(self, session: ClusterSession, spec: Revision) -> None:
        self._spec = spec
        self._exits = ExitTracker(session.collector, session.context.warn)
        # By pod: how many of its exits were accepted, and how many runs its predecessors had.
        self._accepted: dict[str, int] = {}
        self._earlier_runs: dict[str, int] = {}
        # By service: the last exit and the number of runs of each pod that has no successor yet.
        self._replaced: dict[str, list[tuple[ExitRecord, int]]] = defaultdict(list)
        # By run: the evidence that it was ready.
        self._ready_runs: dict[str, Evidence] = {}
        # The pods that should be replaced now.
        self.due: list[Pod] = []

    def has_accepted_exits(self, pod: Pod) -> bool:
        return pod.exits <= self._accepted.get(pod.id, 0)

    def note_replaced(self, pod: Pod) -> None:
        """Keep the history of a pod from `due` for its successor."""
        self._replaced[pod.replica.service].append((self._exits.records[pod.id], self._runs(pod)))

    def adjust(
        self, slots: Sequence[SlotState], new_pods: Iterable[Pod], now: float
    ) -> list[SlotState]:
        """Return the slots, with those that get another try as starting.

        `slots` are those of the whole rollout, in dependency order. `new_pods` are the pods that
        it has created, as they were when the slots were judged.
        """
        pods = {pod.id: pod for pod in new_pods}
        for pod in pods.values():
            self._inherit_history(pod)
        runs = [self._as_run(it, pods) for it in slots]
        unjudged = [it for it in runs if self._is_new_exit(it, pods)]
        self._exits.update(self._spec, unjudged[:_MAX_NEW_EXITS_PER_PASS])
        postponed = {it.slot for it in unjudged[_MAX_NEW_EXITS_PER_PASS:]}
        # The timeout also ends the wait for a pod that the kubelet is holding back.
        records = {uid: replace(it, at=now) for uid, it in self._exits.records.items()}
        starts = {
            it.replica.id: self._attempts(pods[it.replica.id], it)
            for it in slots
            if it.replica and it.replica.id in pods
        }
        seen = Observation(starts=starts, exits=records)
        allowed = Retries(self._spec, runs, seen, now).allowed
        self.due, adjusted, retried = [], [], []
        for it in slots:
            condition, own = it.condition, pods.get(it.replica.id) if it.replica else None
            if it.slot in postponed:
                condition = Condition("starting", detail=condition.detail)
            elif own and it.slot in allowed:
                condition = self._accept(own, it, now)
                retried.append(replace(it, condition=condition))
            elif own and condition.reason:
                condition = replace(condition, attempts=starts[own.id])
            elif own and condition.state == "ready" and is_on_trial(own.replica, seen, now):
                condition = ON_TRIAL
            adjusted.append(replace(it, condition=condition))
        self._exits.announce_retries(retried)
        return adjusted

    def _inherit_history(self, pod: Pod) -> None:
        if pod.id not in self._earlier_runs:
            self._earlier_runs[pod.id] = 0
            if waiting := self._replaced[pod.replica.service]:
                self._exits.records[pod.id], self._earlier_runs[pod.id] = waiting.pop()

    def _runs(self, pod: Pod) -> int:
        return self._earlier_runs[pod.id] + pod.replica.restarts + 1

    def _attempts(self, pod: Pod, it: SlotState) -> int:
        """Return how many runs the slot has had. The kubelet may have begun one more since."""
        has_next_run = pod.replica.running and not (it.replica and it.replica.running)
        return self._runs(pod) - 1 if has_next_run else self._runs(pod)

    def _as_run(self, it: SlotState, pods: dict[str, Pod]) -> SlotState:
        """Return the slot with the file's restart policy, and with the run that it describes."""
        it = replace(it, service=self._spec.services[it.slot.service])
        replica, condition = it.replica, it.condition
        if replica is None or (pod := pods.get(replica.id)) is None:
            return it
        if condition.state == "ready" and condition.evidence:
            self._ready_runs[replica.run] = condition.evidence
        if replica.running or not condition.reason or pod.last_exit is None:
            return it
        # The kubelet may have started the next run already.
        run, last = f"{pod.id}/{pod.exits - 1}", pod.last_exit
        started = pod.replica.started - (pod.replica.epoch - last.began if last.began else 0)
        replica = replace(replica, run=run, started=started - _LAG, duration=last.duration + _LAG)
        condition = replace(condition, evidence=self._ready_runs.get(run))
        return replace(it, replica=replica, condition=condition)

    def _is_new_exit(self, it: SlotState, pods: Collection[str]) -> bool:
        if it.replica is None or it.replica.id not in pods:
            return False
        record = self._exits.records.get(it.replica.id)
        is_known = record is not None and record.run == it.replica.run
        return has_exited_under_policy(it.service, it.condition) and not is_known

    def _accept(self, pod: Pod, failed: SlotState, now: float) -> Condition:
        """Accept the pod's latest exit, and return its condition until its next try."""
        record = self._exits.records[pod.id]
        self._accepted[pod.id] = pod.exits
        # The kubelet restarts a container at once after its first exit. A successor could use a
        # volume while the kubelet restarts this pod.
        is_held_back = pod.exits > 1 and not pod.replica.running
        has_failed_while_running = failed.replica is not None and failed.replica.running
        needs_successor = pod.finished or (
            (is_held_back or has_failed_while_running) and not pod.claims
        )
        if needs_successor and now >= retry_at(record, self._runs(pod)):
            self.due.append(pod)
        return awaiting_retry(record.cause)
