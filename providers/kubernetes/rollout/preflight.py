"""Fails a service whose new pods Pod Security would refuse, while its old ones still run."""

from __future__ import annotations

from collections.abc import Callable

from readyup.providers.kubernetes.admission import pod_refusal
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.security import needs_image_user
from readyup.providers.kubernetes.pods.condition import launch_failure, refused_pod
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.providers.kubernetes.rollout.progress import PodTracker, ServiceProgress
from readyup.supervisor.model.system import is_system
from readyup.supervisor.planner.condition import Condition


def check_pod_security(
    objects: LiveObjects,
    tracker: PodTracker,
    warn: Callable[[str], None],
    progress: ServiceProgress,
) -> None:
    """Set `progress.refused` if the service's workload must not be applied."""
    step = progress.step
    if step.applies_workload and tracker.starts_pods(progress):
        refusal = pod_refusal(objects.api, step.manifests.workload)
        progress.refused = refused_pod(f"it {refusal}") if refusal else None
        if refusal == "" and _cannot_be_undone(objects, tracker, progress):
            progress.refused = _refuse_or_warn(progress, warn)


def _cannot_be_undone(objects: LiveObjects, tracker: PodTracker, progress: ServiceProgress) -> bool:
    """Return whether the update stops pods that Pod Security would not let start again."""
    manifests, service = progress.step.manifests, progress.service
    live = objects.live.get(names.key_of(manifests.workload))
    # Old pods outlast an update that surges, and an undo gives the store a pod that passes.
    if not live or manifests.surges or service.is_job or is_system(service.name):
        return False
    return bool(tracker.old_pods(progress) and pod_refusal(objects.api, live))


def _refuse_or_warn(progress: ServiceProgress, warn: Callable[[str], None]) -> Condition | None:
    risk = "Pod Security no longer admits its old pods, so they cannot be brought back"
    if needs_image_user(progress.step.manifests.workload):
        # Only the kubelet sees an image's user, and by then the old pods have stopped.
        hint = "Give the service a numeric `user`, even if its image has one."
        return launch_failure(f"{risk}, and its new ones may be refused as root", hint)
    warn(f"{progress.service.name}: {risk} if this deploy fails.")
    return None
