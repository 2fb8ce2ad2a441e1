"""Reads a container's unfinished last line, which the engine logs only once the line ends."""

from __future__ import annotations

import time
from collections import defaultdict
from contextlib import closing

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.framing import frames
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import Lines
from readyup.supervisor.util.workers import Workers

# A partial line is reported only after this many seconds without new output. A line that is still
# being written could match a pattern that the whole line does not match.
_SETTLE_TIME = 0.5
_JOIN_TIMEOUT = 0.1


class PartialLineReader:
    """Attaches to a container and tracks the unfinished line of each output stream.

    It must be created before the container starts. It stops when the container exits, or when it is
    closed.
    """

    def __init__(self, api: Api, replica: Replica) -> None:
        query = {"stream": True, "stdout": True, "stderr": True}
        path = f"/containers/{replica.id}/attach"
        self._body = api.stream("POST", path, query=query, idle_timeout=None)
        self._last: dict[int, tuple[str, float]] = {}
        self._workers = Workers("partial lines")
        self._reader = self._workers.spawn(replica.name, self._read, replica.tty)

    @property
    def ended(self) -> bool:
        return not self._reader.is_alive()

    def partial_output(self) -> list[str]:
        cutoff = time.monotonic() - _SETTLE_TIME
        latest = [] if self.ended else list(self._last.values())
        return [line for line, at in latest if line and at < cutoff]

    def close(self) -> None:
        self._body.close()
        self._workers.join(_JOIN_TIMEOUT)

    def _read(self, tty: bool) -> None:
        streams: dict[int, Lines] = defaultdict(Lines)
        chunks = self._body.chunks()
        with ignoring(ReadyupError), closing(self._body):
            for number, data in ((1, data) for data in chunks) if tty else frames(chunks):
                # Complete lines are read from the log, so only the rest is kept.
                if b"\n" in data:
                    streams[number], data = Lines(), data.rpartition(b"\n")[2]
                streams[number].feed(data)
                self._last[number] = streams[number].partial_output, time.monotonic()
