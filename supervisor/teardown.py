"""Finishing, undoing and taking down on Docker engines: the work that an intent describes.

Each runs to its end through errors and interrupts, looks again, and says what is left. The intent
stays in the ledger until nothing is, so that the next command or the daemon can go on.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

from readyup.supervisor.errors import RefusedError
from readyup.supervisor.events import Note, Teardown
from readyup.supervisor.model.intent import FinishIntent, RolloutIntent
from readyup.supervisor.model.labels import outlined
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import Policy, Replica, Resource
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.planner import resource_cleanup as cleanup
from readyup.supervisor.planner.data_warnings import uses_in
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.ledger_view import Account
from readyup.supervisor.planner.resource_cleanup import Cleanup
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.planner.undo_containers import (
    could_move_older_data,
    lasting_effects,
    made_by,
    undo_goal,
)
from readyup.supervisor.reconcile.cleanup_result import NEW_VOLUME, NOT_OURS, Remains
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.recovery import Extent, Ways, empty_queues, forget_project, save
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration

_KINDS = {"network": "network", "kit": "kit volume", "copy": "copied mount", "pin": "image tag"}


class _Tally(Remains):
    def sweep(
        self,
        doomed: Callable[[Replica], bool],
        policies: Mapping[str, Policy] | None = None,
        hurried: Collection[str] = (),
        *,
        patient: bool = False,
    ) -> None:
        removed = self.session.dispatcher.removed
        before = len(removed)
        try:
            self.left += self.session.sweep(doomed, policies, hurried, patient=patient)
        finally:
            self.removed["container"] += len(removed) - before

    def resources(self) -> list[Resource]:
        return self.session.context.provider.resources(self.session.context.project)

    def carry_out(self, plan: Cleanup, *, quietly: bool = False) -> None:
        provider = self.session.context.provider
        errors: dict[Resource, RefusedError] = {}
        tried = [action.resource for action in plan.actions]
        for resource in tried:
            try:
                provider.discard(resource)
            except RefusedError as error:
                errors[resource] = error
        remaining = self.resources() if tried else []
        # A host that fell silent since the sweep is in neither listing.
        silent = provider.silent()
        for resource in (it for it in tried if it.host not in silent):
            if resource not in remaining and resource.kind == "volume":
                self.note_deleted(resource.title)
            elif resource not in remaining:
                self.removed[_KINDS[resource.kind]] += 1
            elif not quietly:
                what = f"{_KINDS.get(resource.kind, 'volume')} {resource.title}"
                self.note(what, errors.get(resource, "it is still there"))
        if not quietly:
            self.note_silent(silent)

    def note_silent(self, hosts: Mapping[str, str]) -> None:
        for host, reason in hosts.items():
            if not any(entry.startswith(f"whatever is on {host} ") for entry in self.left):
                self.note(f"whatever is on {host}", reason)


def finish(session: Session, state: State, intent: FinishIntent, spec: Spec) -> Teardown:
    """After the commit point: set restart policies and remove what was superseded."""
    context, tally = session.context, _Tally(session)
    account, keep = Account(state, spec, context.ledger.digests), set(intent.keep)

    def superseded(replica: Replica) -> bool:
        return replica.id not in keep and account.knows(replica)

    with tally.despite_errors():
        tally.sweep(superseded, intent.policies, patient=True)
        session.executor.restrict(spec)
        _tell_of_draining(session)
        plan = cleanup.after_commit(spec, tally.resources(), _digests_in_use(session, state))
        tally.carry_out(plan, quietly=True)
    if not tally.left:
        save(session, replace(state, intent=None))
    return tally.result(f"revision {state.current} is running")


def _tell_of_draining(session: Session) -> None:
    for replica in session.observe().replicas:
        if replica.drains_until and replica.running:
            left = format_duration(max(round(replica.drains_until - clock.monotonic()), 1))
            named = replica.announced and not outlined(replica).takes_tasks
            still = " Until then its service's name still leads to it." * named
            text = f"{replica.name} drains: it has up to {left} to finish its work.{still}"
            session.context.emit(Note(text))


def _digests_in_use(session: Session, state: State) -> cleanup.Digests:
    @cache
    def digests() -> set[str]:
        good = [entry.revision for entry in state.history if entry.outcome == "deployed"]
        running = {replica.digest for replica in session.observe().replicas}
        return running | session.context.ledger.digests(good)

    return digests


def undo(
    session: Session, state: State, intent: RolloutIntent, previous: Spec | None, first: bool
) -> Teardown:
    """Bring back the containers that served before a deploy, and remove those that it made."""
    context, tally = session.context, _Tally(session)
    with tally.despite_errors():
        session.dispatcher.settle()
        session.dispatcher.forgive()
        seen = session.look(fresh=True)
        for warning in lasting_effects(intent, seen):
            context.warn(warning)
        first = first and not could_move_older_data(intent, seen)
        goal = undo_goal(context.project, intent, previous, seen, set(seen.starts), deleting=first)
        outcome = _bring_back(session, state, goal, previous)
        _report_losses(tally, state, goal, outcome)
        # A replica that did not come back is for the daemon or the next deploy to replace.
        unrecoverable = len(tally.left)
        restored = [(p, p.replica) for p in outcome.positions if p.replica]
        by_slot = {(it.service, it.slot): it.policy for it in intent.serving}
        policies = {it.id: it.policy for it in intent.serving}
        policies |= {replica.id: by_slot[replica.place] for _, replica in restored}
        tally.sweep(lambda r: made_by(intent, r) and r.id not in policies, policies, goal.hurried)
        if previous:
            session.executor.restrict(previous)
        digests = _digests_in_use(session, state)
        plan = cleanup.after_undo(intent, tally.resources(), digests, first=first)
        tally.note_kept((it.title for it in plan.kept), NEW_VOLUME)
        tally.carry_out(plan)
        # One that was not waited for has proved nothing.
        proven = {r.id: r.run for p, r in restored if p.condition.good and p.condition.evidence}
        if len(tally.left) == unrecoverable:
            state = replace(state, intent=None, proven=state.proven | proven)
        save(session, state)
    if not intent.containers:
        return tally.result("nothing else was touched" if intent.resources else "")
    return tally.result(
        f"revision {state.current} is back" if previous else "the rest is as it was"
    )


def _bring_back(session: Session, state: State, goal: Goal, previous: Spec | None) -> Plan:
    session.dispatcher.starts.clear()
    if goal.slots and previous:
        session.context.emit(Note(f"Bringing back revision {state.current}."))
    session.observer.proven = state.proven
    return session.converge(goal)


def _report_losses(tally: _Tally, state: State, goal: Goal, outcome: Plan) -> None:
    context = tally.session.context
    failures = tally.session.inquest.all(goal.spec, outcome.failures)
    for failure in failures:
        context.emit(failure)
        tally.note(f"{failure.replica} is not ready again", failure.cause)
    if failures:
        context.save_report("deploy", state.current, "the undo failed", failures)


def down(session: Session, state: State, spec: Spec | None, extent: Extent) -> Teardown:
    tally = _Tally(session)
    with tally.despite_errors():
        replicas = session.look().replicas
        tally.sweep(extent.containers)
        tally.note_silent(extent.unchecked)
        resources = [it for it in tally.resources() if it.host not in extent.unchecked]
        plan = cleanup.after_down(resources, volumes=extent.volumes, external=extent.external)
        tally.note_kept_by_down(plan.kept, extent.external)
        tally.carry_out(plan)
        foreign = _foreign_volumes(session, replicas, resources, extent)
        tally.note_kept(foreign, NOT_OURS)
        if spec and extent.volumes:
            empty_queues(session, spec)
        if not tally.left:
            forget_project(session, state, extent, plan.kept)
    return tally.result()


def _foreign_volumes(
    session: Session, replicas: Sequence[Replica], own: list[Resource], extent: Extent
) -> set[str]:
    """Name those that Compose made, and any others that the containers wrote to."""
    mounted = [Resource("volume", it.source, r.host) for r in replicas for it in r.writable]
    found = [*session.context.provider.foreign_volumes(session.context.project), *mounted]
    volumes = (it for it in found if not it.name.startswith("/") and it.name not in extent.external)
    return {it.title for it in volumes if it.host not in extent.unchecked} - {
        it.title for it in own
    }


def containers(session: Session) -> Sequence[Replica]:
    return session.observe().replicas


ON_ENGINES = Ways(containers, uses_in, finish, undo, down)
