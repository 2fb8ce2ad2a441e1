"""What a plan can ask for. A slot has at most one action under way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from readyup.supervisor.model.replica import Policy, Replica
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.condition import Position


@dataclass(frozen=True)
class Create:
    slot: Slot
    anchors: Mapping[str, str] = field(default_factory=dict)
    # A replica that was found dead in the slot. Its report is saved first.
    replaces: Position | None = None


@dataclass(frozen=True)
class _OnReplica:
    replica: Replica

    @property
    def slot(self) -> Slot:
        return self.replica.place


@dataclass(frozen=True)
class Start(_OnReplica):
    """Begin a new run, ending the present one if there is one."""

    announced: bool = True


@dataclass(frozen=True)
class Announce(_OnReplica):
    """Let the service's name lead to a replica that has proved ready."""


@dataclass(frozen=True)
class Stop(_OnReplica):
    """Stop it for good, but keep it: no restart policy, and its container_name given up."""

    grace: float
    # It has failed, so the tasks that it holds lose an attempt.
    blamed: bool = False


@dataclass(frozen=True)
class Drain(_OnReplica):
    """Have it take no new work, and learn whether it has any. It is not waited for."""


@dataclass(frozen=True)
class Remove(_OnReplica):
    grace: float
    blamed: bool = False
    # A failure that is not on record yet. Its report is saved first.
    report: Position | None = None


@dataclass(frozen=True)
class SetPolicy(_OnReplica):
    policy: Policy


Action = Create | Start | Announce | Stop | Drain | Remove | SetPolicy


def runnable(actions: Iterable[Action], busy: frozenset[Slot]) -> list[Action]:
    """Keep the first action of each idle slot. Creating, which is never urgent, comes last."""
    first: dict[Slot, Action] = {}
    for action in actions:
        if action.slot not in busy:
            first.setdefault(action.slot, action)
    return sorted(first.values(), key=lambda action: isinstance(action, Create))
