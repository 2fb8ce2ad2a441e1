"""The commands that change nothing: status, a wait, and plan."""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from dataclasses import replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import stop_first
from readyup.providers.kubernetes.objects.storage import storage_warnings
from readyup.providers.kubernetes.pods.readiness import Survey
from readyup.providers.kubernetes.rollout.changes import Comparison, Step
from readyup.providers.kubernetes.rollout.live_objects import Estate, inventory
from readyup.providers.kubernetes.rollout.rollout import (
    left_alone,
    refuse_shared_claims,
    replaced,
    widened,
)
from readyup.providers.kubernetes.rollout.session import cluster_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.records import State
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.operations.requests import Aim, Request, remembered, require_services
from readyup.supervisor.operations.status import (
    Status,
    described,
    on_record,
    probed_once,
    volumes_for,
    with_warnings,
)
from readyup.supervisor.operations.wait import Wait
from readyup.supervisor.planner.backoff import LOOP
from readyup.supervisor.planner.baseline import baseline
from readyup.supervisor.planner.changes import Change, Kind, changed_in_place, differences
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.session import Context, Session
from readyup.supervisor.state import lock
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import count, listed


def _survey(session: Session, timeout: float | None = None) -> tuple[State, Spec, Survey]:
    context = session.context
    state, recorded = on_record(context)
    seen = session.observe()
    spec = recorded or spec_from_labels(context.project, seen.replicas)
    session.observer.proven, completed = remembered(context.ledger, state, recorded, spec, seen)
    timed = replace(spec, timeout=timeout or spec.timeout)
    return state, spec, Survey(cluster_of(session).mirror, timed, completed)


def status(context: Context) -> Status:
    with Session(context, watch=False) as session:
        state, _, survey = _survey(session)
        seen = probed_once(session, survey.judge)
    positions = survey.positions(seen, time.monotonic())
    return described(context, state, survey.spec, positions, seen, {})


def wait(context: Context, services: Collection[str], timeout: float | None) -> None:
    """The cluster heals, so an exit ends the wait only once it has become a crash loop."""
    daemon = context.ledger.shelf.latch(lock.DAEMON)
    with Session(replace(context, tail=False)) as session:
        # This wait counts from its own beginning, not from each pod's.
        _, spec, survey = _survey(session, math.inf)
        if not spec.services:
            raise ConfigError(f"{context.project} has no pods to wait for; deploy it first.")
        require_services(context.project, services, spec.services)
        cluster_of(session).mirror.pods(fresh=True)

        def chosen(seen: Observation, now: float) -> list[Position]:
            found = survey.positions(seen, now)
            return [p for p in found if not services or p.slot.service in services]

        def final(position: Position) -> bool:
            replica = position.replica
            if replica is None or position.service.is_job or position.condition.reason == "launch":
                return True
            return daemon.holder() is None if replica.running else replica.restarts + 1 >= LOOP

        timed = replace(spec, timeout=timeout)
        waiting = Wait(session.observer, session.inquest, timed, context.cancel, final=final)
        waiting.run(chosen, survey.judge)


def preview(context: Context, request: Request) -> list[Change]:
    with Session(context, watch=False) as session:
        base = baseline(session, inventory(session), request.command, take_over=request.take_over)
        state, previous = base.state, base.previous
        aim, cluster = request.aim(session, base), cluster_of(session)
        estate = Estate(session)
    aim, steps = Comparison(cluster, estate, previous, state.completed).of(widened(aim, state))
    keep = left_alone(aim, estate, state)
    refuse_shared_claims(aim, estate, steps, state)
    found = [_change(aim, it, estate, previous, context.masker) for it in steps.values()]
    extra = {*map(names.service_of, estate.workloads())} - {*steps, *keep}
    facts = aim.spec, base, replaced(steps), aim.scope, *volumes_for(context, aim)
    found = with_warnings(context, found, storage_warnings(*facts))
    why = ["it is not in the file"]
    return found + [Change(name, "remove", estate.size(name), 0, why) for name in sorted(extra)]


def _change(aim: Aim, step: Step, estate: Estate, previous: Spec | None, masker: Masker) -> Change:
    service = step.unit.service
    name, current = service.name, step.size if step.done else estate.size(service.name)
    sizes = [f"replicas: {current} -> {step.size}"] * (current != step.size)
    if step.applies and not estate.workloads(name):
        why = f"{count(step.size, 'replica')} wanted, and none exists"
        return Change(name, "create", 0, step.size, [why])
    if name in aim.restart and not step.drifted:
        why = "a dependency with `restart: true` changes"
        return Change(name, "restart", current, step.size, [why, *sizes])
    in_place = changed_in_place(previous, service, masker)
    if step.replaces:
        old = previous.services.get(name) if previous else None
        if step.drifted:
            reasons = ["its Deployment was edited outside readyup"]
        elif old and old.digest == service.digest and in_place:
            reasons = in_place
        else:
            reasons = _readable(differences(previous, aim.spec, service, masker), old, service)
        first = "a job" if service.is_job else stop_first(service)
        order = f"stop-first ({first})" if first else "start-first"
        return Change(name, "replace", current, step.size, reasons + sizes, order)
    objects = [*step.parts, *[step.unit.workload] * (step.applies and not sizes)]
    in_place += [f"{names.key_of(item)} is applied" for item in objects]
    action: Kind = "scale" if sizes else "update" if in_place else "keep"
    return Change(name, action, current, step.size, sizes + in_place)


def _readable(reasons: list[str], old: Service | None, new: Service) -> list[str]:
    """A bundle's name means nothing to the reader. Where it is mounted does."""
    before, after = (old or new).config.get("volumes", []), new.config.get("volumes", [])
    edited = [m["target"] for m in after if m not in before]
    alike = [[m["target"] if m["type"] == "bundle" else m for m in it] for it in (before, after)]
    if alike[0] != alike[1]:
        return reasons
    text = f"the files at {listed(edited)} changed"
    return [text if reason.startswith("volumes: ") else reason for reason in reasons]
