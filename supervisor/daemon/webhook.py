"""Tells a webhook of crash loops, from a thread of its own so that healing never waits."""

from __future__ import annotations

import http.client
import json
import queue
import threading
import urllib.error
import urllib.request
from base64 import b64encode
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from readyup.supervisor.events import CrashLoop, Recovered
from readyup.supervisor.model.spec import Json

_TIMEOUT = 10.0
_PAUSES = (0, 1, 5, 30)
_BACKLOG = 100
# How long a stopping daemon waits for messages that are on their way.
_PARTING = 1.0


class Notifier:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._backlog: queue.Queue[tuple[Json, Json] | None] = queue.Queue(_BACKLOG + 1)
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._run, name="notify", daemon=True)
        self._sender.start()

    def send(self, hook: Json, event: CrashLoop | Recovered) -> None:
        if self._backlog.qsize() >= _BACKLOG:
            self._warn(f"The webhook is {_BACKLOG} messages behind; this one is dropped.")
        else:
            # Slack and its like show `text`.
            self._backlog.put((hook, {**event.to_json(), "text": event.text}))

    def close(self) -> None:
        self._backlog.put(None)
        self._sender.join(_PARTING)
        self._closed.set()

    def _run(self) -> None:
        while item := self._backlog.get():
            problem = None
            for pause in _PAUSES:
                if self._closed.wait(pause) or not (problem := _post(*item)):
                    break
            if problem:
                # Only the host is named: a webhook's path is often its secret.
                self._warn(f"The webhook at {urlsplit(item[0]['url']).hostname} failed: {problem}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, and take its headers to another host."""

    def redirect_request(self, *arguments: object, **options: object) -> None:
        return None


def _post(hook: Json, message: Json) -> str | None:
    url = urlsplit(hook["url"])
    headers = {"Content-Type": "application/json", "User-Agent": "readyup"}
    credentials, _, host = url.netloc.rpartition("@")
    if credentials:
        headers["Authorization"] = f"Basic {b64encode(unquote(credentials).encode()).decode()}"
    headers |= hook.get("headers") or {}
    try:
        body = json.dumps(message).encode()
        request = urllib.request.Request(url._replace(netloc=host).geturl(), body, headers)
        with urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT):
            return None
    except urllib.error.HTTPError as error:
        # The words after the code are the receiver's, and may repeat the path.
        with error:
            return f"it answered {error.code}"
    except OSError as error:
        return str(getattr(error, "reason", error))
    except (http.client.HTTPException, ValueError) as error:
        return type(error).__name__
