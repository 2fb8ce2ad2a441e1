"""The daemon's loop, which keeps the last good revision running until it is told to stop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.healer import HealerOptions, HealPass
from readyup.supervisor.daemon.installed import IntentWatch
from readyup.supervisor.daemon.leadership import Leadership
from readyup.supervisor.daemon.restart_tracker import RestartTracker
from readyup.supervisor.daemon.scheduler import Scheduler
from readyup.supervisor.daemon.stats import DaemonStats
from readyup.supervisor.errors import LedgerError, ReadyupError, UnavailableError
from readyup.supervisor.events import Note
from readyup.supervisor.model.intent import FinishIntent, KeptIntent, RolloutIntent, StopIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.operations.checks.ownership import require_owner
from readyup.supervisor.operations.transaction import Transaction
from readyup.supervisor.planner.data.ledger_view import LedgerView, outdated_message
from readyup.supervisor.planner.healing.backoff import Backoff, RestartState
from readyup.supervisor.state import lock
from readyup.supervisor.state.ledger import NewerLedgerError
from readyup.supervisor.state.storage import Lock
from readyup.supervisor.tasks.monitor import QueueMonitor
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

# Deadlines are noticed within this time. Events and probes wake the loop at once.
_TICK = 0.5
_LOCK_POLL_INTERVAL = 0.2


def run_loop(backend: Backend, context: Context, backoff: Backoff, stats: DaemonStats) -> None:
    """Heal the project whenever this daemon is the leader. Return once `context.cancel` is set."""
    leadership = Leadership(backend, context, stats)
    while _wait_for_leadership(context, leadership, stats):
        try:
            stats.is_leader = True
            with closing(Daemon(backend, context, backoff, stats)) as daemon:
                daemon.run(leadership)
        finally:
            stats.is_leader, stats.services, stats.loads, stats.traffic = False, {}, {}, {}
            leadership.release()
    leadership.stop_repairs()
    context.emit(Note("The daemon has stopped; the agents keep running."))


def _wait_for_leadership(context: Context, leadership: Lock, stats: DaemonStats) -> bool:
    """Return True once this daemon is the leader, or False when it is told to stop."""
    last_reason = ""
    while not context.cancel.is_set():
        stats.last_heartbeat = clock.monotonic()
        try:
            if leadership.take(lock.holder_description("daemon")):
                return True
            reason = (holder := leadership.holder()) and f"{holder} is watching {context.project}."
        except LedgerError:
            raise
        except UnavailableError as error:
            reason = str(error)
        if reason and reason != last_reason:
            context.emit_masked(Note(f"Standing by: {reason}"))
            last_reason = reason
        context.cancel.wait(_LOCK_POLL_INTERVAL)
    return False


class _Stopping(Exception):
    """Raised to stop the daemon at once. An unfinished intent stays in the ledger."""


class Daemon:
    """Keeps a project's last good revision running, by having its healer replace what fails.

    It holds the project's lock only while it changes something, and does not take the lock while a
    command is waiting for it.
    """

    def __init__(
        self, backend: Backend, context: Context, backoff: Backoff, stats: DaemonStats
    ) -> None:
        self._backend, self._context = backend, context
        self._backoff, self._stats = backoff, stats
        self._schedules = Scheduler(backend, context, stats)
        self._lock = context.ledger.storage.lock(lock.LOCK)
        self._waiting_command = context.ledger.storage.lock(lock.WAITING_LOCK)
        restarter = "The cluster" if backend.is_self_healing else "The engine"
        self._restarts = RestartTracker(context, backoff, restarter, backend.only_host)
        self._intent = IntentWatch(backend, context)
        options = HealerOptions(self._lock, backoff, self._heartbeat, backend.only_host)
        self._healer = backend.healer(context, options)
        self._queues = QueueMonitor(context.containers, context.emit, self._healer.wake)
        self._has_lock = self._is_healing = False
        # The ledger as it was last loaded. None until a load has completed.
        self._ledger: LedgerView | None = None
        # The ledger whose intent was last found to be older than the running containers.
        self._stale_ledger: LedgerView | None = None
        self._next_read = self._next_lock_attempt = self._next_recovery = 0.0
        self._last_message = ""
        self._holds: Mapping[str, str] = {}

    def close(self) -> None:
        self._schedules.close()
        self._queues.close()
        self._healer.close()
        self._lock.release()

    def run(self, leadership: Lock) -> None:
        with ignoring(_Stopping):
            while self._is_still_leader(leadership):
                self._heartbeat()
                self._stats.passes += 1
                self._healer.wait(self._try_pass())

    def _is_still_leader(self, leadership: Lock) -> bool:
        try:
            leadership.check()
        except LedgerError as error:
            self._context.warn(f"This daemon is no longer the leader: {error}")
            return False
        return True

    def _heartbeat(self) -> None:
        """Record that the loop is alive, and raise `_Stopping` if the daemon was told to stop.

        The healer calls this too, so that a long undo neither looks stuck nor delays SIGTERM.
        """
        self._stats.last_heartbeat = clock.monotonic()
        if self._context.cancel.is_set():
            raise _Stopping

    def _try_pass(self) -> float:
        """Run one pass, and return how long to wait. An error never causes a replacement."""
        try:
            pause = self._pass()
        except NewerLedgerError:
            raise
        except ReadyupError as error:
            if isinstance(error, UnavailableError) and not isinstance(error, LedgerError):
                self._stats.engine_up = False
            self._schedules.pause()
            self._report_status(f"Healing is paused by an error: {error}", warning=True)
            pause = _TICK
        if self._healer.is_idle() and self._has_lock:
            self._has_lock = False
            self._lock.release()
            log.debug("the daemon has released the lock")
        return pause

    def _pass(self) -> float:
        for unreported, failure in self._healer.reported():
            self._restarts.record_failure(unreported, failure)
        ledger = self._read_ledger()
        if self._intent.update(ledger.state):
            self._ledger = None
            return 0
        if ledger.state.needs_recovery(undoing=True) and self._recover():
            return 0
        # `_recover` may have read a newer ledger, for which the healer is now set up.
        ledger = self._ledger or ledger
        return self._healing_pass(ledger) if self._is_healing else self._paused_pass(ledger)

    def _healing_pass(self, ledger: LedgerView) -> float:
        step = self._healer.plan(self._restarts.states, self._queues.sizes)
        self._queues.update_replicas(step.replicas)
        self._stats.engine_up, self._stats.loads = True, self._queues.loads
        if conflicts := ledger.conflicts(step.inventory):
            # A deploy that uses this ledger writes to it before it creates a container.
            if self._read_ledger() is ledger:
                self._report_outdated(conflicts)
            return _TICK
        self._report_status(f"Watching {self._context.project}: revision {ledger.state.current}.")
        # A deploy whose command has just died is recovered first.
        may_act = (
            not ledger.state.intent or self._has_lock or clock.monotonic() < self._next_recovery
        )
        may_act = may_act or self._intent.awaits_command
        if may_act and ledger.current:
            self._schedules.update(ledger.state, ledger.current, step.slots, step.replicas)
        apply = step.apply if step.apply and may_act and self._take_lock() else None
        # Every command writes to the ledger before it acts and when it ends. So if the ledger is
        # unchanged, what the healer saw was not a command's work in progress.
        if (apply or step.report_failures) and self._read_ledger() is not ledger:
            return 0
        is_current = True
        try:
            is_current = apply() if apply else True
        finally:
            # A change that keeps failing must not stop the reports of other failures.
            if is_current and step.report_failures:
                step.report_failures()
        if not is_current:
            return 0
        self._record(step, ledger.state)
        now = clock.monotonic()
        retries = (it.retry_at - now for it in self._restarts.states.values() if it.retry_at > now)
        return min([_LOCK_POLL_INTERVAL if step.apply and not apply else _TICK, *retries])

    def _paused_pass(self, ledger: LedgerView) -> float:
        """Run a pass in which nothing is healed, and report why. Return how long to wait."""
        self._stats.services = {}
        if self._queues.has_queues:
            self._queues.update_replicas(self._healer.replicas())
        if self._stale_ledger is ledger:
            return _TICK
        if isinstance(ledger.state.intent, KeptIntent):
            self._report_status(
                "Healing is paused while a failed deploy is kept; deploy again to resume."
            )
        elif ledger.state.intent:
            self._report_status("Healing is paused until a deploy or a teardown is finished.")
        else:
            self._report_status(f"{self._context.project} is not deployed; waiting for a deploy.")
        return _TICK

    def _take_lock(self) -> bool:
        """Take the project's lock, unless a command holds it or is waiting for it."""
        if not self._has_lock and clock.monotonic() < self._next_lock_attempt:
            return False
        if self._waiting_command.holder() is None:
            if not self._has_lock and self._lock.take(lock.holder_description("daemon")):
                log.debug("the daemon holds the lock")
                self._has_lock = True
            if self._has_lock:
                return True
        self._next_lock_attempt = clock.monotonic() + self._healer.poll_interval
        return False

    def _read_ledger(self) -> LedgerView:
        """Read the ledger, and return the same object as before if it is unchanged."""
        if self._ledger and not self._has_lock and clock.monotonic() < self._next_read:
            return self._ledger
        self._next_read = clock.monotonic() + self._healer.poll_interval
        state = self._context.ledger.load()
        if self._ledger is None or state != self._ledger.state:
            # Until the new state is loaded completely, nothing of the old one may be acted on.
            self._ledger, self._is_healing = None, False
            self._ledger = self._load(state)
        return self._ledger

    def _load(self, state: LedgerState) -> LedgerView:
        backend, context = self._backend, self._context
        self._schedules.pause()
        self._healer.reset()
        spec = context.ledger.current(state)
        ledger = LedgerView(state, spec, context.ledger.digests)
        if state.current or state.intent:
            require_owner(backend, context, "daemon", ledger, ())
        if spec:
            backend.placement.check_revision(spec)
        self._intent.update(state)
        is_beside_deploy = self._intent.awaits_command and isinstance(state.intent, RolloutIntent)
        if spec and is_beside_deploy:
            context.warn(
                "A deploy did not finish, and only a command that reaches every host can recover "
                "it. Run `readyup deploy`. Until then, this daemon only restarts the old replicas."
            )
        if spec and (
            is_beside_deploy or isinstance(state.intent, FinishIntent | StopIntent | None)
        ):
            sizes = self._healer.start(state, spec)
            sizes = {name: size for name, size in sizes.items() if name not in state.stopped}
            self._queues.set_revision(spec, {} if is_beside_deploy else sizes)
            running = (replica for replica in self._healer.replicas() if replica.running)
            self._restarts.set_revision(
                spec, {r.id for r in running if state.proven.get(r.id) == r.run}, state.stopped
            )
            self._is_healing = True
        else:
            # Dead workers lose their tasks during a deploy too, but nothing is scaled.
            self._queues.set_revision(spec, {})
        if spec is None:
            self._restarts.set_revision(None)
            self._stats.schedules = {}
        self._stats.revision = state.current or 0
        self._stats.notify = spec.settings.notify if spec else None
        return ledger

    def _recover(self) -> bool:
        """Complete the intent of a command that has died, and return whether that was tried.

        If there is an intent and the project's lock is free, the command has died.
        """
        is_due = self._intent.may_recover and clock.monotonic() >= self._next_recovery
        if not (is_due and self._healer.is_idle() and self._take_lock()):
            return False
        ledger, pause = self._read_ledger(), self._backoff.cap / 2
        if not self._intent.may_recover:
            # A command has written to the ledger since it was last read.
            return False
        with self._healer.recovery() as rollout:
            replicas = rollout.inventory()
            complete = not self._context.containers.unreachable_hosts()
            try:
                if ledger.is_intent_stale(replicas, complete=complete):
                    self._report_outdated(ledger.conflicts(replicas))
                    self._stale_ledger = ledger
                    return False
                self._stale_ledger = None
                if ledger.current:
                    rollout.add_revision(ledger.current)
                transaction = Transaction(self._backend, self._context, rollout)
                result = transaction.recover(ledger.state, ledger.current)
                if result is None or result.complete:
                    pause = 0
            finally:
                self._next_recovery = clock.monotonic() + pause
        return True

    def _record(self, step: HealPass, state: LedgerState) -> None:
        self._report_holds(step.holds)
        for slot_state in step.ready_again:
            self._restarts.record_ready(slot_state)
        for slot in step.recovered:
            self._restarts.record_recovery(slot)
        services: dict[str, tuple[int, int, int]] = {}
        for it in (it for it in step.slots if it.slot.service not in state.stopped):
            desired, ready, looping = services.get(it.slot.service, (0, 0, 0))
            looping += bool(self._restarts.states.get(it.slot, RestartState()).crash_loop_length)
            services[it.slot.service] = desired + 1, ready + it.condition.good, looping
        self._stats.services, self._stats.traffic = services, step.traffic
        self._restarts.save(self._stats.revision, step.proven, step.completed)

    def _report_holds(self, holds: Mapping[str, str]) -> None:
        for service, why in holds.items():
            if self._holds.get(service) != why:
                self._context.warn(f"Not replacing {service}'s unresponsive replicas yet: {why}.")
        self._holds = holds

    def _report_outdated(self, conflicts: Sequence[Replica]) -> None:
        self._schedules.pause()
        why = outdated_message(self._context.project, conflicts)
        self._report_status(f"Healing is paused, and nothing is removed. {why}", warning=True)

    def _report_status(self, text: str, *, warning: bool = False) -> None:
        """Report what the daemon is doing, unless the last message was the same."""
        if text != self._last_message:
            self._last_message = text
            self._context.emit_masked(Note(text, "warning" if warning else "info"))
