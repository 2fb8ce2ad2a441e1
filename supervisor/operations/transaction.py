"""A deploy from its first look to its verdict: all of it holds, or none of it."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from readyup.supervisor import teardown
from readyup.supervisor.errors import (
    ConfigError,
    ImageError,
    Interrupted,
    ReadyupError,
    RefusedError,
    UnavailableError,
    UncommittedError,
)
from readyup.supervisor.events import Failure, Note, Teardown, Verdict, timestamp
from readyup.supervisor.failures.collect import summarize
from readyup.supervisor.failures.excerpt import quote
from readyup.supervisor.model.intent import FinishIntent, KeptIntent, RolloutIntent
from readyup.supervisor.model.owner import origin_labels
from readyup.supervisor.model.records import Entry, State
from readyup.supervisor.model.replica import NO_RESTART, Replica, Resource
from readyup.supervisor.model.spec import STORE, Service
from readyup.supervisor.operations.preflight import (
    preflight,
    refuse_shared_data,
    require_every_host,
)
from readyup.supervisor.operations.requests import Aim, Request, goal_for, remembered
from readyup.supervisor.planner.baseline import baseline
from readyup.supervisor.planner.condition import Position, job_mark
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.ledger_view import with_adopted, with_deploy
from readyup.supervisor.planner.resource_cleanup import unused_volumes
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.planner.undo_containers import intent_before
from readyup.supervisor.reconcile.cleanup_result import NEW_VOLUME
from readyup.supervisor.reconcile.session import Context, Session
from readyup.supervisor.recovery import needs_recovery, recover, roll_back
from readyup.supervisor.state.commit import commit
from readyup.supervisor.state.lock import DAEMON, locked, operator
from readyup.supervisor.tasks.queue import stranded
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import listed, one_line


@dataclass(frozen=True)
class Options:
    keep_failed: bool = False
    lock_wait: float = 0.0
    # Go ahead although the project belongs to another target or folder.
    replace: bool = False


@dataclass(frozen=True)
class Outcome:
    """What a deploy that has got ready is to commit and to say."""

    state: State
    changed: bool
    warnings: Sequence[str] = ()


def deploy(context: Context, request: Request, options: Options) -> Verdict:
    """Raise a `ReadyupError` only while nothing has been touched; after that, give a verdict."""
    began = clock.monotonic()
    shelf, wait = context.ledger.shelf, options.lock_wait
    with (
        locked(
            shelf, context.project, request.command, wait, context.emit, context.cancel
        ) as latch,
        Session(context, latch) as session,
    ):
        return Deploy(session, request, options, began).run()


class Deploy:
    """A site that reconciles for itself has its own `ways` and `_pursue`."""

    ways = teardown.ON_ENGINES

    def __init__(self, session: Session, request: Request, options: Options, began: float) -> None:
        self.session, self.context = session, session.context
        self.request, self.options, self.began = request, options, began
        self.ledger, self.provider = self.context.ledger, self.context.provider
        self.id = secrets.token_hex(8)
        replicas = self.ways.inventory(session)
        require_every_host(session)
        self.base = baseline(session, replicas, request.command, take_over=request.take_over)
        self.state, self.previous = self.base.state, self.base.previous
        self.unfinished = self.state.unfinished
        # Whether the project has no revision and no container, so that nothing is to be kept.
        self.first = not (self.previous or self.state.intent or replicas)
        # Set once the intent is in the ledger.
        self.entry: Entry | None = None

    def run(self) -> Verdict:
        try:
            aim = self.request.aim(self.session, self.base)
            self.provider.deliver(aim.spec, aim.services, self.context.masked, self.context.cancel)
        except ImageError as error:
            return self._image_failed(error)
        self.session.learn(aim.spec)
        if not needs_recovery(self.state, undoing=not self.request.supersedes):
            return self._pursue(aim)
        self._validate(aim)
        try:
            recover(self.session, self.state, self.previous, self.ways)
            self.state = self.ledger.load()
            self.unfinished = self.state.unfinished
            return self._pursue(aim)
        except (ConfigError, UnavailableError, Interrupted) as error:
            # Their exit codes would say that nothing was touched.
            text = str(error).replace("Nothing was touched", "Nothing else was touched")
            kind = Interrupted if isinstance(error, Interrupted) else ReadyupError
            raise kind(f"After the recovery of an interrupted command: {text}") from error

    def _validate(self, aim: Aim) -> None:
        """Raise whatever `_pursue` would refuse the request with, and change nothing."""
        preflight(self.session, aim, quietly=True)
        refuse_shared_data(aim, self.base)

    def _pursue(self, aim: Aim) -> Verdict:
        missing = preflight(self.session, aim)
        refuse_shared_data(aim, self.base)
        seen = self.session.observe(fresh=True)
        proven, completed = remembered(self.ledger, self.state, self.previous, aim.spec, seen)
        self.session.observer.proven = proven
        outdated = bool(self.base.outdated)
        goal = goal_for(aim, self.previous, seen, completed, self.unfinished, outdated=outdated)
        same = aim.spec == self.previous and self.state.current
        revision = self.state.current if same and self.state.current else self.state.next_revision
        resources = self.provider.resources(self.context.project)
        # A host that fell silent meanwhile is missing from that list, and from the way back.
        require_every_host(self.session)
        intent = intent_before(goal, revision, self.id, seen, resources, missing, self.unfinished)
        storage = self.base.storage(aim.spec, missing, resources)
        self._begin(aim, revision, storage.warnings(aim.scope))
        if not same or missing:
            self._declare(aim, intent)

        def converge() -> Plan:
            if missing:
                self.provider.provide(aim.spec, aim.services, self.session.executor.origin)
            return self.session.converge(goal, lambda: self._declare(aim, intent))

        verdict = self._attempt(aim, revision, converge, partial(self._outcome, aim, goal, intent))
        if verdict.ok:
            self._name_unused_volumes(aim, resources)
        if verdict.ok and verdict.teardown.complete:
            try:
                self.provider.release_hosts(self.context.masked)
            except ReadyupError as error:
                self.context.warn(f"A host that is no longer listed was not released: {error}")
        return verdict

    def _name_unused_volumes(self, aim: Aim, resources: Sequence[Resource]) -> None:
        if self.unfinished:
            unused = unused_volumes(self.unfinished, resources, self.ways.mounts(aim.spec))
            for title in sorted(one_line(it.title) for it in unused):
                text = f"Kept the volume {title} of the unfinished deploy, {NEW_VOLUME}."
                self.context.emit(Note(text))

    def _begin(self, aim: Aim, revision: int, warnings: Mapping[str, list[str]]) -> None:
        """The request is valid, and the work is about to begin."""
        if self.context.cancel.is_set():
            raise Interrupted()
        for texts in warnings.values():
            for text in texts:
                self.context.warn(text)
        self.provider.record_hosts()
        owner = aim.owner or self.state.owner
        self.session.executor.origin = origin_labels(self.id, revision, owner)

    def _declare(self, aim: Aim, intent: RolloutIntent) -> None:
        """Write down what is about to be done. A deploy that does nothing never gets here."""
        if self.entry:
            return
        old = self.previous.services if self.previous else {}
        new = aim.spec.services
        changed = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        command = self.request.description
        entry = Entry(intent.revision, timestamp(), command, "interrupted", operator(), changed)
        state = with_deploy(self.state, self.id, self.base.replicas)
        state = replace(state, intent=intent, password=aim.password)
        if state.current is None:
            state = _owned(state, aim)
        if intent.revision != state.current:
            state = state.with_entry(entry)
            self.ledger.save_revision(intent.revision, aim.spec)
        self.state, self.entry = self.ledger.save(state), entry

    def _attempt(
        self, aim: Aim, revision: int, work: Callable[[], Plan], outcome: Callable[[Plan], Outcome]
    ) -> Verdict:
        """Do the work, and then commit it or undo it."""
        try:
            if (plan := work()).done:
                result = outcome(plan)
                if result.state != self.state or self.ledger.shelf.is_lagging():
                    self.state = commit(self.ledger, result.state)
            else:
                result, failures = None, self.session.inquest.all(aim.spec, plan.failures)
                summary = summarize(failures, plan.positions)
        except Exception as error:
            if self.entry is None or isinstance(error, UncommittedError):
                raise
            result, failures, summary = None, [], self._described(error)
            if isinstance(error, RefusedError):
                failures = [self.session.inquest.refused(aim.spec, aim.services[0], summary)]
        if result is None:
            return self._fail(revision, failures, summary)
        return self._finish(aim, revision, plan, result)

    def _described(self, error: Exception) -> str:
        ours = isinstance(error, ReadyupError)
        text = str(error) if ours else f"internal error: {type(error).__name__}: {error}"
        return one_line(self.context.masker.mask(text), 1000)

    def _committed(self, aim: Aim, revision: int, replicas: Sequence[Replica]) -> State:
        """Return the state with the revision as the current one."""
        spared = {it.service for it in replicas if aim.leaves_alone(it.service)}
        state = with_adopted(_owned(self.state, aim), replicas, spared)
        defined = {it["name"] for it in aim.spec.model.get("volumes", {}).values()}
        state = replace(
            state,
            current=revision,
            password=aim.password,
            mounts=[it for it in state.mounts if it.slot.service in aim.spec.spared],
            external=sorted(aim.spec.external_volumes | ({*state.external} - defined)),
        )
        if self.entry and revision != self.state.current:
            state = state.with_entry(replace(self.entry, outcome="deployed"))
        for warning in stranded(self.session.observer.store, self.previous or aim.spec, aim.spec):
            self.context.warn(warning)
        return replace(state, deploy=self.id) if self.entry else state

    def _outcome(self, aim: Aim, goal: Goal, intent: RolloutIntent, plan: Plan) -> Outcome:
        filled = [(p, p.replica) for p in plan.positions if p.replica]
        policies = {
            replica.id: self.provider.policy_of(p.service)
            if p.condition.state == "ready"
            else NO_RESTART
            for p, replica in filled
        }
        keep = sorted({*policies, *goal.protected})
        done = {
            job_mark(p.service, p.slot) for p in plan.positions if p.condition.state == "completed"
        }
        untouched = {m for m in goal.completed if m.partition(":")[0] in aim.untouched}
        proven = {id_: run for id_, run in self.state.proven.items() if id_ in goal.protected}
        same = intent.revision == self.state.current
        if same and self.previous and aim.spec.timeout != self.previous.timeout:
            self.ledger.amend_revision(intent.revision, aim.spec)
        replicas = self.session.look().replicas
        tidy = all(r.id in keep and policies.get(r.id, r.policy) == r.policy for r in replicas)
        # Nothing is left to finish after a deploy that did nothing, or the first that did anything.
        first = self.entry and not (self.previous or self.unfinished or intent.resources)
        finished = tidy and (first or self.state.intent is None)
        # One that another operator has made since this deploy began is not taken over.
        inherited = [replica for replica in replicas if replica.id in goal.inherited]
        state = replace(
            self._committed(aim, intent.revision, inherited),
            intent=None if finished else FinishIntent(intent.revision, keep, policies),
            proven=proven | {replica.id: replica.run for _, replica in filled},
            completed=sorted(done | untouched),
        )
        changed = self.entry is not None or not (tidy or any(r.draining for r in replicas))
        return Outcome(state, changed, self._cached_addresses(goal, plan.positions, intent))

    def _finish(self, aim: Aim, revision: int, plan: Plan, outcome: Outcome) -> Verdict:
        """Past the commit point. An error leaves the rest to the next command."""
        result, intent = Teardown(), self.state.intent
        try:
            if isinstance(intent, FinishIntent):
                result = self.ways.finish(self.session, self.state, intent, aim.spec)
        except Exception as error:
            result = Teardown(False, [f"the cleanup has stopped ({self._described(error)})"])
        for warning in outcome.warnings:
            self.context.warn(warning)
        if any(result.removed.values()) or result.left:
            self.context.emit(result)
        summary = self._success(aim, plan.positions, revision, outcome.changed)
        return Verdict(True, revision, [], result, summary)

    def _success(self, aim: Aim, positions: list[Position], revision: int, changed: bool) -> str:
        positions = [p for p in positions if p.slot.service != STORE] or positions
        good = sum(position.condition.good for position in positions)
        took = format_duration(clock.monotonic() - self.began)
        part = f" ({', '.join(sorted(aim.scope - {STORE} or aim.scope))})" * aim.partial
        text = f"{self.context.project}{part} is {good}/{len(positions)} ready: revision {revision}"
        text += f", in {took}." if changed else ", with nothing to change."
        ready = [p.service for p in positions if p.condition.state == "ready"]
        if unverified := sorted({service.name for service in ready if service.unverified}):
            text += f" Unverified, with no probe but `running`: {listed(unverified)}."
        alone = [s.name for s in aim.services if s.scaling or s.tasks.ephemeral]
        with suppress(ReadyupError):
            if alone and self.ledger.shelf.latch(DAEMON).holder() is None:
                text += f" No daemon is watching, so {listed(alone)} will get no further replicas."
        return text

    def _cached_addresses(
        self, goal: Goal, positions: list[Position], intent: RolloutIntent
    ) -> list[str]:
        warnings, started = [], self.session.dispatcher.starts
        served = {it.service for it in intent.serving}
        fresh = {p.slot.service for p in positions if p.replica and started[p.replica.id]}
        for service in goal.spec.ordered:
            # Tasks travel through the store, not to an address.
            called = (d.service for d in service.dependencies if d.service in fresh & served)
            moved = [name for name in called if not only_takes_tasks(goal.spec.services[name])]
            if moved and service.name in served - fresh:
                warnings.append(
                    f"{service.name} kept running and may have cached the old address of "
                    f"{listed(moved)}. `restart: true` under its depends_on restarts it too."
                )
        return warnings

    def _image_failed(self, error: ImageError) -> Verdict:
        if self.context.cancel.is_set():
            raise Interrupted()
        mask = self.context.masker.mask
        cause, log = one_line(mask(str(error)), 600), quote(map(mask, error.log))
        name = f"{self.context.project}-{error.service}"
        failure = Failure(error.service, name, "launch", None, cause, error.hint, log)
        summary = f"{error.service} has no image: {cause}"
        self.context.emit(failure)
        self.context.save_report("deploy", None, summary, [failure])
        result = recover(self.session, self.state, self.previous, self.ways)
        result = result or Teardown(restored="nothing was touched")
        return Verdict(False, None, [failure], result, f"{self.request.command} failed: {summary}")

    def _fail(self, revision: int, failures: list[Failure], summary: str) -> Verdict:
        interrupted = not summary
        for failure in failures:
            self.context.emit(failure)
        if failures:
            self.context.save_report("deploy", revision, summary, failures)
        if interrupted:
            self.context.emit(Note("Interrupted; putting everything back.", "warning"))
        result = self._put_back(summary)
        self.context.emit(result)
        how = "was interrupted" if interrupted else f"failed: {summary}"
        return Verdict(
            False, revision, failures, result, f"{self.request.command} {how}", interrupted
        )

    def _put_back(self, summary: str) -> Teardown:
        state, intent = self.state, self.state.intent
        if self.entry is None or not isinstance(intent, RolloutIntent):
            return Teardown(restored="nothing was touched")
        if intent.revision != state.current and summary:
            state = state.with_entry(replace(self.entry, outcome="failed", cause=summary))
        if not (self.options.keep_failed and summary):
            session, previous = self.session, self.previous
            return roll_back(session, state, intent, previous, self.ways, first=self.first)
        self.session.dispatcher.settle()
        try:
            self.ledger.save(replace(state, intent=KeptIntent(intent)))
        except ReadyupError as error:
            self.context.warn(str(error))
        return Teardown(kept=["the failed deploy for inspection, until `readyup deploy` or `down`"])


def _owned(state: State, aim: Aim) -> State:
    if aim.owner is None:
        return state
    return replace(state, owner=aim.owner)


def only_takes_tasks(service: Service) -> bool:
    return service.takes_tasks and not service.tcp_ports
