"""Submits, lists and waits for a project's tasks, for the Python API and the CLI."""

from __future__ import annotations

import heapq
import os
import threading
from collections.abc import Collection, Generator
from typing import TYPE_CHECKING, Any

from readyup.project import Project, duration
from readyup.supervisor.errors import ConfigError, Interrupted, TaskError, TaskTimeoutError
from readyup.supervisor.events import Note
from readyup.supervisor.util.durations import format_duration

if TYPE_CHECKING:
    from readyup.supervisor.operations.tasks.client import TaskClient
    from readyup.supervisor.operations.tasks.reader import TaskReader
    from readyup.supervisor.tasks.record import TaskInfo
    from readyup_agent.events import Events

__tracebackhide__ = True

DEFAULT_WAIT = "24h"
MAX_LISTED = 100_000


class Tasks:
    """A project's tasks. It connects to the store on first use."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._client: TaskClient | None = None
        self._reader: TaskReader | None = None
        self._lock = threading.Lock()
        self._closed = False

    @property
    def client(self) -> TaskClient:
        from readyup.supervisor.operations.tasks.client import TaskClient

        with self._lock:
            if self._closed:
                raise ConfigError(
                    f"{self.project.name} is closed; use its tasks inside the app's `with` block."
                )
            self._client = self._client or TaskClient(self.project.context)
            return self._client

    @property
    def reader(self) -> TaskReader:
        from readyup.supervisor.operations.tasks.reader import TaskReader

        client = self.client
        with self._lock:
            self._reader = self._reader or TaskReader(client)
            return self._reader

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._reader:
                self._reader.close()
            if self._client:
                self._client.close()

    def submit(
        self,
        service: str,
        payload: object,
        id_: str | None,
        delay: float | str = 0,
        traceparent: str | None = None,
    ) -> Task:
        from readyup_agent.context import choose_traceparent, is_traceparent

        if traceparent is not None and not is_traceparent(traceparent):
            raise ConfigError(
                f"{traceparent!r} is not a W3C traceparent; write it like "
                "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01."
            )
        trace = choose_traceparent(traceparent, os.environ.get("TRACEPARENT"))
        seconds = duration("delay", delay)
        task_id = self.client.submit(service, payload, id_, delay=seconds, traceparent=trace)
        return Task(self, task_id, service, self._warn_of_no_worker(service))

    def retry(self, id_: str, service: str | None = None) -> TaskInfo:
        task = self.client.retry(id_, service)
        self._warn_of_no_worker(task.service)
        return task

    def _warn_of_no_worker(self, service: str) -> str | None:
        if warning := self.client.no_worker_warning(service):
            self.project.emit(Note(warning, "warning"))
        return warning

    def find(self, id_: str) -> Task:
        return Task(self, id_, self.client.show(id_).service)

    def search(
        self,
        service: str | None,
        states: Collection[str] | None,
        limit: int,
        *,
        results: bool = True,
    ) -> tuple[list[TaskInfo], bool]:
        """Return tasks in the order that `App.tasks` describes, and whether there are more."""
        if not 0 < limit <= MAX_LISTED:
            raise ConfigError(f"limit: {limit} is not between 1 and {MAX_LISTED:,}.")
        # Filtering by state needs all the tasks, because an ended task's state is known only once
        # it is read.
        found = self.client.tasks(service, MAX_LISTED if states else limit + 1)
        chosen = heapq.nlargest(
            limit + 1, (t for t in found if not states or t.state in states), _sort_key
        )
        shown = self.client.with_results(chosen[:limit]) if results else chosen[:limit]
        return shown, len(chosen) > limit


def _sort_key(task: TaskInfo) -> tuple[int, str, list[int]]:
    priority = 0 if task.done else 1 if task.state == "queued" else 2
    return priority, task.ended or "", [-ord(digit) for digit in task.submitted or ""]


class Task:
    """A task that the store has accepted. It is thread-safe."""

    def __init__(self, tasks: Tasks, id: str, service: str, warning: str | None = None) -> None:
        self._tasks = tasks
        self.id, self.service = id, service
        # If no replica could run the task when it was submitted, this says why.
        self.warning = warning

    def __repr__(self) -> str:
        return f"<readyup.Task {self.id} of {self.service}>"

    def __await__(self) -> Generator[Any, None, Any]:
        return self.aresult().__await__()

    def info(self) -> TaskInfo:
        """Return the task as it is now."""
        return self._tasks.client.details(self.id, self.service)

    @property
    def state(self) -> str:
        return self._tasks.client.show(self.id, self.service).state

    def events(
        self, after: int | str | None = None, *, timeout: float | str = DEFAULT_WAIT
    ) -> Events:
        """Iterate over the events behind the cursor `after`, with `for` or `async for`.

        The iteration stops when the task has ended, in whichever way.
        """
        from readyup_agent.events import Events, cursor_of

        seconds = duration("timeout", timeout)
        try:
            start = cursor_of(after)
        except ValueError as error:
            raise ConfigError(f"{error}.") from None
        return Events(
            lambda cursor, _: self._tasks.reader.events(self.id, self.service, cursor),
            start,
            seconds,
            lambda _: self._timed_out(seconds),
            (self._tasks.reader.mailbox(self.id, self.service), self.id),
            self._raise_if_interrupted,
        )

    def retry(self) -> TaskInfo:
        """Queue a failed or cancelled task again, with all its attempts."""
        return self._tasks.retry(self.id, self.service)

    def cancel(self, reason: str = "") -> TaskInfo:
        """Request cancellation and return without waiting. A task that has ended is unchanged."""
        return self._tasks.client.cancel(self.id, reason, self.service)

    def wait(self, timeout: float | str = DEFAULT_WAIT) -> TaskInfo:
        """Wait until the task has succeeded, failed or been cancelled, and return it."""
        seconds, client = duration("timeout", timeout), self._tasks.client
        cancel = self._tasks.project.cancel
        task = client.wait(self.id, self.service, seconds, cancel)
        if task.done:
            return task
        self._raise_if_interrupted()
        parts = [
            f"The task {self.id} of {self.service} is still {task.state} after "
            f"{format_duration(seconds)}. It has not been cancelled.",
            task.cause and f"Its last attempt failed: {task.cause}.",
            client.no_worker_warning(self.service),
        ]
        raise TaskTimeoutError(" ".join(filter(None, parts)))

    def result(self, timeout: float | str = DEFAULT_WAIT) -> Any:
        """Return what the handler returned. Raises `TaskError` or `TaskTimeoutError`."""
        task = self.wait(timeout)
        if task.state != "succeeded":
            raise TaskError(task)
        return task.result

    async def aresult(self, timeout: float | str = DEFAULT_WAIT) -> Any:
        """The async form of `result`, which `await task` uses. Cancelling it leaves the task."""
        from readyup_agent.waiting import Wait

        def step(_: float) -> TaskInfo | None:
            if not self._tasks.reader.has_ended(self.id, self.service):
                return None
            # It may have been retried since.
            task = self._tasks.client.show(self.id, self.service)
            return task if task.done else None

        seconds = duration("timeout", timeout)
        watch = self._tasks.reader.mailbox(self.id, self.service), self.id
        task = await Wait(step, seconds, lambda _: self._timed_out(seconds), watch).wait()
        if task.state != "succeeded":
            raise TaskError(task)
        return task.result

    def _timed_out(self, seconds: float) -> TaskTimeoutError:
        return TaskTimeoutError(
            f"Timed out after {format_duration(seconds)} waiting for the task {self.id} of "
            f"{self.service}. It has not been cancelled."
        )

    def _raise_if_interrupted(self) -> None:
        if self._tasks.project.cancel.is_set():
            raise Interrupted(f"Interrupted. The task {self.id} has not been cancelled.")
