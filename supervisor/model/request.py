"""A request to deploy, after its images and its placement are resolved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.model.system import is_system


@dataclass(frozen=True)
class ResolvedRequest:
    """A revision, and the part of it that one command works on."""

    spec: Revision
    # The names of the services that the command works on.
    scope: frozenset[str]
    # The store's password.
    password: str
    # Whether to also leave alone the containers of services that are not in the revision.
    partial: bool = False
    # The services to restart even if they have not changed.
    restart: frozenset[str] = frozenset()
    # The project's new owner. Only a deploy from a file sets one.
    owner: Owner | None = None
    # The services whose replicas are replaced even if they have not changed, each with the reason.
    recreate: Mapping[str, str] = field(default_factory=dict)
    # In a rollback a job may fail, because an old migration tool usually refuses a newer schema.
    is_rollback: bool = False
    skip_jobs: bool = False
    # The number of the revision that a rollback returns to.
    restores: int | None = None
    # An edit under `watch` waits for no canary, and its failure is not undone.
    is_from_watch: bool = False
    # With --adopt: Compose's containers, each with the service and the slot that it fills.
    adopted: tuple[Replica, ...] = ()
    # The services whose stopped containers are started again, and those that stay stopped.
    resumed: frozenset[str] = frozenset()
    stopped: frozenset[str] = frozenset()
    # The services that are left out because they need one that stays stopped.
    unchecked: frozenset[str] = frozenset()
    # Whether no job that has completed runs again, even beside a new container.
    keeps_completed: bool = False

    @property
    def is_from_file(self) -> bool:
        return self.owner is not None

    @property
    def optional(self) -> frozenset[str]:
        """The services that the command needs only as dependencies with `required: false`."""
        needed = {d.service for service in self.services for d in service.dependencies}
        return (self.spec.optional & needed) - self.restart

    @property
    def services(self) -> list[Service]:
        return [service for service in self.spec.ordered if service.name in self.scope]

    @property
    def untouched(self) -> set[str]:
        return {*self.spec.services, *self.spec.spared} - self.scope

    def changed_since(self, previous: Revision | None) -> set[str]:
        """Return the services in the scope that had another digest in `previous`."""
        before = previous.services if previous else {}
        return {it.name for it in self.services if it.digest != before.get(it.name, it).digest}

    def leaves_alone(self, service: str) -> bool:
        service = service_behind(service)
        return service in self.untouched or (self.partial and service not in self.scope)

    def is_orphan(self, service: str) -> bool:
        """Whether the service is no longer in the file, but this command leaves it running."""
        if self.owner is None or service in self.owner.services or is_system(service):
            return False
        return self.leaves_alone(service)
