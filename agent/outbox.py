"""Sends tasks' events and log lines to the store, on a thread and a connection of its own."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Callable

from . import protocol
from .console import warn
from .resp import Argument, Client, RefusedError, StoreAddress, StoreError

_STORE_TIMEOUT = 5.0
_RETRY_PAUSE = 0.1
# Beyond this size of unsent events, a handler that emits has to wait.
_MAX_UNSENT = 4 * 2**20
_ENTRY_SIZE = 64
# Printing never waits for the store. Older lines are dropped, as the store would drop them.
_MAX_LOG_LINES = 1000
_LOG_INTERVAL = 0.2
_BATCH_ENTRIES, _BATCH_SIZE, _BATCH_STREAMS = 1000, 2**18, 100


@dataclass(eq=False)
class _Stream:
    """The events or the log lines of one attempt."""

    operation: str
    id: str
    token: str
    unsent: deque[str] = field(default_factory=deque)
    # How many texts came before those in `unsent`.
    passed: int = 0
    # When to send, while there is something to send.
    due: float = 0.0
    is_refused: bool = False

    def batch(self) -> list[str]:
        texts: list[str] = []
        size = 0
        for text in self.unsent:
            if len(texts) == _BATCH_ENTRIES or size > _BATCH_SIZE:
                break
            texts.append(text)
            size += len(text)
        return texts


class Outbox:
    """Holds what attempts have emitted and printed, until the store has it.

    `on_flushed` is called from another thread, when a `finish` that returned False would succeed.
    """

    def __init__(self, on_flushed: Callable[[], None]) -> None:
        self._client = Client(StoreAddress.parse(os.environ["READYUP_STORE_URL"]), _STORE_TIMEOUT)
        self._queue, self._replica = os.environ["READYUP_QUEUE"], os.environ["READYUP_REPLICA"]
        self._on_flushed = on_flushed
        self._changed = threading.Condition()
        self._streams: dict[str, dict[str, _Stream]] = {}
        # The streams with something to send, in the order of their turns.
        self._waiting: dict[_Stream, None] = {}
        self._finishing: set[str] = set()
        self._unsent_size = 0
        threading.Thread(target=self._run, name="readyup-outbox", daemon=True).start()

    def emit(self, id_: str, token: str, text: str) -> None:
        """Add an event. Blocks while too many are unsent."""
        with self._changed:
            self._changed.wait_for(lambda: self._unsent_size < _MAX_UNSENT)
            self._stream("emit", id_, token, 0).unsent.append(text)
            self._unsent_size += len(text) + _ENTRY_SIZE

    def log(self, id_: str, token: str, lines: list[str]) -> None:
        with self._changed:
            stream = self._stream("log", id_, token, _LOG_INTERVAL)
            stream.unsent.extend(f"{self._replica} {line}" for line in lines)
            self._remove(stream, len(stream.unsent) - _MAX_LOG_LINES)

    def finish(self, token: str) -> bool:
        """Return whether the store has everything of an attempt that has ended."""
        with self._changed:
            unsent = [it for it in self._streams.get(token, {}).values() if it.unsent]
            if not unsent:
                self._streams.pop(token, None)
                self._finishing.discard(token)
            elif token not in self._finishing:
                self._finishing.add(token)
                for stream in unsent:
                    stream.due = 0
                self._changed.notify_all()
            return not unsent

    def _stream(self, operation: str, id_: str, token: str, delay: float) -> _Stream:
        """Return a stream that is about to get more, and give it a turn."""
        streams = self._streams.setdefault(token, {})
        stream = streams.get(operation) or _Stream(operation, id_, token)
        streams[operation] = stream
        if stream not in self._waiting:
            stream.due, self._waiting[stream] = time.monotonic() + delay, None
            self._changed.notify_all()
        return stream

    def _remove(self, stream: _Stream, number: int) -> None:
        for _ in range(number):
            text = stream.unsent.popleft()
            stream.passed += 1
            if stream.operation == "emit":
                self._unsent_size -= len(text) + _ENTRY_SIZE

    def _run(self) -> None:
        while True:
            batches = self._next_batches()
            requests: list[list[Argument]] = [
                [it.operation, it.id, it.token, passed + 1, *texts] for it, passed, texts in batches
            ]
            try:
                replies = protocol.run_all(self._client, self._queue, requests)
            except StoreError:
                time.sleep(_RETRY_PAUSE)
                continue
            done = [self._settle(*batch, reply) for batch, reply in zip(batches, replies)]
            if not all(done):
                time.sleep(_RETRY_PAUSE)

    def _next_batches(self) -> list[tuple[_Stream, int, list[str]]]:
        with self._changed:
            while True:
                now = time.monotonic()
                if due := [it for it in self._waiting if it.due <= now][:_BATCH_STREAMS]:
                    return [(it, it.passed, it.batch()) for it in due]
                self._changed.wait(min((it.due - now for it in self._waiting), default=None))

    def _settle(self, stream: _Stream, passed: int, texts: list[str], reply: Any) -> bool:
        """Remove a batch that has been sent. Return False if it must be sent again."""
        if isinstance(reply, RefusedError):
            # Waiting for a store that is full or refuses these would hold back the task's result.
            if not (reply.is_final or str(reply).startswith("OOM")):
                return False
            if not stream.is_refused:
                warn(f"the store refused the events or log lines of task {stream.id}: {reply}")
            stream.is_refused = True
        with self._changed:
            self._remove(stream, passed + len(texts) - stream.passed)
            del self._waiting[stream]
            if stream.unsent:
                is_urgent = stream.operation == "emit" or stream.token in self._finishing
                stream.due = 0 if is_urgent else time.monotonic() + _LOG_INTERVAL
                self._waiting[stream] = None
            elif stream.token in self._finishing:
                self._on_flushed()
            self._changed.notify_all()
        return True
