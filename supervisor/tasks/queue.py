"""One service's queue, as the supervisor uses it. `tasks.lua` in the agent kit does the work."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.handlers import queue_name
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.store import config as store
from readyup.supervisor.store.client import StoreClient, outside_url_of
from readyup.supervisor.util.text import count


class Holder(NamedTuple):
    """A replica that has tasks."""

    replica: str
    # Names one run of its worker.
    session: str
    # Whether any of its leases is still live.
    leased: bool


class Load(NamedTuple):
    queued: int
    running: int
    holders: list[Holder]


@dataclass(frozen=True)
class Queue:
    client: StoreClient
    project: str
    service: str
    # That of an outside store.
    url: str | None = None

    @classmethod
    def of(cls, client: StoreClient, spec: Spec, service: str) -> Queue:
        return cls(client, spec.name, service, store.outside_url(spec))

    @classmethod
    def served_by(cls, client: StoreClient, replica: Replica) -> Queue | None:
        if "READYUP_TASKS" not in replica.environment:
            return None
        return cls(client, replica.labels[PROJECT_LABEL], replica.service, outside_url_of(replica))

    @classmethod
    def kept(cls, client: StoreClient, project: str, url: str | None) -> list[Queue]:
        """Return all that were ever submitted to, whatever has become of their services."""
        names = client.between(queue_name(project, ""), ":lanes", url)
        return [cls(client, project, name, url) for name in sorted(names) if ":" not in name]

    @property
    def name(self) -> str:
        return queue_name(self.project, self.service)

    def run(self, operation: str, *arguments: str | int) -> Any:
        return self.client.script(self.url, [(self.name, operation, *arguments)])[0]

    def load(self) -> Load:
        """Count the tasks, once those whose lease has run out are requeued."""
        queued, running, holders = self.run("load")
        return Load(queued, running, [Holder(name, run, bool(live)) for name, run, live in holders])

    def bury(self, holder: Holder, why: str) -> int:
        """Take back the tasks of a run that has ended, and return how many they are."""
        return int(self.run("bury", holder.replica, holder.session, why))

    def read(self, ids: Collection[str]) -> list[Mapping[str, str]]:
        from readyup_agent.protocol import record

        return [*map(record, self.client.script(self.url, [(self.name, "peek", i) for i in ids]))]


def stranded(client: StoreClient, before: Spec, after: Spec) -> Iterator[str]:
    """Say which unfinished tasks a deploy leaves with no service to run them."""
    moved = store.outside_url(before) != store.outside_url(after)
    for name in (service.name for service in before.ordered if service.takes_tasks):
        serves = name in after.services and after.services[name].takes_tasks
        with suppress(ReadyupError):
            load = None if serves and not moved else Queue.of(client, before, name).load()
            if load and (left := load.queued + load.running):
                why = "has moved to another store" if serves else "takes no more tasks"
                yield (
                    f"{name} {why}, and leaves {count(left, 'unfinished task')} behind. "
                    "`readyup rollback` would take up what is left."
                )
