"""Submits a task to a service that this one depends on, and follows it."""

from __future__ import annotations

import os
from collections.abc import Generator
from datetime import timedelta
from functools import partial
from typing import Any, Callable, TypeVar

from . import protocol
from .context import CURRENT_TASK, choose_traceparent
from .errors import CallError, CallTimeoutError, UnknownTaskError, UnreachableError
from .events import Events, Page, cursor_of, read_page
from .lanes import lane_to
from .resp import Argument, StoreError
from .waiting import Wait

T = TypeVar("T")


def submit(
    service: str,
    payload: Any = None,
    *,
    id: str | None = None,
    delay: float | timedelta = 0,
    traceparent: str | None = None,
    timeout: float = 30,
) -> Job:
    """Queue a task on a service under this one's `depends_on`. One `id` makes one task."""
    return _submission(service, payload, id, delay, traceparent, timeout).block()


async def asubmit(
    service: str,
    payload: Any = None,
    *,
    id: str | None = None,
    delay: float | timedelta = 0,
    traceparent: str | None = None,
    timeout: float = 30,
) -> Job:
    """The async form of `submit`."""
    return await _submission(service, payload, id, delay, traceparent, timeout).wait()


def job(service: str, id: str) -> Job:
    """Return a task that any replica of this service has submitted. The store is not asked yet."""
    return Job(service, id)


def _submission(
    service: str,
    payload: Any,
    id_: str | None,
    delay: float | timedelta,
    traceparent: str | None,
    timeout: float,
) -> Wait[Job]:
    if id_ is not None and not protocol.is_id(id_):
        raise ValueError(protocol.bad_id(id_))
    # Chosen here, so that a request whose answer was lost can be repeated.
    new = Job(service, id_ or os.urandom(12).hex())
    request = enqueue_arguments(service, payload, CURRENT_TASK.get(), traceparent, delay)

    def step(left: float) -> Job | None:
        reply = new._run(left, "enqueue", *request)
        if reply and reply[0] == "full":
            raise CallError(protocol.backlog_full(service, reply))
        if reply and reply[0] == "differs":
            raise CallError(f"{service} already has a task {new.id}, with a different payload")
        return new if reply else None

    return Wait(step, timeout, partial(new._timed_out, "answer", timeout))


def enqueue_arguments(
    service: str, payload: Any, parent: Any, traceparent: str | None, delay: float | timedelta = 0
) -> tuple[str, str]:
    """Return the payload and the options of `enqueue`. `parent` is the calling task, if any."""
    try:
        text = protocol.encode(payload, "payload")
    except ValueError as error:
        raise CallError(f"{service}: {error}") from None
    trace = choose_traceparent(traceparent, parent and parent.traceparent)
    reference = parent and protocol.parent_reference(parent.id, parent._birth)
    return text, protocol.enqueue_options(delay, trace, reference)


class Job:
    """A task that this service has submitted. Any thread or coroutine may use it.

    A wait that times out, or whose coroutine is cancelled, leaves the task running.
    """

    def __init__(self, service: str, id: str) -> None:
        prefix = f"{lane_to(service).caller}:"
        own = id.removeprefix(prefix) if isinstance(id, str) else id
        if not protocol.is_id(own):
            raise UnknownTaskError(f"this service has submitted no task {str(id)[:200]!r}")
        self.service, self.id = service, prefix + own
        self._problem: StoreError | None = None

    def __repr__(self) -> str:
        return f"<Job {self.id} of {self.service}>"

    def __await__(self) -> Generator[Any, None, Any]:
        return self.aresult().__await__()

    def state(self, *, timeout: float = 30) -> str:
        """Return `queued`, `running`, `cancelling`, `succeeded`, `failed` or `cancelled`."""
        return self._ask(timeout, "get", "state").block()

    async def astate(self, *, timeout: float = 30) -> str:
        return await self._ask(timeout, "get", "state").wait()

    def cancel(self, reason: str = "", *, timeout: float = 30) -> str:
        """Ask for the task's end, and return its state. One that has ended is unchanged."""
        return self._ask(timeout, "cancel", reason).block()

    async def acancel(self, reason: str = "", *, timeout: float = 30) -> str:
        return await self._ask(timeout, "cancel", reason).wait()

    def result(self, timeout: float = 3600) -> Any:
        """Return what the handler returned. Raises `CallError` if the task has no result."""
        return self._outcome(self._until(self._ended, timeout).block())

    async def aresult(self, timeout: float = 3600) -> Any:
        return self._outcome(await self._until(self._ended, timeout).wait())

    def events(self, after: int | str | None = None, *, timeout: float = 3600) -> Events:
        """Iterate over the events behind the cursor `after`, until the task has ended."""
        mailbox = lane_to(self.service).mailbox

        def read(cursor: int, left: float) -> Page | None:
            reply = self._run(left, "events", cursor, mailbox.name)
            return None if reply is None else read_page(self._known(reply), cursor)

        on_timeout = partial(self._timed_out, "result", timeout)
        return Events(read, cursor_of(after), timeout, on_timeout, (mailbox, self.id))

    aevents = events

    def _ask(self, timeout: float, operation: str, *arguments: Argument) -> Wait[str]:
        def step(left: float) -> str | None:
            reply = self._run(left, operation, *arguments)
            return None if reply is None else protocol.record(self._known(reply))["state"]

        return Wait(step, timeout, partial(self._timed_out, "answer", timeout))

    def _until(self, step: Callable[[float], T | None], timeout: float) -> Wait[T]:
        watch = lane_to(self.service).mailbox, self.id
        return Wait(step, timeout, partial(self._timed_out, "result", timeout), watch)

    def _watch(self, left: float) -> list[str] | None:
        """Return the task's fields, and have the store report its next change."""
        reply: list[str] | None = self._run(left, "watch", lane_to(self.service).mailbox.name)
        return reply

    def _ended(self, left: float) -> dict[str, str] | None:
        reply = self._watch(left)
        task = {} if reply is None else protocol.record(self._known(reply))
        return task if task.get("state") in protocol.FINAL else None

    def _outcome(self, task: dict[str, str]) -> Any:
        if task["state"] == "succeeded":
            return protocol.result_of(task)
        if task["state"] == "failed":
            cause = task.get("error", "").partition("\n")[0]
            raise CallError(f"{self.service} failed (task {self.id}): {cause}")
        raise CallError(f"{self.service} was cancelled (task {self.id}): {task.get('reason')}")

    def _run(self, left: float, operation: str, *arguments: Argument) -> Any:
        """Run an operation on the task. Returns None if the store does not answer."""
        try:
            reply = lane_to(self.service).run(left, operation, self.id, *arguments)
        except StoreError as error:
            self._problem = error
            return None
        self._problem = None
        return reply

    def _known(self, reply: list[Any]) -> list[Any]:
        if not reply:
            raise UnknownTaskError(f"{self.service} has no task {self.id}, or no longer keeps it")
        return reply

    def _timed_out(self, what: str, timeout: float, is_stalled: bool) -> CallError:
        text = f"{self.service} gave no {what} in {timeout:g}s (task {self.id})"
        if problem := self._problem or (is_stalled and "earlier requests have no answer yet"):
            return UnreachableError(f"{text}: cannot reach the store: {problem}")
        return CallTimeoutError(text)
