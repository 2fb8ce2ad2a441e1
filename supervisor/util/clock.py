"""The current time, and everything that waits: sleeps, events, locks, queues and threads.

Deploy, undo and daemon code calls these instead of the standard library, so that a test can run it
on a simulated clock. A lock that is never held across a request or a wait may be a
`threading.Lock`.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Clock:
    """The real clock and real threads. The simulator substitutes a subclass."""

    def monotonic(self) -> float:
        return time.monotonic()

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def event(self) -> threading.Event:
        return threading.Event()

    def lock(self) -> AbstractContextManager[object]:
        return threading.Lock()

    def queue(self) -> SimpleQueue[Any]:
        return SimpleQueue()

    def spawn(self, name: str, work: Callable[..., object], *arguments: object) -> None:
        threading.Thread(target=work, args=arguments, name=name, daemon=True).start()

    def parallel(self, name: str, work: Callable[[T], R], items: list[T], limit: int) -> list[R]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(limit, name) as pool:
            return list(pool.map(work, items))


_clock = Clock()


@contextmanager
def using(clock: Clock) -> Iterator[None]:
    """Use another clock in the whole process until the block ends."""
    global _clock
    before, _clock = _clock, clock
    try:
        yield
    finally:
        _clock = before


def monotonic() -> float:
    return _clock.monotonic()


def now() -> float:
    """Return seconds since the epoch."""
    return _clock.now()


def sleep(seconds: float) -> None:
    _clock.sleep(seconds)


def event() -> threading.Event:
    return _clock.event()


def lock() -> AbstractContextManager[object]:
    return _clock.lock()


def queue() -> SimpleQueue[Any]:
    return _clock.queue()


def spawn(name: str, work: Callable[..., object], *arguments: object) -> None:
    """Start a thread that does not keep the process alive."""
    _clock.spawn(name, work, *arguments)


def parallel(name: str, work: Callable[[T], R], items: Iterable[T], limit: int) -> list[R]:
    """Call `work` on each item, `limit` at a time, and return the results in order.

    If a call fails, the first error is raised once the running calls have ended.
    """
    return _clock.parallel(name, work, list(items), limit)


def both(first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    """Call two functions in parallel, and return their results."""
    calls: list[Callable[[], Any]] = [first, second]
    one, other = parallel("call", lambda call: call(), calls, 2)
    return one, other
