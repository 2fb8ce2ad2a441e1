"""Hears a line that a container has begun, which the engine's log holds back until its end."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from contextlib import closing, suppress

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.framing import frames
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util.text import Lines

# A line that is still being written could match a pattern that its whole does not.
_AT_REST = 0.5


class Eavesdropper:
    """Must begin before the container starts. It ends with that run, or when it is closed."""

    def __init__(self, api: Api, replica: Replica) -> None:
        query = {"stream": True, "stdout": True, "stderr": True}
        path = f"/containers/{replica.id}/attach"
        self._body = api.stream("POST", path, query=query, silence=None)
        self._last: dict[int, tuple[str, float]] = {}
        self._thread = threading.Thread(target=self._listen, args=[replica.tty], daemon=True)
        self._thread.start()

    @property
    def ended(self) -> bool:
        return not self._thread.is_alive()

    def unfinished(self) -> list[str]:
        rested = time.monotonic() - _AT_REST
        heard = [] if self.ended else list(self._last.values())
        return [line for line, at in heard if line and at < rested]

    def close(self) -> None:
        self._body.close()

    def _listen(self, tty: bool) -> None:
        streams: dict[int, Lines] = defaultdict(Lines)
        chunks = self._body.chunks()
        with suppress(ReadyupError), closing(self._body):
            for number, data in ((1, data) for data in chunks) if tty else frames(chunks):
                # Whole lines are the log's to tell.
                if b"\n" in data:
                    streams[number], data = Lines(), data.rpartition(b"\n")[2]
                streams[number].feed(data)
                self._last[number] = streams[number].unfinished, time.monotonic()
