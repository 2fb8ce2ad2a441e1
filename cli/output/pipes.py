"""Reads and writes a pipe in a way that an interrupt can end."""

from __future__ import annotations

import io
import os
import select
import threading
from typing import IO, Any, cast

from readyup.supervisor.errors import Interrupted

_POLL_INTERVAL = 0.1


def interruptible(descriptor: int, cancel: threading.Event) -> IO[bytes]:
    """Return a stream that raises `Interrupted` once `cancel` is set, even if it is blocked."""
    return cast(IO[bytes], _Pipe(descriptor, cancel))


class _Pipe(io.RawIOBase):
    """A descriptor that is used only when it is ready."""

    def __init__(self, descriptor: int, cancel: threading.Event) -> None:
        self._descriptor, self._cancel = descriptor, cancel

    def read(self, size: int = -1, /) -> bytes:
        self._wait([self._descriptor], [])
        return os.read(self._descriptor, size)

    def write(self, data: Any, /) -> int:
        rest = memoryview(data)
        while rest:
            self._wait([], [self._descriptor])
            # The pipe has room for some of it, so a signal makes this return early.
            rest = rest[os.write(self._descriptor, rest) :]
        return len(data)

    def _wait(self, to_read: list[int], to_write: list[int]) -> None:
        while not self._cancel.is_set():
            if any(select.select(to_read, to_write, [], _POLL_INTERVAL)):
                return
        raise Interrupted()
