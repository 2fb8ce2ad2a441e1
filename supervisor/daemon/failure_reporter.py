"""Examines the daemon's casualties side by side, so that a slow log delays no other slot."""

from __future__ import annotations

import queue
from collections.abc import Iterator
from dataclasses import replace

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.events import Failure
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Slot, Spec
from readyup.supervisor.planner.condition import Condition, Position
from readyup.supervisor.planner.heal import Casualty
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util import clock

_MOST_INQUESTS = 32
# `docker restart` and `docker rm --force` look like an exit for a moment.
_MOMENT = 0.1
# Keeps an engine that refuses at once from being asked without a break.
_AFTER_ERROR = 0.5


class Coroner:
    def __init__(self, session: Session) -> None:
        self._session, self._provider = session, session.context.provider
        self._open: set[Slot] = set()
        # The failure of each slot that could not be examined, so that this is said once.
        self._adjourned: dict[Slot, str] = {}
        self._closed: queue.SimpleQueue[tuple[Casualty, Failure | Exception | None]] = clock.queue()

    @property
    def busy(self) -> frozenset[Slot]:
        return frozenset(self._open)

    def examine(self, spec: Spec, revision: int, casualty: Casualty) -> None:
        """Begin if there is room. If not, the next plan names the casualty again."""
        if len(self._open) < _MOST_INQUESTS:
            self._open.add(casualty.position.slot)
            arguments = spec, revision, casualty
            clock.spawn("inquest", self._run, *arguments)

    def findings(self) -> Iterator[tuple[Casualty, Failure]]:
        """Yield the failures that were confirmed, each with its report saved."""
        while not self._closed.empty():
            casualty, outcome = self._closed.get()
            self._open.remove(casualty.position.slot)
            if isinstance(outcome, Exception):
                self._adjourn(casualty, outcome)
            if isinstance(outcome, Failure):
                yield casualty, outcome
            elif replica := casualty.position.replica:
                self._session.observer.hint(replica.id)

    def _adjourn(self, casualty: Casualty, error: Exception) -> None:
        """Whatever went wrong, it concerns this slot alone, and the next plan tries again."""
        slot = casualty.position.slot
        if self._adjourned.get(slot) != casualty.token:
            self._adjourned[slot] = casualty.token
            why = error if isinstance(error, ReadyupError) else f"internal error: {error!r}"
            self._session.context.warn(
                f"Slot {slot.number} of {slot.service} stays until it can be examined: {why}"
            )

    def _run(self, spec: Spec, revision: int, casualty: Casualty) -> None:
        outcome: Failure | Exception | None
        try:
            if outcome := self._confirmed(spec, casualty):
                summary = f"{outcome.replica} failed: {outcome.cause}"
                self._session.context.save_report("daemon", revision, summary, [outcome])
        except Exception as error:
            clock.sleep(_AFTER_ERROR)
            outcome = error
        self._closed.put((casualty, outcome))
        self._session.observer.wake.set()

    def _confirmed(self, spec: Spec, casualty: Casualty) -> Failure | None:
        """Return None unless the engine, asked again, bears the failure out."""
        position, replica = casualty.position, casualty.position.replica
        if replica is None:
            return self._session.inquest.one(spec, position)
        # An engine that shuts down stops every container, and brings them back when it returns.
        self._provider.knock(replica)
        if casualty.overtaken:
            return self._session.inquest.one(spec, self._ended(position), until=replica.since)
        if replica.state == "restarting":
            return self._between_runs(spec, position, replica)
        if replica.state != "exited":
            stands = self._unchanged(position, replica)
            return self._session.inquest.one(spec, position) if stands else None
        settled = clock.monotonic() + _MOMENT
        failure = self._session.inquest.one(spec, position)
        clock.sleep(max(settled - clock.monotonic(), 0))
        return failure if self._unchanged(position, replica) else None

    def _unchanged(self, position: Position, seen: Replica) -> bool:
        latest = self._provider.inspect(seen.id)
        if latest is None or latest.run != seen.run:
            return False
        # An agent that reports its failure is expected to exit.
        return latest.running == seen.running or position.condition.reason == "reported"

    def _between_runs(self, spec: Spec, position: Position, replica: Replica) -> Failure:
        """The engine may begin the next run while the log is read. Its lines are left out."""
        began = self._provider.now(replica)
        failure = self._session.inquest.one(spec, position)
        latest = self._provider.inspect(replica.id)
        if latest is None or latest.run == replica.run:
            return failure
        return self._session.inquest.one(spec, position, until=min(began, latest.since or began))

    def _ended(self, position: Position) -> Position:
        """The position as it was when its last run ended, which the engine has forgotten."""
        assert position.replica is not None
        code = self._session.observer.exits.get(position.replica.id)
        ended = replace(position.replica, state="exited", exit_code=code)
        return replace(position, replica=ended, condition=Condition("failed", "exited"))
