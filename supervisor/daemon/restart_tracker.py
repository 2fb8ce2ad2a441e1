"""What the daemon remembers of each slot's failures, and what it says of them."""

from __future__ import annotations

import random
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, replace

from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import CrashLoop, Failure, Recovered
from readyup.supervisor.model.spec import Json, Slot, Spec
from readyup.supervisor.planner.backoff import LOOP, Backoff, Streak
from readyup.supervisor.planner.condition import spent
from readyup.supervisor.planner.heal import Casualty, counted, left_alone
from readyup.supervisor.reconcile.session import Context
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration


class Casebook:
    """It is kept in the ledger, for `status` and for a daemon that takes over."""

    restarter = "The engine"

    def __init__(self, context: Context, backoff: Backoff) -> None:
        self._context, self._backoff = context, backoff
        self.streaks = _streaks_from(context.ledger.daemon_notes(), backoff)
        self._written: tuple[Json, dict[Slot, Streak]] | None = None

    def turn_to(self, spec: Spec | None, serving: Collection[str] = ()) -> None:
        """Follow a change of the ledger. `serving` are containers that a command found ready."""
        services = spec.services.values() if spec else ()
        digests = {slot: service.digest for service in services for slot in service.slots}
        self.streaks = {
            slot: (replace(it, condemned="") if it.condemned in serving else it).under(digest)
            for slot, it in self.streaks.items()
            if (digest := digests.get(slot)) is not None
        }
        self._written = None

    def enter(self, casualty: Casualty, failure: Failure) -> None:
        position, now = casualty.position, clock.monotonic()
        before = self.streaks.get(position.slot, Streak()).under(position.service.digest)
        streak = counted(before, casualty, failure.cause, now, self._backoff, random.random())
        self.streaks[position.slot] = streak
        self._context.emit(failure)
        then = _next_step(casualty, streak, now, self.restarter)
        self._context.warn(f"{failure.replica} failed: {failure.cause}. {then}")
        if streak.failures == LOOP:
            project = self._context.project
            self._context.emit(CrashLoop(project, *position.slot, LOOP, failure.cause))

    def close(self, slot: Slot) -> None:
        streak = self.streaks[slot]
        self.streaks[slot] = streak.ended()
        if streak.alarm:
            self._context.emit(Recovered(self._context.project, *slot, streak.alarm))

    def save(self, revision: int, proven: Mapping[str, str], completed: Collection[str]) -> None:
        notes = {"revision": revision, "proven": proven, "completed": sorted(completed)}
        if (notes, self.streaks) == self._written:
            return
        self._written = notes, dict(self.streaks)
        try:
            self._context.ledger.save_daemon_notes({**notes, "streaks": _streaks_to(self.streaks)})
        except LedgerError as error:
            self._context.warn(str(error))


def _next_step(casualty: Casualty, streak: Streak, now: float, restarter: str) -> str:
    replica = casualty.position.replica
    if left_alone(casualty.position):
        return "It is left alone, as the file asks."
    if spent(casualty.position.service, replica):
        return "Its log is kept, and its slot gets a fresh container."
    if casualty.overtaken or (replica and replica.state == "restarting" and not streak.looping):
        return f"{restarter} restarts it."
    if streak.retry_at <= now:
        return "Replacing it."
    pause = format_duration(streak.retry_at - now)
    return f"That is {streak.failures} in a row; next try in {pause}."


def _streaks_to(streaks: dict[Slot, Streak]) -> Json:
    shift = clock.now() - clock.monotonic()
    return {
        slot.key: {**asdict(streak), "retry_at": streak.retry_at + shift}
        for slot, streak in streaks.items()
    }


def _streaks_from(notes: Json, backoff: Backoff) -> dict[Slot, Streak]:
    streaks = {}
    for key, saved in notes.get("streaks", {}).items():
        # Another release may have written other fields.
        with suppress(TypeError, KeyError, ValueError):
            # The wall clock may have been set back since.
            pause = min(saved["retry_at"] - clock.now(), backoff.cap)
            streak = Streak(**{**saved, "retry_at": clock.monotonic() + pause})
            streaks[Slot.from_key(key)] = streak
    return streaks
