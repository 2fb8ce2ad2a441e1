"""Turns a resolved request into the goal that a deploy works towards."""

from __future__ import annotations

from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.system import Role
from readyup.supervisor.planner.goal import Goal, dependents_to_restart, present_sizes, slots_of
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.scaling import starting_size
from readyup.supervisor.planner.undo_containers import made_by, maybe_stopped_by


def goal_for(
    request: ResolvedRequest,
    previous: Revision | None,
    seen: Observation,
    completed: frozenset[str],
    unfinished: RolloutIntent | None,
    *,
    outdated: bool = False,
) -> Goal:
    """Return the goal of a deploy. `outdated` means that the ledger is out of date."""
    spec = request.spec
    protected = frozenset(
        r.id for r in seen.replicas if request.leaves_alone(r.service) or r.role is Role.ONE_OFF
    )
    replaced = {
        r.service
        for r in seen.replicas
        if r.service in request.scope
        and r.id not in protected
        and r.slot <= spec.services[r.service].replicas
        and not (spec.wants(r) or r.draining)
        and (r.alive or not any(o.alive for o in seen.at(r.place)) or unfinished)
    }
    leaving = [it.id for it in unfinished.serving if it.to_be_stopped] if unfinished else []
    before = previous.services if previous else {}
    sizes = {
        name: starting_size(spec.services[name], before.get(name), present)
        for name, present in present_sizes(spec, seen.replicas).items()
    }
    restart = request.restart | dependents_to_restart(spec, replaced)
    to_start = (
        r for r in seen.replicas if r.state == "created" or (r.service in restart and not r.alive)
    )
    unusable = frozenset(
        r.id
        for r in to_start
        if not (unfinished and (made_by(unfinished, r) or r.id in leaving))
        if outdated or not (previous and previous.wants(r))
    )
    return Goal(
        spec,
        slots_of(spec, request.scope, sizes),
        preexisting=frozenset(replica.id for replica in seen.replicas),
        to_restore=frozenset(leaving),
        maybe_stopping=maybe_stopped_by(unfinished, seen),
        restart=restart,
        completed=completed,
        protected=protected,
        unusable=unusable,
    )


def known_ready(
    state: LedgerState,
    daemon_notes: Json,
    previous: Revision | None,
    spec: Revision,
    seen: Observation,
) -> tuple[dict[str, str], frozenset[str]]:
    """Return the runs that have already passed the probes of `spec`, and the completed jobs."""
    recorded = {*state.proven.items(), *daemon_notes.get("proven", {}).items()}
    old = previous.services if previous else {}
    same_probes = {
        name for name, s in spec.services.items() if name in old and old[name].probes == s.probes
    }
    runs = {
        r.id: r.run for r in seen.replicas if r.service in same_probes and (r.id, r.run) in recorded
    }
    is_current = daemon_notes.get("revision") == state.current
    noted = daemon_notes.get("completed", []) if is_current else []
    return runs, frozenset([*state.completed, *noted])
