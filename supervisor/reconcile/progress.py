"""Turns successive plans into events, one for each change of a replica."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from readyup.supervisor.events import Emit, ReplicaChanged, State
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.probes import describe, probes_of
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line


class Narrator:
    def __init__(self, emit: Emit, masker: Masker) -> None:
        self._emit, self._masker = emit, masker
        self._began = clock.monotonic()
        self._told: dict[str, tuple[State, str, str]] = {}

    def positions(self, positions: Iterable[Position], inherited: Collection[str] = ()) -> None:
        for position in positions:
            replica, condition = position.replica, position.condition
            if replica is None:
                continue
            told = self._told.get(replica.id)
            same_run = told is not None and told[2] == replica.run
            # A run that was there before, or was ready, has no news until its probe has answered.
            known = (same_run and told and told[0] == "ready") or (
                not told and replica.id in inherited
            )
            if not (known and condition.state == "starting" and not condition.detail):
                self._tell(replica, condition.state, condition.detail, position)

    def leaving(self, replicas: Iterable[Replica]) -> None:
        for replica in replicas:
            if replica.alive:
                self._tell(replica, "draining", "stopping")

    def left(self, replica: Replica, *, removed: bool) -> None:
        self._tell(replica, "stopped", "removed" if removed else "stopped, and kept")
        if removed:
            del self._told[replica.id]

    def forget_all_but(self, containers: Collection[str]) -> None:
        self._told = {id_: told for id_, told in self._told.items() if id_ in containers}

    def _tell(
        self, replica: Replica, state: State, detail: str, position: Position | None = None
    ) -> None:
        if self._told.get(replica.id) == (state, detail, replica.run):
            return
        self._told[replica.id] = state, detail, replica.run
        probe = describe(probes_of(position.service)) if position else ""
        age = round(clock.monotonic() - replica.started, 3) if replica.run else None
        probe, detail = (one_line(self._masker.mask(text)) for text in (probe, detail))
        identity = replica.service, replica.name, replica.slot
        adopted = bool(replica.run) and replica.started < self._began
        self._emit(ReplicaChanged(*identity, state, probe, detail, age, adopted))
