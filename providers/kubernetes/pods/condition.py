"""Judges one pod, from what the kubelet says of it and what readyup's own probes add. Pure."""

from __future__ import annotations

from dataclasses import replace

from readyup.providers.kubernetes.objects.probes import left_to_us, native, settle_of
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.model.spec import STORE, Service, Spec
from readyup.supervisor.planner.condition import Condition, assess
from readyup.supervisor.planner.observation import Evidence, Observation
from readyup.supervisor.probes import describe, probes_of
from readyup.supervisor.util.durations import format_duration

_PULL_HINT = (
    "Check the image's name, and that the nodes reach its registry; a private one needs the "
    "target's `pull_secrets`."
)
_STORE_HINT = "Name a Redis or Valkey image that the nodes can pull in x-readyup.store.image."
ROOM_HINT = (
    "Make room, or ask for less. An update starts all new pods beside the old ones, unless "
    "`deploy.update_config` has a `parallelism` or `order: stop-first`."
)
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NO_START = ("CreateContainerConfigError", "CreateContainerError", "PostStartHookError")
# A busy kubelet says these, and tries again.
_PASSING = ("pull QPS exceeded", "timed out waiting for the condition", "failed to reserve")


def refusal(detail: str, hint: str = "") -> Condition:
    return Condition("failed", "launch", Evidence("", hint=hint), detail)


def condition_of(
    spec: Spec, pod: Pod, probed: Evidence | None, now: float, complaint: str = ""
) -> Condition:
    """`complaint` is the cluster's latest warning about the pod."""
    replica, service = pod.replica, spec.services[pod.replica.service]
    if hopeless := _hopeless(pod):
        return hopeless
    if replica.state == "created":
        return _pending(pod, complaint, now - pod.made, spec.timeout_for(service))
    evidence = _evidence(service, pod, probed, now) if replica.running else None
    seen = Observation(evidence={pod.id: evidence} if evidence else {})
    condition = assess(spec, replica, seen, now)
    resting = pod.waiting[0] == "CrashLoopBackOff" and replica.state == "restarting"
    return replace(condition, state="backoff") if resting else condition


def _hopeless(pod: Pod) -> Condition | None:
    reason, message = pod.waiting
    if any(words in message for words in _PASSING):
        return None
    if reason in _NO_IMAGE:
        hint = _STORE_HINT if pod.replica.service == STORE else _PULL_HINT
        return refusal(f"its image cannot be pulled: {message or reason}", hint)
    if reason in _NO_START:
        return refusal(message or reason)
    if pod.over and reason:
        return refusal(f"its node ended it ({reason}): {message}")
    if pod.ending and not pod.replica.running and pod.ending.reason == "StartError":
        return refusal(pod.ending.message)
    return None


def _pending(pod: Pod, complaint: str, waited: float, timeout: float) -> Condition:
    """A node may be coming, or an image be on its way, so only the timeout ends this."""
    if unschedulable := pod.waiting[0] == "Unschedulable":
        detail = f"no node can take it: {pod.waiting[1]}"
    else:
        detail = "not started yet" + f": {complaint}" * bool(complaint and pod.scheduled)
    if waited <= timeout:
        return Condition("starting", detail=detail)
    slow = "If its image is only slow to pull, raise `x-readyup.timeout` or pass --timeout."
    evidence = Evidence("", terminal="timeout", hint=ROOM_HINT if unschedulable else slow)
    detail = f"after {format_duration(timeout)}, {detail}"
    return Condition("failed", "timeout", replace(evidence, detail=detail), detail)


def _evidence(service: Service, pod: Pod, probed: Evidence | None, now: float) -> Evidence | None:
    """Ready takes the kubelet's word as well as that of our own probes."""
    replica, own = pod.replica, left_to_us(service)
    if own and (probed is None or not probed.passing):
        return probed
    settle = settle_of(service)
    if pod.ready and now - replica.started >= settle:
        return (probed if own else None) or Evidence(replica.run, True, pod.since)
    if pod.ready:
        detail = f"it must keep running for {settle:g}s"
    elif probe := native(service):
        name = describe(probes_of(replace(service, settings={"ready": [probe]})))
        detail = f"the kubelet's probe ({name}) does not pass"
        if probe["kind"] == "healthcheck" and replica.exposed and not pod.proven:
            detail += f", or nothing listens on its declared port {replica.exposed[0]}"
    else:
        detail = "the kubelet does not find it ready"
    found = probed if probed and probed.passing is False else Evidence(replica.run, detail=detail)
    began = pod.since if pod.proven else replica.started
    return replace(
        found, ready_at=pod.since if pod.proven and not pod.ready else None, failing_since=began
    )
