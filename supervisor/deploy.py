"""A deploy from its first look to its verdict: all of it holds, or none of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from readyup.supervisor import clock, teardown
from readyup.supervisor.durations import format_duration
from readyup.supervisor.errors import ImageError, Interrupted, ReadyupError, RefusedError
from readyup.supervisor.events import Failure, Note, Teardown, Verdict, timestamp
from readyup.supervisor.inquest import summarize
from readyup.supervisor.ledger import Entry, Intent
from readyup.supervisor.lock import DAEMON, locked, operator
from readyup.supervisor.planner.condition import Position, job_mark
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.planner.undo import intent_before
from readyup.supervisor.quote import quote
from readyup.supervisor.replica import NO_RESTART
from readyup.supervisor.request import (
    Aim,
    Request,
    goal_for,
    preflight,
    remembered,
    require_every_host,
)
from readyup.supervisor.session import Context, Session
from readyup.supervisor.spec import STORE, Service
from readyup.supervisor.tasks.queue import stranded
from readyup.supervisor.text import listed, one_line


@dataclass(frozen=True)
class Options:
    keep_failed: bool = False
    lock_wait: float = 0.0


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
        require_every_host(session)
        teardown.recover(session, self.ledger.load(), self.ways, undoing=not request.supersedes)
        self.state = self.ledger.load()
        self.previous = self.ledger.current(self.state)
        if self.previous:
            session.learn(self.previous)
        self.unfinished = self.state.unfinished
        # Set once the intent is in the ledger.
        self.entry: Entry | None = None

    def run(self) -> Verdict:
        try:
            aim = self.request.aim(self.session, self.state, self.previous)
            self.provider.deliver(aim.spec, aim.services, self.context.masked, self.context.cancel)
        except ImageError as error:
            return self._image_failed(error)
        self.session.learn(aim.spec)
        return self._pursue(aim)

    def _pursue(self, aim: Aim) -> Verdict:
        missing = preflight(self.session, aim)
        seen = self.session.observe(fresh=True)
        proven, completed = remembered(self.ledger, self.state, self.previous, aim.spec, seen)
        self.session.observer.proven = proven
        goal = goal_for(aim, self.previous, seen, completed, self.unfinished)
        same = aim.spec == self.previous and self.state.current
        revision = self.state.current if same and self.state.current else self.state.next_revision
        resources = self.provider.resources(self.context.project)
        # A host that fell silent meanwhile is missing from that list, and from the way back.
        require_every_host(self.session)
        intent = intent_before(goal, revision, seen, resources, missing, self.unfinished)
        if self.context.cancel.is_set():
            raise Interrupted()
        if not same or missing:
            self._declare(aim, intent)

        def converge() -> Plan:
            if intent.makes:
                self.provider.provide(aim.spec, aim.services)
            return self.session.converge(goal, lambda: self._declare(aim, intent))

        return self._attempt(aim, revision, converge, partial(self._commit, aim, goal, intent))

    def _declare(self, aim: Aim, intent: Intent) -> None:
        """Write down what is about to be done. A deploy that does nothing never gets here."""
        if self.entry:
            return
        old = self.previous.services if self.previous else {}
        new = aim.spec.services
        changed = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        command = self.request.description
        entry = Entry(intent.revision, timestamp(), command, "interrupted", operator(), changed)
        state = replace(self.state, intent=intent, password=aim.password)
        if intent.revision != state.current:
            state = state.with_entry(entry)
            self.ledger.save_revision(intent.revision, aim.spec)
        self.state, self.entry = self.ledger.save(state), entry

    def _attempt(
        self, aim: Aim, revision: int, work: Callable[[], Plan], commit: Callable[[Plan], Verdict]
    ) -> Verdict:
        try:
            if (outcome := work()).done:
                return commit(outcome)
            failures = self.session.inquest.all(aim.spec, outcome.failures)
            summary = summarize(failures, outcome.positions)
        except Exception as error:
            if self.entry is None:
                raise
            ours = isinstance(error, ReadyupError)
            summary = str(error) if ours else f"internal error: {type(error).__name__}: {error}"
            failures, summary = [], one_line(self.context.masker.mask(summary), 1000)
            if isinstance(error, RefusedError):
                failures = [self.session.inquest.refused(aim.spec, aim.services[0], summary)]
        return self._fail(revision, failures, summary)

    def _commit(self, aim: Aim, goal: Goal, intent: Intent, outcome: Plan) -> Verdict:
        filled = [(p, p.replica) for p in outcome.positions if p.replica]
        policies = {
            replica.id: self.provider.policy_of(p.service)
            if p.condition.state == "ready"
            else NO_RESTART
            for p, replica in filled
        }
        keep = sorted({*policies, *goal.protected})
        closing = Intent("finish", intent.revision, keep=keep, policies=policies)
        done = {
            job_mark(p.service, p.slot)
            for p in outcome.positions
            if p.condition.state == "completed"
        }
        untouched = {m for m in goal.completed if m.partition(":")[0] in aim.untouched}
        proven = {id_: run for id_, run in self.state.proven.items() if id_ in goal.protected}
        state = replace(
            self.state,
            current=intent.revision,
            intent=closing,
            password=aim.password,
            proven=proven | {replica.id: replica.run for _, replica in filled},
            completed=sorted(done | untouched),
        )
        if self.entry and intent.revision != self.state.current:
            state = state.with_entry(replace(self.entry, outcome="deployed"))
        elif self.previous and aim.spec.timeout != self.previous.timeout:
            self.ledger.save_revision(intent.revision, aim.spec)
        seen = self.session.look()
        for warning in stranded(self.session.observer.store, self.previous or aim.spec, aim.spec):
            self.context.warn(warning)
        tidy = all(r.id in keep and policies.get(r.id, r.policy) == r.policy for r in seen.replicas)
        # Nothing is left to finish after a deploy that did nothing, or the first that did anything.
        first = self.entry and not (self.previous or self.unfinished or intent.resources)
        if tidy and (first or self.state.intent is None):
            if replace(state, intent=None) != self.state:
                self.state = self.ledger.save(replace(state, intent=None))
            result = Teardown()
        else:
            # From this write on, an interrupted deploy is finished instead of undone.
            self.state = self.ledger.save(state)
            result = teardown.finish(self.session, self.state, aim.spec)
        self._warn_of_cached_addresses(goal, outcome.positions, intent)
        if any(result.removed.values()) or result.left:
            self.context.emit(result)
        changed = self.entry is not None or not (tidy or any(r.draining for r in seen.replicas))
        summary = self._success(aim, outcome.positions, intent.revision, changed)
        return Verdict(True, intent.revision, [], result, summary)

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
        if alone and self.ledger.shelf.latch(DAEMON).holder() is None:
            text += f" No daemon is watching, so {listed(alone)} will get no further replicas."
        return text

    def _warn_of_cached_addresses(
        self, goal: Goal, positions: list[Position], intent: Intent
    ) -> None:
        started = self.session.dispatcher.starts
        served = {it.service for it in intent.serving}
        fresh = {p.slot.service for p in positions if p.replica and started[p.replica.id]}
        for service in goal.spec.ordered:
            # Tasks travel through the store, not to an address.
            called = (d.service for d in service.dependencies if d.service in fresh & served)
            moved = [name for name in called if not only_takes_tasks(goal.spec.services[name])]
            if moved and service.name in served - fresh:
                self.context.warn(
                    f"{service.name} kept running and may have cached the old address of "
                    f"{listed(moved)}. `restart: true` under its depends_on restarts it too."
                )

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
        result = teardown.recover(self.session, self.state, self.ways, undoing=True)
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
        if self.entry is None or intent is None:
            return Teardown(restored="nothing was touched")
        if intent.revision != state.current and summary:
            state = state.with_entry(replace(self.entry, outcome="failed", cause=summary))
        if not (self.options.keep_failed and summary):
            return self.ways.undo(self.session, state, self.previous)
        self.session.dispatcher.settle()
        try:
            self.ledger.save(replace(state, intent=replace(intent, phase="kept")))
        except ReadyupError as error:
            self.context.warn(str(error))
        return Teardown(kept=["the failed deploy for inspection, until `readyup deploy` or `down`"])


def only_takes_tasks(service: Service) -> bool:
    return service.takes_tasks and not service.tcp_ports
