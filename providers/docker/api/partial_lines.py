"""Reads a container's unfinished last line, which the engine logs only once the line ends."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing

from readyup.providers.docker.api.client import Api, Body
from readyup.providers.docker.api.framing import Frame, frames
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import Lines
from readyup.supervisor.util.workers import Workers

# A partial line is reported only after this many seconds without new output. A line that is still
# being written could match a pattern that the whole line does not match.
_SETTLE_TIME = 0.5
# The container starts without its reader if attaching takes longer than this.
_ATTACH_TIMEOUT = 3.0
_JOIN_TIMEOUT = 0.1


class PartialLineReader:
    """Attaches to a container and tracks the unfinished line of each output stream.

    It must be created before the container starts. It stops when the container exits, when it has
    read `max_bytes`, or when it is closed.
    """

    def __init__(self, api: Api, replica: Replica, max_bytes: float = math.inf) -> None:
        self._body: Body | None = None
        self._is_closed = False
        self._attached = clock.event()
        # By stream: its unfinished line, and when that last changed.
        self._last: dict[int, tuple[str, float]] = {}
        self._workers = Workers("partial lines")
        self._reader = self._workers.spawn(replica.name, self._run, api, replica, max_bytes)
        self._attached.wait(_ATTACH_TIMEOUT)

    @property
    def ended(self) -> bool:
        return not self._reader.is_alive()

    def partial_output(self, *, settled: bool = True) -> list[str]:
        """Return the unfinished lines, newest last. With `settled`, only those that are at rest."""
        cutoff = time.monotonic() - _SETTLE_TIME if settled else math.inf
        latest = [] if self.ended else sorted(self._last.copy().values(), key=lambda it: it[1])
        return [line for line, at in latest if line and at < cutoff]

    def close(self) -> None:
        self._is_closed = True
        if self._body:
            self._body.close()
        self._workers.join(_JOIN_TIMEOUT)

    def _run(self, api: Api, replica: Replica, max_bytes: float) -> None:
        query = {"stream": True, "stdout": True, "stderr": True}
        path = f"/containers/{replica.id}/attach"
        with ignoring(ReadyupError):
            try:
                body = self._body = api.stream("POST", path, query=query, idle_timeout=None)
            finally:
                self._attached.set()
            with closing(body):
                if not self._is_closed:
                    chunks = body.chunks()
                    self._read(
                        ((1, it) for it in chunks) if replica.tty else frames(chunks), max_bytes
                    )

    def _read(self, output: Iterable[Frame], max_bytes: float) -> None:
        streams: dict[int, Lines] = defaultdict(Lines)
        for number, data in output:
            if (max_bytes := max_bytes - len(data)) < 0:
                return
            shown = self._last.get(number, ("", 0))[0]
            # Complete lines are read from the log, so only the rest is kept.
            if b"\n" in data:
                streams[number], data, shown = Lines(), data.rpartition(b"\n")[2], ""
            # A progress bar erases its line before it draws the next state.
            states = [shown, *streams[number].feed(data), streams[number].partial_output]
            shown = next((it for it in reversed(states) if it.strip()), "")
            self._last[number] = shown, time.monotonic()
