"""Requests to one engine's API, with readyup's errors in place of the transport's."""

from __future__ import annotations

import io
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import docker
import docker.errors
import requests
import urllib3
from docker.transport.unixconn import UnixHTTPAdapter

from readyup.providers.docker.api.framing import unchunked
from readyup.supervisor.errors import GoneError, RefusedError, UnavailableError
from readyup.supervisor.model.spec import Json

_HANDSHAKE = 10
READ_TIMEOUT = 20.0
# A busy engine takes long over a start or a removal, and giving up would not cancel it.
WRITE_TIMEOUT = 120.0
_POOL = 32
_CHUNK = 64 * 1024
_LONGEST_MESSAGE = 1 << 20
# A smaller difference between the clocks is the time that the answer took.
_REAL_SKEW = 0.25
_FACTS_LAST = 60.0
_SHARING = 2.0
_TRANSPORT = (requests.RequestException, urllib3.exceptions.HTTPError, OSError)


class ConflictError(RefusedError):
    """The engine answered 409: the thing exists, is in use, or is being removed."""


class _OnePool(UnixHTTPAdapter):
    """docker-py keeps a pool for each URL, which would mean a connection for each container."""

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return super().get_connection("engine", proxies)


def root_cause(error: BaseException) -> str:
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


class Body:
    """A response that is read as it comes. Any thread may close it, which ends the reading."""

    def __init__(self, api: Api, response: requests.Response) -> None:
        self._api, self._response = api, response
        self._reading = threading.Lock()
        self.closed = False

    def chunks(self) -> Iterator[bytes]:
        return self._read(iter(lambda: self._response.raw.read1(_CHUNK), b""))

    def gulps(self) -> Iterator[bytes]:
        """Yield all that has arrived at once. The engine sends a log as one chunk for each line,
        and taking those from urllib3 one by one costs several times what the engine spends."""
        if not self._response.raw.chunked:
            return self.chunks()
        return self._read(unchunked(iter(lambda: self.hijack()[0].read1(_CHUNK), b"")))

    def _read(self, source: Iterator[bytes]) -> Iterator[bytes]:
        with self._reading:
            try:
                while not self.closed and (data := next(source, None)):
                    yield data
            except _TRANSPORT as error:
                if not self.closed:
                    raise self._api.silent(error) from error
            finally:
                self._response.close()

    def messages(self) -> Iterator[Json]:
        """Read a stream of JSON objects, one to a line."""
        rest = b""
        for data in self.chunks():
            *lines, rest = (rest[:_LONGEST_MESSAGE] + data).split(b"\n")
            for line in lines:
                with suppress(ValueError):
                    yield json.loads(line)

    def hijack(self) -> tuple[io.BufferedReader, socket.socket]:
        """After an upgrade: the reader, which may hold output already, and its socket."""
        raw: Any = self._response.raw
        reader = raw._fp.fp
        return reader, reader.raw._sock

    def close(self) -> None:
        self.closed = True
        if self._reading.acquire(blocking=False):
            self._response.close()
            self._reading.release()
        else:
            # Closing would wait for the reader, who waits for the socket.
            with suppress(ValueError, RuntimeError, OSError):
                self._response.raw.shutdown()


class Api:
    """`options` are those of docker-py's client. Nothing is contacted until the first request."""

    def __init__(
        self,
        options: Mapping[str, Any],
        *,
        name: str = "",
        remedy: str = "",
        reachable: Callable[[], None] = lambda: None,
    ) -> None:
        self._options, self._remedy = dict(options), remedy
        # Raises, with a better reason than the transport's, if the way to the engine is cut.
        self._reachable = reachable
        self.url: str = options["base_url"]
        self.name = name or self.url
        self._known: tuple[Json, float] | None = None
        self._asked = 0.0
        self._client: docker.APIClient | None = None
        self._lock = threading.Lock()
        self._asking = threading.Lock()

    @property
    def client(self) -> docker.APIClient:
        with self._lock:
            if self._client is None:
                self._client = self._connect()
            return self._client

    def knock(self) -> None:
        self._connect().close()

    def _connect(self) -> docker.APIClient:
        self._reachable()
        try:
            client = docker.APIClient(version="auto", timeout=_HANDSHAKE, **self._options)
        except (docker.errors.DockerException, ValueError, *_TRANSPORT) as error:
            message = f"No Docker engine answers at {self.name}: {root_cause(error)}."
            raise UnavailableError(f"{message} {self._remedy}".strip()) from error
        adapter = client.adapters.get("http+docker://")
        if isinstance(adapter, UnixHTTPAdapter):
            adapter.close()
            client.trust_env = False
            client.mount("http+docker://", _OnePool(adapter.socket_path, max_pool_size=_POOL))
        return client

    def close(self) -> None:
        if self._client:
            self._client.close()

    @property
    def version(self) -> tuple[int, int]:
        major, minor = self.client.api_version.split(".")
        return int(major), int(minor)

    @property
    def info(self) -> Json:
        return self._facts[0]

    def now(self) -> float:
        return time.time() + self._facts[1]

    @property
    def _facts(self) -> tuple[Json, float]:
        # The engine runs programs to answer, so threads share one answer. They do not queue up
        # behind an engine that is silent.
        first = self._asking.acquire(timeout=_SHARING)
        try:
            # A virtual machine's clock drifts and is set right, and an engine can be upgraded.
            if self._known is None or time.monotonic() - self._asked > _FACTS_LAST:
                self._known, self._asked = self._ask(), time.monotonic()
            return self._known
        finally:
            if first:
                self._asking.release()

    def _ask(self) -> tuple[Json, float]:
        _ = self.client
        before = time.time()
        info: Json = self.get("/info")
        theirs, after = parse_time(info.get("SystemTime", "")), time.time()
        same = not theirs or before - _REAL_SKEW < theirs < after + _REAL_SKEW
        return info, 0.0 if same else theirs - (before + after) / 2

    def silent(self, error: BaseException) -> UnavailableError:
        try:
            self._reachable()
        except UnavailableError as better:
            return better
        return UnavailableError(f"the engine at {self.name} does not answer: {root_cause(error)}")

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
        with self._guarded():
            response = self._send(method, path, body, query, timeout, {}, stream=False)
            typed = "json" in response.headers.get("content-type", "")
            return response.json() if typed and response.content else None

    def stream(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, Any] | None = None,
        silence: float | None,
        headers: Mapping[str, str] | None = None,
    ) -> Body:
        """`silence` is the longest wait for the next bytes; with None, only closing ends it."""
        with self._guarded():
            response = self._send(method, path, body, query, silence, headers or {}, stream=True)
            return Body(self, response)

    def _send(
        self,
        method: str,
        path: str,
        body: Any,
        query: Mapping[str, Any] | None,
        timeout: float | None,
        headers: Mapping[str, str],
        *,
        stream: bool,
    ) -> requests.Response:
        client = self.client
        params = {
            key: json.dumps(value) if isinstance(value, dict | bool) else value
            for key, value in (query or {}).items()
        }
        payload: dict[str, Any] = {"json": body} if isinstance(body, dict) else {"data": body}
        response = client.request(
            method,
            f"{client.base_url}/v{client.api_version}{path}",
            params=params,
            headers=dict(headers),
            timeout=(READ_TIMEOUT, timeout),
            stream=stream,
            **payload,
        )
        if response.status_code >= 400:
            raise _refusal(response)
        return response

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except _TRANSPORT as error:
            raise self.silent(error) from error


def _refusal(response: requests.Response) -> Exception:
    try:
        message = str(response.json()["message"])
    except (ValueError, LookupError, TypeError):
        message = response.text.strip() or f"HTTP {response.status_code}"
    return refusal(response.status_code, message)


def refusal(status: int, message: str) -> Exception:
    # Docker Desktop's proxy answers for an engine that is starting or stopped.
    kinds = {404: GoneError, 409: ConflictError, 502: UnavailableError, 503: UnavailableError}
    return kinds.get(status, RefusedError)(message)


def parse_time(text: str) -> float:
    """Return seconds since the epoch; 0 for the engine's `never`."""
    return datetime.fromisoformat(text).timestamp() if text and text > "1" else 0.0
