"""Keeps new clients from the old pods of a service whose versions overlap."""

from __future__ import annotations

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import is_held
from readyup.providers.kubernetes.planner.deploy import Step
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.supervisor.model.spec import Json


def switch_to_new_pods(objects: LiveObjects, step: Step) -> None:
    """Make the service's names lead only to its new pods, and let its old workers drain.

    Other old pods keep running, with their open connections, so that an undo can return to them.
    """
    manifests = step.manifests
    for item in _services(objects):
        is_internal = item["spec"].get("type", "ClusterIP") == "ClusterIP"
        if is_internal and names.service_of(item) == manifests.service.name:
            objects.patch(item, {"selector": {names.TEMPLATE_LABEL: manifests.template}})
    live = objects.live.get(names.key_of(manifests.workload))
    # A worker takes tasks for as long as it runs.
    if manifests.service.takes_tasks and live and is_held(live):
        objects.apply(manifests.with_replicas(step.size))


def route_to_all_pods(objects: LiveObjects) -> None:
    """Make every Service select its pods of any template again."""
    for item in _services(objects):
        if names.TEMPLATE_LABEL in item["spec"].get("selector", {}):
            objects.patch(item, {"selector": {names.TEMPLATE_LABEL: None}})


def _services(objects: LiveObjects) -> list[Json]:
    return [item for item in objects.live.values() if item["kind"] == "Service"]
