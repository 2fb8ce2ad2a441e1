"""Runs actions side by side, and remembers what came of them."""

from __future__ import annotations

import queue
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from readyup.supervisor.errors import ReadyupError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Slot, Spec
from readyup.supervisor.planner.actions import Action, Announce, Create, Remove, Start
from readyup.supervisor.planner.observation import Observation, Refusal
from readyup.supervisor.reconcile.executor import Executor
from readyup.supervisor.reconcile.observer import Judge, Observer
from readyup.supervisor.util import clock

# How long silence from an engine or a store is borne before a command gives up.
PATIENCE = 10.0
_TRIES = 3
# More launches at once only queue inside the engine. Stops mostly wait, so many can share it.
_MOST_LAUNCHES = 12
_MOST_ACTIONS = 128
_LAUNCHES = (Create, Start, Announce)


@dataclass(frozen=True)
class _Setback:
    tries: int
    first: float
    retry_at: float


class Dispatcher:
    """Only its own threads touch the provider's containers; all else happens on the caller's."""

    def __init__(
        self,
        observer: Observer,
        executor: Executor,
        report: Callable[[Action, Exception | None], None],
    ) -> None:
        self._observer, self._executor, self._report = observer, executor, report
        # The daemon never gives up on an engine that is silent, or on a removal.
        self.persistent = False
        self.removed: list[Replica] = []
        self.starts: Counter[str] = Counter()
        self.refusals: dict[str | Slot, Refusal] = {}
        self._running: dict[Slot, Action] = {}
        self._setbacks: dict[Slot, _Setback] = {}
        self._finished: queue.SimpleQueue[tuple[Action, str | Exception]] = clock.queue()

    @property
    def idle(self) -> bool:
        return not self._running

    def observe(self, judge: Judge = lambda _: None, *, fresh: bool = False) -> Observation:
        """Observe, with the effect of every action that has ended, event or no event."""
        self.collect()
        seen = self._observer.observe(judge, busy=self._running.keys(), fresh=fresh)
        present = {replica.id for replica in seen.replicas}
        if self.persistent:
            self.starts.clear()
            self.removed.clear()
            kept = self.refusals.items()
            self.refusals = {k: r for k, r in kept if isinstance(k, Slot) or k in present}
        return replace(seen, starts=dict(self.starts), refusals=dict(self.refusals))

    def dispatch(self, actions: Iterable[Action], spec: Spec, seen: Observation) -> None:
        """Begin as many as there is room for. The next plan asks for the rest again."""
        launches = sum(isinstance(action, _LAUNCHES) for action in self._running.values())
        for action in self.due(actions):
            launching = isinstance(action, _LAUNCHES)
            if len(self._running) >= _MOST_ACTIONS or (launching and launches >= _MOST_LAUNCHES):
                continue
            launches += launching
            self.refusals.pop(action.slot, None)
            self._running[action.slot] = action
            arguments = action, spec, seen.at(action.slot)
            clock.spawn("action", self._run, *arguments)

    def due(self, actions: Iterable[Action]) -> list[Action]:
        """Leave out the actions of slots that rest after a setback."""
        now = clock.monotonic()
        resting = {slot for slot, setback in self._setbacks.items() if now < setback.retry_at}
        return [action for action in actions if action.slot not in resting]

    def settle(self) -> None:
        """Wait for the actions under way. Each of their calls has a deadline of its own."""
        while self._running:
            self._note(*self._finished.get())

    def abandon(self, patience: float) -> None:
        """Wait a little for the actions under way. Whoever comes next sees what came of them."""
        deadline = clock.monotonic() + patience
        with suppress(queue.Empty):
            while self._running:
                self._note(*self._finished.get(timeout=max(deadline - clock.monotonic(), 0)))
        self._running.clear()

    def collect(self) -> None:
        while not self._finished.empty():
            self._note(*self._finished.get())

    def forgive(self) -> None:
        """Begin a new phase, in which what failed before is tried afresh."""
        self.refusals.clear()
        self._setbacks.clear()

    def _run(self, action: Action, spec: Spec, neighbours: list[Replica]) -> None:
        outcome: str | Exception
        try:
            outcome = self._executor.execute(action, spec, neighbours)
        except Exception as error:
            outcome = error
        self._finished.put((action, outcome))
        self._observer.wake.set()

    def _note(self, action: Action, outcome: str | Exception) -> None:
        del self._running[action.slot]
        if isinstance(outcome, Exception):
            # A call that failed, or whose answer was lost, may have had its effect all the same.
            self._observer.hint(None if isinstance(action, Create) else action.replica.id)
            self._set_back(action, outcome)
            self._report(action, outcome)
            return
        self._observer.hint(outcome)
        self._setbacks.pop(action.slot, None)
        if isinstance(action, Start):
            self.starts[outcome] += 1
        elif isinstance(action, Remove):
            self.removed.append(action.replica)
        self._report(action, None)

    def _set_back(self, action: Action, error: Exception) -> None:
        now = clock.monotonic()
        last = self._setbacks.get(action.slot, _Setback(0, now, now))
        setback = _Setback(last.tries + 1, last.first, now + min(0.1 * 2 ** min(last.tries, 6), 5))
        if isinstance(error, UnavailableError):
            final = not self.persistent and now - setback.first > PATIENCE
        else:
            final = isinstance(action, _LAUNCHES) or (
                not self.persistent and setback.tries >= _TRIES
            )
        self._setbacks[action.slot] = setback
        if final:
            del self._setbacks[action.slot]
            ours = isinstance(error, ReadyupError)
            message = str(error) if ours else f"internal error: {type(error).__name__}: {error}"
            key = action.slot if isinstance(action, Create) else action.replica.id
            self.refusals[key] = Refusal(message, now)
