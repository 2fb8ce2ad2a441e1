"""The supervisor's client for one service's queue. The agent kit's `tasks.lua` implements it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.handlers import queue_name
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.store.client import StoreClient, external_store_url
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import count


class TaskOwner(NamedTuple):
    """A replica that is running tasks."""

    replica: str
    # Identifies one run of its worker.
    session: str
    # Whether any of its leases has not expired.
    has_live_lease: bool


class Load(NamedTuple):
    """The numbers of a queue's waiting and running tasks, and the replicas that run them."""

    queued: int
    running: int
    owners: list[TaskOwner]


@dataclass(frozen=True)
class Queue:
    """One service's task queue in the store."""

    client: StoreClient
    project: str
    service: str
    # The URL of an external store, or None for the project's own.
    url: str | None = None

    @classmethod
    def of(cls, client: StoreClient, spec: Spec, service: str) -> Queue:
        return cls(client, spec.name, service, spec.settings.store.url)

    @classmethod
    def served_by(cls, client: StoreClient, replica: Replica) -> Queue | None:
        """Return the queue that a replica takes tasks from, if it has one."""
        if "READYUP_TASKS" not in replica.environment:
            return None
        return cls(
            client, replica.labels[PROJECT_LABEL], replica.service, external_store_url(replica)
        )

    @classmethod
    def find_all(cls, client: StoreClient, project: str, url: str | None) -> list[Queue]:
        """Return every queue that was ever submitted to, even if its service was removed."""
        names = client.scan_names(queue_name(project, ""), ":lanes", url)
        return [cls(client, project, name, url) for name in sorted(names) if ":" not in name]

    @property
    def name(self) -> str:
        return queue_name(self.project, self.service)

    def run(self, operation: str, *arguments: str | int) -> Any:
        return self.client.script(self.url, [(self.name, operation, *arguments)])[0]

    def load(self, *, due_within: float | None = None) -> Load:
        """Requeue the tasks whose lease has expired, and then count the tasks.

        With `due_within`, a task that is delayed for more seconds than that is not counted.
        """
        horizon = () if due_within is None else (round(due_within * 1000),)
        queued, running, owners = self.run("load", *horizon)
        return Load(
            queued, running, [TaskOwner(name, run, bool(live)) for name, run, live in owners]
        )

    def release_tasks(self, owner: TaskOwner, why: str) -> int:
        """Release the tasks of a run that has ended, and return their number."""
        return int(self.run("bury", owner.replica, owner.session, why))

    def read(self, ids: Collection[str], names: Sequence[str] = ()) -> list[Mapping[str, str]]:
        """Return these fields of each task, or by default those that `peek` returns."""
        from readyup_agent.protocol import record

        calls = [(self.name, "get" if names else "peek", id_, *names) for id_ in ids]
        return [*map(record, self.client.script(self.url, calls))] if calls else []


def abandoned_task_warnings(client: StoreClient, before: Spec, after: Spec) -> Iterator[str]:
    """Yield a warning for each queue whose unfinished tasks a deploy leaves without a worker."""
    moved = before.settings.store.url != after.settings.store.url
    for name in (service.name for service in before.ordered if service.takes_tasks):
        serves = name in after.services and after.services[name].takes_tasks
        with ignoring(ReadyupError):
            load = None if serves and not moved else Queue.of(client, before, name).load()
            if load and (left := load.queued + load.running):
                why = "has moved to another store" if serves else "no longer takes tasks"
                yield (
                    f"{name} {why}, and leaves {count(left, 'unfinished task')} behind. `readyup "
                    "rollback` would resume that work."
                )
