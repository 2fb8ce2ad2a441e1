"""The `Task` object that a handler receives."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Callable

from .calls import Call


class Cancelled(BaseException):
    """Raised by `task.call` when the task must stop. `except Exception` does not catch it."""


class Task:
    """One attempt at a task, as its handler sees it."""

    def __init__(self, id: str, attempt: int, birth: str, *, awaited: bool) -> None:
        self.id = id
        # The attempt's number, starting at 1.
        self.attempt = attempt
        self._queue_order, self._is_async = birth, awaited
        self._stop_reason = ""
        self._calls: Counter[str] = Counter()
        self._lock = threading.Lock()
        # Work that an async handler runs in threads. Cancelling the handler does not stop it.
        self._threads: set[Future[Any]] = set()

    def __repr__(self) -> str:
        return f"<Task {self.id}, attempt {self.attempt}>"

    @property
    def cancelled(self) -> bool:
        """Whether the work should stop: the task was cancelled, timed out, or was reassigned."""
        return bool(self._stop_reason)

    def call(self, service: str, payload: Any) -> Any:
        """Run a task on a service under `depends_on` and return its result, or raise `CallError`.

        An async handler awaits it. A later attempt that makes the same call finds the same task.
        """
        pending = Call(service, self._call_id(service, payload))
        if not self._is_async:
            return self._wait(pending, payload)
        import asyncio

        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._track(future)

        def wait() -> None:
            try:
                future.set_result(self._wait(pending, payload))
            except BaseException as error:
                future.set_exception(error)

        # The loop's executor has only a few threads, and a call can wait for hours.
        threading.Thread(target=wait, name="readyup-call", daemon=True).start()
        return asyncio.wrap_future(future)

    def _track(self, future: Future[Any]) -> None:
        self._threads.add(future)
        future.add_done_callback(self._threads.discard)

    def _call_id(self, service: str, payload: Any) -> str:
        """Return an id that is the same when a later attempt makes the same call."""
        digest = hashlib.sha256(repr((service, payload)).encode()).hexdigest()
        with self._lock:
            self._calls[digest] += 1
            identity = f"{self.id} {self._queue_order} {digest} {self._calls[digest]}"
        return hashlib.sha256(identity.encode()).hexdigest()[:24]

    def _wait(self, pending: Call, payload: Any) -> Any:
        with pending:
            ended = pending.wait(payload, lambda: self.cancelled)
            if ended is not None:
                return pending.outcome(ended)
            # After any other stop, a later attempt may need the result, so the called task keeps
            # running.
            if self._stop_reason == "cancel":
                pending.cancel(f"its caller, task {self.id}, was cancelled")
            raise Cancelled


CURRENT_TASK: ContextVar[Task] = ContextVar("readyup_task")


class TrackingExecutor(ThreadPoolExecutor):
    """The event loop's default executor. It records which task each job belongs to."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(fn, *args, **kwargs)
        if task := CURRENT_TASK.get(None):
            task._track(future)
        return future
