"""A worker's place at its service's queue."""

from __future__ import annotations

import os
import threading
import time
from typing import Any, Callable

from . import protocol
from .console import warn
from .resp import Address, Argument, Client, StoreError

_STORE_TIMEOUT = 2.0
_LONGEST_BLOCK = 1.0


class Post:
    """Every method raises `StoreError` when the store is away, and may then be called again."""

    def __init__(self, ring: Callable[[], None]) -> None:
        address = Address.parse(os.environ["READYUP_STORE_URL"])
        self._client = Client(address, _STORE_TIMEOUT)
        self._queue, self._replica = os.environ["READYUP_QUEUE"], os.environ["READYUP_REPLICA"]
        self._session, self._claims = os.urandom(8).hex(), 0
        self._failures = 0
        self._listening, self._block = threading.Event(), _LONGEST_BLOCK
        bell = Client(address, _STORE_TIMEOUT + _LONGEST_BLOCK)
        threading.Thread(target=self._listen, args=(bell, ring), daemon=True).start()

    def register(self) -> bool:
        """Take back this replica's identity. False means that an earlier run has used it up."""
        settings = os.environ["READYUP_TASKS"]
        return bool(self.run("register", self._replica, self._session, settings) == ["ok"])

    def claim(self) -> list[Any]:
        # A number is kept until it is used up. So a claim whose answer was lost, or that arrives
        # after its repeat found nothing, takes no task that the next claim would not be given.
        reply: list[Any] = self.run("claim", self._replica, self._session, self._claims + 1)
        self._claims += reply[0] in ("task", "stale")
        return reply

    def listen(self, due_in: float) -> None:
        """Have `ring` called once a task may be there: at the latest in a second."""
        self._block = min(max(due_in, 0.01), _LONGEST_BLOCK) if due_in >= 0 else _LONGEST_BLOCK
        self._listening.set()

    def run(self, operation: str, *arguments: Argument) -> Any:
        try:
            reply = protocol.run(self._client.call, self._queue, operation, *arguments)
        except StoreError as error:
            self._failures += 1
            if self._failures == 2:
                warn(f"cannot reach the task queue, and will keep trying: {error}")
            raise
        self._failures = 0
        return reply

    def _listen(self, bell: Client, ring: Callable[[], None]) -> None:
        while self._listening.wait():
            try:
                bell.call("BLPOP", f"{self._queue}:bell", f"{self._block:.3f}")
            except StoreError:
                time.sleep(0.1)
            self._listening.clear()
            ring()
