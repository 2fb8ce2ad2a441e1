"""Checks that no second server runs on the project's data."""

from __future__ import annotations

import queue
from collections.abc import Sequence
from functools import cached_property

from readyup.supervisor.backend.containers import ListsContainers
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import NOTHING_TOUCHED, UnavailableError
from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.data.compose_conflicts import conflicts, describe
from readyup.supervisor.planner.data.second_copies import (
    copy_beside,
    database_storage,
    hidden_from_compose,
    second_copies,
    storage_to_check,
)
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed
from readyup.supervisor.util.workers import Workers


class StorageUsers:
    """The containers that mount the project's volumes. They are listed in the background."""

    def __init__(self, context: Context, spec: Revision, replicas: Sequence[Replica]) -> None:
        self._context, self._spec, self._replicas = context, spec, replicas
        self._result: queue.SimpleQueue[list[ListedContainer] | Exception] = clock.queue()
        sources = storage_to_check(spec, replicas)
        if sources and isinstance(context.containers, ListsContainers):
            Workers("status").spawn("volumes", self._list, context.containers, sources)
        else:
            self._result.put([])

    def _list(self, containers: ListsContainers, sources: list[str]) -> None:
        try:
            self._result.put(containers.list_containers({}, using=sources))
        except Exception as error:
            self._result.put(error)

    @cached_property
    def _users(self) -> list[ListedContainer]:
        # The request has its own timeout.
        result = self._result.get()
        if isinstance(result, Exception):
            raise result
        return result

    def problems(self) -> list[str]:
        return [it.message for it in second_copies(self._spec, self._users)]

    def notes(self, state: LedgerState) -> list[str]:
        """Return notes if Compose has containers of the project, or cannot see its databases."""
        containers, project = self._context.containers, {compose_labels.PROJECT: self._spec.name}
        if not isinstance(containers, ListsContainers):
            return []
        hidden = hidden_from_compose(self._spec, self._replicas)
        users = self._users if self._spec.services else containers.list_containers(project)
        own = (it for it in users if it.labels.get(compose_labels.PROJECT) == self._spec.name)
        found = conflicts(self._spec, state, [it for it in own if it.is_compose_replica])
        notes = [describe(found)] if found else []
        if hidden:
            notes.append(
                f"Compose cannot see {listed(hidden)}, so `docker compose run` or `up` would start "
                f"a second database. `readyup deploy --force-recreate {' '.join(hidden)}` adds "
                "Compose's labels."
            )
        return notes


def refuse_stop_beside_copy(
    context: Context, request: ResolvedRequest, replicas: Sequence[Replica]
) -> None:
    """Raise if a database would stop and could not start again, since a second one has its data."""
    services, adopted = request.spec.services, {it.id for it in request.adopted}
    for replica in (it for it in replicas if it.alive and it.service in request.scope):
        service = services.get(replica.service)
        is_named = replica.service in {*request.restart, *request.recreate}
        if not service or (replica.digest == service.digest and not is_named):
            continue
        sources = database_storage(service, replica)
        if sources and isinstance(context.containers, ListsContainers):
            users = context.containers.list_containers({}, using=sources)
            if copy := copy_beside(replica, [it for it in users if it.id not in adopted]):
                raise UnavailableError(f"{copy.message} {NOTHING_TOUCHED}")
