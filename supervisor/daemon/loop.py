"""The daemon's loop: keeps the last good revision running until it is told to stop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from readyup.supervisor import teardown
from readyup.supervisor.daemon.failure_reporter import Coroner
from readyup.supervisor.daemon.restart_tracker import Casebook
from readyup.supervisor.errors import LedgerError, ReadyupError, UnavailableError
from readyup.supervisor.events import Note, Refilled
from readyup.supervisor.model.intent import FinishIntent, KeptIntent
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.operations.ownership import require_owner
from readyup.supervisor.operations.requests import remembered
from readyup.supervisor.operations.status import wanted_by
from readyup.supervisor.planner.actions import Action, Create, Remove
from readyup.supervisor.planner.backoff import Backoff, Streak
from readyup.supervisor.planner.condition import job_mark
from readyup.supervisor.planner.goal import present_sizes
from readyup.supervisor.planner.heal import Duty, Remedy, heal
from readyup.supervisor.planner.ledger_view import Account, outdated
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.observer import Judge
from readyup.supervisor.reconcile.session import Context, Session
from readyup.supervisor.recovery import needs_recovery, origin_of, recover
from readyup.supervisor.state import lock
from readyup.supervisor.state.ledger import NewerLedgerError
from readyup.supervisor.state.storage import Latch
from readyup.supervisor.tasks.monitor import Steward
from readyup.supervisor.tasks.queue import Load
from readyup.supervisor.util import clock

# Deadlines are noticed within this time; events and probes wake the loop at once.
_TICK = 0.5
_STANDBY = 0.2
_RESYNC = 15.0
_STEADY_PROBES = 3.0
# How long a stopping daemon waits for the actions that it has begun.
_PARTING = 5.0


@dataclass
class Vitals:
    """What the daemon knows of itself. Other threads read it."""

    # When the loop last came round, on the monotonic clock.
    beat: float = field(default_factory=clock.monotonic)
    on_duty: bool = False
    engine_up: bool = False
    passes: int = 0
    revision: int = 0
    notify: Json = field(default_factory=dict)
    # For each service: desired, ready, and slots in a crash loop.
    services: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    loads: Mapping[str, Load] = field(default_factory=dict)


def run_daemon(
    context: Context, backoff: Backoff, vitals: Vitals, kind: type[Daemon] | None = None
) -> None:
    """Return once `context.cancel` is set, leaving the agents as they are."""
    duty = context.ledger.shelf.latch(lock.DAEMON)
    while _stand_by(context, duty, vitals):
        try:
            vitals.on_duty = True
            (kind or Daemon)(context, backoff, vitals).run(duty)
        finally:
            vitals.on_duty, vitals.services, vitals.loads = False, {}, {}
            duty.release()
    context.emit(Note("The daemon has stopped; the agents keep running."))


def _stand_by(context: Context, duty: Latch, vitals: Vitals) -> bool:
    """Return True once on duty, or False when told to stop."""
    said = ""
    while not context.cancel.is_set():
        vitals.beat = clock.monotonic()
        try:
            if duty.take(lock.signature("daemon")):
                return True
            why = (holder := duty.holder()) and f"{holder} is watching {context.project}."
        except LedgerError:
            raise
        except UnavailableError as error:
            why = str(error)
        if why and why != said:
            context.masked(Note(f"Standing by: {why}"))
            said = why
        context.cancel.wait(_STANDBY)
    return False


class _Dismissed(Exception):
    """Unwinds whatever is under way. An intent stays in the ledger for whoever comes next."""


class _Watch(Session):
    """Calls `pulse` at every look, so that a long undo neither seems stuck nor outlasts SIGTERM."""

    def __init__(self, context: Context, latch: Latch, pulse: Callable[[], None]) -> None:
        super().__init__(context, latch)
        self._pulse = pulse
        self.observer.resync, self.observer.probers.steady = _RESYNC, _STEADY_PROBES
        self.executor.providing = self.dispatcher.persistent = True

    def observe(self, judge: Judge = lambda _: None, *, fresh: bool = False) -> Observation:
        self._pulse()
        return super().observe(judge, fresh=fresh)


class Daemon:
    """A site that heals for itself has its own `ways` and `_tend`."""

    ways = teardown.ON_ENGINES

    def __init__(self, context: Context, backoff: Backoff, vitals: Vitals) -> None:
        self.context, self.ledger = context, context.ledger
        self.backoff, self.vitals = backoff, vitals
        self.latch = self.ledger.shelf.latch(lock.LOCK)
        self.queue = self.ledger.shelf.latch(lock.QUEUE)
        self.session = _Watch(context, self.latch, self._pulse)
        self.session.on_action = self._acted
        self.coroner, self.casebook = Coroner(self.session), Casebook(context, backoff)
        self.steward = Steward(context.provider, context.emit, self.session.observer.wake.set)
        self.holding = False
        self.state: State | None = None
        self.account = Account(State(), None, self.ledger.digests)
        # None while there is nothing to heal.
        self.duty: Duty | None = None
        self.inherited: set[str] = set()
        self.said = ""
        self.recover_at = 0.0
        # The state whose intent was last found to be older than the engine.
        self.stale_at: State | None = None

    def run(self, duty: Latch) -> None:
        with self.session:
            try:
                with suppress(_Dismissed):
                    while self._still_holds(duty):
                        self._pulse()
                        self.vitals.passes += 1
                        self.session.observer.wait(self._guarded_pass())
            finally:
                self.steward.close()
                self.session.dispatcher.abandon(_PARTING)
                self.latch.release()

    def _still_holds(self, duty: Latch) -> bool:
        try:
            duty.check()
        except LedgerError as error:
            self.context.warn(f"No longer on duty: {error}")
            return False
        return True

    def _pulse(self) -> None:
        self.vitals.beat = clock.monotonic()
        if self.context.cancel.is_set():
            raise _Dismissed

    def _guarded_pass(self) -> float:
        """Return how long to rest. Whatever goes wrong, nothing is replaced on account of it."""
        try:
            rest = self._pass()
        except NewerLedgerError:
            raise
        except ReadyupError as error:
            silent = isinstance(error, UnavailableError) and not isinstance(error, LedgerError)
            self.vitals.engine_up &= not silent
            self._say(f"Waiting, and replacing nothing: {error}", warning=True)
            rest = _TICK
        self.session.dispatcher.collect()
        if self.holding and self.session.dispatcher.idle:
            self.holding = False
            self.latch.release()
        return rest

    def _pass(self) -> float:
        for casualty, failure in self.coroner.findings():
            self.casebook.enter(casualty, failure)
        state = self._reread()
        if needs_recovery(state, undoing=True) and self._recover():
            return 0
        if self.duty is None:
            return self._pause(state)
        return self._tend(state, self.duty)

    def _tend(self, state: State, duty: Duty) -> float:
        spec = duty.spec
        seen, remedy = self._plan(duty)
        if self._gives_way(state, seen.replicas):
            return _TICK
        self._say(f"Watching {self.context.project}: revision {state.current}.")
        acting = bool(self.session.dispatcher.due(remedy.actions))
        # A deploy that has just died is finished first, in its own order.
        in_turn = state.intent is None or self.holding or clock.monotonic() < self.recover_at
        locked = acting and in_turn and self._hold()
        # Every command writes to the ledger before it acts and when it ends. So if the ledger is
        # unchanged, what was seen was no command's work in progress.
        if (locked or remedy.casualties) and self._reread() is not state:
            return 0
        if locked and self._has_missed_a_container(seen):
            return 0
        for casualty in remedy.casualties:
            self.coroner.examine(spec, self.vitals.revision, casualty)
        if locked:
            self.session.act(remedy.actions, spec, seen)
        self._remember(duty, remedy)
        now = clock.monotonic()
        retries = (s.retry_at - now for s in self.casebook.streaks.values() if s.retry_at > now)
        return min([_STANDBY if acting and not locked else _TICK, *retries])

    def _gives_way(self, state: State, replicas: Sequence[Replica]) -> bool:
        """Whether something runs that the ledger does not know, so that nothing may be healed."""
        conflicts = self.account.conflicts(replicas)
        # A deploy that uses this ledger has written to it before it made a container.
        if conflicts and self._reread() is state:
            self._say_outdated(conflicts)
        return bool(conflicts)

    def _say_outdated(self, conflicts: Sequence[Replica]) -> None:
        why = outdated(self.context.project, conflicts)
        self._say(f"Healing is paused, and nothing is removed. {why}", warning=True)

    def _has_missed_a_container(self, seen: Observation) -> bool:
        """A deploy that uses another ledger may be the reason why a replica has stopped."""
        present = self.context.provider.find({PROJECT_LABEL: self.context.project})
        missed = set(present) - {replica.id for replica in seen.replicas}
        for container in missed:
            self.session.observer.hint(container)
        return bool(missed)

    def _plan(self, duty: Duty) -> tuple[Observation, Remedy]:
        seen = self.session.observe(wanted_by(duty.spec))
        self.vitals.engine_up = True
        self.steward.saw(seen.replicas)
        self.vitals.loads = self.steward.loads
        occupied = replace(seen, busy=seen.busy | self.coroner.busy)
        duty = replace(duty, streaks=self.casebook.streaks, sizes=self.steward.sizes)
        remedy = heal(duty, occupied, clock.monotonic())
        self.session.narrator.forget_all_but({replica.id for replica in seen.replicas})
        self.session.narrator.positions(remedy.positions, self.inherited)
        return seen, remedy

    def _hold(self) -> bool:
        """Take the lock for a batch, unless a command holds it or waits for it."""
        if self.queue.holder() is not None:
            return False
        self.holding = self.holding or self.latch.take(lock.signature("daemon"))
        return self.holding

    def _reread(self) -> State:
        state = self.ledger.load()
        if self.state is not None and state == self.state:
            return self.state
        spec = self.ledger.current(state)
        account = Account(state, spec, self.ledger.digests)
        # Until this read is complete, nothing of the last one may be acted on.
        self.state = self.duty = None
        if state.current or state.intent:
            require_owner(self.context, "daemon", account, ())
        if spec:
            self.context.provider.check_revision(spec)
        self.account = account
        self.session.executor.forget()
        self.session.executor.origin = origin_of(state)
        self.session.observer.hint(None)
        settled = state.intent is None or isinstance(state.intent, FinishIntent)
        self.duty = self._duty(state, spec) if spec and settled else None
        if self.duty is None:
            # Dead owners lose their tasks during a deploy too, but nothing is scaled.
            self.steward.turn_to(spec, {})
        if spec is None:
            self.casebook.turn_to(None)
        self.vitals.revision = state.current or 0
        self.vitals.notify = spec.settings.get("notify", {}) if spec else {}
        self.state = state
        return state

    def _duty(self, state: State, spec: Spec) -> Duty:
        self.session.learn(spec)
        # What the probes saw while a command was at work is no ground for a replacement.
        self.session.observer.probers.close()
        seen = self.session.observe(fresh=True)
        self.steward.turn_to(spec, present_sizes(spec, seen.replicas))
        self.session.observer.proven, completed = remembered(self.ledger, state, spec, spec, seen)
        self.inherited = {replica.id for replica in seen.replicas if replica.run}
        vouched = {r.id for r in seen.replicas if r.running and state.proven.get(r.id) == r.run}
        self.casebook.turn_to(spec, vouched)
        policies = {name: self.context.provider.policy_of(s) for name, s in spec.services.items()}
        return Duty(spec, policies, completed, backoff=self.backoff)

    def _pause(self, state: State) -> float:
        self.session.observer.probers.close()
        self.vitals.services = {}
        if self.steward.has_queues:
            self.steward.saw(self.session.observe().replicas)
        if self.stale_at is state:
            return _TICK
        if isinstance(state.intent, KeptIntent):
            self._say("Healing is paused while a failed deploy is kept; deploy again to resume.")
        elif state.intent:
            self._say("Healing is paused until a deploy or a teardown is finished.")
        else:
            self._say(f"{self.context.project} is not deployed; waiting for a deploy.")
        return _TICK

    def _recover(self) -> bool:
        """Complete an intent whose command has died: nobody holds the lock any more."""
        dispatcher = self.session.dispatcher
        if clock.monotonic() < self.recover_at or not dispatcher.idle or not self._hold():
            return False
        state, pause = self._reread(), self.backoff.cap / 2
        self.session.observer.hint(None)
        replicas = self.ways.inventory(self.session)
        if self.account.is_intent_stale(replicas, complete=not self.context.provider.silent()):
            self._say_outdated(self.account.conflicts(replicas))
            self.stale_at, self.recover_at = state, clock.monotonic() + pause
            return False
        state, self.stale_at = self._sparing_refills(state), None
        if self.account.current:
            self.session.learn(self.account.current)
        # It gives up as a command would, so that the lock is not held for good.
        dispatcher.persistent = False
        try:
            result = recover(self.session, state, self.account.current, self.ways)
            if result is None or result.complete:
                pause = 0
        finally:
            self.session.executor.origin = origin_of(state)
            dispatcher.forgive()
            dispatcher.persistent, self.recover_at = True, clock.monotonic() + pause
        return True

    def _sparing_refills(self, state: State) -> State:
        """Slots may have been refilled while a deploy's last step could not be completed."""
        seen = self.session.observe(fresh=True)
        if self.duty is None or not isinstance(state.intent, FinishIntent):
            return state
        keep, wanted = state.intent.keep, wanted_by(self.duty.spec)
        taken = {replica.place for replica in seen.replicas if replica.id in keep}
        refills = [r.id for r in seen.replicas if r.running and wanted(r) and r.place not in taken]
        return replace(state, intent=replace(state.intent, keep=keep + refills))

    def _remember(self, duty: Duty, remedy: Remedy) -> None:
        for slot in remedy.recovered:
            self.casebook.close(slot)
        services: dict[str, tuple[int, int, int]] = {}
        proven, completed = {}, set(duty.completed)
        for position in remedy.positions:
            desired, ready, looping = services.get(position.slot.service, (0, 0, 0))
            looping += bool(self.casebook.streaks.get(position.slot, Streak()).alarm)
            services[position.slot.service] = desired + 1, ready + position.condition.good, looping
            replica, evidence = position.replica, position.condition.evidence
            if position.condition.state == "completed":
                completed.add(job_mark(position.service, position.slot))
            elif replica and (
                (evidence and evidence.ready_at is not None)
                or self.session.observer.proven.get(replica.id) == replica.run
            ):
                proven[replica.id] = replica.run
        self.vitals.services = services
        self.duty = replace(duty, completed=completed, runs=remedy.runs)
        self.casebook.save(self.vitals.revision, proven, completed)

    def _acted(self, action: Action, error: Exception | None) -> None:
        if error is not None:
            where = f"slot {action.slot.number} of {action.slot.service or 'no service'}"
            self.context.warn(f"Could not act on {where}: {error}")
        elif self.duty is None or not self.session.dispatcher.persistent:
            return
        elif isinstance(action, Create):
            self.context.emit(Refilled(*action.slot))
        elif isinstance(action, Remove) and action.replica.draining:
            self.context.emit(Note(f"Removed {action.replica.name}, which was draining."))
        elif isinstance(action, Remove) and wanted_by(self.duty.spec)(action.replica) is None:
            self.context.warn(f"Removed {action.replica.name}, which no revision wants.")

    def _say(self, text: str, *, warning: bool = False) -> None:
        """Say what the daemon is doing now, once."""
        if text != self.said:
            self.said = text
            self.context.masked(Note(text, "warning" if warning else "info"))
