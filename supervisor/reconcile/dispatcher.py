"""Runs actions in parallel, and keeps track of their results."""

from __future__ import annotations

import queue
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from readyup.supervisor.errors import UnavailableError, describe_error
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.actions import (
    ActionKey,
    AddAlias,
    Create,
    Delete,
    EngineAction,
    Remove,
    Start,
    Stop,
    describe_action,
)
from readyup.supervisor.planner.observation import Observation, Refusal
from readyup.supervisor.reconcile.executor import Executor
from readyup.supervisor.reconcile.observer import Observer, ProbedAs
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT
from readyup.supervisor.util.workers import Workers

A = TypeVar("A", bound=EngineAction)

log = get_logger(__name__)

_MAX_ATTEMPTS = 3
_MAX_ACTIONS = 128
_LAUNCH_ACTIONS = (Create, Start, AddAlias)
# More of these actions at once would only queue inside the engine. A stop mostly waits for its
# container to exit, so many stops can overlap.
_HEAVY_ACTIONS, _MAX_HEAVY_ACTIONS = (*_LAUNCH_ACTIONS, Delete), 12


@dataclass(frozen=True)
class _Retry:
    """The failed attempts of one slot's actions."""

    attempts: int
    first_at: float
    next_at: float


class Dispatcher:
    """Runs each action in a thread, and hands its result to the thread that owns this object."""

    def __init__(
        self,
        observer: Observer,
        executor: Executor,
        on_result: Callable[[EngineAction, Exception | None], None],
    ) -> None:
        self._observer, self._executor, self._on_result = observer, executor, on_result
        # The daemon sets this. Removals, and actions that find the engine unreachable, are then
        # retried without limit.
        self.retry_forever = False
        self.removed: list[Replica] = []
        self.starts: Counter[str] = Counter()
        self.refusals: dict[str | Slot, Refusal] = {}
        self._workers = Workers("action")
        self._running: dict[ActionKey, EngineAction] = {}
        self._began: dict[ActionKey, float] = {}
        self._retries: dict[ActionKey, _Retry] = {}
        self._results: queue.SimpleQueue[tuple[EngineAction, str | Exception]] = clock.queue()

    @property
    def idle(self) -> bool:
        return not self._running

    def observe(self, probed_as: ProbedAs = lambda _: None, *, fresh: bool = False) -> Observation:
        """Observe the containers, including the effect of every action that has ended.

        That effect is seen even if the engine's event for it was lost.
        """
        self.collect()
        busy = {key for key in self._running if isinstance(key, Slot)}
        seen = self._observer.observe(probed_as, busy=busy, fresh=fresh)
        present = {replica.id for replica in seen.replicas}
        if self.retry_forever:
            self.starts.clear()
            self.removed.clear()
            kept = self.refusals.items()
            self.refusals = {k: r for k, r in kept if isinstance(k, Slot) or k in present}
        return replace(
            seen,
            starts=dict(self.starts),
            refusals=dict(self.refusals),
            starting=self._in_progress(Start),
            stopping=self._in_progress(Stop),
        )

    def _in_progress(self, kind: type[Start | Stop]) -> dict[Slot, float]:
        running = self._running.values()
        return {it.slot: self._began[it.key] for it in running if isinstance(it, kind)}

    def dispatch(self, actions: Iterable[A], spec: Revision, seen: Observation) -> list[A]:
        """Start as many actions as the limits allow, and return those that were held back."""
        heavy = sum(isinstance(action, _HEAVY_ACTIONS) for action in self._running.values())
        waiting = []
        for action in self.due(actions):
            is_heavy = isinstance(action, _HEAVY_ACTIONS)
            if len(self._running) >= _MAX_ACTIONS or (is_heavy and heavy >= _MAX_HEAVY_ACTIONS):
                waiting.append(action)
                continue
            if is_heavy:
                heavy += 1
            key, same_slot_replicas = action.key, []
            if isinstance(key, Slot):
                self.refusals.pop(key, None)
                same_slot_replicas = seen.at(key)
            self._running[key], self._began[key] = action, clock.monotonic()
            name = describe_action(action)
            log.debug("%s", name)
            self._workers.spawn(name, self._run, action, spec, same_slot_replicas)
        return waiting

    def due(self, actions: Iterable[A]) -> list[A]:
        """Return the actions that may start now, without those waiting for a retry."""
        now = clock.monotonic()
        waiting = {key for key, retry in self._retries.items() if now < retry.next_at}
        return [action for action in actions if action.key not in waiting]

    def wait_until_idle(self) -> None:
        """Wait for the running actions. Each of their requests has its own timeout."""
        while self._running:
            self._record(*self._results.get())

    def abandon(self, timeout: float) -> None:
        """Wait up to `timeout` for the running actions, and then stop tracking them.

        The next command observes whatever effect they have.
        """
        deadline = clock.monotonic() + timeout
        with ignoring(queue.Empty):
            while self._running:
                self._record(*self._results.get(timeout=max(deadline - clock.monotonic(), 0)))
        self._running.clear()
        self._began.clear()

    def collect(self) -> None:
        """Record the results of the actions that have ended."""
        self._workers.check()
        while not self._results.empty():
            self._record(*self._results.get())

    def clear_failures(self) -> None:
        """Begin a new phase, in which actions that have failed are tried again."""
        self.refusals.clear()
        self._retries.clear()

    def _run(self, action: EngineAction, spec: Revision, same_slot_replicas: list[Replica]) -> None:
        result: str | Exception
        try:
            result = self._executor.execute(action, spec, same_slot_replicas)
        except Exception as error:
            log.debug("%s failed", describe_action(action), exc_info=True)
            result = error
        self._results.put((action, result))
        self._observer.wake.set()

    def _record(self, action: EngineAction, result: str | Exception) -> None:
        del self._running[action.key], self._began[action.key]
        if isinstance(action, Delete):
            # The caller lists the resources again, and does not retry.
            self._on_result(action, result if isinstance(result, Exception) else None)
            return
        if isinstance(result, Exception):
            # A request that failed, or whose answer was lost, may still have had its effect.
            self._observer.mark_stale(None if isinstance(action, Create) else action.replica.id)
            subject = action.slot if isinstance(action, Create) else action.replica.id
            if self._is_last_attempt(action, result):
                self.refusals[subject] = Refusal(describe_error(result), clock.monotonic())
            self._on_result(action, result)
            return
        self._observer.mark_stale(result)
        self._retries.pop(action.key, None)
        if isinstance(action, Start):
            self.starts[result] += 1
        elif isinstance(action, Remove):
            self.removed.append(action.replica)
        self._on_result(action, None)

    def _is_last_attempt(self, action: EngineAction, error: Exception) -> bool:
        """Count a failed attempt. If there is to be another, set its time."""
        now = clock.monotonic()
        last = self._retries.pop(action.key, _Retry(0, now, now))
        if isinstance(error, UnavailableError):
            is_last = not self.retry_forever and now - last.first_at > UNAVAILABLE_TIMEOUT
        else:
            is_out_of_attempts = not self.retry_forever and last.attempts + 1 >= _MAX_ATTEMPTS
            is_last = isinstance(action, _LAUNCH_ACTIONS) or is_out_of_attempts
        if not is_last:
            pause = min(0.1 * 2 ** min(last.attempts, 6), 5)
            self._retries[action.key] = _Retry(last.attempts + 1, last.first_at, now + pause)
        return is_last
