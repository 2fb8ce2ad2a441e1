"""Keeps work whole through a KeyboardInterrupt or a test's timeout, with no signal handler."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from readyup.supervisor.errors import IncompleteError, ReadyupError

T = TypeVar("T")

__tracebackhide__ = True

# An exception that another thread injects is only raised between two waits.
_GLANCE = 0.1


def shielded(
    work: Callable[[], T], cancel: threading.Event, undo: Callable[[T], object] | None = None
) -> T:
    """Run `work` in a thread of its own, where no signal's exception lands.

    If one is raised here, `cancel` is set, the work is awaited however often that happens again,
    and then the first is raised. `undo` gets a result that came too late to be returned.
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
    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._claim = threading.Lock()
        self._done = threading.Event()
        self.results: list[T] = []
        self.error: BaseException | None = None

    def finish(self, cancel: threading.Event) -> BaseException | None:
        """Run it to its end, and return what interrupted the wait, if anything did."""
        interruption: BaseException | None = None
        started = False
        while True:
            try:
                if interruption is not None:
                    cancel.set()
                if not started:
                    # An interrupted start may have worked or not. Only one thread gets the claim.
                    threading.Thread(target=self._run, name="readyup", daemon=False).start()
                    started = True
                while not self._done.wait(_GLANCE):
                    pass
                return interruption
            except BaseException as error:
                if not started and isinstance(error, RuntimeError):
                    # No thread is to be had, as in an atexit handler.
                    started = True
                    self._run()
                elif interruption is None:
                    interruption = error

    def result(self) -> T:
        if self.error is None:
            return self.results[0]
        if isinstance(self.error, ReadyupError):
            # Its text says it all, and a test report would print each frame's arguments.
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
