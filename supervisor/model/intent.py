"""Intents: records of work in progress, written to the ledger before the work begins.

Each phase has its own type, and only a `RolloutIntent` can be undone.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from readyup.supervisor.model.replica import RestartPolicy


@dataclass(frozen=True)
class ServingReplica:
    """A container that was running when a deploy began, with what an undo needs to restore it."""

    id: str
    service: str
    slot: int
    container_name: str
    policy: RestartPolicy
    # It was running and not unhealthy, so an undo waits for it to be ready.
    was_healthy: bool
    # The deploy planned to stop it.
    to_be_stopped: bool
    # By network, its IP address.
    addresses: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ComposeContainer:
    """A container that is taken over from Compose, with what an undo needs to give it back."""

    id: str
    host: str
    name: str
    service: str
    policy: RestartPolicy
    was_running: bool
    # Its health check passed, so an undo waits for that.
    was_healthy: bool
    # It starts after the containers with a lower level, and stops before them.
    level: int
    # The deploy builds its service's image, which takes that image's name from it.
    is_built: bool = False


@dataclass(frozen=True)
class Workload:
    """A Deployment or a Job as it was when a deploy began."""

    # Its kind and name, as in `Deployment/shop-api`.
    key: str
    service: str
    replicas: int
    # All its pods were ready, so an undo waits for it.
    was_ready: bool
    # The deploy changes it.
    is_changed: bool


@dataclass(frozen=True)
class WorkloadSnapshot:
    """What an undo needs on Kubernetes, where a deploy changes workloads and not containers."""

    workloads: list[Workload]
    # The ids of the pod templates that were in use.
    templates: list[str]


class PlannedResource(NamedTuple):
    """A network, volume or copy that a deploy will create. An empty `host` means any host."""

    host: str
    name: str


@dataclass(frozen=True)
class RolloutIntent:
    """A deploy that has not reached its commit point. If it is found unfinished, it is undone."""

    phase: ClassVar[str] = "rollout"
    revision: int
    # The ids of the unfinished deploys that this one took over, and then its own. Everything that a
    # deploy creates has its id as a label. The empty id is for releases that set no such label.
    deploys: list[str] = field(default_factory=list)
    # What existed before the deploy.
    serving: list[ServingReplica] = field(default_factory=list)
    containers: list[str] = field(default_factory=list)
    resources: list[str] = field(default_factory=list)
    planned_resources: list[PlannedResource] = field(default_factory=list)
    # The services whose workloads the deploy leaves alone.
    untouched: list[str] = field(default_factory=list)
    # Set in place of `serving` and `containers` by a backend that manages workloads.
    snapshot: WorkloadSnapshot | None = None
    # With --adopt, the containers to stop first.
    compose: list[ComposeContainer] = field(default_factory=list)

    def will_create(self, host: str, name: str) -> bool:
        return (
            PlannedResource(host, name) in self.planned_resources
            or PlannedResource("", name) in self.planned_resources
        )


@dataclass(frozen=True)
class KeptIntent:
    """A failed deploy that was kept for inspection, until the next deploy or `down`."""

    phase: ClassVar[str] = "kept"
    rollout: RolloutIntent
    # Nobody has asked to keep it, so a command that needs the current revision undoes it first.
    is_from_watch: bool = False


@dataclass(frozen=True)
class FinishIntent:
    """A deploy that has passed its commit point. It can be finished, but never undone."""

    phase: ClassVar[str] = "finish"
    revision: int
    # The containers to keep, and the restart policies to set on them.
    keep: list[str] = field(default_factory=list)
    policies: dict[str, RestartPolicy] = field(default_factory=dict)
    # The services whose workloads the deploy leaves alone.
    untouched: list[str] = field(default_factory=list)
    # With --adopt, the containers to remove.
    compose: list[ComposeContainer] = field(default_factory=list)


@dataclass(frozen=True)
class DownIntent:
    """A teardown in progress. If another command finishes it, no volume is deleted."""

    phase: ClassVar[str] = "down"


@dataclass(frozen=True)
class StopIntent:
    """A stop in progress. The services are on record as stopped, but some may still run."""

    phase: ClassVar[str] = "stop"
    services: list[str]
    # The seconds that replace each container's stop grace period.
    grace: float | None = None


Intent = RolloutIntent | KeptIntent | FinishIntent | DownIntent | StopIntent
