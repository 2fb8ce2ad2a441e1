"""The part of a backend that lists networks and volumes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from readyup.supervisor.model.mounts import DataMount
from readyup.supervisor.model.replica import Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service


class Resources(Protocol):
    """Lists a project's networks, volumes and other resources. It changes nothing."""

    def resources(self, project: str) -> list[Resource]:
        """Return the networks, volumes and other resources that readyup created."""

    def missing(
        self, spec: Revision, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        """Return the resources that a deploy would create.

        Raise `ConfigError` if an external resource does not exist.
        """

    def data_mounts(self, spec: Revision) -> list[DataMount]:
        """Return the mounts in which the revision's services keep data on this backend."""
