"""Posts crash loops, recoveries, failing renewals and failed runs to the project's webhook."""

from __future__ import annotations

import http.client
import json
import queue
import threading
import urllib.error
import urllib.request
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from readyup.supervisor.daemon.chat_text import escape_for_chat
from readyup.supervisor.events import CrashLoop, Recovered, RenewalFailing, RunFailed
from readyup.supervisor.model.settings import WebhookSettings
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

# The events that are posted.
Notice = CrashLoop | Recovered | RenewalFailing | RunFailed

_REQUEST_TIMEOUT = 10.0
# The pause before each attempt to post a message.
_ATTEMPT_PAUSES = (0, 1, 5, 30)
_MAX_BACKLOG = 100
# How long a stopping daemon waits for messages that have not been sent yet.
_CLOSE_TIMEOUT = 1.0


class WebhookSender:
    """Posts messages in order from a background thread, so that healing never waits."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._backlog: queue.Queue[tuple[WebhookSettings, Json] | None] = queue.Queue(
            _MAX_BACKLOG + 1
        )
        self._closed = threading.Event()
        self._workers = Workers("webhook")
        self._workers.spawn("sender", self._run)

    def send(self, hook: WebhookSettings, event: Notice) -> None:
        if self._backlog.qsize() >= _MAX_BACKLOG:
            self._warn(f"The webhook is {_MAX_BACKLOG} messages behind; this one is dropped.")
        else:
            self._backlog.put((hook, {**event.to_json(), "text": _chat_text(event)}))

    def close(self) -> None:
        self._backlog.put(None)
        self._workers.join(_CLOSE_TIMEOUT)
        self._closed.set()

    def _run(self) -> None:
        while item := self._backlog.get():
            problem = None
            for pause in _ATTEMPT_PAUSES:
                if self._closed.wait(pause) or not (problem := _post_and_log(*item)):
                    break
            if problem:
                # Only the host is named, because the path of a webhook is often a secret.
                self._warn(f"The webhook at {urlsplit(item[0].url).hostname} failed: {problem}")


def _chat_text(event: Notice) -> str:
    """Return the line that Slack and similar services show. A cause quotes a container's log."""
    if isinstance(event, CrashLoop | RenewalFailing | RunFailed):
        event = replace(event, cause=escape_for_chat(event.cause))
    return event.text


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses HTTP redirects.

    A redirect would turn the POST into a GET, and send its headers to another host.
    """

    def redirect_request(self, *arguments: object, **options: object) -> None:
        return None


def _post_and_log(hook: WebhookSettings, message: Json) -> str | None:
    began = clock.monotonic()
    problem = _post(hook, message)
    host, seconds = urlsplit(hook.url).hostname, clock.monotonic() - began
    log.debug("POST to the webhook at %s: %s in %.3fs", host, problem or "accepted", seconds)
    return problem


def _post(hook: WebhookSettings, message: Json) -> str | None:
    """Post one message. Return what went wrong, or None if it was accepted."""
    url = urlsplit(hook.url)
    headers = {"Content-Type": "application/json", "User-Agent": "readyup"}
    credentials, _, host = url.netloc.rpartition("@")
    if credentials:
        headers["Authorization"] = f"Basic {b64encode(unquote(credentials).encode()).decode()}"
    headers |= hook.headers
    try:
        body = json.dumps(message).encode()
        request = urllib.request.Request(url._replace(netloc=host).geturl(), body, headers)
        with urllib.request.build_opener(_NoRedirects).open(request, timeout=_REQUEST_TIMEOUT):
            return None
    except urllib.error.HTTPError as error:
        # The reason phrase is left out, because the receiver may repeat the secret path in it.
        with error:
            return f"it returned HTTP {error.code}"
    except OSError as error:
        return str(getattr(error, "reason", error))
    except (http.client.HTTPException, ValueError) as error:
        return type(error).__name__
