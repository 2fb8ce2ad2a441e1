"""Shows a project's logs, and selects the replica for commands such as `exec`."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import (
    ConfigError,
    GoneError,
    ReadyupError,
    RefusedError,
    UnavailableError,
)
from readyup.supervisor.events import Note
from readyup.supervisor.model.daemon import DAEMON_LABEL, DAEMON_SERVICE
from readyup.supervisor.model.log_query import LogQuery
from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.logs.queries import TimedSource, Windows
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.reconcile.log_follower import LogFollower, PlainSource
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

_TICK = 0.2
_DAEMON_INTERVAL = 2.0


def show_logs(
    context: Context,
    services: Collection[str],
    tail: int | None,
    follow: bool,
    query: LogQuery | None = None,
) -> None:
    """Emit the logs as events.

    With `follow`, continue until `context.cancel` is set, and include replicas that start later.
    """
    query = query or LogQuery()
    if query.previous:
        from readyup.supervisor.operations.logs.previous import show_previous_logs

        show_previous_logs(context, services, tail, follow, query)
        return
    _, spec = read_ledger(context)
    daemons = _DaemonContainers(context, is_wanted=DAEMON_SERVICE in services)
    with Session(replace(context, tail=False), watch=follow) as session:
        session.observer.counts_one_offs = True
        replicas = (*session.observe().replicas, *daemons.current())
        if DAEMON_SERVICE in services and not any(r.service == DAEMON_SERVICE for r in replicas):
            raise ConfigError(f"{context.project} has no installed daemon here.")
        known = {*(spec.services if spec else ()), *(replica.service for replica in replicas)}
        if not known:
            past = "`readyup why` and `readyup logs --previous` show earlier logs"
            context.emit(Note(f"{context.project} has no containers; {past}."))
        if known or not follow:
            _point_to_kept_logs(context, [name for name in services if name not in known])
            require_services(context.project, services, known)
        windows = Windows(context, query, replicas)
        source = (
            TimedSource(context, windows)
            if query.needs_times
            else PlainSource(context.containers, context.masker)
        )
        follower = LogFollower(context.containers, context.masker, context.emit, tail, source)
        # There is nothing to wait for if --until is past.
        follow = follow and not windows.ended_before(0)
        runs = {(replica.id, replica.run) for replica in replicas}
        try:
            while follow and not (context.cancel.is_set() or windows.have_ended):
                present = (*session.observe_with_retry().replicas, *daemons.current())
                shown = select_replicas(present, services, query.slot)
                if not (latest := {(it.id, it.run) for it in shown}) <= runs:
                    # A new run may have secrets that were deployed after this command began.
                    with ignoring(ReadyupError):
                        read_ledger(context)
                runs = latest
                follower.sync(shown)
                session.observer.wait(_TICK)
        finally:
            follower.close()
    for replica in [] if follow else select_replicas(replicas, services, query.slot):
        try:
            source.show(replica, tail, context.emit)
        except GoneError as error:
            log.debug("the log of %s is gone: %s", replica.name, error)
        except RefusedError as error:
            context.warn(f"The log of {replica.name} cannot be read: {error}")


def _point_to_kept_logs(context: Context, absent: Collection[str]) -> None:
    """Raise `ConfigError` if one of those services has kept logs, as after its failed deploy."""
    if not absent:
        return
    from readyup.supervisor.state import kept_logs

    storage = context.ledger.storage
    for file in filter(kept_logs.is_log_file, storage.names()):
        for kept in kept_logs.load(storage, file, context.warn):
            if kept.service in absent:
                raise ConfigError(
                    f"{context.project} has no service {kept.service!r} now. "
                    f"`readyup logs --previous {kept.service}` shows what it printed."
                )


class _DaemonContainers:
    """The installed daemon's containers. They have no project label, so no session sees them."""

    def __init__(self, context: Context, *, is_wanted: bool) -> None:
        self._context, self._found = context, list[Replica]()
        self._next_look = -math.inf if is_wanted else math.inf

    def current(self) -> list[Replica]:
        if clock.monotonic() >= self._next_look:
            containers, labels = self._context.containers, {DAEMON_LABEL: self._context.project}
            with ignoring(UnavailableError):
                found = list(filter(None, map(containers.inspect, containers.find(labels))))
                # Nothing else in a line says which host it is about.
                has_several = len({it.host for it in found}) > 1
                self._found = [
                    replace(it, name=f"{it.name}@{it.host}") if has_several else it for it in found
                ]
            self._next_look = clock.monotonic() + _DAEMON_INTERVAL
        return self._found


def select_replicas(
    replicas: Collection[Replica], services: Collection[str], slot: int | None
) -> list[Replica]:
    """Return the named services' replicas, or else all. A proxy logs every change of routes."""
    wanted = (
        r
        for r in replicas
        if r.service in services or not (services or parse_proxy_name(r.service))
        if slot in (None, r.slot)
    )
    return sorted(wanted, key=lambda replica: (replica.place, replica.started))


def running_replica(context: Context, service: str, slot: int | None = None) -> Replica:
    """Return a running replica, preferring the current revision and the lowest slot."""
    state, spec = read_ledger(context)
    with Session.for_reading(context) as session:
        replicas = session.observe().replicas
    services = spec.services if spec else {}
    require_services(context.project, [service], {*services, *(r.service for r in replicas)})
    digest = services[service].digest if service in services else None
    found = [r for r in replicas if r.service == service and r.running and slot in (None, r.slot)]
    if not found and service in state.stopped:
        raise ReadyupError(f"{service} is stopped; `readyup start {service}` starts it.")
    if not found:
        where = "" if slot is None else f" in slot {slot}"
        raise ReadyupError(f"{service} has no running replica{where}; see `readyup status`.")
    return min(found, key=lambda it: (it.digest != digest, it.draining, it.slot))
