"""Takes tasks back from owners that are dead. Only the engine can say that one is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.tasks.queue import Holder, Queue


def release_dead(
    queue: Queue, holders: Iterable[Holder], known: Mapping[str, Replica], containers: Containers
) -> Iterator[tuple[str, int]]:
    """Yield each dead owner with its number of tasks. `known` are replicas by name, as last seen.

    The engine is asked after the store was, so a container that starts again in between has
    another session, and keeps its tasks.
    """
    for holder in holders:
        why = _death(holder, known.get(holder.replica), containers)
        if why and (tasks := queue.bury(holder, why)):
            yield holder.replica, tasks


def _death(holder: Holder, seen: Replica | None, containers: Containers) -> str | None:
    silent = containers.silent()
    if seen is None:
        # It may be newer than the listing, or on a host that does not answer.
        return None if holder.leased or silent else "its container is gone"
    if seen.host in silent or (seen.running and holder.leased):
        return None
    replica = containers.inspect(seen.id)
    if replica is None:
        return "its container is gone"
    if replica.running or replica.lagging:
        return None
    return "it ran out of memory" if replica.oom else f"it exited with code {replica.exit_code}"
