"""One command's hold on one project: the loop of observing, planning and acting."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from types import TracebackType

from readyup.supervisor.backend.containers import Provider
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.events import Emit, Event, Failure, Note, Progress
from readyup.supervisor.failures.collect import Inquest
from readyup.supervisor.model.owner import Caller
from readyup.supervisor.model.records import Source
from readyup.supervisor.model.replica import PROJECT_LABEL, Policy, Replica
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.actions import Action, Create, Remove, Stop
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.planner.container_removal import sweep
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation, Refusal
from readyup.supervisor.planner.rollout import Plan, plan
from readyup.supervisor.reconcile.dispatcher import PATIENCE, Dispatcher
from readyup.supervisor.reconcile.executor import Executor
from readyup.supervisor.reconcile.log_follower import Tails
from readyup.supervisor.reconcile.observer import Judge, Observer
from readyup.supervisor.reconcile.progress import Narrator
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.storage import Latch
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line

# Deadlines and an interrupt are noticed within this time; everything else wakes the loop.
TICK = 0.05


@dataclass(frozen=True)
class Context:
    """What every operation on a project works with."""

    project: str
    provider: Provider
    ledger: Ledger
    emit: Emit = lambda event: None
    cancel: threading.Event = field(default_factory=clock.event)
    masker: Masker = field(default_factory=Masker)
    # Whether containers' output is wanted as events.
    tail: bool = False
    caller: Caller = field(default_factory=Caller)

    def warn(self, text: str) -> None:
        self.emit(Note(one_line(self.masker.mask(text), 2000), "warning"))

    def masked(self, event: Event) -> None:
        """Emit what a provider says, which may quote a builder or a registry."""
        if isinstance(event, Note | Progress):
            event = replace(event, text=one_line(self.masker.mask(event.text), 2000))
        self.emit(event)

    def save_report(
        self, source: Source, revision: int | None, summary: str, failures: list[Failure]
    ) -> None:
        """A full disk must not keep a failure from being cleaned up."""
        try:
            self.ledger.save_report(source, revision, summary, failures)
        except LedgerError as error:
            self.warn(f"The failure report was not saved. {error}")


class Session:
    def __init__(self, context: Context, latch: Latch | None = None, *, watch: bool = True) -> None:
        self.context, self._latch, self._watch = context, latch, watch
        provider, masker = context.provider, context.masker
        self.observer = Observer(provider, {PROJECT_LABEL: context.project})
        self.inquest = Inquest(provider, self.observer.store, masker)
        self.narrator = Narrator(context.emit, masker)
        self.executor = Executor(
            provider, self.observer.store, masker, self._bury, self._flush, context.warn
        )
        self.dispatcher = Dispatcher(self.observer, self.executor, self._acted)
        self.on_action: Callable[[Action, Exception | None], None] = lambda action, error: None
        self._tails = Tails(provider, masker, context.emit) if context.tail else None
        # Since when each host has been silent.
        self._silences: dict[str, float] = {}
        self._learnt: set[str] = set()
        self._silent_since: float | None = None

    def __enter__(self) -> Session:
        if self._watch:
            self.observer.subscribe()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.dispatcher.settle()
        self.observer.close()
        if self._tails:
            self._tails.close()

    def learn(self, spec: Spec) -> None:
        self.context.masker.learn_spec(spec)
        self.executor.learn(spec)

    def observe(self, judge: Judge = lambda _: None, *, fresh: bool = False) -> Observation:
        seen = self.dispatcher.observe(judge, fresh=fresh)
        for replica in seen.replicas:
            if replica.id not in self._learnt:
                self.context.masker.learn_variables(replica.environment)
        self._learnt = {replica.id for replica in seen.replicas}
        if self._tails:
            self._tails.sync(filter(self._attached, seen.replicas))
        silent, now = self.context.provider.silent(), clock.monotonic()
        self._silences = {host: self._silences.get(host, now) for host in silent}
        working = self.executor.parting.working(self._learnt, recent=self.dispatcher.persistent)
        return replace(seen, silent=silent, working=working) if silent or working else seen

    def _giving_up(self, seen: Observation, goal: Goal | None = None) -> Observation:
        """Take a host's silence, once it has lasted, for a refusal of all that is asked of it."""
        now = clock.monotonic()
        lost = {
            host: Refusal(seen.silent[host], since)
            for host, since in self._silences.items()
            if goal is None or now - since > PATIENCE
        }
        if not lost:
            return seen
        refusals: dict[str | Slot, Refusal] = dict(seen.refusals)
        refusals |= {r.id: lost[r.host] for r in seen.replicas if r.host in lost}
        if goal:
            hosts = {slot: goal.spec.host_of(slot) for slot in goal.slots}
            refusals |= {slot: lost[host] for slot, host in hosts.items() if host in lost}
        return replace(seen, refusals=refusals)

    def look(self, judge: Judge = lambda _: None, *, fresh: bool = False) -> Observation:
        """Observe, bearing with an engine that is silent for a while."""
        while True:
            try:
                seen = self.observe(judge, fresh=fresh)
            except UnavailableError:
                self._silent_since = self._silent_since or clock.monotonic()
                if clock.monotonic() - self._silent_since > PATIENCE:
                    raise
                clock.sleep(5 * TICK)
            else:
                self._silent_since = None
                return seen

    def act(self, actions: list[Action], spec: Spec, seen: Observation) -> None:
        actions = [action for action in actions if _host_of(action, spec) not in seen.silent]
        if actions:
            self.check_lock()
        self.dispatcher.dispatch(actions, spec, seen)

    def check_lock(self) -> None:
        if self._latch:
            self._latch.check()

    def converge(self, goal: Goal, before_acting: Callable[[], None] = lambda: None) -> Plan:
        """Work until the goal is reached or has failed. Only an undo ignores an interrupt."""
        wanted = set(goal.slots)

        def judge(replica: Replica) -> Service | None:
            probed = replica.place in wanted and goal.eligible(replica)
            return goal.spec.services[replica.service] if probed else None

        fresh = False
        while True:
            seen = self._giving_up(self.look(judge, fresh=fresh), goal)
            step = plan(goal, seen, clock.monotonic())
            self.narrator.positions(step.positions, goal.inherited)
            if not goal.undoing and (step.failures or self.context.cancel.is_set()):
                return replace(step, done=False)
            if step.done and fresh:
                return step
            # Ready is said only after a look at everything, since an event may have been lost.
            fresh = step.done
            if step.actions:
                before_acting()
                self.act(step.actions, goal.spec, seen)
            if not fresh:
                self.observer.wait(TICK)

    def sweep(
        self,
        doomed: Callable[[Replica], bool],
        policies: Mapping[str, Policy] | None = None,
        hurried: Collection[str] = (),
        *,
        patient: bool = False,
    ) -> list[str]:
        """Remove the containers that are `doomed`, look again, and return what could not be done.

        If `patient`, replicas that are at work are left to drain.
        """
        self.dispatcher.settle()
        self.dispatcher.forgive()
        fresh = False
        while True:
            seen = self._giving_up(self.look(fresh=fresh))
            now = clock.monotonic() if patient else None
            keep = {replica.id for replica in seen.replicas if not doomed(replica)}
            actions = sweep(seen, keep=keep, policies=policies or {}, hurried=hurried, now=now)
            finished = not actions and not seen.busy
            if finished and fresh:
                return self._left(seen)
            fresh = finished
            self.narrator.leaving(a.replica for a in actions if isinstance(a, Remove))
            self.act(actions, Spec(self.context.project), seen)
            if not fresh:
                self.observer.wait(TICK)

    def _left(self, seen: Observation) -> list[str]:
        left = [f"whatever is on {host} ({why})" for host, why in seen.silent.items()]
        left += [
            f"container {replica.name} ({refusal.message})"
            for replica in seen.replicas
            if replica.host not in seen.silent and (refusal := seen.refusals.get(replica.id))
        ]
        return [one_line(self.context.masker.mask(text)) for text in left]

    def _acted(self, action: Action, error: Exception | None) -> None:
        if error is None and isinstance(action, Stop | Remove):
            self.narrator.left(action.replica, removed=isinstance(action, Remove))
        self.on_action(action, error)

    def _bury(self, spec: Spec, position: Position) -> None:
        failure = self.inquest.one(spec, position)
        summary = f"{failure.replica} was found dead: {failure.cause}"
        self.context.save_report("deploy", None, summary, [failure])
        self.context.warn(f"{summary}. `readyup why` has its log.")

    def _attached(self, replica: Replica) -> bool:
        service = self.executor.known.get((replica.service, replica.digest))
        return service is None or service.config.get("attach") is not False

    def _flush(self, replica: Replica) -> None:
        if self._tails and self._attached(replica):
            # It may have been started, and have printed, since it was last looked at.
            self._tails.drain(self.context.provider.inspect(replica.id) or replica)


def _host_of(action: Action, spec: Spec) -> str:
    return spec.host_of(action.slot) if isinstance(action, Create) else action.replica.host
