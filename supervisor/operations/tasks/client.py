"""The client side of a project's tasks: submit, show, list, wait, cancel and retry."""

from __future__ import annotations

import math
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import Any

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import ConfigError, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.operations.tasks.queues import Layout, TaskQueues
from readyup.supervisor.state import lock
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.tasks.calls import TaskTree, call_tree
from readyup.supervisor.tasks.dead_workers import release_dead
from readyup.supervisor.tasks.diagnosis import with_diagnosis
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.tasks.record import DETAIL_FIELDS, SUMMARY_FIELDS, TaskInfo, info_of
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT
from readyup.supervisor.util.text import one_line
from readyup_agent import protocol

# How long the result of checking a service for workers is cached.
_CHECK_CACHE_SECONDS = 2.0
# The longest time for which one request to the store waits for a task to end.
_BLOCK_TIMEOUT = 0.5
_BATCH_SIZE = 50


class TaskClient:
    """Submits and manages a project's tasks.

    It takes no lock, any thread may use it, and it retries while the store is restarting.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._client = context, StoreClient(context.containers)
        self._queues = TaskQueues(context, self._client)
        # By service: when it was last checked for workers, and the warning if there was one.
        self._worker_checks: dict[str, tuple[float, str | None]] = {}
        # By service: when it was last checked for dead workers.
        self._dead_worker_checks: dict[str, float] = {}
        # Only this many waiters block on a connection. The rest poll, so that the pool always has a
        # connection left.
        self._blocking = threading.Semaphore(8)

    def close(self) -> None:
        self._client.close()

    def submit(
        self,
        service: str,
        payload: object,
        id_: str | None = None,
        *,
        delay: float = 0,
        traceparent: str | None = None,
    ) -> str:
        """Submit a task, and return its id once the store has accepted it."""
        if id_ is not None and not protocol.is_id(id_):
            raise ConfigError(f"{protocol.bad_id(id_)}.")
        try:
            text = protocol.encode(payload, "payload")
            options = protocol.enqueue_options(delay, traceparent)
        except ValueError as error:
            raise ConfigError(f"{service}: {error}.") from None
        # Chosen here, so that a submit whose answer was lost can be repeated.
        chosen, sent = id_ or secrets.token_hex(8), False

        def submit(layout: Layout) -> list[str]:
            nonlocal sent
            if not sent and self._queues.is_store_stopped(layout):
                raise RefusedError(
                    "Not submitted: the store is stopped. Run `readyup start` first."
                )
            queue, sent = self._queues.require(layout, service), True
            others = [q.name for name, q in layout.queues.items() if id_ and name != service]
            return list(queue.run("enqueue", chosen, text, options, *others))

        try:
            outcome, *_ = reply = self._queues.with_retry(submit)
        except UnavailableError as error:
            if not sent:
                raise
            raise UnavailableError(
                f"{str(error).rstrip('.')}. The task may still have been accepted; to avoid a "
                f"duplicate, submit it again with the id {chosen}."
            ) from error
        if outcome == "full":
            raise RefusedError(f"Not submitted: {protocol.backlog_full(service, reply)}.")
        if outcome not in ("accepted", "exists"):
            other = reply[1].rpartition(":")[2] if outcome == "elsewhere" else ""
            how = f"for {other}" if other else "with another payload"
            raise ConfigError(f"The task {chosen} exists already, {how}. It was left as it is.")
        return chosen

    def no_worker_warning(self, service: str) -> str | None:
        """Return a warning if nothing would run the service's tasks, or else None."""
        checked_at, found = self._worker_checks.get(service, (-_CHECK_CACHE_SECONDS, None))
        if time.monotonic() - checked_at > _CHECK_CACHE_SECONDS:
            with ignoring(ReadyupError):
                found = self._check_for_workers(
                    self._queues.layout(max_age=_CHECK_CACHE_SECONDS), service
                )
            self._worker_checks[service] = time.monotonic(), found
        return found

    def show(self, id_: str, service: str | None = None) -> TaskInfo:
        return self._queues.with_retry(lambda layout: self._find(layout, id_, service, "show"))

    def details(self, id_: str, service: str | None = None) -> TaskInfo:
        """Return the task with its payload and its attempts."""

        def read(layout: Layout) -> TaskInfo:
            queue = self._queues.by_name(layout, self._find(layout, id_, service, "show").service)
            [fields] = queue.read([id_], DETAIL_FIELDS)
            if "state" not in fields:
                raise self.unknown(id_)
            return self._describe(layout, id_, queue.service, {"history": "", **fields})

        return self._queues.with_retry(read)

    def calls(self, task: TaskInfo) -> TaskTree:
        def read(layout: Layout) -> TaskTree:
            return call_tree(task, list(self._queues.all(layout)), partial(self._describe, layout))

        return self._queues.with_retry(read)

    def retry(self, id_: str, service: str | None = None) -> TaskInfo:
        """Queue a failed or cancelled task again."""
        # Chosen here, so that a request whose answer was lost can be repeated.
        name, request = self.show(id_, service).service, secrets.token_hex(8)
        reply = self.run(name, "retry", id_, request)
        if reply[0] == "full":
            raise RefusedError(f"Not queued again: {protocol.backlog_full(name, reply)}.")
        if reply[0] != "accepted":
            raise ConfigError(
                f"The state of the task {one_line(id_)} is {one_line(reply[0], 20)}. Only a failed "
                "or cancelled task can be retried."
            )
        return self.show(id_, name)

    def cancel(self, id_: str, reason: str, service: str | None = None) -> TaskInfo:
        text = reason.encode(errors="replace").decode()
        return self._queues.with_retry(
            lambda layout: self._find(layout, id_, service, "cancel", text)
        )

    def wait(self, id_: str, service: str, timeout: float, cancel: threading.Event) -> TaskInfo:
        """Return the task once it has ended, or in its current state after `timeout`."""
        deadline = time.monotonic() + timeout

        def poll(layout: Layout) -> TaskInfo:
            if (left := min(deadline - time.monotonic(), _BLOCK_TIMEOUT)) > 0.01:
                self._wait_for_end(self._queues.by_name(layout, service), id_, left)
            return self._find(layout, id_, service, "show")

        task = self.show(id_, service)
        while not task.done and not cancel.is_set() and time.monotonic() < deadline:
            try:
                with ignoring(UnavailableError):
                    task = self._queues.with_retry(poll, timeout=_BLOCK_TIMEOUT)
            except ConfigError as error:
                raise RefusedError(
                    f"The task {id_} was {task.state} when last seen, but can no longer be read: "
                    f"{error}"
                ) from error
        return task

    def tasks(self, service: str | None, limit: int) -> Iterator[TaskInfo]:
        """Yield the running tasks, and for each caller some queued and ended ones, with no result.

        `limit` applies both to the tasks that run next and to those that ended last.
        """

        def chosen(layout: Layout) -> list[Queue]:
            if not service:
                return list(self._queues.all(layout))
            named = (queue for queue in self._queues.all(layout) if queue.service == service)
            return [next(named, None) or self._queues.require(layout, service)]

        spec, queues = self._queues.with_retry(lambda layout: (layout.spec, chosen(layout)))
        for queue in queues:

            def ids(_: Layout, queue: Queue = queue) -> list[str]:
                self._release_dead_workers(queue)
                return list(dict.fromkeys(queue.run("list", limit)))

            found, name, masker = self._queues.with_retry(ids), queue.service, self._context.masker
            for batch in (found[at : at + _BATCH_SIZE] for at in range(0, len(found), _BATCH_SIZE)):
                records = zip(batch, queue.read(batch, SUMMARY_FIELDS), strict=True)
                tasks = (info_of(id_, name, it, masker) for id_, it in records if "state" in it)
                yield from (with_diagnosis(task, spec) for task in tasks)

    def with_results(self, tasks: Sequence[TaskInfo]) -> list[TaskInfo]:
        results: dict[tuple[str, str], Any] = {}
        succeeded = sorted((it.service, it.id) for it in tasks if it.state == "succeeded")
        for service, group in groupby(succeeded, lambda it: it[0]):
            queue = self._queues.with_retry(partial(self._queues.by_name, service=service))
            while batch := list(islice(group, _BATCH_SIZE)):
                records = queue.read([id_ for _, id_ in batch], ["result"])
                results |= zip(batch, (protocol.result_of(dict(it)) for it in records), strict=True)
        return [replace(it, result=results.get((it.service, it.id))) for it in tasks]

    def run(self, service: str, *operation: Any, timeout: float = UNAVAILABLE_TIMEOUT) -> list[Any]:
        return self._queues.with_retry(
            lambda layout: list(self._queues.by_name(layout, service).run(*operation)), timeout
        )

    def receive(self, service: str, caller: str, mailbox: str) -> list[str]:
        """Wait briefly for the ids of watched tasks that have changed."""
        with self._blocking_turn() as may_block:
            if may_block:
                queue = self._queues.by_name(self._queues.layout(), service)
                return self._client.receive(queue.url, queue.name, caller, mailbox)
        time.sleep(0.05)
        return []

    def release_dead_workers(self, service: str) -> None:
        self._release_dead_workers(self._queues.by_name(self._queues.layout(), service))

    def _wait_for_end(self, queue: Queue, id_: str, seconds: float) -> None:
        """Wait up to `seconds` for the task to end."""
        with self._blocking_turn() as may_block:
            if may_block:
                self._client.wait_for_list(queue.url, protocol.done_key(queue.name, id_), seconds)
            else:
                time.sleep(min(seconds, 0.05))

    @contextmanager
    def _blocking_turn(self) -> Iterator[bool]:
        may_block = self._blocking.acquire(blocking=False)
        try:
            yield may_block
        finally:
            if may_block:
                self._blocking.release()

    def _find(
        self, layout: Layout, id_: str, service: str | None, operation: str, *more: str
    ) -> TaskInfo:
        queues = [self._queues.by_name(layout, service)] if service else self._queues.all(layout)
        for queue in queues if id_.isascii() else ():
            fields = protocol.record(queue.run(operation, id_, *more))
            if fields.get("state") in ("running", "cancelling") and self._release_dead_workers(
                queue
            ):
                [fields] = map(dict, queue.read([id_]))
            if "state" in fields:
                return self._describe(layout, id_, queue.service, fields)
        raise self.unknown(id_)

    def _describe(self, layout: Layout, id_: str, service: str, fields: dict[str, str]) -> TaskInfo:
        return with_diagnosis(info_of(id_, service, fields, self._context.masker), layout.spec)

    def unknown(self, id_: str) -> ConfigError:
        return ConfigError(
            f"{self._context.project} has no task {one_line(id_, 200)!r}. "
            "`readyup task list` shows those that are kept."
        )

    def _release_dead_workers(self, queue: Queue) -> bool:
        """Release the tasks of dead workers, as a daemon would. Return whether there were any."""
        holders, containers = queue.load().owners, self._context.containers
        # Waiters call this often. If a dead worker is missed between two checks, its lease expires.
        checked_at = self._dead_worker_checks.get(queue.service, -math.inf)
        is_recent = time.monotonic() - checked_at < _BLOCK_TIMEOUT
        if not holders or (is_recent and all(h.has_live_lease for h in holders)):
            return False
        self._dead_worker_checks[queue.service] = time.monotonic()
        known = {replica.name: replica for replica in self._queues.replicas(queue.service)}
        return bool(list(release_dead(queue, holders, known, containers)))

    def _check_for_workers(self, layout: Layout, name: str) -> str | None:
        if name not in layout.queues:
            return f"Nothing would run the task: {name} was removed, or no longer has a handler."
        if name in layout.stopped:
            return f"{name} is stopped, so the task waits for `readyup start {name}`."
        service = layout.spec.services[name]
        workers = [
            r for r in self._queues.replicas(name) if r.state == "running" and not r.draining
        ]
        has_daemon = self._context.ledger.storage.lock(lock.DAEMON).holder() is not None
        if layout.is_healing_paused and service.replicas and not workers:
            return (
                f"Nothing would run the task: {name} has no running replica, and healing is paused "
                "after a failed update. The task stays queued until an update succeeds."
            )
        if has_daemon and service.replicas and service.restart != "no":
            return None
        if service.tasks.ephemeral and workers:
            load = layout.queues[name].load()
            if load.queued + load.running <= len(workers):
                return None
            return (
                f"{name} is ephemeral, and has more tasks than fresh replicas. The remaining tasks "
                "wait until `readyup daemon` runs."
            )
        if workers:
            return None
        remedy = "`readyup daemon`" if service.replicas else f"`readyup scale {name}=1`"
        remedy = "`readyup deploy`" if service.replicas and service.restart == "no" else remedy
        return (
            f"Nothing would run the task: {name} has no running replica. The task stays queued "
            f"until you run {remedy}."
        )
