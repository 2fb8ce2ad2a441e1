"""Finds a project's task queues and their store, and again when the store has moved."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.model.intent import KeptIntent
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.replica import PROJECT_LABEL, SERVICE_LABEL, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.model.system import STORE, Role
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.store.client import StoreClient, external_store_url
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT, retry
from readyup.supervisor.util.text import listed

T = TypeVar("T")


_LAYOUT_CACHE_SECONDS = 30.0


@dataclass(frozen=True)
class Layout:
    """A project's revision, its task queues, and the store that holds them."""

    spec: Revision
    queues: dict[str, Queue]
    # The URL of an external store, if the project uses one.
    url: str | None
    stopped: Stopped
    # A failed update has been kept, so a daemon replaces no replica.
    is_healing_paused: bool = False

    @property
    def has_store(self) -> bool:
        return bool(self.url or self.queues) or STORE in self.spec.services


class TaskQueues:
    """A project's queues, from a cached layout. Any thread may use it."""

    def __init__(self, context: Context, client: StoreClient) -> None:
        self._context, self._client = context, client
        self._cached_layout: Layout | None = None
        self._cached_at = 0.0

    def with_retry(self, work: Callable[[Layout], T], timeout: float = UNAVAILABLE_TIMEOUT) -> T:
        """Call `work`, and retry for up to `timeout` while the store is unreachable.

        An unreachable engine or ledger is not retried.
        """
        has_layout = False

        def attempt() -> T:
            nonlocal has_layout
            has_layout = False
            layout, has_layout = self.layout(), True
            try:
                return work(layout)
            except UnavailableError:
                # The store may have moved, so the next attempt or caller looks it up again.
                self._cached_at = -math.inf
                raise

        return retry(
            attempt,
            on=UnavailableError,
            when=lambda error: has_layout,
            timeout=timeout,
            pause=0.2,
            cancel=self._context.cancel,
        )

    def layout(self, *, max_age: float = _LAYOUT_CACHE_SECONDS) -> Layout:
        """Return the layout, from the cache if that is younger than `max_age` seconds."""
        if self._cached_layout and time.monotonic() - self._cached_at < max_age:
            return self._cached_layout
        context = self._context
        state, spec = read_ledger(context)
        replicas = self.replicas(STORE if spec else None)
        urls = (external_store_url(r) for r in replicas if r.running and r.service != STORE)
        url = spec.settings.store.url if spec else next(filter(None, urls), None)
        spec = spec or spec_from_labels(context.project, replicas)
        if not spec.services:
            raise ConfigError(f"{context.project} is not deployed; run `readyup deploy` first.")
        self._client.locate(replicas)
        names = [service.name for service in spec.ordered if service.takes_tasks]
        queues = {name: Queue(self._client, context.project, name, url) for name in names}
        is_healing_paused = isinstance(state.intent, KeptIntent)
        self._cached_layout = Layout(spec, queues, url, state.stopped, is_healing_paused)
        self._cached_at = time.monotonic()
        return self._cached_layout

    def all(self, layout: Layout) -> Iterator[Queue]:
        """Yield the services' queues, and then the other queues in the store.

        Tasks stay in the store after their service is removed.
        """
        layout = layout if layout.has_store else self.layout(max_age=0)
        yield from layout.queues.values()
        if layout.has_store:
            kept = Queue.find_all(self._client, self._context.project, layout.url)
            yield from (queue for queue in kept if queue.service not in layout.queues)

    def by_name(self, layout: Layout, service: str) -> Queue:
        project = self._context.project
        layout = layout if layout.has_store else self.layout(max_age=0)
        if not layout.has_store:
            raise ConfigError(f"{project} has no store, since no service takes tasks.")
        return Queue(self._client, project, service, layout.url)

    def require(self, layout: Layout, service: str) -> Queue:
        if service not in layout.queues:
            layout = self.layout(max_age=0)
        require_services(self._context.project, [service], layout.spec.services)
        if service not in layout.queues:
            raise ConfigError(
                f"{service} takes no tasks; give it a `handler` under x-readyup. Services that "
                f"take tasks: {listed(sorted(layout.queues)) or 'none'}."
            )
        return layout.queues[service]

    def replicas(self, service: str | None) -> list[Replica]:
        containers = self._context.containers
        labels = {PROJECT_LABEL: self._context.project}
        ids = containers.find(labels | ({SERVICE_LABEL: service} if service else {}))
        found = [it for it in map(containers.inspect, ids) if it and it.role is not Role.ONE_OFF]
        for replica in found:
            self._context.masker.learn_variables(replica.environment)
        return found

    def is_store_stopped(self, layout: Layout) -> bool:
        """The cache may be from before a `start`, so a stop that it shows is checked again."""
        return STORE in layout.stopped and STORE in self.layout(max_age=0).stopped
