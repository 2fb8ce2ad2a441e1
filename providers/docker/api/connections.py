"""HTTP connections to an engine.

An engine on a Unix socket, which is the usual case, is reached with `http.client`. Importing
docker-py and requests would take longer than all the requests of a `status`.
"""

from __future__ import annotations

import http.client
import json
import select
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import IO, Any, Protocol

from readyup.supervisor.util.log import ignoring

TRANSPORT_ERRORS = (http.client.HTTPException, OSError)
# The longest wait to connect, or for the engine to take the next bytes of a request.
SEND_TIMEOUT = 20.0
_MAX_IDLE = 32
_BLOCK_SIZE = 64 * 1024

Payload = bytes | Iterable[bytes] | IO[bytes] | None


class Response:
    """A response whose body is still to be read, and the socket that it arrives on.

    `release` is called once, with whether the body was read to its end.
    """

    def __init__(
        self,
        message: http.client.HTTPResponse,
        sock: socket.socket,
        release: Callable[[bool], None],
    ) -> None:
        self.message, self.socket, self._release = message, sock, release
        self.status = message.status
        self._is_complete = self._is_released = False

    def header(self, name: str) -> str:
        return self.message.headers.get(name, "")

    def read_some(self) -> bytes:
        """Return the next bytes of the body, or none at its end."""
        if data := self.message.read1(_BLOCK_SIZE):
            return data
        if self.message.length:
            raise http.client.IncompleteRead(b"", self.message.length)
        self._is_complete = self.status != http.client.SWITCHING_PROTOCOLS
        return b""

    @cached_property
    def content(self) -> bytes:
        try:
            return b"".join(iter(self.read_some, b""))
        finally:
            self.close()

    def json(self) -> Any:
        return json.loads(self.content)

    def close(self) -> None:
        if not self._is_released:
            self._is_released = True
            self.message.close()
            self._release(self._is_complete)


class Connections(Protocol):
    """Sends requests to one engine, from any thread. Its errors are `TRANSPORT_ERRORS`."""

    def send(
        self, method: str, url: str, body: Payload, headers: Mapping[str, str], idle: float | None
    ) -> Response:
        """Send a request. `idle` is the longest wait for the next bytes of the response."""

    def close(self) -> None: ...


def socket_path(url: str) -> str | None:
    scheme, _, path = url.partition("://")
    return "/" + path.lstrip("/") if scheme in ("unix", "http+unix") and path else None


class UnixConnections:
    """Implements `Connections` for a Unix socket, and keeps idle connections for reuse."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[socket.socket] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def send(
        self, method: str, url: str, body: Payload, headers: Mapping[str, str], idle: float | None
    ) -> Response:
        sock = self._take_idle() or self._connect()
        try:
            sock.settimeout(SEND_TIMEOUT)
            request = http.client.HTTPConnection("localhost", blocksize=_BLOCK_SIZE)
            request.sock = sock
            # An engine that refuses an upload answers and closes without reading the rest.
            with ignoring(BrokenPipeError, ConnectionResetError):
                request.request(method, url, body, headers)
            sock.settimeout(idle)
            message = http.client.HTTPResponse(sock, method=method)
            try:
                message.begin()
            except BaseException:
                message.close()
                raise
        except BaseException:
            sock.close()
            raise
        return Response(message, sock, partial(self._release, sock, not message.will_close))

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._is_closed = self._idle, [], True
        for sock in idle:
            sock.close()

    def _connect(self) -> socket.socket:
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(SEND_TIMEOUT)
            sock.connect(self._path)
        except BaseException:
            sock.close()
            raise
        return sock

    def _take_idle(self) -> socket.socket | None:
        with self._lock:
            while self._idle:
                sock = self._idle.pop()
                # An idle connection becomes readable only when the engine closes it.
                poll = select.poll()
                poll.register(sock, select.POLLIN)
                if not poll.poll(0):
                    return sock
                sock.close()
        return None

    def _release(self, sock: socket.socket, keeps_alive: bool, is_complete: bool) -> None:
        with self._lock:
            has_room = not self._is_closed and len(self._idle) < _MAX_IDLE
            if keeps_alive and is_complete and has_room:
                self._idle.append(sock)
                return
        sock.close()
