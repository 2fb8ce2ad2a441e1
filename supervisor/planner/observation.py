"""Everything that a plan is made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from readyup.supervisor.events import Reason
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Slot


@dataclass(frozen=True)
class Evidence:
    """What the probes have shown of one run."""

    run: str
    # None when they could not look.
    passing: bool | None = False
    # When the run first passed, if it ever did.
    ready_at: float | None = None
    # Since when it has been seen to fail without a break.
    failing_since: float = 0.0
    terminal: Reason | None = None
    stopped: bool = False
    detail: str = ""
    hint: str = ""
    output: str = ""
    # The first try is still under way.
    pending: bool = False


@dataclass(frozen=True)
class Refusal:
    """An action that the provider would not carry out."""

    message: str
    at: float


@dataclass(frozen=True)
class Observation:
    replicas: tuple[Replica, ...] = ()
    # By container id.
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    # How often this command has started each container.
    starts: Mapping[str, int] = field(default_factory=dict)
    # By container id, or by slot where no container could be made.
    refusals: Mapping[str | Slot, Refusal] = field(default_factory=dict)
    # Slots with an action under way. What is known of them may be out of date.
    busy: frozenset[Slot] = frozenset()
    # Hosts that do not answer, with the reason. Their replicas are as they were last seen.
    silent: Mapping[str, str] = field(default_factory=dict)
    # By container id: whether a replica that was told to drain had work.
    working: Mapping[str, bool] = field(default_factory=dict)

    @cached_property
    def _by_slot(self) -> dict[Slot, list[Replica]]:
        slots: dict[Slot, list[Replica]] = {}
        for replica in sorted(self.replicas, key=lambda r: r.id):
            slots.setdefault(replica.place, []).append(replica)
        return slots

    def at(self, slot: Slot) -> list[Replica]:
        return self._by_slot.get(slot, [])

    def evidence_for(self, replica: Replica) -> Evidence | None:
        evidence = self.evidence.get(replica.id)
        return evidence if evidence and evidence.run == replica.run else None
