"""Readiness on a backend where readyup creates the replicas and runs all of their probes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.disconnected import mark_disconnected
from readyup.supervisor.planner.healing.current_slots import current_slots
from readyup.supervisor.planner.observation import Observation


@dataclass(frozen=True)
class ContainerReadiness:
    """Matches containers to slots by their labels."""

    spec: Revision
    completed: Collection[str]

    def probed_as(self, replica: Replica) -> Service | None:
        return self.spec.wanted_as(replica)

    def slots(self, seen: Observation, now: float) -> list[SlotState]:
        return mark_disconnected(current_slots(self.spec, self.completed, seen, now), seen)
