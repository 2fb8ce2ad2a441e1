"""Describes the steps of a deploy for `readyup plan`."""

from __future__ import annotations

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.strategy import stop_first_reason
from readyup.providers.kubernetes.planner.deploy import Step
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.deploy.changes import (
    Change,
    ChangeKind,
    changed_in_place,
    differences,
)
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import count, listed


def describe_step(
    request: ResolvedRequest,
    step: Step,
    objects: LiveObjects,
    previous: Revision | None,
    masker: Masker,
) -> Change:
    service = step.manifests.service
    name, current = service.name, step.size if step.done else objects.size(service.name)
    sizes = [f"replicas: {current} -> {step.size}"] if current != step.size else []
    if step.applies_workload and not (objects.workloads(name) or step.restart_reason):
        why = f"{count(step.size, 'replica')} wanted, and none exists"
        return Change(name, "create", 0, step.size, [why])
    stop_first = "a job" if service.is_job else stop_first_reason(service)
    order = f"stop-first ({stop_first})" if stop_first else "start-first"
    if step.restart_reason:
        reasons = [step.restart_reason, *sizes]
        if step.drifted or service.is_job or name in request.recreate:
            return Change(name, "replace", current, step.size, reasons, order)
        return Change(name, "restart", current, step.size, reasons)
    in_place = changed_in_place(previous, service, masker)
    if step.replaces:
        old = previous.services.get(name) if previous else None
        if old and old.digest == service.digest and in_place:
            reasons = in_place
        else:
            reasons = differences(
                previous, request.spec, service, masker, _edited_files(old, service)
            )
        return Change(name, "replace", current, step.size, reasons + sizes, order)
    applied = (
        [*step.supporting, step.manifests.workload]
        if step.applies_workload and not sizes
        else step.supporting
    )
    in_place += [f"{names.key_of(item)} is applied" for item in applied]
    action: ChangeKind = "scale" if sizes else "update" if in_place else "keep"
    return Change(name, action, current, step.size, sizes + in_place)


def _edited_files(old: Service | None, new: Service) -> dict[str, str]:
    """Describe a change of `volumes` by the mount points, if only the files in bundles differ."""
    before, after = (old or new).config.get("volumes", []), new.config.get("volumes", [])
    edited = [m["target"] for m in after if m not in before]
    without_bundle_names = [
        [m["target"] if m["type"] == "bundle" else m for m in it] for it in (before, after)
    ]
    return (
        {"volumes": f"the files at {listed(edited)} changed"}
        if without_bundle_names[0] == without_bundle_names[1]
        else {}
    )
