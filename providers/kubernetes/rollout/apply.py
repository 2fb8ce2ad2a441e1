"""Applies the steps in dependency order, and waits for their pods."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.networking import selected_template, with_pods_of
from readyup.providers.kubernetes.objects.strategy import stop_first_reason
from readyup.providers.kubernetes.planner.deploy import Step
from readyup.providers.kubernetes.pods.condition import refused_object
from readyup.providers.kubernetes.pods.readiness import NO_POD_YET
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, in_parallel
from readyup.providers.kubernetes.rollout.preflight import check_pod_security
from readyup.providers.kubernetes.rollout.progress import (
    PodTracker,
    ServiceProgress,
    as_timed_out,
    is_unready,
)
from readyup.providers.kubernetes.rollout.retries import PodRetries
from readyup.providers.kubernetes.rollout.router import Router
from readyup.providers.kubernetes.rollout.session import ClusterSession, throttle
from readyup.providers.kubernetes.rollout.start_order import StartOrder
from readyup.providers.kubernetes.rollout.workloads import WorkloadApplier
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Slot
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.deploy.rollout import Plan
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.session import TICK
from readyup.supervisor.util.durations import format_duration

# The most failures to report per service. Each needs a request for its log, and the pods of a
# service usually fail in the same way.
_MAX_REPORTED_FAILURES = 5


class Applier:
    """Applies each service's step once its dependencies are ready, and waits for its pods.

    Passing `wait_for` makes it an undo. An undo continues after failures and interrupts, and waits
    only for those services. The failure of a service in `may_fail` does not end a deploy.
    `last_good` has the pod template of each service in the current revision.
    """

    def __init__(
        self,
        session: ClusterSession,
        objects: LiveObjects,
        spec: Revision,
        steps: Mapping[str, Step],
        *,
        before_acting: Callable[[], None] = lambda: None,
        wait_for: Collection[str] | None = None,
        may_fail: Collection[str] = (),
        last_good: Mapping[str, str] = {},
    ) -> None:
        self._session, self._objects = session, objects
        self._before_acting, self._undoing = before_acting, wait_for is not None
        self._pod_cache = session.cluster.pod_cache
        self._retries = PodRetries(session, spec)
        self._tracker = PodTracker(session, spec, self._retries, before_acting)
        self._readiness = self._tracker.readiness
        self._services = {
            name: ServiceProgress(step, name in may_fail, wait_for is None or name in wait_for)
            for name, step in steps.items()
        }
        # An undo has pointed the Services at the old pods before it gets here.
        routed = {} if self._undoing else self._services
        self._router = Router(objects, self._pod_cache, routed, last_good, before_acting)
        shared = objects, self._tracker, self._router, before_acting, self._undoing
        self._order = StartOrder(spec, self._services, *shared)
        self._workloads = WorkloadApplier(session, spec, *shared)

    def close(self) -> None:
        self._tracker.close()

    def run(self) -> Plan:
        if not self._undoing:
            warn = self._session.context.warn
            check = partial(check_pod_security, self._objects, self._tracker, warn)
            in_parallel(check, self._services.values())
        self._apply_supporting_objects()
        fresh = False
        while True:
            began = time.thread_time()
            seen = self._session.observe_with_retry(self._readiness.probed_as)
            plan, is_definite = self._advance(seen, time.monotonic())
            if not self._undoing and self._session.context.cancel.is_set():
                return replace(plan, done=False)
            is_over = plan.done or (plan.failures and not self._undoing)
            if is_over and (is_definite or fresh):
                return plan
            # A watch can stop delivering events, so list the pods again before reporting success or
            # a timeout.
            if fresh := bool(is_over):
                self._pod_cache.pods(fresh=True)
            else:
                throttle(began)
                self._session.observer.wait(TICK)

    def _apply_supporting_objects(self) -> None:
        """Apply the supporting objects first, so that no pod starts before what it needs exists."""
        supporting = {
            names.key_of(it): (progress, it)
            for progress in self._services.values()
            for it in self._first_objects(progress)
        }

        def apply(key: str) -> None:
            progress, manifest = supporting[key]
            try:
                self._objects.apply(
                    manifest if self._undoing else self._objects.with_old_ports(manifest)
                )
            except RefusedError as error:
                progress.refused = refused_object(key, error)

        if supporting:
            self._before_acting()
            in_parallel(apply, supporting)

    def _first_objects(self, progress: ServiceProgress) -> list[Json]:
        if not self._undoing:
            return self._router.first_objects(progress)

        def with_present_pods(manifest: Json) -> Json:
            live = self._objects.live.get(names.key_of(manifest))
            is_own = live and names.service_of(live) == progress.service.name
            if not (live and is_own and live["kind"] == "Service"):
                return manifest
            return with_pods_of(manifest, selected_template(live))

        return [*map(with_present_pods, progress.step.supporting)]

    def _advance(self, seen: Observation, now: float) -> tuple[Plan, bool]:
        """Update each service's progress, and apply those whose dependencies are ready.

        Returns the plan, and whether it has a definite failure. A timeout is not definite, because
        the pod cache may be stale.
        """
        self._update_progress(seen, now)
        services = self._services.values()
        slots = [it for progress in services for it in progress.slots]
        self._session.report_slots(slots, self._tracker.earlier_exits)
        required = [it for progress in services if not progress.may_fail for it in progress.slots]
        failed = [it for it in required if it.condition.reason]
        is_definite = not self._undoing and any(it.condition.reason != "timeout" for it in failed)
        if is_definite:
            failed = [it for it in failed if it.condition.reason != "timeout"]
        elif failed and not self._undoing:
            failed += [as_timed_out(it) for it in required if is_unready(it)]
        ended = self._router.has_switched and all(self._has_ended(it, now) for it in services)
        if self._undoing or not (failed or self._session.context.cancel.is_set()):
            self._act(now)
        failures = [*map(self._with_overlap, _failures_to_report(failed))]
        return Plan(slots, [], failures, ended), is_definite

    def _update_progress(self, seen: Observation, now: float) -> None:
        pods = self._readiness.pods()
        services = [it for it in self._services.values() if not it.is_given_up]
        # A `verify` job runs last, so no service can be waiting for it to start.
        services = [it for it in services if it.is_applied or it.refused or not it.verifies]
        followed = {it.service.name: it for it in services if it.is_applied or it.refused}
        for name, progress in followed.items():
            self._tracker.update(progress, pods[name], seen, now)
        slots = [it for progress in services for it in progress.slots or _unstarted_slots(progress)]
        own = (pod for name in followed for pod in pods[name])
        new_pods = (pod for pod in own if pod.id not in self._tracker.earlier_exits)
        adjusted = defaultdict(list)
        for it in self._retries.adjust(slots, new_pods, now):
            adjusted[it.slot.service].append(it)
        for name, progress in followed.items():
            progress.slots = [self._with_monitor(progress, it, now) for it in adjusted[name]]
            is_ready = all(it.condition.good for it in progress.slots)
            progress.ready_at = (progress.ready_at or now) if is_ready else None

    def _is_monitored(self, progress: ServiceProgress, now: float) -> bool:
        monitored = (self._tracker.is_monitored(progress, it, now) for it in progress.slots)
        return not self._undoing and any(monitored)

    def _with_monitor(self, progress: ServiceProgress, it: SlotState, now: float) -> SlotState:
        if self._undoing or not self._tracker.is_monitored(progress, it, now):
            return it
        detail = f"it is monitored for {format_duration(progress.service.monitor)}"
        return replace(it, condition=replace(it.condition, detail=detail))

    def _with_overlap(self, failed: SlotState) -> SlotState:
        progress = self._services[failed.slot.service]
        may_overlap = not (self._undoing or stop_first_reason(progress.service))
        overlapped = may_overlap and progress.is_update and not progress.service.is_job
        return replace(failed, condition=replace(failed.condition, overlapped=overlapped))

    def _has_ended(self, progress: ServiceProgress, now: float) -> bool:
        if progress.ready_at is None:
            return self._order.goes_on_without(progress)
        return not self._is_monitored(progress, now)

    def _act(self, now: float) -> None:
        self._router.keep_clients_on_old_pods()
        self._retry_due_pods()
        for progress in self._services.values():
            self._tracker.shorten_blocking_drains(progress)
            if not (progress.is_applied or progress.refused):
                can_start = self._order.can_start(progress, now)
                if can_start and self._order.switch_dependencies(progress, now):
                    self._apply_workload(progress)
            elif progress.ready_at is not None and self._is_monitored(progress, now):
                # Monitoring shows little unless the new pods get the traffic.
                self._order.switch_traffic(progress, now)
        if not self._router.has_switched and all(map(self._is_settled, self._services.values())):
            self._router.switch()
            self._session.observer.wake.set()

    def _is_settled(self, progress: ServiceProgress) -> bool:
        return progress.ready_at is not None or self._order.goes_on_without(progress)

    def _retry_due_pods(self) -> None:
        due = [it for it in self._retries.due if not self._services[it.replica.service].is_given_up]
        for pod in due:
            self._retries.note_replaced(pod)
            self._readiness.ignored.add(pod.id)
        if of_deployments := [pod.replica for pod in due if pod.from_deployment]:
            self._session.check_lock()
            in_parallel(self._session.cluster.kill, of_deployments)
        for name in {pod.replica.service for pod in due if not pod.from_deployment}:
            self._apply_workload(self._services[name], is_retry=True)

    def _apply_workload(self, progress: ServiceProgress, *, is_retry: bool = False) -> None:
        self._workloads.apply(progress, self._order.services_called_by(progress), is_retry=is_retry)


def _unstarted_slots(progress: ServiceProgress) -> list[SlotState]:
    service = progress.service
    numbers = range(1, progress.step.size + 1)
    return [SlotState(service, Slot(service.name, n), None, NO_POD_YET) for n in numbers]


def _failures_to_report(failed: list[SlotState]) -> list[SlotState]:
    """Return the first few failures of each service, those with a known cause first."""

    def is_unexplained(it: SlotState) -> bool:
        return bool(it.condition.evidence and it.condition.evidence.is_unexplained)

    counts, kept = Counter[str](), []
    for it in sorted(failed, key=is_unexplained):
        counts[it.slot.service] += 1
        if counts[it.slot.service] <= _MAX_REPORTED_FAILURES:
            kept.append(it)
    return kept
