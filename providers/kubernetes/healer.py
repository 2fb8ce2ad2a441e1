"""The healer of the Kubernetes backend.

The cluster restarts and reschedules pods itself. This healer scales services on their backlog,
saves each failure's log, and replaces a pod that fails a probe which the kubelet cannot run.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import templates_of
from readyup.providers.kubernetes.planner import heal
from readyup.providers.kubernetes.pods.dependency_checks import DependencyChecks
from readyup.providers.kubernetes.pods.pod import Pod, as_ended, pod_of
from readyup.providers.kubernetes.pods.readiness import PodReadiness
from readyup.providers.kubernetes.rollout.live_objects import inventory
from readyup.providers.kubernetes.rollout.removal import forget_pod
from readyup.providers.kubernetes.rollout.rollout import ClusterRollout
from readyup.providers.kubernetes.rollout.session import ClusterSession, throttle
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.healer import HealerOptions, HealPass
from readyup.supervisor.daemon.base_healer import BaseHealer
from readyup.supervisor.events import Failure, Refilled
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Slot
from readyup.supervisor.planner.actions import Remove, Resize, describe_action
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.healing.backoff import RestartState
from readyup.supervisor.planner.healing.slot_failures import UnreportedFailure, with_timeout
from readyup.supervisor.planner.healing.unresponsive import review
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.probes.runner import ProbeRunner
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

# Reading a log and listing the workloads are rate-limited, because each is a request and the loop
# wakes at every change of a pod.
_LOG_INTERVAL = 1.0
_INVENTORY_INTERVAL = 15.0


class ClusterHealer(BaseHealer):
    """Implements `Healer` for a cluster."""

    session: ClusterSession
    poll_interval = 1.0

    def __init__(self, cluster: Cluster, context: Context, options: HealerOptions) -> None:
        super().__init__(ClusterSession(cluster, context, options.lock), options, self._read_pod)
        self._cluster = cluster
        self._readiness = PodReadiness(cluster.pod_cache, Revision(context.project))
        self._workloads: list[Replica] = []
        self._listed_at = -math.inf
        # The replica count that was last set for each autoscaled service.
        self._sizes: dict[str, int] = {}
        # By pod: how many of its runs need no report.
        self._reported_runs: dict[str, int] = {}
        # By service: when one of its logs was last read.
        self._log_read_at: dict[str, float] = {}
        self._reported: list[tuple[UnreportedFailure, Failure]] = []
        self._last_seen: dict[str, Replica] = {}
        self._pass_began = time.thread_time()
        probes = ProbeRunner(context.containers, self.session.store, lambda *_: self.wake())
        self._dependency_checks = DependencyChecks(probes)

    def close(self) -> None:
        self._dependency_checks.close()
        super().close()

    def reset(self) -> None:
        self._dependency_checks.stop()
        super().reset()

    def wait(self, seconds: float) -> None:
        throttle(self._pass_began)
        super().wait(seconds)
        self._pass_began = time.thread_time()

    def start(self, state: LedgerState, spec: Revision) -> Mapping[str, int]:
        self.load_revision(state, spec)
        api, pods = self._cluster.api, self._cluster.pod_cache
        self.session.old_logs.use_revision(self.revision, templates_of(spec).items())
        self._listed_at = -math.inf
        self._readiness = PodReadiness(pods, spec, self.completed)
        scaling = {name: it.scaling for name, it in spec.services.items() if it.scaling}
        found = {name: api.get("Deployment", names.base_name(spec.name, name)) for name in scaling}
        self._sizes = {name: it["spec"]["replicas"] for name, it in found.items() if it}
        # A pod that is down now gets a report, but its earlier restarts do not.
        earlier = {pod.id: pod.replica.restarts for pod in pods.known()}
        self._reported_runs = earlier | self._reported_runs
        return dict(self._sizes)

    def plan(self, restarts: Mapping[Slot, RestartState], sizes: Mapping[str, int]) -> HealPass:
        self.begin_pass()
        seen, now = self.session.observe(self._readiness.probed_as), time.monotonic()
        if now > self._listed_at + _INVENTORY_INTERVAL:
            self._workloads, self._listed_at = inventory(self.session), now
        self._forget_deleted_pods(seen)
        spec, slots = self._readiness.spec, self._readiness.slots(seen, now, self._sizes)
        slots = self._dependency_checks.applied_to(slots, self.watch.dependencies, now)
        reviewed = review(spec, slots, self.current_watch(), restarts, (), now)
        slots, self.watch = reviewed.slots, reviewed.watch
        self._allow_new_reports(reviewed.ready_again)
        proven = self.record_slots(seen, slots)
        pods = (pod for own in self._readiness.pods().values() for pod in own)
        judged = {it.replica.id: it for it in slots if it.replica}
        found = (self._unreported(pod, judged.get(pod.id), seen, now) for pod in pods)
        failures = [
            with_timeout(it, spec, restarts.get(it.slot_state.slot, RestartState()))
            for it in found
            if it
        ]
        actions: list[Resize | Remove] = [
            *heal.resizes(self._sizes, sizes),
            *heal.replacements(slots, restarts, now),
        ]
        return HealPass(
            seen.replicas,
            self._workloads,
            slots,
            heal.recovered(slots, restarts, self.backoff, now),
            proven,
            self.completed,
            partial(self._report_failures, failures) if failures else None,
            partial(self._apply, actions) if actions else None,
            reviewed.holds,
            reviewed.ready_again,
        )

    def reported(self) -> Iterator[tuple[UnreportedFailure, Failure]]:
        while self._reported:
            yield self._reported.pop(0)

    def is_idle(self) -> bool:
        """Return True, because each change is completed within its pass."""
        return True

    @contextmanager
    def recovery(self) -> Iterator[ClusterRollout]:
        self.session.observer.mark_stale(None)
        yield ClusterRollout(self.session)

    def _read_pod(self, replica: Replica) -> Json | None:
        # The minimal role may list pods, but not get one.
        api, query = self._cluster.api, {"fieldSelector": f"metadata.name={replica.name}"}
        return next(iter(api.call("GET", api.path("Pod"), query=query)["items"] or ()), None)

    def _allow_new_reports(self, ready_again: list[SlotState]) -> None:
        """Let a run that has recovered after its report be reported again."""
        for replica in (it.replica for it in ready_again if it.replica):
            if self._reported_runs.get(replica.id, 0) > replica.restarts:
                self._reported_runs[replica.id] = replica.restarts

    def _unreported(
        self, pod: Pod, judged: SlotState | None, seen: Observation, now: float
    ) -> UnreportedFailure | None:
        """Return the pod's new failure. `judged` is the state of its slot, if it fills one."""
        reported, runs = self._reported_runs.get(pod.id, 0), pod.replica.restarts + 1
        if pod.exits > reported:
            ended = self._readiness.slot_state_of(replace(pod, replica=as_ended(pod)), seen, now)
            found = UnreportedFailure(
                ended, f"{pod.id}/{pod.exits}", already_restarted=not pod.finished
            )
        elif runs > reported and (judged or not pod.replica.running):
            slot_state = judged or self._readiness.slot_state_of(pod, seen, now)
            found = UnreportedFailure(slot_state, f"{pod.id}/{runs}")
        else:
            return None
        return found if found.slot_state.condition.reason else None

    def _report_failures(self, failures: list[UnreportedFailure]) -> None:
        """Save at most one report a second for each service. A later pass finds the rest."""
        now = time.monotonic()
        for unreported in failures:
            service = unreported.slot_state.slot.service
            if now >= self._log_read_at.get(service, 0) + _LOG_INTERVAL:
                self._log_read_at[service] = now
                self._report_failure(unreported)

    def _report_failure(self, unreported: UnreportedFailure) -> None:
        uid, _, runs = unreported.failure_id.partition("/")
        self._reported_runs[uid] = int(runs)
        spec = replace(self._readiness.spec, timeout=unreported.timeout)
        failure = self.session.collector.one(spec, unreported.slot_state)
        summary = f"{failure.replica} failed: {failure.cause}"
        self.context.save_report("daemon", self.revision, summary, [failure])
        replica = unreported.slot_state.replica
        if replica and replica.run:
            self.session.log_keeper.keep(replica, self.revision)
        if replica and replica.state == "created":
            # Another pod would wait for the same node or image.
            self.context.emit(failure)
            self.context.warn(f"{summary}. The cluster keeps trying.")
        else:
            self._reported.append((unreported, failure))
            self.wake()

    def _apply(self, actions: list[Resize | Remove]) -> bool:
        # A workload's id changes when any deploy applies it, even one with another ledger.
        before, self._workloads = self._workloads, inventory(self.session)
        if {it.id for it in before} != {it.id for it in self._workloads}:
            return False
        self.session.check_lock()
        for action in actions:
            log.debug("%s", describe_action(action))
            if isinstance(action, Resize):
                name = names.base_name(self.context.project, action.service)
                self._cluster.api.patch("Deployment", name, {"spec": {"replicas": action.replicas}})
                self._sizes[action.service] = action.replicas
            elif self._is_as_cached(action.replica) and not self.has_stalled():
                self._cluster.kill(action.replica)
                self._readiness.ignored.add(action.replica.id)
                self.context.emit(Refilled(*action.slot))
        return True

    def _is_as_cached(self, replica: Replica) -> bool:
        """Whether the pod is still as the watch last reported it. A watch can fall behind."""
        cached, data = self._cluster.pod_cache.last_seen(replica.id), self._read_pod(replica)
        if cached is None or data is None:
            return False
        pod = pod_of(data, self._cluster.api.now(), time.monotonic(), cached)
        return (pod.replica.run, pod.ready) == (replica.run, cached.ready)

    def _forget_deleted_pods(self, seen: Observation) -> None:
        present = {replica.id: replica for replica in seen.replicas}
        self._reported_runs = {k: runs for k, runs in self._reported_runs.items() if k in present}
        for uid in self._last_seen.keys() - present.keys():
            self._readiness.ignored.discard(uid)
            forget_pod(self.session, self._last_seen[uid])
        self._last_seen = present
