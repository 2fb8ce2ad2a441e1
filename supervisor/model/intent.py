"""Work under way, which is written to the ledger before its first action.

Each phase is a type of its own, and only a `RolloutIntent` can be undone.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from readyup.supervisor.model.replica import Policy


@dataclass(frozen=True)
class Serving:
    """A container that ran when a deploy began, and what putting it back takes."""

    id: str
    service: str
    slot: int
    container_name: str
    policy: Policy
    # It looked well, so an undo waits for it.
    awaited: bool
    # The deploy meant to stop it.
    leaving: bool


class Planned(NamedTuple):
    """A network, volume or copy that a deploy is to make. An empty host stands for any."""

    host: str
    name: str


@dataclass(frozen=True)
class RolloutIntent:
    """A deploy that has not reached its commit point. If it is found unfinished, it is undone."""

    phase: ClassVar[str] = "rollout"
    revision: int
    # The ids of the deploys that it took over from, and then its own. What they made carries
    # them as a label. The empty id is that of a release which set no such label.
    deploys: list[str] = field(default_factory=list)
    # What existed before.
    serving: list[Serving] = field(default_factory=list)
    containers: list[str] = field(default_factory=list)
    resources: list[str] = field(default_factory=list)
    makes: list[Planned] = field(default_factory=list)
    # On a cluster: the services that it leaves alone.
    keep: list[str] = field(default_factory=list)

    def plans(self, host: str, name: str) -> bool:
        return Planned(host, name) in self.makes or Planned("", name) in self.makes


@dataclass(frozen=True)
class KeptIntent:
    """A failed deploy that was left for inspection. Only the next deploy or `down` ends it."""

    phase: ClassVar[str] = "kept"
    rollout: RolloutIntent


@dataclass(frozen=True)
class FinishIntent:
    """A deploy past its commit point. It is only ever finished."""

    phase: ClassVar[str] = "finish"
    revision: int
    # The containers that stay, and the restart policies that they are to get. On a cluster, the
    # services that it leaves alone.
    keep: list[str] = field(default_factory=list)
    policies: dict[str, Policy] = field(default_factory=dict)


@dataclass(frozen=True)
class DownIntent:
    """A teardown. Another command that finishes it deletes no volume."""

    phase: ClassVar[str] = "down"


Intent = RolloutIntent | KeptIntent | FinishIntent | DownIntent
