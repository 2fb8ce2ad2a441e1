"""Shows a project's output, and finds the replica that a command is meant for."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError
from readyup.supervisor.events import Note
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.operations.requests import require_services
from readyup.supervisor.operations.status import on_record
from readyup.supervisor.reconcile.log_follower import Tails, relay
from readyup.supervisor.reconcile.session import Context, Session

_TICK = 0.2


def show_logs(context: Context, services: Collection[str], tail: int | None, follow: bool) -> None:
    """Emit the output as events. Following takes in new replicas, until `context.cancel`."""
    _, spec = on_record(context)
    tails = Tails(context.provider, context.masker, context.emit, tail)
    with Session(replace(context, tail=False), watch=follow) as session:
        replicas = session.observe().replicas
        known = {*(spec.services if spec else ()), *(replica.service for replica in replicas)}
        if not known:
            context.emit(Note(f"{context.project} has no containers; `readyup why` has past logs."))
        if known or not follow:
            require_services(context.project, services, known)
        try:
            while follow and not context.cancel.is_set():
                tails.sync(_chosen(session.look().replicas, services))
                session.observer.wait(_TICK)
        finally:
            tails.close()
    for replica in [] if follow else _chosen(replicas, services):
        try:
            relay(context.provider.logs(replica, tail=tail), replica, context.masker, context.emit)
        except GoneError:
            continue
        except RefusedError as error:
            context.warn(f"The log of {replica.name} cannot be read: {error}")


def _chosen(replicas: Collection[Replica], services: Collection[str]) -> list[Replica]:
    wanted = (r for r in replicas if not services or r.service in services)
    return sorted(wanted, key=lambda replica: (replica.place, replica.started))


def running_replica(context: Context, service: str, slot: int | None = None) -> Replica:
    """Return a running replica of the service: of the current revision, in the lowest slot."""
    _, spec = on_record(context)
    with Session(replace(context, tail=False), watch=False) as session:
        replicas = session.observe().replicas
    services = spec.services if spec else {}
    require_services(context.project, [service], {*services, *(r.service for r in replicas)})
    digest = services[service].digest if service in services else None
    found = [r for r in replicas if r.service == service and r.running and slot in (None, r.slot)]
    if not found:
        where = "" if slot is None else f" in slot {slot}"
        raise ReadyupError(f"{service} has no running replica{where}; see `readyup status`.")
    return min(found, key=lambda it: (it.digest != digest, it.draining, it.slot))
