"""A task's events, as a reader gets them. The library uses this too."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import Any, Callable, Literal, NamedTuple

from . import protocol
from .waiting import Mailbox, Wait, checked_timeout


@dataclass(frozen=True)
class Event:
    """One entry in a task's events."""

    # `data` for a value that the handler emitted. `attempt` where a further attempt begins.
    # `dropped` in place of entries that the store no longer has, with their number as `data`.
    kind: Literal["data", "attempt", "dropped"]
    data: Any
    attempt: int
    # Pass it as `after` to continue behind this event.
    cursor: int


class Page(NamedTuple):
    """The events that one request returns."""

    events: list[Event]
    # Whether the task has ended, and no event follows these.
    is_last: bool


def cursor_of(after: int | str | None) -> int:
    """Return a cursor as a number. It may have come back as text, as in `Last-Event-ID`."""
    text = str(after or 0)
    if not (text.isascii() and text.isdecimal() and len(text) < 15):
        raise ValueError(f"{text[:40]!r} is not an event's cursor")
    return int(text)


def read_page(reply: list[Any], after: int, parse: Callable[[str], Any] = protocol.parse) -> Page:
    """Decode the reply of `events` or `lines`. Agents write the entries, so they may be invalid."""
    state, attempts, last, first, entries = reply
    if after > last:
        raise ValueError(f"the cursor {after} is past this task's last event, which is {last}")
    events = []
    for cursor, entry in enumerate(entries, first):
        attempt, has_data, text = entry.partition(" ")
        data = parse(text) if has_data else None
        events.append(Event("data" if has_data else "attempt", data, _number(attempt), cursor))
    if missing := first - 1 - after:
        attempt = events[0].attempt if events else _number(attempts)
        events.insert(0, Event("dropped", missing, attempt, first - 1))
    return Page(events, state in protocol.FINAL and first + len(entries) > last)


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0


class Events:
    """Iterates over a task's events until it has ended, with `for` or with `async for`.

    `read` takes a cursor and the seconds that are left, and returns None if the store did not
    answer. `timeout` is for the whole iteration. One iterator serves one reader at a time.
    """

    def __init__(
        self,
        read: Callable[[int, float], Page | None],
        after: int,
        timeout: float,
        on_timeout: Callable[[bool], BaseException],
        watch: tuple[Mailbox, str],
        check: Callable[[], object] = bool,
    ) -> None:
        self._read, self._on_timeout, self._watch, self._check = read, on_timeout, watch, check
        self._after, self._deadline = after, time.monotonic() + checked_timeout(timeout)
        self._unread: deque[Event] = deque()
        self._has_ended = self._is_overdue = False

    def __iter__(self) -> Events:
        return self

    def __next__(self) -> Event:
        if not (self._unread or self._has_ended):
            self._add(self._next_page().block(self._check))
        if not self._unread:
            raise StopIteration
        return self._unread.popleft()

    def __aiter__(self) -> Events:
        return self

    async def __anext__(self) -> Event:
        if not (self._unread or self._has_ended):
            self._add(await self._next_page().wait())
        if not self._unread:
            raise StopAsyncIteration
        return self._unread.popleft()

    def _next_page(self) -> Wait[Page]:
        # The step changes nothing here, since a cancelled coroutine leaves it running.
        def step(left: float) -> Page | None:
            page = self._read(after, left)
            return page if page and (page.events or page.is_last) else None

        after, left = self._after, max(self._deadline - time.monotonic(), 0)
        # A task that never stops emitting must time out too.
        if self._is_overdue:
            raise self._on_timeout(False)
        self._is_overdue = not left
        return Wait(step, left, self._on_timeout, self._watch)

    def _add(self, page: Page) -> None:
        self._unread.extend(page.events)
        self._after = page.events[-1].cursor if page.events else self._after
        self._has_ended = page.is_last
