"""Decides a pod's condition from its status and from readyup's own probes, with no I/O."""

from __future__ import annotations

from dataclasses import replace

from readyup.providers.kubernetes.objects.probes import (
    kubelet_probe,
    readyup_probes,
    settle_seconds,
)
from readyup.providers.kubernetes.objects.security import USER_HINT, violation_hint
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.condition import Condition, assess
from readyup.supervisor.planner.observation import Evidence, Observation
from readyup.supervisor.probes import describe, probes_of
from readyup.supervisor.util.durations import format_duration

_PULL_HINT = (
    "Check the image's name, and that the nodes can reach its registry. For a private registry, "
    "set the target's `pull_secrets`."
)
_STORE_HINT = "Set x-readyup.store.image to a Redis or Valkey image that the nodes can pull."
CAPACITY_HINT = (
    "Add capacity or quota, or lower the service's `deploy.resources`. A start-first update runs "
    "all new pods beside the old ones, unless `deploy.update_config` has a `parallelism` or "
    "`order: stop-first`."
)
_CLAIM_HINT = (
    "`kubectl describe pvc` says why it has no volume. If its class is wrong, delete the claim, "
    "and set the target's `storage_class`."
)
_IMAGE_ERRORS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_START_ERRORS = ("CreateContainerConfigError", "CreateContainerError", "PostStartHookError")
# A busy kubelet reports these errors, and then retries.
_TRANSIENT_MESSAGES = (
    "pull QPS exceeded",
    "timed out waiting for the condition",
    "failed to reserve",
)


def launch_failure(detail: str, hint: str = "") -> Condition:
    """Return the condition of a replica that could not be started."""
    return Condition("failed", "launch", Evidence("", hint=hint), detail)


def refused_pod(message: str) -> Condition:
    """Return the condition of a replica whose pod the cluster refuses with this message."""
    hint = CAPACITY_HINT if "exceeded quota" in message else violation_hint(message)
    return launch_failure(f"the cluster refuses to create its pod: {message}", hint)


def refused_object(key: str, error: Exception) -> Condition:
    """Return the condition of a service if the cluster refuses one of its objects."""
    return launch_failure(f"the cluster refuses {key}: {error}")


def waits_for_volume(pod: Pod) -> bool:
    reason, message = pod.waiting
    return reason == "Unschedulable" and "unbound immediate PersistentVolumeClaims" in message


def condition_of(
    spec: Revision,
    pod: Pod,
    probed: Evidence | None,
    now: float,
    warning: str = "",
    *,
    confirms: bool = False,
) -> Condition:
    """Return the pod's condition. `warning` is the latest Warning event about the pod.

    `confirms` means that readyup repeats the kubelet's probe on a pod that is ready.
    """
    replica, service = pod.replica, spec.services[pod.replica.service]
    if failure := permanent_failure(pod):
        return failure
    if replica.state == "created":
        return _pending(pod, warning, now - pod.created_at, spec.timeout_for(service))
    evidence = _evidence(service, pod, probed, now, confirms) if replica.running else None
    seen = Observation(evidence={pod.id: evidence} if evidence else {})
    condition = assess(spec, replica, seen, now)
    backing_off = pod.waiting[0] == "CrashLoopBackOff" and replica.state == "restarting"
    return replace(condition, state="backoff") if backing_off else condition


def permanent_failure(pod: Pod) -> Condition | None:
    """Return a failed condition if the pod has an error that waiting will not fix."""
    reason, message = pod.waiting
    if any(text in message for text in _TRANSIENT_MESSAGES):
        return None
    if reason in _IMAGE_ERRORS:
        hint = _STORE_HINT if pod.replica.service == STORE else _PULL_HINT
        return launch_failure(f"its image cannot be pulled: {message or reason}", hint)
    if reason in _START_ERRORS:
        return launch_failure(message or reason, USER_HINT if "runAsNonRoot" in message else "")
    if pod.finished and reason:
        return launch_failure(f"its node stopped it ({reason}): {message}")
    if pod.last_exit and not pod.replica.running and pod.last_exit.reason == "StartError":
        return launch_failure(pod.last_exit.message)
    return None


def _pending(pod: Pod, warning: str, waited: float, timeout: float) -> Condition:
    """Return the condition of a pod whose container has not started.

    A node may still be added or an image may still be pulled, so it fails only at the timeout.
    """
    if unschedulable := pod.waiting[0] == "Unschedulable":
        detail = f"it cannot be scheduled: {pod.waiting[1]}"
    elif warning and pod.scheduled:
        detail = f"not started yet: {warning}"
    else:
        detail = "not started yet"
    if waited <= timeout:
        return Condition("starting", detail=detail)
    slow = "If its image is only slow to pull, raise `x-readyup.timeout` or pass --timeout."
    no_node = _CLAIM_HINT if waits_for_volume(pod) else CAPACITY_HINT
    evidence = Evidence("", terminal="timeout", hint=no_node if unschedulable else slow)
    detail = f"after {format_duration(timeout)}, {detail}"
    return Condition("failed", "timeout", replace(evidence, detail=detail), detail)


def _evidence(
    service: Service, pod: Pod, probed: Evidence | None, now: float, confirms: bool
) -> Evidence | None:
    """Combine the kubelet's readiness with readyup's own probes. Both must pass."""
    replica, own = pod.replica, readyup_probes(service)
    # An unknown result with no detail is that of a probe which waits for the kubelet's.
    is_waiting = probed is not None and probed.passing is None and not probed.detail
    is_kubelets = not pod.ready and (is_waiting or own == [kubelet_probe(service)])
    if ((own and not is_kubelets) or (confirms and pod.ready)) and not (probed and probed.passing):
        return None if is_waiting else probed
    settle = settle_seconds(service)
    if pod.ready and now - replica.started >= settle:
        return (probed if own else None) or Evidence(replica.run, True, pod.ready_changed_at)
    if pod.ready:
        detail = f"it must keep running for {settle:g}s"
    elif probe := kubelet_probe(service):
        name = describe(probes_of(replace(service, settings=ServiceSettings({"ready": [probe]}))))
        detail = f"the kubelet's probe ({name}) does not pass"
        if probe["kind"] == "healthcheck" and replica.exposed and not pod.was_ready:
            detail += f", or nothing listens on its declared port {replica.exposed[0]}"
    else:
        detail = "the kubelet does not report it as ready"
    found = (
        probed
        if probed and probed.passing is False
        else Evidence(replica.run, detail=detail, is_unexplained=not pod.ready)
    )
    began = pod.ready_changed_at if pod.was_ready else replica.started
    return replace(
        found,
        ready_at=pod.ready_changed_at if pod.was_ready and not pod.ready else None,
        failing_since=began,
    )
