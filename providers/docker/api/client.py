"""Sends requests to one engine's API, and turns transport errors into readyup's errors."""

from __future__ import annotations

import io
import json
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from readyup.providers.docker.api.connections import (
    TRANSPORT_ERRORS,
    Connections,
    Response,
    UnixConnections,
    socket_path,
)
from readyup.providers.docker.api.framing import unchunked
from readyup.supervisor.errors import GoneError, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.text import one_line
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_HANDSHAKE_TIMEOUT = 10
READ_TIMEOUT = 20.0
# A busy engine can take long to start or remove a container, and a timeout would not cancel that.
WRITE_TIMEOUT = 120.0
_CHUNK_SIZE = 64 * 1024
_MAX_MESSAGE_BYTES = 1 << 20
# A smaller difference between our clock and the engine's is treated as request latency.
_MIN_CLOCK_SKEW = 0.25
_INFO_TTL = 60.0
# How long a thread waits to share another thread's request for /info, before it sends its own.
_SHARING = 2.0
# Podman answers 500 with these, where Docker answers 409.
_PODMAN_CONFLICTS = ("that name is already in use", "container state improper")
# A path's parts are quoted by the caller, so only what is invalid in a request line is left.
_PATH_CHARACTERS = "!$%&'()*+,/:;=@[]"


class ConflictError(RefusedError):
    """The engine answered 409: the object already exists, is in use, or is being removed."""


def root_cause(error: BaseException) -> str:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


class Body:
    """A streamed response body. Any thread may close it, which ends the reading."""

    def __init__(self, api: Api, response: Response) -> None:
        self._api, self._response = api, response
        self._read_lock = threading.Lock()
        self.closed = False

    def header(self, name: str) -> str:
        return self._response.header(name)

    def chunks(self) -> Iterator[bytes]:
        return self._read(iter(self._response.read_some, b""))

    def merged_chunks(self) -> Iterator[bytes]:
        """Yield the body like `chunks`, but merge all HTTP chunks that have already arrived.

        The engine sends a log as one chunk for each line. Reading those one by one takes
        several times as long as the engine needs to send them.
        """
        if not self._response.message.chunked:
            return self.chunks()
        return self._read(unchunked(iter(lambda: self.hijack()[0].read1(_CHUNK_SIZE), b"")))

    def _read(self, source: Iterator[bytes]) -> Iterator[bytes]:
        with self._read_lock:
            try:
                while not self.closed and (data := next(source, None)):
                    yield data
            except TRANSPORT_ERRORS as error:
                if not self.closed:
                    raise self._api.unavailable_error(error) from error
            finally:
                self._response.close()

    def messages(self) -> Iterator[Json]:
        """Yield the JSON objects of a stream that has one on each line."""
        rest = b""
        for data in self.chunks():
            *lines, rest = (rest[:_MAX_MESSAGE_BYTES] + data).split(b"\n")
            for line in lines:
                with ignoring(ValueError):
                    yield json.loads(line)

    def hijack(self) -> tuple[io.BufferedReader, socket.socket]:
        """Return the connection's reader, which may already have buffered output, and socket."""
        return self._response.message.fp, self._response.socket

    def close(self) -> None:
        self.closed = True
        if self._read_lock.acquire(blocking=False):
            self._response.close()
            self._read_lock.release()
        else:
            # Closing the response would block until the reading thread returns, and that thread is
            # blocked on the socket. Shutting the socket down wakes it.
            with ignoring(OSError):
                # A TLS socket's own method would discard state that the reader is using.
                socket.socket.shutdown(self._response.socket, socket.SHUT_RD)


class Api:
    """The client for one Docker engine.

    `options` are those of docker-py's client. The engine is not contacted until the first request.
    `remedy` is added to the error message if that first connection fails. If `explain` returns a
    text, that takes the place of both the HTTP library's error and the remedy.
    """

    def __init__(
        self,
        options: Mapping[str, Any],
        *,
        name: str = "",
        remedy: str = "",
        explain: Callable[[], str] = str,
        check_reachable: Callable[[], None] = lambda: None,
    ) -> None:
        self._options, self._remedy, self._explain = dict(options), remedy, explain
        # Raises if the connection that carries the requests, such as an SSH link, is down. Its
        # error explains more than the HTTP library's.
        self._check_reachable = check_reachable
        self.url: str = options["base_url"]
        self.name = name or self.url
        self._cached_info: tuple[Json, float] | None = None
        self._info_fetched_at = 0.0
        self._connected: tuple[Connections, str] | None = None
        self._lock = threading.Lock()
        self._info_lock = threading.Lock()
        self._workers = Workers(f"engine {self.name}")

    def _connection(self) -> tuple[Connections, str]:
        """Return the connections, and the version of the API that the engine has."""
        with self._lock:
            if self._connected is None:
                self._connected = self._connect()
                # Nearly every command needs this slow answer, and has other things to ask first.
                self._workers.spawn("info", self._prefetch_info)
            return self._connected

    def _prefetch_info(self) -> None:
        with ignoring(ReadyupError):
            _ = self.info

    def ping(self) -> None:
        self._connect()[0].close()

    def _connect(self) -> tuple[Connections, str]:
        self._check_reachable()
        started = time.monotonic()
        try:
            connections = _connections_to(self._options)
            try:
                version = _api_version(connections)
            except BaseException:
                connections.close()
                raise
        except TRANSPORT_ERRORS as error:
            self._log_request("GET", "/_ping", type(error).__name__, started)
            message = f"No Docker engine responds at {self.name}"
            cause = one_line(root_cause(error)).rstrip(".")
            why = f". {it}" if (it := self._explain()) else f": {cause}. {self._remedy}"
            raise UnavailableError(f"{message}{why}".strip()) from error
        self._log_request("GET", "/_ping", 200, started)
        return connections, version

    def close(self) -> None:
        if self._connected:
            self._connected[0].close()

    @property
    def version(self) -> tuple[int, int]:
        major, minor = self._connection()[1].split(".")
        return int(major), int(minor)

    @property
    def info(self) -> Json:
        return self._info_and_skew[0]

    def now(self) -> float:
        """Return the time on the engine's clock, in seconds since the epoch."""
        return time.time() + self._info_and_skew[1]

    @property
    def _info_and_skew(self) -> tuple[Json, float]:
        """The cached response of /info, and how many seconds the engine's clock is ahead."""
        # /info is slow because the engine runs programs to answer it, so threads share one
        # response. The lock has a timeout so that they do not queue up when the engine is
        # unresponsive.
        locked = self._info_lock.acquire(timeout=_SHARING)
        try:
            # The cache expires because a virtual machine's clock drifts and gets corrected, and
            # because an engine can be upgraded.
            if self._cached_info is None or time.monotonic() - self._info_fetched_at > _INFO_TTL:
                self._cached_info, self._info_fetched_at = (
                    self._fetch_info_and_skew(),
                    time.monotonic(),
                )
            return self._cached_info
        finally:
            if locked:
                self._info_lock.release()

    def _fetch_info_and_skew(self) -> tuple[Json, float]:
        # Connect first, so that the handshake is not part of the measured time.
        self._connection()
        before = time.time()
        info: Json = self.get("/info")
        engine_time, after = parse_time(info.get("SystemTime", "")), time.time()
        in_sync = (
            not engine_time or before - _MIN_CLOCK_SKEW < engine_time < after + _MIN_CLOCK_SKEW
        )
        return info, 0.0 if in_sync else engine_time - (before + after) / 2

    def unavailable_error(self, error: BaseException) -> UnavailableError:
        """Return the error to raise for a request that failed in transport."""
        try:
            self._check_reachable()
        except UnavailableError as link_error:
            return link_error
        return UnavailableError(f"the engine at {self.name} does not respond: {root_cause(error)}")

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, query=query, timeout=READ_TIMEOUT)

    def call(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        timeout: float = WRITE_TIMEOUT,
    ) -> Any:
        with self._translating_errors():
            response = self._send(method, path, body, query, timeout, {})
            kind = response.header("content-type")
            # Podman sends a container's statistics with no content type.
            is_json = "json" in kind if kind else response.content.startswith(b"{")
            try:
                return response.json() if response.content and is_json else None
            except ValueError as error:
                raise self.unavailable_error(OSError("its response is not JSON")) from error

    def stream(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        idle_timeout: float | None,
        headers: Mapping[str, str] | None = None,
    ) -> Body:
        """Send a request and return its body as a stream.

        `idle_timeout` is the longest wait for the next bytes. With None, a read waits until the
        body is closed.
        """
        with self._translating_errors():
            response = self._send(method, path, body, query, idle_timeout, headers or {})
            return Body(self, response)

    def _send(
        self,
        method: str,
        path: str,
        body: Any,
        query: Mapping[str, Any] | None,
        timeout: float | None,
        headers: Mapping[str, str],
    ) -> Response:
        connections, version = self._connection()
        url = f"/v{version}{quote(path, safe=_PATH_CHARACTERS)}{_query_string(query or {})}"
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json", **headers}
        started = time.monotonic()
        try:
            response = connections.send(method, url, body, headers, timeout)
        except TRANSPORT_ERRORS as error:
            self._log_request(method, path, type(error).__name__, started)
            raise
        self._log_request(method, path, response.status, started)
        # 304 says that a container is already started or stopped.
        if response.status >= 300 and response.status != 304:
            raise _error_from_response(response)
        return response

    def _log_request(self, method: str, path: str, outcome: int | str, started: float) -> None:
        elapsed = time.monotonic() - started
        log.debug("%s %s on %s: %s in %.3fs", method, path, self.name, outcome, elapsed)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except TRANSPORT_ERRORS as error:
            raise self.unavailable_error(error) from error


def _connections_to(options: Mapping[str, Any]) -> Connections:
    if path := socket_path(options["base_url"]):
        return UnixConnections(path)
    from readyup.providers.docker.api.docker_py_workarounds import DockerPyConnections

    return DockerPyConnections(options)


def _api_version(connections: Connections) -> str:
    pinged = connections.send("GET", "/_ping", None, {}, _HANDSHAKE_TIMEOUT)
    version = pinged.header("Api-Version")
    if pinged.content != b"OK" or not version:
        # A proxy may hide the header. This is slower, because the engine runs programs to answer.
        response = connections.send("GET", "/version", None, {}, _HANDSHAKE_TIMEOUT)
        if response.status != 200:
            raise OSError(str(_error_from_response(response)))
        with ignoring(ValueError, LookupError, TypeError):
            version = str(json.loads(response.content)["ApiVersion"])
    if not re.fullmatch(r"[0-9]+\.[0-9]+", version):
        raise OSError("the response has no Docker API version")
    return version


def _query_string(query: Mapping[str, Any]) -> str:
    values = {
        key: json.dumps(value) if isinstance(value, dict | bool) else value
        for key, value in query.items()
        if value is not None
    }
    return f"?{urlencode(values, doseq=True)}" if values else ""


def _error_from_response(response: Response) -> Exception:
    try:
        message = str(response.json()["message"])
    except (ValueError, LookupError, TypeError):
        message = response.content.decode(errors="replace").strip() or f"HTTP {response.status}"
    return error_for_status(response.status, message)


def error_for_status(status: int, message: str) -> Exception:
    if status == 500 and message.endswith(_PODMAN_CONFLICTS):
        return ConflictError(message)
    # Docker Desktop's proxy returns 502 or 503 while its engine is starting or stopped.
    kinds = {404: GoneError, 409: ConflictError, 502: UnavailableError, 503: UnavailableError}
    return kinds.get(status, RefusedError)(message)


def parse_time(text: str) -> float:
    """Return seconds since the epoch, or 0 for the zero time that the engine uses for `never`."""
    return datetime.fromisoformat(text).timestamp() if text and text > "1" else 0.0
