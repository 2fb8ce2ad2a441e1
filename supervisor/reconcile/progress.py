"""Turns successive plans into events, one for each change of a replica."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from readyup.supervisor.events import Emit, Note, ReplicaChanged, State
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.probes import describe, probes_of
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line

# A start that takes longer than this many seconds is explained.
_SLOW_START = 10


class ProgressReporter:
    """Emits a `ReplicaChanged` event whenever a replica's state or its detail changes."""

    def __init__(self, emit: Emit, masker: Masker) -> None:
        self._emit, self._masker = emit, masker
        self._created_at = clock.monotonic()
        # By container id: the state, detail and run that were last reported.
        self._reported: dict[str, tuple[State, str, str]] = {}
        # The services whose slow start has been explained.
        self._explained: set[str] = set()

    def report_slots(self, slots: Iterable[SlotState], inherited: Collection[str] = ()) -> None:
        """Report each slot's replica. `inherited` are the containers that had run before."""
        for slot_state in slots:
            replica, condition = slot_state.replica, slot_state.condition
            if replica is None:
                continue
            last = self._reported.get(replica.id)
            same_run = last is not None and last[2] == replica.run
            # A run that existed before, or was ready, is not reported as starting until its probe
            # has a result.
            known = (same_run and last and last[0] == "ready") or (
                not last and replica.id in inherited
            )
            if not (known and condition.state == "starting" and not condition.detail):
                self._report(replica, condition.state, condition.detail, slot_state)

    def explain_slow_starts(self, slots: Iterable[SlotState]) -> None:
        """Say once for each service why a replica that has been starting for long is not ready."""
        now = clock.monotonic()
        for it in slots:
            replica, evidence = it.replica, it.condition.evidence
            if not (replica and evidence and evidence.detail and it.condition.state == "starting"):
                continue
            waited = now - max(replica.started, self._created_at)
            if waited >= _SLOW_START and replica.service not in self._explained:
                self._explained.add(replica.service)
                detail = one_line(self._masker.mask(evidence.detail))
                self._emit(Note(f"{replica.name} is not ready yet: {detail}"))

    def report_stopping(self, replicas: Iterable[Replica]) -> None:
        for replica in replicas:
            if replica.alive:
                self._report(replica, "draining", "stopping")

    def report_stopped(self, replica: Replica, *, removed: bool) -> None:
        self._report(replica, "stopped", "removed" if removed else "stopped, and kept")
        if removed:
            del self._reported[replica.id]

    def forget_all_but(self, containers: Collection[str]) -> None:
        self._reported = {id_: last for id_, last in self._reported.items() if id_ in containers}

    def _report(
        self, replica: Replica, state: State, detail: str, slot_state: SlotState | None = None
    ) -> None:
        if self._reported.get(replica.id) == (state, detail, replica.run):
            return
        self._reported[replica.id] = state, detail, replica.run
        probe = describe(probes_of(slot_state.service)) if slot_state else ""
        awaits_start = replica.state == "created" or (
            slot_state and slot_state.condition.awaits_start
        )
        has_run = replica.run and not awaits_start
        age = round(clock.monotonic() - replica.started, 3) if has_run else None
        probe, detail = (one_line(self._masker.mask(text)) for text in (probe, detail))
        identity = replica.service, replica.name, replica.slot
        adopted = bool(replica.run) and replica.started < self._created_at
        self._emit(ReplicaChanged(*identity, state, probe, detail, age, adopted, replica.host))
