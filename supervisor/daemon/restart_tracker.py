"""Counts each slot's failures for the daemon, and reports crash loops and recoveries."""

from __future__ import annotations

import random
from collections.abc import Collection, Mapping
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import LedgerError
from readyup.supervisor.events import CrashLoop, Failure, Note, Recovered
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Slot
from readyup.supervisor.model.stopped import NOTHING_STOPPED, Stopped
from readyup.supervisor.planner.condition import SlotState, has_run_its_task
from readyup.supervisor.planner.healing.backoff import CRASH_LOOP_THRESHOLD, Backoff, RestartState
from readyup.supervisor.planner.healing.current_slots import is_never_replaced
from readyup.supervisor.planner.healing.slot_failures import UnreportedFailure, with_failure
from readyup.supervisor.reconcile.saved_restarts import decode_restarts, encode_restarts
from readyup.supervisor.state.daemon_notes import HOST_KEY
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import count


class RestartTracker:
    """Holds the `RestartState` of each slot.

    The states are saved in the ledger, for `status` and for a daemon that takes over.
    """

    def __init__(
        self, context: Context, backoff: Backoff, restarter: str, only_host: str | None = None
    ) -> None:
        """`restarter` names what restarts a container by itself, as in "The engine"."""
        self._only_host = only_host
        self._context, self._backoff, self._restarter = context, backoff, restarter
        self.states = _load_restarts(context.ledger.daemon_notes(), backoff)
        self._written: tuple[Json, dict[Slot, RestartState]] | None = None

    def set_revision(
        self,
        spec: Revision | None,
        serving: Collection[str] = (),
        stopped: Stopped = NOTHING_STOPPED,
    ) -> None:
        """Adapt the states to the ledger's current revision, and drop those of other slots.

        `serving` are containers that a command found ready, so they are no longer to be removed.
        """
        services = [it for it in spec.services.values() if it.name not in stopped] if spec else []
        digests = {slot: service.digest for service in services for slot in service.slots}
        if spec and self._only_host:
            digests = {k: it for k, it in digests.items() if spec.host_of(k) == self._only_host}
        self.states = {
            slot: (replace(it, to_remove="") if it.to_remove in serving else it).for_digest(digest)
            for slot, it in self.states.items()
            if (digest := digests.get(slot)) is not None
        }
        self._written = None

    def record_failure(self, unreported: UnreportedFailure, failure: Failure) -> None:
        """Count a confirmed failure, and report it together with what happens next."""
        slot_state, now = unreported.slot_state, clock.monotonic()
        before = self.states.get(slot_state.slot, RestartState()).for_digest(
            slot_state.service.digest
        )
        restart_state = with_failure(
            before, unreported, failure.cause, now, self._backoff, random.random()
        )
        self.states[slot_state.slot] = restart_state
        self._context.emit(failure)
        next_step = _describe_next_step(unreported, restart_state, now, self._restarter)
        if restart_state.start_timeouts > before.start_timeouts:
            next_step += " The next replica gets twice as long to start."
        self._context.warn(f"{failure.replica} failed: {failure.located_cause}. {next_step}")
        if restart_state.failures == CRASH_LOOP_THRESHOLD:
            project = self._context.project
            self._context.emit(
                CrashLoop(project, *slot_state.slot, CRASH_LOOP_THRESHOLD, failure.cause)
            )

    def record_ready(self, slot_state: SlotState) -> None:
        """Record that a slot is ready. A replica that was about to be removed from it stays."""
        replica, before = slot_state.replica, self.states[slot_state.slot]
        self.states[slot_state.slot] = before.ready_again(replica.id if replica else None)
        if replica and replica.id == before.to_remove:
            self._context.emit(Note(f"{replica.name} is ready again, so it is not replaced."))

    def record_recovery(self, slot: Slot) -> None:
        """Reset the count of a slot that is stable again, and report the end of a crash loop."""
        restart_state = self.states[slot]
        self.states[slot] = restart_state.reset()
        if restart_state.crash_loop_length:
            self._context.emit(
                Recovered(self._context.project, *slot, restart_state.crash_loop_length)
            )

    def save(self, revision: int, proven: Mapping[str, str], completed: Collection[str]) -> None:
        """Write the daemon's notes to the ledger, if they have changed."""
        notes: Json = {"revision": revision, "proven": proven, "completed": sorted(completed)}
        if self._only_host:
            notes[HOST_KEY] = self._only_host
        if (notes, self.states) == self._written:
            return
        self._written = notes, dict(self.states)
        try:
            self._context.ledger.save_daemon_notes(notes | encode_restarts(self.states))
        except LedgerError as error:
            self._context.warn(str(error))


def _describe_next_step(
    unreported: UnreportedFailure, restart_state: RestartState, now: float, restarter: str
) -> str:
    replica = unreported.slot_state.replica
    if is_never_replaced(unreported.slot_state):
        return "It is not restarted, as configured in the Compose file."
    if has_run_its_task(unreported.slot_state.service, replica):
        return "Its log is kept, and its slot gets a fresh container."
    if unreported.already_restarted or (
        replica and replica.state == "restarting" and not restart_state.looping
    ):
        return f"{restarter} restarts it."
    if restart_state.retry_at <= now:
        return "Replacing it."
    pause = format_duration(restart_state.retry_at - now)
    return f"That is {count(restart_state.failures, 'failure')} in a row; next try in {pause}."


def _load_restarts(daemon_notes: Json, backoff: Backoff) -> dict[Slot, RestartState]:
    saved = decode_restarts(daemon_notes)
    # The wall clock may have been set back since they were saved.
    latest = clock.monotonic() + backoff.cap
    return {slot: replace(it, retry_at=min(it.retry_at, latest)) for slot, it in saved.items()}
