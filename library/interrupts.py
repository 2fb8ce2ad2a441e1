"""Lets work finish cleanly after a KeyboardInterrupt or a test's timeout.

A library must not install signal handlers, so the work runs in another thread instead.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from readyup.supervisor.errors import IncompleteError, ReadyupError

T = TypeVar("T")

__tracebackhide__ = True

# An exception that another thread injects into this one is only raised between two waits.
_POLL_INTERVAL = 0.1


def run_to_completion(
    work: Callable[[], T], cancel: threading.Event, undo: Callable[[T], object] | None = None
) -> T:
    """Run `work` in a separate thread, where an exception from a signal cannot interrupt it.

    If such an exception is raised in the calling thread, this sets `cancel`, waits for the work to
    end regardless of further interrupts, and then raises the first one. If the work succeeded
    anyway, its result cannot be returned and is passed to `undo`.
    """
    job = _Job(work)
    interruption = job.finish(cancel)
    if interruption is None:
        return job.result()
    if undo and job.results:
        late = job.results[0]
        undoing = _Job(lambda: undo(late))
        undoing.finish(cancel)
        job.error = undoing.error
    if isinstance(job.error, ReadyupError) and job.error.exit_code == IncompleteError.exit_code:
        interruption.add_note(str(job.error))
    raise interruption


class _Job(Generic[T]):
    """A function that runs once in its own thread, and its result or error."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._claim = threading.Lock()
        self._done = threading.Event()
        self.results: list[T] = []
        self.error: BaseException | None = None

    def finish(self, cancel: threading.Event) -> BaseException | None:
        """Run the work to its end, and return the first exception that interrupted the wait."""
        interruption: BaseException | None = None
        started = False
        while True:
            try:
                if interruption is not None:
                    cancel.set()
                if not started:
                    # An interrupted start() may or may not have started the thread, so it is
                    # repeated. `_claim` lets only one of the threads do the work.
                    # Not Workers: this thread must keep the process alive until the work ends.
                    threading.Thread(target=self._run, name="readyup", daemon=False).start()  # noqa: TID251
                    started = True
                while not self._done.wait(_POLL_INTERVAL):
                    pass
                return interruption
            except BaseException as error:
                if not started and isinstance(error, RuntimeError):
                    # Python cannot start a thread now, for example in an atexit handler.
                    started = True
                    self._run()
                elif interruption is None:
                    interruption = error

    def result(self) -> T:
        if self.error is None:
            return self.results[0]
        if isinstance(self.error, ReadyupError):
            # The message is enough. With a traceback, pytest would print each frame's arguments.
            raise self.error.with_traceback(None) from None
        raise self.error

    def _run(self) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            self.results.append(self._work())
        except BaseException as error:
            self.error = error
        finally:
            self._done.set()
