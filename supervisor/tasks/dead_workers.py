"""Releases the tasks of dead workers. A worker counts as dead only if the engine confirms it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.tasks.queue import Queue, TaskOwner
from readyup.supervisor.util.log import ignoring


def release_dead(
    queue: Queue, owners: Iterable[TaskOwner], known: Mapping[str, Replica], containers: Containers
) -> Iterator[tuple[str, int]]:
    """Release the tasks of dead owners, and yield each one's name and number of tasks.

    `known` has the replicas by name, as last seen. The engine is queried after the store, so a
    container that restarts in between has a new session and keeps that session's tasks.
    """
    for owner in owners:
        reason = _exit_reason(owner, known.get(owner.replica), containers)
        if reason and (tasks := queue.release_tasks(owner, reason)):
            yield owner.replica, tasks


def _exit_reason(owner: TaskOwner, seen: Replica | None, containers: Containers) -> str | None:
    """Return why the task owner is dead, or None if it may be alive."""
    unreachable = containers.unreachable_hosts()
    if seen is None:
        # The container may be newer than the listing, or on an unreachable host.
        return None if owner.has_live_lease or unreachable else "its container is gone"
    if seen.host in unreachable or (seen.running and owner.has_live_lease):
        return None
    replica = containers.inspect(seen.id)
    if replica is None:
        return "its container is gone"
    if replica.running or replica.lagging:
        return None
    return "it ran out of memory" if replica.oom else f"it exited with code {replica.exit_code}"


def forget_worker(store: StoreClient, replica: Replica) -> None:
    """Requeue the tasks of a replica that is being removed, without waiting for their leases."""
    reason = "it was removed" if replica.alive else f"it exited with code {replica.exit_code}"
    with ignoring(ReadyupError):
        if queue := Queue.served_by(store, replica):
            queue.run("forget", replica.name, reason)
