"""Opens channels before they are needed, because each opening takes a round trip."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

import paramiko

from readyup.providers.ssh.connection.transport import SSH_ERRORS
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

# A channel that nobody has taken by then is closed, well before an engine would close it as idle.
_MAX_IDLE = 20.0


class _Spare:
    """One channel, from the request to open it until it is taken or closed."""

    def __init__(self) -> None:
        self.channel: paramiko.Channel | None = None
        self.answered, self.wake = threading.Event(), threading.Event()


class SpareChannels:
    """Unused channels of one kind. `open_channel` must have a timeout."""

    def __init__(self, open_channel: Callable[[], paramiko.Channel], workers: Workers) -> None:
        self._open_channel, self._workers = open_channel, workers
        self._spares: deque[_Spare] = deque()
        self._lock = threading.Lock()
        self._is_closed = False

    def add(self, count: int) -> None:
        """Start opening more channels. An error only means that there are fewer."""
        with self._lock:
            for _ in range(0 if self._is_closed else count):
                self._spares.append(spare := _Spare())
                self._workers.spawn("spare channel", self._keep, spare)

    def take(self) -> paramiko.Channel | None:
        """Return a channel, or None if there is none. It waits for one that is being opened."""
        while spare := self._next():
            spare.answered.wait()
            if channel := spare.channel:
                if not (channel.closed or channel.eof_received):
                    return channel
                close_channel(channel)
        return None

    def close(self) -> None:
        self._is_closed = True
        with self._lock:
            for spare in self._spares:
                spare.wake.set()

    def _next(self) -> _Spare | None:
        with self._lock:
            if self._is_closed or not self._spares:
                return None
            spare = self._spares.popleft()
        spare.wake.set()
        return spare

    def _keep(self, spare: _Spare) -> None:
        try:
            with ignoring(*SSH_ERRORS):
                spare.channel = self._open_channel()
        finally:
            spare.answered.set()
        if spare.channel:
            spare.wake.wait(_MAX_IDLE)
        with self._lock:
            if spare not in self._spares:
                return
            self._spares.remove(spare)
        if spare.channel:
            close_channel(spare.channel)


def close_channel(channel: paramiko.Channel) -> None:
    with ignoring(*SSH_ERRORS):
        channel.close()
