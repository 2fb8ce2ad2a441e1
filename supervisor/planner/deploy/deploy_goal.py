"""Turns a resolved request into the goal that a deploy works towards."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica, SlotAddresses
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json
from readyup.supervisor.planner.condition import SlotState, has_completed
from readyup.supervisor.planner.deploy.addresses import with_addresses
from readyup.supervisor.planner.deploy.job_runs import (
    jobs_in,
    jobs_to_run_again,
    jobs_to_verify,
    marks_of,
    services_that_may_fail,
)
from readyup.supervisor.planner.deploy.stages import late_proxies
from readyup.supervisor.planner.deploy.undo_containers import made_by, maybe_stopped_by
from readyup.supervisor.planner.goal import (
    Goal,
    dependents_to_restart,
    present_sizes,
    slot_states,
    slots_of,
)
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.scaling import starting_size


def goal_for(
    request: ResolvedRequest,
    previous: Revision | None,
    seen: Observation,
    completed: frozenset[str],
    unfinished: RolloutIntent | None,
    *,
    outdated: bool = False,
    changed_files: Mapping[str, str] = {},
    addresses: SlotAddresses | None = None,
    ready: Collection[str] = (),
) -> Goal:
    """Return the goal of a deploy.

    `outdated` means that the ledger is out of date. `changed_files` has the services that are
    replaced because their mounted files have changed, each with that reason. `addresses` are
    those of the last commit, and `ready` has the ids of the containers that have been ready.
    """
    spec = request.spec
    protected = frozenset(r.id for r in seen.replicas if request.leaves_alone(r.service))
    recreate = {**request.recreate, **changed_files}
    present = [r for r in seen.replicas if r.service in request.scope and r.id not in protected]
    replaced = {
        r.service
        for r in present
        if r.slot <= spec.services[r.service].replicas
        and not r.draining
        and (r.service in recreate or not spec.wants(r))
        and (r.alive or not any(o.alive for o in seen.at(r.place)) or unfinished)
    }
    leaving = [it.id for it in unfinished.serving if it.to_be_stopped] if unfinished else []
    before = previous.services if previous else {}
    sizes = {
        name: starting_size(spec.services[name], before.get(name), size)
        for name, size in present_sizes(spec, seen.replicas).items()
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
    jobs = jobs_in(request, completed)
    working = {r.service for r in present if r.running and r.id in ready}
    resumed = frozenset(it for it in request.scope if service_behind(it) in request.resumed)
    stopped = [
        r
        for r in present
        if r.service in resumed and not r.alive
        if not has_completed(spec.services[r.service], r.place, completed)
    ]
    # An ephemeral replica must never run a second task.
    spent = frozenset(r.id for r in stopped if spec.services[r.service].tasks.ephemeral)
    goal = Goal(
        spec,
        slots_of(spec, request.scope, sizes),
        preexisting=frozenset(replica.id for replica in seen.replicas),
        to_restore=frozenset([*leaving, *(r.id for r in stopped)]),
        maybe_stopping=maybe_stopped_by(unfinished, seen),
        may_exit=frozenset(
            r.id for r in present if (replaced or restart) and _keeps_running(spec, r)
        ),
        restart=restart,
        may_fail=services_that_may_fail(request, jobs, working),
        completed=completed | marks_of(spec, jobs if request.skip_jobs else ()),
        protected=protected,
        unrecorded=frozenset(r.id for r in present if not (previous and previous.describes(r))),
        unusable=unusable,
        resumed=resumed,
    )
    if not (request.skip_jobs or request.keeps_completed):
        changed = request.changed_since(previous)
        renewed = {*replaced, *recreate, *changed, *_without_usable_replicas(goal, seen)}
        recreate |= jobs_to_run_again(spec, jobs, renewed)
        recreate = jobs_to_verify(request, previous, renewed) | recreate
    # A job that is still running has read the present files, and is not interrupted. A `verify`
    # job is, because it may be testing other replicas.
    superseded = (r for r in present if r.service in recreate)
    finishing = {name for name in jobs if not spec.services[name].settings.verify}
    goal = replace(
        goal,
        recreate=recreate,
        superseded=spent.union(
            r.id for r in superseded if not (r.service in finishing and r.alive)
        ),
        completed=goal.completed - marks_of(spec, recreate),
    )
    goal = replace(goal, late_proxies=late_proxies(goal, seen))
    return with_addresses(goal, seen, unfinished, addresses or {})


def _keeps_running(spec: Revision, replica: Replica) -> bool:
    """Whether the replica runs, and its restart policy would start it again after any failure."""
    service = spec.services[replica.service]
    may_end = service.may_complete or service.tasks.ephemeral
    return replica.running and service.has_restart_policy and not may_end


def _without_usable_replicas(goal: Goal, seen: Observation) -> set[str]:
    """Return the services that are new or have a dead replica. One that only grows is neither."""
    by_service: dict[str, list[SlotState]] = {}
    # With this value of `now`, no replica has timed out.
    for it in slot_states(goal, seen, now=-math.inf):
        # The containers of an ephemeral service end and are replaced all the time.
        if not it.service.tasks.ephemeral:
            by_service.setdefault(it.slot.service, []).append(it)

    def is_empty(it: SlotState) -> bool:
        return it.replica is None and not it.condition.good

    def is_dead(it: SlotState) -> bool:
        return is_empty(it) and any(not r.draining for r in seen.at(it.slot))

    return {n for n, own in by_service.items() if all(map(is_empty, own)) or any(map(is_dead, own))}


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
