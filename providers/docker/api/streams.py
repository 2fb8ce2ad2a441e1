"""The engine's streams: containers' output and its events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from readyup.providers.docker.api.client import READ_TIMEOUT, Api, Body, parse_time
from readyup.providers.docker.api.framing import Frame, batches, frames, joined
from readyup.supervisor.backend.containers import Hint
from readyup.supervisor.errors import GoneError, ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util import clock

_EVENTS = [
    "create",
    "start",
    "die",
    "destroy",
    "pause",
    "unpause",
    "health_status",
    "rename",
    "update",
]
_RECONNECT = 0.5
_LIKELY_REST = 500


class Logs:
    """A container's log. The request is made at once, so that a refusal is raised at once."""

    def __init__(
        self, api: Api, replica: Replica, since: float, until: float, tail: int | None, follow: bool
    ) -> None:
        self._api, self._replica = api, replica
        # Before version 23, following can end without the last lines of a container that exits.
        self._catch_up = follow and not replica.tty and api.version < (1, 42)
        self._from_start = tail is None
        self._since = since or (0 if self._from_start else api.now())
        query: Json = {"tail": "all" if tail is None else tail, "follow": follow}
        self._body = self._open(since, query | ({"until": f"{until:.6f}"} if until else {}))

    def _open(self, since: float, query: Json) -> Body:
        query = {**query, "stdout": True, "stderr": True, "timestamps": self._catch_up}
        if since:
            query["since"] = f"{since:.6f}"
        silence = None if query.get("follow") else READ_TIMEOUT
        path = f"/containers/{self._replica.id}/logs"
        return self._api.stream("GET", path, query=query, silence=silence)

    def __iter__(self) -> Iterator[Frame]:
        if self._replica.tty:
            return ((1, data) for data in self._body.gulps())
        found = self._caught_up() if self._catch_up else batches(self._body.gulps())
        return (frame for batch in found for frame in joined(batch))

    def _caught_up(self) -> Iterator[list[Frame]]:
        # For each stream: the last timestamp, and how many messages have carried it.
        marks: dict[int, tuple[bytes, int]] = {}
        for batch in batches(self._body.gulps()):
            unstamped = []
            for stream, message in batch:
                stamp, _, data = message.partition(b" ")
                last, number = marks.get(stream, (b"", 0))
                marks[stream] = stamp, number + 1 if stamp == last else 1
                unstamped.append((stream, data))
            yield unstamped
        if self._body.closed:
            return
        newest = max((parse_time(stamp.decode()) for stamp, _ in marks.values()), default=0)
        with suppress(GoneError):
            ended = self._api.get(f"/containers/{self._replica.id}/json")["State"]
            again = ended["StartedAt"] != self._replica.run
            for stream, message in self._rest(max(newest - 0.001, self._since)):
                stamp, _, data = message.partition(b" ")
                last, number = marks.get(stream, (b"", 0))
                if again and parse_time(stamp.decode()) > parse_time(ended["FinishedAt"]):
                    return
                if stamp == last and number:
                    marks[stream] = last, number - 1
                elif stamp >= last:
                    yield [(stream, data)]

    def _rest(self, since: float) -> Iterable[Frame]:
        # Without a `tail`, the engine reads the whole log to find the time.
        self._body = self._open(since, {"tail": _LIKELY_REST})
        few = list(frames(self._body.gulps()))
        if len(few) < _LIKELY_REST or self._body.closed:
            return few
        self._body = self._open(since, {})
        return frames(self._body.gulps())

    def close(self) -> None:
        self._body.close()


class Events:
    """Hands container events on as hints, and reconnects for as long as it is open."""

    def __init__(self, api: Api, labels: Mapping[str, str], hint: Hint) -> None:
        self._api, self._hint = api, hint
        wanted = [f"{key}={value}" for key, value in labels.items()]
        self._query = {"filters": {"type": ["container"], "event": _EVENTS, "label": wanted}}
        self._closed = clock.event()
        self._body: Body | None = None
        clock.spawn("engine events", self._run)

    def close(self) -> None:
        self._closed.set()
        if self._body:
            self._body.close()

    def _run(self) -> None:
        while not self._closed.is_set():
            with suppress(ReadyupError):
                self._follow()
            self._closed.wait(_RECONNECT)

    def _follow(self) -> None:
        body = self._body = self._api.stream("GET", "/events", query=self._query, silence=None)
        if self._closed.is_set():
            body.close()
        # Whatever happened before the subscription has no event.
        self._hint(None, None)
        for event in body.messages():
            actor = event.get("Actor") or {}
            code = (actor.get("Attributes") or {}).get("exitCode", "")
            died = event.get("Action") == "die" and code.lstrip("-").isdigit()
            self._hint(actor.get("ID"), int(code) if died else None)
