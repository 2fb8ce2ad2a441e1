"""The part of a backend that `status` and waits use to tell which slots are ready."""

from __future__ import annotations

from typing import Protocol

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.observation import Observation


class Readiness(Protocol):
    """Matches the replicas that run to the slots of one revision."""

    def probed_as(self, replica: Replica) -> Service | None:
        """Return the service whose probes readyup runs on the replica, or None to run none."""

    def slots(self, seen: Observation, now: float) -> list[SlotState]:
        """Return every slot with its replica and its condition."""
