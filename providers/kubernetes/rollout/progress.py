"""Follows the pods of each service in a rollout, and works out the state of its slots."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from readyup.providers.kubernetes.admission import CLASS_HINT, has_no_storage
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.storage import CLAIM
from readyup.providers.kubernetes.objects.template import stop_grace
from readyup.providers.kubernetes.planner.deploy import Step
from readyup.providers.kubernetes.pods.condition import (
    launch_failure,
    refused_pod,
    waits_for_volume,
)
from readyup.providers.kubernetes.pods.pod import Pod, as_ended
from readyup.providers.kubernetes.pods.readiness import NO_POD_YET, PodReadiness
from readyup.providers.kubernetes.pods.warning_events import WarningEvents
from readyup.providers.kubernetes.rollout.draining import limit_drain, missing_shell
from readyup.providers.kubernetes.rollout.retries import PodRetries
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import ignoring

# How long the cluster gets to recover by itself, for example after it refused to create a pod.
_RECOVERY_WAIT = 3.0
# How long the cluster gets to bind a claim with no class to a volume that an administrator made.
_BIND_WAIT = 5.0


@dataclass
class ServiceProgress:
    """The progress of one service during a rollout."""

    step: Step
    # Whether its failure is only a warning.
    may_fail: bool = False
    # An undo waits only for the services that were ready before the deploy.
    is_awaited: bool = True
    is_applied: bool = False
    # Whether it had pods of another template when it was applied.
    is_update: bool = False
    slots: list[SlotState] = field(default_factory=list)
    # The highest numbers of created and of ready pods so far, and when the service last made
    # progress or had a reason to wait.
    created: int = 0
    ready: int = 0
    progressed_at: float = 0.0
    # When the service became ready, or None if it is not ready.
    ready_at: float | None = None
    # When its names were switched to its new pods, and when it last had old workers after that.
    switched_at: float | None = None
    had_old_workers_at: float = 0.0
    # Until when it is monitored because its clients were switched to its new pods.
    monitored_until: float = 0.0
    refused: Condition | None = None
    has_warned: bool = False

    @property
    def service(self) -> Service:
        return self.step.manifests.service

    @property
    def verifies(self) -> bool:
        """Whether it is a `verify` job that runs in this rollout."""
        return self.service.settings.verify and not self.step.done

    @property
    def failures(self) -> list[SlotState]:
        return [it for it in self.slots if it.condition.reason]

    @property
    def is_given_up(self) -> bool:
        """Whether it has failed, and the rollout goes on without it."""
        return self.may_fail and bool(self.failures)


class PodTracker:
    """Updates a `ServiceProgress` from the service's pods."""

    def __init__(
        self,
        session: ClusterSession,
        spec: Revision,
        retries: PodRetries,
        before_acting: Callable[[], None],
    ) -> None:
        self._session, self._spec = session, spec
        self._retries, self._before_acting = retries, before_acting
        self._pod_cache = session.cluster.pod_cache
        self.readiness = PodReadiness(self._pod_cache, spec)
        self.readiness.ignored = {
            pod.id for pod in self._pod_cache.known() if _is_finished_service_pod(spec, pod)
        }
        self.readiness.templates = dict.fromkeys(spec.services, "")
        # The pods that existed before their service was applied, each with its exit count by then.
        self.earlier_exits: dict[str, int] = {}
        self._warnings = WarningEvents(session.cluster.api)
        # The services whose pods are known to be able to drain, and the pods whose drain was cut.
        self._can_drain: set[str] = set()
        self._limited: set[str] = set()
        self._checked_claims: set[str] = set()

    def close(self) -> None:
        self._warnings.close()

    def begin(self, progress: ServiceProgress) -> None:
        """Start to follow a service, just before its workload is applied."""
        name = progress.service.name
        progress.is_applied, progress.progressed_at = True, time.monotonic()
        progress.is_update = bool(self.old_pods(progress))
        self.readiness.templates[name] = progress.step.manifests.template
        own = (pod for pod in self._pod_cache.known() if pod.replica.service == name)
        self.earlier_exits |= {pod.id: pod.exits for pod in own}

    def old_pods(self, progress: ServiceProgress) -> list[Pod]:
        """Return the service's pods of other templates that have not been told to stop."""
        own = (it for it in self._pod_cache.known() if it.replica.service == progress.service.name)
        old = (pod for pod in own if pod.template != progress.step.manifests.template)
        return [pod for pod in old if not (pod.terminating or pod.finished)]

    def starts_pods(self, progress: ServiceProgress) -> bool:
        """Return whether the service still lacks pods of its new template."""
        step = progress.step
        if progress.service.is_job:
            return not step.done
        present = (it for it in self._pod_cache.known() if not (it.terminating or it.finished))
        return sum(pod.template == step.manifests.template for pod in present) < step.size

    def is_monitored(self, progress: ServiceProgress, it: SlotState, now: float) -> bool:
        """Return whether a pod that replaces another is ready, but not yet for all of `monitor`."""
        replica, evidence = it.replica, it.condition.evidence
        if not (progress.is_update and replica and evidence and it.condition.state == "ready"):
            return False
        ready_for = now - (evidence.ready_at or now)
        is_early = ready_for < progress.service.monitor or now < progress.monitored_until
        return replica.id not in self.earlier_exits and is_early

    def shorten_blocking_drains(self, progress: ServiceProgress) -> None:
        """Limit the drain of old pods whose successors start only once they have ended."""
        if progress.step.manifests.is_recreated and progress.step.applies_workload:
            own = (
                it for it in self._pod_cache.known() if it.replica.service == progress.service.name
            )
            long = (it for it in own if it.drain and it.drain.limit > it.drain.grace)
            due = [it for it in long if it.terminating and it.id not in self._limited]
            self._limited |= {pod.id for pod in due}
            limit_drain(self._session.cluster, due, stop_grace(progress.service))

    def _check_drain(self, progress: ServiceProgress, pods: list[Pod]) -> None:
        """Fail the service if its image cannot run the drain's hook. One new pod is asked."""
        name, new = progress.service.name, (it for it in pods if it.id not in self.earlier_exits)
        pod = next((it for it in new if it.drain and it.ready), None)
        if pod and progress.is_awaited and name not in self._can_drain:
            self._can_drain.add(name)
            progress.refused = progress.refused or missing_shell(self._session.cluster, pod)

    def _check_claims(self, progress: ServiceProgress, pods: list[Pod], now: float) -> None:
        """Fail the service if a pod waits for a claim that nothing will give a volume."""
        waiting = (it for it in pods if waits_for_volume(it) and now - it.created_at > _BIND_WAIT)
        for name in {claim for pod in waiting for claim in pod.claims} - self._checked_claims:
            self._checked_claims.add(name)
            with ignoring(UnavailableError):
                claim = self._session.cluster.api.get(CLAIM, name)
                if claim and has_no_storage(claim):
                    detail = f"its claim {name} has no StorageClass, and no volume matches it"
                    progress.refused = progress.refused or launch_failure(detail, CLASS_HINT)

    def update(
        self, progress: ServiceProgress, pods: list[Pod], seen: Observation, now: float
    ) -> None:
        service, size = self.readiness.spec.services[progress.service.name], progress.step.size
        self._check_drain(progress, pods)
        self._check_claims(progress, pods, now)
        if progress.refused:
            progress.slots = [SlotState(service, Slot(service.name, 1), None, progress.refused)]
            return
        if progress.step.done or not progress.is_awaited:
            done = Condition("completed")
            progress.slots = [SlotState(service, s, None, done) for s in service.slots[:size]]
            return
        pod_states = list(filter(None, (self._judge_pod(pod, seen, now) for pod in pods)))
        if service.is_job:
            pod_states = _without_retried_pods(pod_states, service.start_retries * size)
        slots = self.readiness.fill_slots(service, size, pod_states)
        if service.is_job and (failed := [it for it in pod_states if it.condition.reason]):
            slots = (failed + [it for it in slots if not it.condition.reason])[:size]
        if any(it.condition is NO_POD_YET for it in slots):
            slots = self._check_empty_slots(progress, slots, now)
        else:
            progress.progressed_at = now
        self._warn_if_unschedulable(progress, pods)
        progress.slots = slots

    def _judge_pod(self, pod: Pod, seen: Observation, now: float) -> SlotState | None:
        """Return the state of the pod's slot, or None if the pod was deleted to be replaced."""
        service, before = self._spec.services[pod.replica.service], self.earlier_exits.get(pod.id)
        exits = pod.exits - (before or 0)
        is_retry = pod.replica.running and self._retries.has_accepted_exits(pod)
        if exits > service.start_retries and not (service.is_job or is_retry):
            # It has used up its retries. That is a failure even if the kubelet has restarted it and
            # it is ready now.
            pod = replace(pod, replica=as_ended(pod))
        it = self.readiness.slot_state_of(
            pod, seen, now, self._warnings.latest_for(pod.replica.name)
        )
        condition = it.condition
        unknown_evidence = condition.evidence if condition.state == "unknown" else None
        if unknown_evidence and now - unknown_evidence.failing_since > self._spec.timeout_for(
            service
        ):
            condition = as_timed_out(it).condition
        elif condition.state == "backoff":
            condition = replace(condition, state="failed")
        # The scheduler can take minutes to notice that a waiting pod's claim has got a class.
        is_stuck = condition.reason or waits_for_volume(pod)
        if is_stuck and before is not None and not service.is_job:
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
        self.readiness.ignored.add(pod.id)
        self._session.cluster.kill(pod.replica)

    def _check_empty_slots(
        self, progress: ServiceProgress, slots: list[SlotState], now: float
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
        # in the rollout. A long drain is not worth waiting for.
        is_recreated = progress.step.manifests.is_recreated
        replicas = (
            it.replica
            for it in self._pod_cache.known()
            if it.replica.service == progress.service.name and (is_recreated or not it.drain)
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
        timeout = self._spec.timeout_for(progress.service) + progress.service.monitor
        if warning and now - progress.progressed_at > _RECOVERY_WAIT:
            condition = refused_pod(warning)
        elif now - progress.progressed_at > timeout and not any(map(is_unready, slots)):
            hint = (
                f"`kubectl describe {names.key_of(progress.step.manifests.workload)}` may say why."
            )
            condition = launch_failure(
                f"the cluster created no pod in {format_duration(timeout)}", hint
            )
        else:
            return slots
        first = next(it for it in slots if it.condition is NO_POD_YET)
        return [replace(it, condition=condition) if it is first else it for it in slots]

    def _warn_if_unschedulable(self, progress: ServiceProgress, pods: list[Pod]) -> None:
        """Warn once per service if one of its pods cannot be scheduled."""
        for pod in () if progress.has_warned else pods:
            # A pod is unschedulable until its new claim is bound, which takes a moment.
            waited = time.monotonic() - pod.created_at > (_RECOVERY_WAIT if pod.claims else 0)
            if pod.waiting[0] == "Unschedulable" and waited:
                progress.has_warned = True
                timeout = format_duration(self._spec.timeout_for(progress.service))
                waiting = f"Waiting up to {timeout} for {pod.replica.name} to be scheduled"
                self._session.context.warn(f"{waiting}: {pod.waiting[1]}")
                return


def _is_finished_service_pod(spec: Revision, pod: Pod) -> bool:
    service = spec.services.get(pod.replica.service)
    return pod.finished and not (service and service.is_job)


def is_unready(it: SlotState) -> bool:
    condition = it.condition
    return bool(it.replica and it.replica.running) and not (condition.good or condition.reason)


def as_timed_out(it: SlotState) -> SlotState:
    return replace(it, condition=replace(it.condition, state="failed", reason="timeout"))


def _without_retried_pods(pod_states: list[SlotState], retries: int) -> list[SlotState]:
    """Leave out the failed pods while retries remain, because the Job controller replaces them."""
    ended = [
        it
        for it in pod_states
        if it.replica and it.replica.exit_code and it.replica.state == "exited"
    ]
    return [it for it in pod_states if it not in ended] if len(ended) <= retries else pod_states
