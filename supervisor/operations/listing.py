"""Lists a project's containers, and narrows its status to some services."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.system import is_system
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.status import Status, read_ledger
from readyup.supervisor.reconcile.session import Session


def list_replicas(
    context: Context, services: Collection[str], *, only_running: bool
) -> list[Replica]:
    """Return the named services' replicas, or else those of all services in the user's file."""
    _, spec = read_ledger(context)
    with Session.for_reading(context) as session:
        seen = session.observe()
    if known := {*(spec.services if spec else ()), *(it.service for it in seen.replicas)}:
        require_services(context.project, services, known)
    for reason in seen.unreachable_hosts.values():
        context.warn(f"{reason}. Its containers are not listed.")
    found = (
        it
        for it in seen.replicas
        if (it.service in services if services else not is_system(it.service))
        and (it.alive or not only_running)
    )
    return sorted(found, key=lambda it: (it.place, it.started))


def narrowed(found: Status, services: Collection[str]) -> Status:
    """Return the status with only these services and their proxies. `ready` stays the project's."""
    if found.services:
        require_services(found.project, services, [it.name for it in found.services])
    shown = [it for it in found.services if {it.name, service_behind(it.name)} & {*services}]
    unready = [it.name for it in found.services if it.ready < it.desired and it not in shown]
    notes = [f"Not shown, and not ready: {', '.join(unready)}."] if unready else []
    return replace(
        found,
        services=shown,
        notes=[*found.notes, *notes],
        domains=[it for it in found.domains if it.service in services],
        schedules=[it for it in found.schedules if it.service in services],
    )
