"""Groups of background threads. A group names its threads, joins them and passes on errors."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_failure_listeners: list[Callable[[str, Exception], None]] = []


@contextmanager
def reporting_failures(listener: Callable[[str, Exception], None]) -> Iterator[None]:
    """During the block, pass the name and the error of each thread that fails to `listener`.

    That covers every group in the process, except those that have an `on_error`.
    """
    _failure_listeners.append(listener)
    try:
        yield
    finally:
        _failure_listeners.remove(listener)


class Worker:
    """One thread of a group."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ended = clock.event()

    def is_alive(self) -> bool:
        return not self.ended.is_set()

    def join(self, timeout: float) -> bool:
        """Wait for the thread to end, and return whether it has."""
        return self.ended.wait(timeout)


class Workers:
    """The threads that one object has started. They do not keep the process alive.

    An exception that ends a thread is logged as an error. It is then passed to `on_error`, or else
    kept for `check` to raise.
    """

    def __init__(self, name: str, on_error: Callable[[Exception], None] | None = None) -> None:
        self._name, self._on_error = name, on_error
        # A dict keeps the order, so that a simulated run is repeatable.
        self._running: dict[Worker, None] = {}
        self._error: Exception | None = None
        self._lock = threading.Lock()

    def spawn(self, name: str, work: Callable[..., object], *arguments: object) -> Worker:
        worker = Worker(f"{self._name} {name}".strip())
        with self._lock:
            self._running[worker] = None
        try:
            clock.spawn(worker.name, self._run, worker, work, arguments)
        except BaseException:
            self._finish(worker)
            raise
        return worker

    def check(self) -> None:
        """Raise the first exception that has ended a thread since the last call."""
        with self._lock:
            error, self._error = self._error, None
        if error:
            raise error

    def join(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for all threads, and return whether they have ended."""
        deadline = clock.monotonic() + timeout
        with self._lock:
            workers = list(self._running)
        for worker in workers:
            if (left := deadline - clock.monotonic()) > 0:
                worker.join(left)
        running = sorted(worker.name for worker in workers if worker.is_alive())
        if running:
            log.debug("still running after %gs: %s", timeout, ", ".join(running))
        return not running

    def _run(
        self, worker: Worker, work: Callable[..., object], arguments: tuple[object, ...]
    ) -> None:
        try:
            work(*arguments)
        except Exception as error:
            log.error("The thread %r failed.", worker.name, exc_info=True)
            if self._on_error:
                self._on_error(error)
            else:
                with self._lock:
                    self._error = self._error or error
                for listener in list(_failure_listeners):
                    listener(worker.name, error)
        finally:
            self._finish(worker)

    def _finish(self, worker: Worker) -> None:
        with self._lock:
            self._running.pop(worker, None)
        worker.ended.set()
