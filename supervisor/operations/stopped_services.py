"""What the other commands do about the services that `readyup stop` has stopped."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.rollout import Rollout
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.schedules import DUE_LABEL
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.deploy import resuming
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util import clock

_MAX_PARALLEL_STOPS = 16


def leave_stopped_out(
    backend: Backend,
    context: Context,
    rollout: Rollout,
    request: ResolvedRequest,
    base: Baseline,
    command: str,
) -> ResolvedRequest:
    """Return the request without the services that stay stopped. Raise if it needs one of them."""
    if not (base.stopped and base.previous):
        return request
    request = resuming.without_stopped(request, base.stopped)
    affected = request.spec.with_dependents(request.stopped) & request.scope
    if not affected:
        return request
    changes = rollout.diff(request, base)
    blocked = resuming.blocked_starts(request, changes)
    # `start` needs every host, so it cannot come before the move away from a dead one.
    if blocked and command != "move":
        raise resuming.blocked_start_error(blocked, is_outdated=bool(base.outdated))
    # An unchanged service that is not ready may only lack what is stopped. Waiting cannot help it.
    changed = {service_behind(it.service) for it in changes if it.action != "keep"}
    slots = observe_slots(backend, context, base.state, base.previous, probed=affected - changed)
    unready = {it.slot.service for it in slots if not it.condition.good}
    unchecked = frozenset({*blocked, *(unready & affected - changed - request.resumed)})
    request = replace(request, unchecked=unchecked)
    return resuming.without_services(request, unchecked)


def observe_slots(
    backend: Backend,
    context: Context,
    state: LedgerState,
    spec: Revision,
    probed: Collection[str] = (),
) -> list[SlotState]:
    """Return the state of the revision's slots. Only the services in `probed` can be ready."""
    with Session.for_reading(context) as session:
        completed = session.load_known_ready(state, spec, spec, session.observe())
        readiness = backend.readiness(spec, completed)
        seen = session.probe_once(
            lambda replica: readiness.probed_as(replica) if replica.service in probed else None
        )
    return readiness.slots(seen, clock.monotonic())


def stop_scheduled_runs(
    backend: Backend, context: Context, spec: Revision, names: Collection[str], grace: float | None
) -> None:
    """Stop these services' scheduled runs. Other one-off containers run on, as under Compose."""
    if backend.one_offs and any(it.is_scheduled_job and it.name in names for it in spec.ordered):
        one_offs = backend.one_offs(context)
        runs = [
            it if grace is None else replace(it, grace=grace)
            for it in one_offs.list().replicas
            if it.service in names and DUE_LABEL in it.labels and it.state != "exited"
        ]
        clock.parallel("stop", one_offs.stop, runs, _MAX_PARALLEL_STOPS)
