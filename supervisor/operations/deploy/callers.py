"""Decides when a service that an earlier release deployed gets access to the handlers it needs.

Access adds variables and the kit to a container, and so changes its digest. An upgrade replaces no
replica, so such a service gets it with the first deploy that replaces it anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.events import Emit, Event, Note
from readyup.supervisor.model.handlers import (
    entrypoint_warning,
    may_become_caller,
    python_path_warning,
)
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.spec import Image, Spec
from readyup.supervisor.planner.data.baseline import Baseline

# Takes the services that get no access, and the images that are resolved already.
Resolve = Callable[[Context, Collection[str], Mapping[str, Image]], ResolvedRequest]


def resolve_with_callers(
    resolve: Resolve, wanted: Spec, context: Context, base: Baseline, recreate: Collection[str]
) -> ResolvedRequest:
    """Resolve a request without the new access, and again if that replaces such a service."""
    running = spec_from_labels(context.project, base.replicas)
    recorded = base.trusted.services if base.trusted else {}
    before = replace(running, services=running.services | recorded)
    withheld = {
        name: service.digest
        for name, service in before.services.items()
        if may_become_caller(before, service) and name not in recreate
    }
    if withheld:
        context = replace(context, emit=_without_repeated_notes(context.emit))
    request = resolve(context, withheld, {})
    while changed := [
        it.name for it in request.services if withheld.get(it.name, it.digest) != it.digest
    ]:
        withheld = {name: digest for name, digest in withheld.items() if name not in changed}
        images = {name: it.image for name, it in request.spec.services.items()}
        request = resolve(context, withheld, images)
    warnings = [entrypoint_warning(it) for it in wanted.services.values()]
    warnings += [python_path_warning(it, before.services.get(it.name)) for it in request.services]
    for warning in filter(None, warnings):
        context.warn(warning)
    return request


def _without_repeated_notes(emit: Emit) -> Emit:
    seen: set[str] = set()

    def emit_once(event: Event) -> None:
        if isinstance(event, Note):
            if event.text in seen:
                return
            seen.add(event.text)
        emit(event)

    return emit_once
