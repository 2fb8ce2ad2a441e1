"""Decides which stopped services a deploying command starts, and leaves the others as they are.

A service that stays stopped keeps its definition in the new revision, so the revision always
describes the containers that `readyup start` starts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision, carry_over, referenced_resources
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.model.system import STORE, system_dependencies, with_system_dependencies
from readyup.supervisor.planner.deploy.changes import STARTED_AGAIN, Change
from readyup.supervisor.planner.deploy.stopping import dependents_of
from readyup.supervisor.util.text import listed

S = TypeVar("S", bound=Spec)


def spare_stopped(
    spec: S, current: Revision | None, names: frozenset[str], *, is_outdated: bool = False
) -> S:
    """Return the spec without these stopped services, which `carry_over` then adds as they are."""
    if not (current and names):
        return spec
    _refuse_handover(spec, current, names, _starting_command(is_outdated))
    listed_here = names & spec.services.keys()
    services = {name: it for name, it in spec.services.items() if name not in names}
    return replace(spec, services=services, spared=sorted({*spec.spared, *listed_here}))


def _starting_command(is_outdated: bool) -> str:
    """Return the command that starts a stopped service. `start` refuses an outdated ledger."""
    return "readyup deploy" if is_outdated else "readyup start"


def _refuse_handover(spec: Spec, current: Revision, names: Collection[str], command: str) -> None:
    """Raise if a stopped service's volume passes to another, since both would then write to it."""
    for name in sorted(names):
        released = _written(current, name) - _written(spec, name)
        for other in (it for it in spec.services if it not in names):
            if both := released & (_written(spec, other) - _written(current, other)):
                raise ConfigError(
                    f"{other} would write to the volume {min(both)}, and so would {name} once it "
                    f"starts, since a stopped service keeps its definition. {NOTHING_TOUCHED} Run "
                    f"`{command} {name}` first."
                )


def _written(spec: Spec, name: str) -> set[str]:
    """Return the named volumes that a service writes to, or none if the spec lacks it."""
    mounts = spec.services.get(name, Service(name)).writable_mounts
    volumes = spec.model.get("volumes", {})
    return {volumes[it["source"]]["name"] for it in mounts if it.get("source") in volumes}


def with_current_definitions(earlier: Revision, current: Revision, stopped: Stopped) -> Revision:
    """Return an earlier revision, with the services that are stopped by name as they are now."""
    names = stopped.by_name.intersection([*earlier.services, *earlier.spared])
    if not names:
        return earlier
    spec = carry_over(spare_stopped(earlier, current, names), current, partial=False)
    services, model = dict(spec.services), dict(spec.model)
    resources = referenced_resources(Service(""))
    # A backend may keep tables of its own in the model, which the services refer to.
    for key, table in current.model.items():
        if key not in resources and isinstance(table, dict):
            model[key] = table | model.get(key, {})
    if STORE not in services and any(system_dependencies(current, services[it]) for it in names):
        services[STORE] = current.services[STORE]
        for kind, keys in referenced_resources(services[STORE]).items():
            model[kind] = {key: current.model[kind][key] for key in keys} | model.get(kind, {})
    return replace(spec, services=services, model=model, copies=current.copies | earlier.copies)


def with_resumed(
    request: ResolvedRequest, stopped: Stopped, names: Iterable[str]
) -> ResolvedRequest:
    """Have the request start the named services, and what they need of a stopped project."""
    spec, named = request.spec, set(names)
    started = (name for name in named if spec.services[name].replicas)
    needed = with_system_dependencies(spec, spec.with_dependencies(started))
    scope = request.scope | needed if needed & stopped.with_project else request.scope
    resumed = (stopped.services & named) | (stopped.with_project & needed)
    return replace(request, scope=scope, resumed=resumed)


def without_stopped(request: ResolvedRequest, stopped: Stopped) -> ResolvedRequest:
    """Take the stopped services that the request does not start out of its scope."""
    spec = request.spec
    staying = stopped.services.intersection(spec.services) - request.resumed
    starting = stopped.services & request.resumed
    # A namespace ends when its owner stops, so a service that ran on must join the new one.
    joined = {
        it.name
        for it in spec.services.values()
        if it.name not in stopped and not it.is_job and not starting.isdisjoint(it.namespace_owners)
    }
    request = replace(
        request, scope=request.scope | joined, restart=request.restart | joined, stopped=staying
    )
    return without_services(request, staying)


def without_services(request: ResolvedRequest, names: Collection[str]) -> ResolvedRequest:
    scope = frozenset(it for it in request.scope if service_behind(it) not in names)
    recreate = {name: why for name, why in request.recreate.items() if name in scope}
    return replace(request, scope=scope, restart=request.restart & scope, recreate=recreate)


def blocked_starts(request: ResolvedRequest, changes: Sequence[Change]) -> dict[str, list[str]]:
    """Return the services that would start, each with the stopped services that it requires."""
    starting = request.resumed | {it.service for it in changes if _starts_replica(it)}
    return {
        name: needed
        for name, needed in dependents_of(request.spec, request.stopped).items()
        if name in starting & request.scope and not request.spec.services[name].is_scheduled_job
    }


def _starts_replica(change: Change) -> bool:
    grows = change.action == "scale" and change.desired >= change.current
    return bool(change.desired) and (grows or change.action in ("create", "replace", "restart"))


def blocked_start_error(blocked: dict[str, list[str]], *, is_outdated: bool = False) -> ConfigError:
    needed = sorted({name for names in blocked.values() for name in names})
    needs = "needs" if len(blocked) == 1 else "need"
    return ConfigError(
        f"{listed(blocked)} would have to start, and {needs} {listed(needed)}, which "
        f"{'is' if len(needed) == 1 else 'are'} stopped. {NOTHING_TOUCHED} Run "
        f"`{_starting_command(is_outdated)} {' '.join(needed)}` first."
    )


def with_stopped_changes(
    changes: Sequence[Change], request: ResolvedRequest, stopped: Stopped
) -> list[Change]:
    """Add to a plan what it does about the stopped services."""

    def kept(name: str, why: str) -> Change:
        size = request.spec.services[name].replicas
        return Change(name, "keep", size, size, [why])

    def explained(it: Change) -> Change:
        if it.service not in stopped or service_behind(it.service) not in request.resumed:
            return it
        reasons = [why for why in it.reasons if why != STARTED_AGAIN]
        action = "restart" if it.action == "keep" else it.action
        return replace(it, action=action, reasons=[STARTED_AGAIN, *reasons])

    return [
        *map(explained, changes),
        *(
            kept(it, f"{it} is stopped, and is left as it is until `readyup start {it}`")
            for it in sorted(request.stopped - {STORE})
        ),
        *(
            kept(it, f"{it} needs a stopped service, and is not waited for")
            for it in sorted(request.unchecked)
        ),
    ]
