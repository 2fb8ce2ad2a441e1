"""The revisions whose replicas may exist while a command runs."""

from __future__ import annotations

from collections import defaultdict

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.store.config import task_rights
from readyup.supervisor.util.log import ignoring


class KnownRevisions:
    """The services of the old and the new revision, for their hooks and their store permissions."""

    def __init__(self) -> None:
        self._services: dict[tuple[str, str], Service] = {}
        # By service: its permissions on task queues, from all of the revisions together.
        self.rights: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, spec: Revision) -> None:
        for service in spec.services.values():
            self._services[service.name, service.digest] = service
            self.rights[service.name] |= task_rights(spec, service)

    def clear(self) -> None:
        self._services.clear()
        self.rights.clear()

    def service_of(self, replica: Replica) -> Service | None:
        return self._services.get((replica.service, replica.digest))

    def versions_of(self, name: str) -> list[Service]:
        return [service for service in self._services.values() if service.name == name]

    def revoke_other_rights(self, store: StoreClient, spec: Revision) -> None:
        """Revoke the store permissions that `spec` does not have and another revision had."""
        for service in () if spec.settings.store.url else spec.services.values():
            rights = task_rights(spec, service)
            if service.uses_store and rights != self.rights[service.name]:
                with ignoring(ReadyupError):
                    store.update_user(spec.name, service.name, rights)
