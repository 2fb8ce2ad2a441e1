"""Follows a set of objects with one request, and goes on where it was when that is cut."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Mapping

from readyup.providers.kubernetes.client.api import Api, Body
from readyup.supervisor.errors import ReadyupError, RefusedError
from readyup.supervisor.model.spec import Json

# The server ends each watch after this long, so a longer silence means a dead connection.
_ROUND = 25
_SLACK = 5.0


class Watch:
    """Calls `listed` with everything, then `changed` with each object and whether it is gone.

    The calls never overlap, and none is older than the one before.
    """

    def __init__(
        self,
        api: Api,
        kind: str,
        query: Mapping[str, str],
        listed: Callable[[list[Json]], None],
        changed: Callable[[Json, bool], None],
    ) -> None:
        self._api, self._path, self._query = api, api.path(kind), query
        self._listed, self._changed = listed, changed
        self._lock = threading.RLock()
        self._version = ""
        # Counts the listings. A stream that began before the last one has only old news.
        self._listings = 0
        self._body: Body | None = None
        self._stop: threading.Event | None = None
        # Since when the objects have been out of sight, and why.
        self.trouble: tuple[float, ReadyupError] | None = None

    def refresh(self) -> None:
        """Look at everything now."""
        with self._lock:
            found = self._api.call("GET", self._path, query=self._query)
            self._version = found["metadata"]["resourceVersion"]
            self._listings += 1
            self._listed(found["items"] or [])
            self._cut()

    def start(self) -> None:
        with self._lock:
            self.refresh()
            self._stop, self.trouble = threading.Event(), None
            threading.Thread(target=self._run, args=[self._stop], name="watch", daemon=True).start()

    def close(self) -> None:
        if self._stop:
            self._stop.set()
        self._cut()

    def _cut(self) -> None:
        if body := self._body:
            body.close()

    def _run(self, stop: threading.Event) -> None:
        pause, expired = 0.0, False
        while not stop.wait(pause):
            began = time.monotonic()
            try:
                if expired:
                    self.refresh()
                expired = not self._follow(stop)
                # A proxy that ends every stream at once must not be asked without a break.
                pause = 0.05 if time.monotonic() - began < 1 else 0
            except ReadyupError as error:
                expired = expired or isinstance(error, RefusedError)
                self.trouble = (self.trouble[0] if self.trouble else time.monotonic()), error
                pause = min(2 * pause + 0.05, 0.5 if time.monotonic() - self.trouble[0] < 60 else 5)

    def _follow(self, stop: threading.Event) -> bool:
        """Return False if the server no longer has the changes since our version."""
        with self._lock:
            listing, version = self._listings, self._version
        query = {**self._query, "watch": "true", "allowWatchBookmarks": "true", "limit": None}
        query |= {"resourceVersion": version, "timeoutSeconds": str(_ROUND)}
        self._body = body = self._api.stream(self._path, query, _ROUND + _SLACK)
        self.trouble = None
        if stop.is_set() or listing != self._listings:
            body.close()
        for line in body.lines():
            try:
                event = json.loads(line)
                kind, item = event["type"], event["object"]
            except (ValueError, LookupError, TypeError):
                # Half a line is what a stream leaves when it is cut.
                return True
            with self._lock:
                if stop.is_set() or listing != self._listings:
                    break
                if kind == "ERROR":
                    return False
                if kind != "BOOKMARK":
                    self._changed(item, kind == "DELETED")
                self._version = item["metadata"]["resourceVersion"]
        return True
