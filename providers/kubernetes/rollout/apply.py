"""Applies the steps in dependency order, and waits for their pods."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.networking import ports_of
from readyup.providers.kubernetes.planner.deploy import Step, dependencies_to_await
from readyup.providers.kubernetes.pods.condition import CAPACITY_HINT, launch_failure
from readyup.providers.kubernetes.pods.pod import Pod, as_ended
from readyup.providers.kubernetes.pods.readiness import NO_POD_YET, PodReadiness
from readyup.providers.kubernetes.pods.warning_events import WarningEvents
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, in_parallel
from readyup.providers.kubernetes.rollout.session import ClusterSession, throttle
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Dependency, Service, Slot
from readyup.supervisor.model.system import is_system
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.reconcile.session import TICK
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT, retry

log = get_logger(__name__)

# The most failures to report per service. Each needs a request for its log, and the pods of a
# service usually fail in the same way.
_MAX_REPORTED_FAILURES = 5
# The nodes take about this long to route a Service to a pod that has become ready. No event says
# when they have.
_ROUTING_DELAY = 1.0
# How long the cluster gets to recover by itself, for example after it refused to create a pod.
_RECOVERY_WAIT = 3.0


@dataclass
class _ServiceProgress:
    """The progress of one service during a rollout."""

    step: Step
    is_applied: bool = False
    slots: list[SlotState] = field(default_factory=list)
    # The highest numbers of created and of ready pods so far, and when the service last made
    # progress or had a reason to wait.
    created: int = 0
    ready: int = 0
    progressed_at: float = 0.0
    # When the service became ready, or None if it is not ready.
    ready_at: float | None = None
    refused: Condition | None = None
    has_warned: bool = False

    @property
    def service(self) -> Service:
        return self.step.manifests.service

    @property
    def failures(self) -> list[SlotState]:
        return [it for it in self.slots if it.condition.reason]


class Applier:
    """Applies each service's step once its dependencies are ready, and waits for its pods.

    Passing `wait_for` makes it an undo. An undo continues after failures and interrupts, and waits
    only for those services.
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
    ) -> None:
        self._session, self._objects, self._spec = session, objects, spec
        self._before_acting, self._wait_for = before_acting, wait_for
        self._undoing = wait_for is not None
        self._pod_cache = session.cluster.pod_cache
        self._readiness = PodReadiness(self._pod_cache, spec)
        self._readiness.ignored = {
            pod.id for pod in self._pod_cache.known() if _is_finished_service_pod(spec, pod)
        }
        self._readiness.templates = dict.fromkeys(spec.services, "")
        self._services = {name: _ServiceProgress(step) for name, step in steps.items()}
        # The pods that existed before their service was applied, each with its exit count by then.
        self._earlier_exits: dict[str, int] = {}
        self._warnings = WarningEvents(objects.api)

    def close(self) -> None:
        self._warnings.close()

    def run(self) -> Plan:
        self._apply_supporting_objects()
        fresh = False
        while True:
            began, seen = (
                time.thread_time(),
                self._session.observe_with_retry(self._readiness.probed_as),
            )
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
            for it in progress.step.supporting
        }

        def apply(key: str) -> None:
            progress, manifest = supporting[key]
            try:
                self._objects.apply(
                    manifest if self._undoing else self._objects.with_old_ports(manifest)
                )
            except RefusedError as error:
                progress.refused = launch_failure(f"the cluster refuses {key}: {error}")

        if supporting:
            self._before_acting()
            in_parallel(apply, supporting)

    def _advance(self, seen: Observation, now: float) -> tuple[Plan, bool]:
        """Update each service's progress, and apply those whose dependencies are ready.

        Returns the plan, and whether it has a definite failure. A timeout is not definite, because
        the pod cache may be stale.
        """
        pods, services = self._readiness.pods(), self._services.values()
        for progress in services:
            if progress.is_applied or progress.refused:
                self._update_progress(progress, pods[progress.service.name], seen, now)
        slots = [it for progress in services for it in progress.slots]
        self._session.progress.report_slots(slots, self._earlier_exits)
        failed = [it for it in slots if it.condition.reason]
        is_definite = not self._undoing and any(it.condition.reason != "timeout" for it in failed)
        if is_definite:
            failed = [it for it in failed if it.condition.reason != "timeout"]
        elif failed and not self._undoing:
            failed += [_as_timed_out(it) for it in slots if _is_unready(it)]
        ended = all(
            progress.ready_at is not None or (self._undoing and progress.failures)
            for progress in services
        )
        if self._undoing or not (failed or self._session.context.cancel.is_set()):
            for progress in services:
                if not (progress.is_applied or progress.refused) and self._can_start(progress, now):
                    self._apply_workload(progress)
        return Plan(slots, [], _failures_to_report(failed), ended), is_definite

    def _can_start(self, progress: _ServiceProgress, now: float) -> bool:
        """Return whether the service's dependencies are ready.

        An unchanged service waits too, because it may be failing for lack of a dependency that this
        deploy fixes.
        """
        needs = (
            d
            for d in dependencies_to_await(self._spec, progress.service)
            if d.service in self._services
        )
        return all(self._satisfies(self._services[d.service], d, now) for d in needs)

    def _satisfies(self, progress: _ServiceProgress, dependency: Dependency, now: float) -> bool:
        if self._undoing and progress.failures:
            return True
        # A Service routes only to ready pods, so a dependency that has one must be ready and not
        # just started.
        has_cluster_service = ports_of(progress.service) and not progress.service.is_job
        if dependency.condition == "service_started" and not has_cluster_service and progress.slots:
            return all(
                it.condition.good or (it.replica and it.replica.run) for it in progress.slots
            )
        # The store needs no routing delay, because the agent kit retries until it connects.
        needs_routing = (
            has_cluster_service
            and progress.step.applies_workload
            and not is_system(dependency.service)
        )
        return progress.ready_at is not None and now - progress.ready_at >= (
            _ROUTING_DELAY if needs_routing else 0
        )

    def _apply_workload(self, progress: _ServiceProgress) -> None:
        step, name = progress.step, progress.service.name
        progress.is_applied, progress.progressed_at = True, time.monotonic()
        self._readiness.templates[name] = step.manifests.template
        own = (pod for pod in self._pod_cache.known() if pod.replica.service == name)
        self._earlier_exits |= {pod.id: pod.exits for pod in own}
        self._session.observer.wake.set()
        try:
            if progress.service.is_job and not step.done:
                self._clear_failed_job(progress)
            if progress.step.applies_workload:
                self._before_acting()
                self._add_store_user(progress.service)
                self._objects.apply(
                    step.manifests.with_replicas(step.size, held=self._should_hold(step))
                )
        except RefusedError as error:
            key = names.key_of(step.manifests.workload)
            progress.refused = launch_failure(f"the cluster refuses {key}: {error}")

    def _should_hold(self, step: Step) -> bool:
        """Return whether the service's old pods must keep running until the deploy is ready."""
        own = (
            pod
            for pod in self._pod_cache.known()
            if pod.replica.service == step.manifests.service.name
        )
        old = any(pod.template != step.manifests.template and not pod.terminating for pod in own)
        return old and step.manifests.surges and not self._undoing

    def _add_store_user(self, service: Service) -> None:
        """Add the service's user to the store, which reads its Secret of users only at start-up."""
        if not service.uses_store or self._spec.settings.store.url:
            return
        session, rights = self._session, self._session.revisions.rights[service.name]

        def add_user() -> None:
            try:
                session.store.update_user(self._spec.name, service.name, rights, save=False)
            except UnavailableError as error:
                # An undo must go on, and the store already had the previous revision's users.
                if self._undoing:
                    log.debug("the store was not told of %s: %s", service.name, error)
                    return
                # The store's pod may have been replaced.
                session.observe_with_retry(self._readiness.probed_as)
                raise

        retry(add_user, on=UnavailableError, timeout=UNAVAILABLE_TIMEOUT, pause=5 * TICK)

    def _clear_failed_job(self, progress: _ServiceProgress) -> None:
        """Delete an earlier deploy's failed Job, because applying it again would not rerun it."""
        own = self._readiness.pods()[progress.service.name]
        live = self._objects.live.get(names.key_of(progress.step.manifests.workload))
        if live and (live["status"].get("failed") or any(pod.replica.exit_code for pod in own)):
            self._before_acting()
            self._objects.delete(live)
            progress.step = replace(progress.step, applies_workload=True)
        if progress.step.applies_workload:
            self._readiness.ignored |= {pod.id for pod in own}

    def _update_progress(
        self, progress: _ServiceProgress, pods: list[Pod], seen: Observation, now: float
    ) -> None:
        service, size = self._readiness.spec.services[progress.service.name], progress.step.size
        if progress.refused:
            progress.slots = [SlotState(service, Slot(service.name, 1), None, progress.refused)]
            return
        if progress.step.done or (
            self._wait_for is not None and service.name not in self._wait_for
        ):
            done = Condition("completed")
            progress.slots = [SlotState(service, s, None, done) for s in service.slots[:size]]
            progress.ready_at = progress.ready_at or now
            return
        pod_states = list(filter(None, (self._judge_pod(pod, seen, now) for pod in pods)))
        if service.is_job:
            pod_states = _without_retried_pods(pod_states, service.start_retries * size)
        slots = self._readiness.fill_slots(service, size, pod_states)
        if service.is_job and (failed := [it for it in pod_states if it.condition.reason]):
            slots = (failed + [it for it in slots if not it.condition.reason])[:size]
        if any(it.condition is NO_POD_YET for it in slots):
            slots = self._check_empty_slots(progress, slots, now)
        else:
            progress.progressed_at = now
        self._warn_if_unschedulable(progress, pods)
        progress.slots = slots
        progress.ready_at = (
            (progress.ready_at or now) if all(it.condition.good for it in slots) else None
        )

    def _judge_pod(self, pod: Pod, seen: Observation, now: float) -> SlotState | None:
        """Return the state of the pod's slot, or None if the pod was deleted to be replaced."""
        service, before = self._spec.services[pod.replica.service], self._earlier_exits.get(pod.id)
        exits = pod.exits - (before or 0)
        if exits > service.start_retries and not service.is_job:
            # It has used up its retries. That is a failure even if the kubelet has restarted it and
            # it is ready now.
            pod = replace(pod, replica=as_ended(pod))
        it = self._readiness.slot_state_of(
            pod, seen, now, self._warnings.latest_for(pod.replica.name)
        )
        condition = it.condition
        unknown_evidence = condition.evidence if condition.state == "unknown" else None
        if unknown_evidence and now - unknown_evidence.failing_since > self._spec.timeout_for(
            service
        ):
            condition = _as_timed_out(it).condition
        elif condition.state == "backoff":
            condition = replace(condition, state="failed")
        if condition.reason and before is not None and not service.is_job:
            self._replace_failed_pod(pod, condition)
            return None
        if pod.replica.state == "restarting" and exits and condition.reason != "launch":
            condition = Condition("starting", detail=f"{condition.detail}, and is tried again")
        return replace(it, condition=condition)

    def _replace_failed_pod(self, pod: Pod, condition: Condition) -> None:
        """Delete a failed pod that predates this deploy, to get a new one with no back-off."""
        self._before_acting()
        self._session.check_lock()
        self._session.context.warn(f"Replacing {pod.replica.name}: {condition.detail}.")
        self._readiness.ignored.add(pod.id)
        self._session.cluster.kill(pod.replica)

    def _check_empty_slots(
        self, progress: _ServiceProgress, slots: list[SlotState], now: float
    ) -> list[SlotState]:
        """Return the slots. The first empty one fails if the cluster creates no pod for it."""
        name = progress.step.manifests.workload["metadata"]["name"]
        created, ready = (
            sum(bool(it.replica) for it in slots),
            sum(it.condition.good for it in slots),
        )
        if created > progress.created:
            self._warnings.forget(name)
        # A new pod may be waiting for a terminating one to free its volume, its quota or its place
        # in the rollout.
        replicas = (
            it.replica
            for it in self._pod_cache.known()
            if it.replica.service == progress.service.name
        )
        if (
            created > progress.created
            or ready > progress.ready
            or any((it.drains_until or 0) > now for it in replicas)
        ):
            progress.created, progress.ready, progress.progressed_at = (
                max(created, progress.created),
                max(ready, progress.ready),
                now,
            )
        warning = self._warnings.latest_for(name)
        timeout = self._spec.timeout_for(progress.service)
        if warning and now - progress.progressed_at > _RECOVERY_WAIT:
            hint = CAPACITY_HINT if "exceeded quota" in warning else ""
            condition = launch_failure(f"the cluster does not make its pod: {warning}", hint)
        elif now - progress.progressed_at > timeout and not any(map(_is_unready, slots)):
            hint = (
                f"`kubectl describe {names.key_of(progress.step.manifests.workload)}` may say why."
            )
            condition = launch_failure(
                f"the cluster made no pod in {format_duration(timeout)}", hint
            )
        else:
            return slots
        first = next(it for it in slots if it.condition is NO_POD_YET)
        return [replace(it, condition=condition) if it is first else it for it in slots]

    def _warn_if_unschedulable(self, progress: _ServiceProgress, pods: list[Pod]) -> None:
        """Warn once per service if one of its pods cannot be scheduled."""
        for pod in () if progress.has_warned else pods:
            # A pod is unschedulable until its new claim is bound, which takes a moment.
            waited = time.monotonic() - pod.created_at > (_RECOVERY_WAIT if pod.claims else 0)
            if pod.waiting[0] == "Unschedulable" and waited:
                progress.has_warned = True
                timeout = format_duration(self._spec.timeout_for(progress.service))
                waiting = f"Waiting up to {timeout} for a node that can take {pod.replica.name}"
                self._session.context.warn(f"{waiting}: {pod.waiting[1]}")
                return


def _is_finished_service_pod(spec: Revision, pod: Pod) -> bool:
    service = spec.services.get(pod.replica.service)
    return pod.finished and not (service and service.is_job)


def _is_unready(it: SlotState) -> bool:
    condition = it.condition
    return bool(it.replica and it.replica.running) and not (condition.good or condition.reason)


def _as_timed_out(it: SlotState) -> SlotState:
    return replace(it, condition=replace(it.condition, state="failed", reason="timeout"))


def _without_retried_pods(pod_states: list[SlotState], retries: int) -> list[SlotState]:
    """Leave out the failed pods while retries remain, because the Job controller replaces them."""
    ended = [
        it
        for it in pod_states
        if it.replica and it.replica.exit_code and it.replica.state == "exited"
    ]
    return [it for it in pod_states if it not in ended] if len(ended) <= retries else pod_states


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
