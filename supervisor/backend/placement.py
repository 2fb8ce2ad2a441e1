"""The parts of a backend that assign slots to hosts and keep the list of hosts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from readyup.supervisor.events import Emit
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision


class Placement(Protocol):
    """Adapts a revision to the target that it will run on."""

    def place(
        self,
        spec: Revision,
        previous: Revision | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Revision:
        """Return the revision with a host for each slot, or raise `ConfigError` if it cannot run.

        With `preview` the result is only for a plan, and nothing may be created.
        """

    def check_revision(self, spec: Revision) -> None:
        """Raise `ConfigError` if this backend cannot create replicas from a stored revision."""


class Ingress(Protocol):
    """Connects services across hosts. Only a backend that assigns hosts has this part."""

    def add_ingress(
        self, spec: Revision, previous: Revision | None, replicas: Sequence[Replica], emit: Emit
    ) -> Revision:
        """Return the placed revision with the ingresses that depend on its resolved images."""


class Hosts(Protocol):
    """The list of a project's hosts. Only a backend that keeps such a list has this part."""

    def forget(self, host: str) -> str:
        """Treat a host as permanently lost, and return its name.

        The change lasts only until this command ends, unless the command calls `save`.
        """

    def save(self) -> None:
        """Store the list. The caller holds the project's lock and has validated its command."""

    def release_unused(self, emit: Emit) -> None:
        """After a deploy, drop the hosts that are no longer listed and have nothing on them."""

    def abandoned(self) -> list[str]:
        """Return the names of the forgotten hosts that are unreachable."""
