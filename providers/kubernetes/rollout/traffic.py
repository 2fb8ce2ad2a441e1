"""Chooses the pods that a service's Services lead to, while its versions overlap."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from readyup.providers.kubernetes.objects import domains, names, previews
from readyup.providers.kubernetes.objects.manifests import is_held
from readyup.providers.kubernetes.objects.networking import selected_template
from readyup.providers.kubernetes.planner.deploy import Step
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.supervisor.model.spec import Json


def switch_to_new_pods(objects: LiveObjects, step: Step) -> None:
    """Make the service's names lead only to its new pods, and let its old workers drain.

    Other old pods keep running, with their open connections, so that an undo can return to them.
    """
    manifests = step.manifests
    for item in filter(is_internal, services_of(objects, manifests.service.name)):
        route(objects, item, manifests.template)
    live = objects.live.get(names.key_of(manifests.workload))
    # A worker takes tasks for as long as it runs.
    if manifests.service.takes_tasks and live and is_held(live):
        objects.apply(manifests.with_replicas(step.size))


def route_back(objects: LiveObjects, last_good: Mapping[str, str], pods: Collection[Pod]) -> None:
    """Point each narrowed Service at the last good pods. If none is ready, any pod may serve."""
    ready = {pod.template for pod in pods if pod.ready and not pod.terminating}
    for item in filter(selected_template, services_of(objects)):
        template = last_good.get(names.service_of(item))
        route(objects, item, template if template in ready else None)


def route_to_all_pods(objects: LiveObjects) -> None:
    """Make every Service select its pods of any template again."""
    for item in services_of(objects):
        route(objects, item, None)


def route(objects: LiveObjects, item: Json, template: str | None) -> None:
    if selected_template(item) != template:
        objects.patch(item, {"selector": {names.TEMPLATE_LABEL: template}})


def is_internal(item: Json) -> bool:
    """Return whether the Service is one of a service's names, and not a way in from outside."""
    is_published = item["spec"].get("type", "ClusterIP") != "ClusterIP"
    return not is_published and names.label_of(item, names.ROLE_LABEL) != domains.ROLE


def services_of(objects: LiveObjects, service: str | None = None) -> list[Json]:
    """Return the Services that clients use, which are all but the previews."""
    found = (item for item in objects.live.values() if item["kind"] == "Service")
    found = (item for item in found if names.label_of(item, names.ROLE_LABEL) != previews.ROLE)
    return [item for item in found if service in (None, names.service_of(item))]
