"""Lets threads that need the same answer at the same time share one call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from readyup.supervisor.util import clock

T = TypeVar("T")


class _Call(Generic[T]):
    """A call that is under way. `results` stays empty if it fails."""

    def __init__(self) -> None:
        self.ended = clock.event()
        self.results: list[T] = []


class SharedCalls(Generic[T]):
    """The calls that are under way, by key. No result is kept once its call has ended."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, _Call[T]] = {}

    def run(self, key: Hashable, work: Callable[[], T]) -> T:
        """Return the result of `work`, or of the call with this key that is under way.

        If that call fails, `work` is called too. It must have a timeout.
        """
        own = _Call[T]()
        if (call := self._calls.setdefault(key, own)) is not own:
            call.ended.wait()
            return call.results[0] if call.results else work()
        try:
            own.results.append(work())
            return own.results[0]
        finally:
            del self._calls[key]
            own.ended.set()
