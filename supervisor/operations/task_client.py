"""The operator's side of a project's tasks: submit, look, wait and cancel."""

from __future__ import annotations

import math
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from readyup.supervisor.errors import ConfigError, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.model.labels import spec_from_labels
from readyup.supervisor.model.replica import PROJECT_LABEL, SERVICE_LABEL, Replica
from readyup.supervisor.model.spec import STORE, Spec
from readyup.supervisor.operations.requests import require_services
from readyup.supervisor.operations.status import on_record
from readyup.supervisor.reconcile.dispatcher import PATIENCE
from readyup.supervisor.reconcile.session import Context
from readyup.supervisor.state import lock
from readyup.supervisor.store import config as store
from readyup.supervisor.store.client import StoreClient, outside_url_of
from readyup.supervisor.tasks.dead_workers import release_dead
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.tasks.record import TaskInfo, info_of
from readyup.supervisor.util.text import listed, one_line
from readyup_agent import protocol

T = TypeVar("T")

# A colon marks the ids of tasks that one service gives to another.
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
# How long what was learnt from the ledger and the engine is relied on.
_FRESH = 2.0
_BLOCK = 0.5
_BATCH = 50


@dataclass(frozen=True)
class _Layout:
    spec: Spec
    queues: dict[str, Queue]
    # That of an outside store.
    url: str | None

    @property
    def has_store(self) -> bool:
        return bool(self.url or self.queues) or STORE in self.spec.services


class Desk:
    """Takes no lock. Any thread may use it, and it bears with a store that is restarting."""

    def __init__(self, context: Context) -> None:
        self._context, self._client = context, StoreClient(context.provider)
        self._known: _Layout | None = None
        self._known_at = 0.0
        # For each service: when it was last looked at, and what was found wanting.
        self._looks: dict[str, tuple[float, str | None]] = {}
        # Those who wait beyond these poll, so that the pool always has a connection left.
        self._blocking = threading.Semaphore(8)

    def close(self) -> None:
        self._client.close()

    def submit(self, service: str, payload: object, id_: str | None = None) -> str:
        """Return the task's id, once the store has it."""
        if id_ is not None and not (isinstance(id_, str) and _ID.fullmatch(id_)):
            raise ConfigError(
                f"{id_!r} is not a task id; use up to 128 letters, digits, '.', '_' and '-'."
            )
        try:
            text = protocol.encode(payload, "payload")
        except ValueError as error:
            raise ConfigError(f"{service}: {error}.") from None
        # Chosen here, so that a submit whose answer was lost can be repeated.
        chosen, sent = id_ or secrets.token_hex(8), False

        def submit(layout: _Layout) -> list[str]:
            nonlocal sent
            queue, sent = self._queue(layout, service), True
            others = [q.name for name, q in layout.queues.items() if id_ and name != service]
            return list(queue.run("submit", chosen, text, *others))

        try:
            word, *_ = reply = self._patiently(submit)
        except UnavailableError as error:
            if not sent:
                raise
            raise UnavailableError(
                f"{str(error).rstrip('.')}. The task may have been accepted all the same; "
                f"submit it again under the id {chosen}."
            ) from error
        if word == "full":
            raise RefusedError(f"Not submitted: {protocol.backlog_full(service, reply)}.")
        if word not in ("accepted", "exists"):
            other = reply[1].rpartition(":")[2] if word == "elsewhere" else ""
            how = f"for {other}" if other else "with another payload"
            raise ConfigError(f"The task {chosen} exists already, {how}. It was left as it is.")
        return chosen

    def unattended(self, service: str) -> str | None:
        """Say why nothing would run the service's tasks, if that is so."""
        looked, found = self._looks.get(service, (-_FRESH, None))
        if time.monotonic() - looked > _FRESH:
            with suppress(ReadyupError):
                found = self._wanting(self._layout(within=_FRESH), service)
            self._looks[service] = time.monotonic(), found
        return found

    def show(self, id_: str, service: str | None = None) -> TaskInfo:
        return self._patiently(lambda layout: self._find(layout, id_, service, "show"))

    def cancel(self, id_: str, reason: str, service: str | None = None) -> TaskInfo:
        text = reason.encode(errors="replace").decode()
        return self._patiently(lambda layout: self._find(layout, id_, service, "cancel", text))

    def wait(self, id_: str, service: str, timeout: float, cancel: threading.Event) -> TaskInfo:
        """Return the task once it has ended, or as it is when the time is up."""
        deadline = time.monotonic() + timeout

        def look(layout: _Layout) -> TaskInfo:
            if (left := min(deadline - time.monotonic(), _BLOCK)) > 0.01:
                self._pause(self._named(layout, service), id_, left)
            return self._find(layout, id_, service, "show")

        task = self.show(id_, service)
        while not task.done and not cancel.is_set() and time.monotonic() < deadline:
            try:
                with suppress(UnavailableError):
                    task = self._patiently(look, patience=_BLOCK)
            except ConfigError as error:
                raise RefusedError(
                    f"The task {id_} was {task.state} when last seen. Now {error}"
                ) from error
        return task

    def tasks(self, service: str | None, most: int) -> Iterator[TaskInfo]:
        """Yield what is held, and of each caller the `most` next to run and last to end."""

        def chosen(layout: _Layout) -> list[Queue]:
            if not service:
                return list(self._every(layout))
            named = (queue for queue in self._every(layout) if queue.service == service)
            return [next(named, None) or self._queue(layout, service)]

        for queue in self._patiently(chosen):

            def ids(_: _Layout, queue: Queue = queue) -> list[str]:
                self._tidy(queue)
                return list(dict.fromkeys(queue.run("list", most)))

            found, name, masker = self._patiently(ids), queue.service, self._context.masker
            for batch in (found[at : at + _BATCH] for at in range(0, len(found), _BATCH)):
                records = zip(batch, queue.read(batch), strict=True)
                yield from (info_of(id_, name, it, masker) for id_, it in records if "state" in it)

    def _every(self, layout: _Layout) -> Iterator[Queue]:
        """The services' queues first. Tasks outlive their service, so the store is asked too."""
        layout = layout if layout.has_store else self._layout(within=0)
        yield from layout.queues.values()
        if layout.has_store:
            kept = Queue.kept(self._client, self._context.project, layout.url)
            yield from (queue for queue in kept if queue.service not in layout.queues)

    def _named(self, layout: _Layout, service: str) -> Queue:
        project = self._context.project
        layout = layout if layout.has_store else self._layout(within=0)
        if not layout.has_store:
            raise ConfigError(f"{project} has no store, since no service takes tasks.")
        return Queue(self._client, project, service, layout.url)

    def _pause(self, queue: Queue, id_: str, seconds: float) -> None:
        if not self._blocking.acquire(blocking=False):
            time.sleep(min(seconds, 0.05))
            return
        try:
            self._client.await_list(queue.url, protocol.done_key(queue.name, id_), seconds)
        finally:
            self._blocking.release()

    def _find(
        self, layout: _Layout, id_: str, service: str | None, operation: str, *more: str
    ) -> TaskInfo:
        queues = [self._named(layout, service)] if service else self._every(layout)
        for queue in queues if id_.isascii() else ():
            fields = protocol.record(queue.run(operation, id_, *more))
            if fields.get("state") in ("running", "cancelling") and self._tidy(queue):
                [fields] = map(dict, queue.read([id_]))
            if "state" in fields:
                return info_of(id_, queue.service, fields, self._context.masker)
        raise ConfigError(
            f"{self._context.project} has no task {one_line(id_, 200)!r}. "
            "`readyup task list` shows those that are kept."
        )

    def _tidy(self, queue: Queue) -> bool:
        """Do what a daemon would, and say whether any task was taken from a dead owner."""
        holders, provider = queue.load().holders, self._context.provider
        # Waiters come by often, and leases cover what is missed in between.
        looked, _ = self._looks.get(f"{queue.service}:owners", (-_FRESH, None))
        if not holders or (time.monotonic() - looked < _BLOCK and all(h.leased for h in holders)):
            return False
        self._looks[f"{queue.service}:owners"] = time.monotonic(), None
        known = {replica.name: replica for replica in self._replicas(queue.service)}
        return bool(list(release_dead(queue, holders, known, provider)))

    def _wanting(self, layout: _Layout, name: str) -> str | None:
        if name not in layout.queues:
            return f"Nothing would run the task: {name} takes no more tasks."
        service = layout.spec.services[name]
        takers = [r for r in self._replicas(name) if r.state == "running" and not r.draining]
        watched = self._context.ledger.shelf.latch(lock.DAEMON).holder() is not None
        if watched and service.replicas and service.restart != "no":
            return None
        if service.tasks.ephemeral and takers:
            load = layout.queues[name].load()
            if load.queued + load.running <= len(takers):
                return None
            return (
                f"{name} is ephemeral, and has more tasks than fresh replicas. The rest wait "
                "until `readyup daemon` runs."
            )
        if takers:
            return None
        remedy = "`readyup daemon`" if service.replicas else f"`readyup scale {name}=1`"
        remedy = "`readyup deploy`" if service.replicas and service.restart == "no" else remedy
        return f"Nothing would run the task: {name} has no running replica. It waits for {remedy}."

    def _queue(self, layout: _Layout, service: str) -> Queue:
        if service not in layout.queues:
            layout = self._layout(within=0)
        require_services(self._context.project, [service], layout.spec.services)
        if service not in layout.queues:
            raise ConfigError(
                f"{service} takes no tasks; give it a `handler` under x-readyup. "
                f"Those that do: {listed(sorted(layout.queues)) or 'none'}."
            )
        return layout.queues[service]

    def _patiently(self, work: Callable[[_Layout], T], patience: float = PATIENCE) -> T:
        deadline = time.monotonic() + patience
        while True:
            layout = self._layout()
            try:
                return work(layout)
            except UnavailableError:
                # For the next caller too: one try at a dead address can outlast all patience.
                self._known_at = -math.inf
                if self._context.cancel.wait(0.2) or time.monotonic() > deadline:
                    raise

    def _layout(self, *, within: float = 15 * _FRESH) -> _Layout:
        if self._known and time.monotonic() - self._known_at < within:
            return self._known
        context = self._context
        spec = on_record(context)[1]
        replicas = self._replicas(STORE if spec else None)
        urls = (outside_url_of(r) for r in replicas if r.running and r.service != STORE)
        url = store.outside_url(spec) if spec else next(filter(None, urls), None)
        spec = spec or spec_from_labels(context.project, replicas)
        if not spec.services:
            raise ConfigError(f"{context.project} is not deployed; run `readyup deploy` first.")
        self._client.locate(replicas)
        names = [service.name for service in spec.ordered if service.takes_tasks]
        queues = {name: Queue(self._client, context.project, name, url) for name in names}
        self._known, self._known_at = _Layout(spec, queues, url), time.monotonic()
        return self._known

    def _replicas(self, service: str | None) -> list[Replica]:
        provider = self._context.provider
        labels = {PROJECT_LABEL: self._context.project}
        ids = provider.find(labels | ({SERVICE_LABEL: service} if service else {}))
        found = list(filter(None, map(provider.inspect, ids)))
        for replica in found:
            self._context.masker.learn_variables(replica.environment)
        return found
