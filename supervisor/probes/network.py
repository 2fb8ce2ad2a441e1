"""TCP and HTTP probes. They connect from outside, so the image needs no tools for them."""

from __future__ import annotations

import http.client
import json
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from readyup.supervisor.events import Reason
from readyup.supervisor.model.replica import PortAddress
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_CONNECT_TIMEOUT = 1.0
_RESPONSE_TIMEOUT = 5.0
# The engine's port proxy accepts a connection, and closes it within this time if nothing listens in
# the container.
_PROXY_CLOSE_TIMEOUT = 0.3
MAX_BODY_BYTES = 1 << 20
_UNREACHABLE_HINT = (
    "Publish the port under `ports`, on a network that is not `internal`, or use an `exec`, `log` "
    "or `healthcheck` probe."
)
# Docker Desktop can report a published port a moment after the start.
_PUBLISH_TIMEOUT = 3.0


class NoResponseError(Exception):
    """An HTTP request got no usable response. `result` is the failed probe result."""

    def __init__(self, detail: str, hint: str = "", terminal: Reason | None = None) -> None:
        super().__init__(detail)
        self.result = Result(False, detail, terminal, hint)


@dataclass(frozen=True)
class Tcp(Probe):
    """Passes if the program listens on `port`, or on one of `others`."""

    port: int
    others: Sequence[int] = ()

    def check(self, target: Target) -> Result:
        results = []
        for port in (self.port, *self.others):
            results.append(_check_port(target, port))
            if results[-1].ok:
                return results[-1]
        return Result(False, f"{self}: nothing listens", hint=results[0].hint)

    def __str__(self) -> str:
        return "tcp " + " or ".join(map(str, (self.port, *self.others)))


def _check_port(target: Target, port: int) -> Result:
    address = target.address(port)
    if address is None:
        return _check_socket_table(target, port, otherwise=Result(False, hint=_UNREACHABLE_HINT))
    try:
        connection = address.connect(_CONNECT_TIMEOUT)
    except OSError as error:
        log.debug("cannot connect to port %d of %s: %s", port, target.replica.name, error)
        return Result(False)
    with connection:
        if not address.proxied:
            return Result(True)
        connection.settimeout(_PROXY_CLOSE_TIMEOUT)
        try:
            if connection.recv(1):
                return Result(True)
        except TimeoutError:
            # Either the server is waiting for the client to send first, or the proxy is slow.
            return (
                Result(True) if target.proven else _check_socket_table(target, port, Result(True))
            )
        except OSError as error:
            log.debug("cannot read from port %d of %s: %s", port, target.replica.name, error)
    # The connection was closed, either by the proxy or by a server that closes every connection.
    return _check_socket_table(target, port, otherwise=Result(False), pause=1.0)


def _check_socket_table(target: Target, port: int, otherwise: Result, pause: float = 0.0) -> Result:
    """Look for the port in the container's socket table, or else return `otherwise`."""
    # Reading the table may need an exec, so `pause` limits how often it is read.
    due = target.memory(_SOCKET_TABLE_KEY, dict[int, float])
    if pause and not target.proven and time.monotonic() < due.get(port, 0):
        return otherwise
    due[port] = time.monotonic() + pause
    table = target.containers.sockets(target.replica)
    if table is None:
        return otherwise
    return Result(any(s.listening and s.port == port and not s.loopback for s in table))


# The key for `Target.memory` under which all TCP probes share their next times to read the table.
_SOCKET_TABLE_KEY = Tcp(0)


class _DeadlineSocket(socket.socket):
    """A socket with one deadline for all its reads, so that a very slow response times out."""

    deadline = 0.0

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self.settimeout(left)
        return super().recv_into(buffer, nbytes, flags)


@contextmanager
def request(
    target: Target,
    port: int,
    path: str,
    *,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    body: object = None,
) -> Iterator[http.client.HTTPResponse]:
    """Send one HTTP request. Proxy variables are ignored, and redirects are not followed."""
    what = f"{method} {path} on port {port}"
    address = target.address(port)
    if address is None:
        detail = f"{what}: this machine has no route to that port"
        permanent = target.age > _PUBLISH_TIMEOUT and not target.proven
        raise NoResponseError(detail, _UNREACHABLE_HINT, "launch" if permanent else None)
    # Servers that guard against DNS rebinding accept localhost, but not a container's address.
    sent = {"host": f"localhost:{port}", "user-agent": "readyup", "connection": "close"}
    sent |= {name.lower(): value for name, value in (headers or {}).items()}
    data = None if body is None else json.dumps(body).encode()
    try:
        with closing(http.client.HTTPConnection(address.host, address.port)) as connection:
            connection.sock = _connect(address)
            encoded = {name: value.encode() for name, value in sent.items()}
            connection.request(method, quote(path, safe="%/:=&?~#+!$,;'@()*[]"), data, encoded)
            with connection.getresponse() as response:
                yield response
    except TimeoutError:
        raise NoResponseError(f"{what}: no answer in time") from None
    except ConnectionRefusedError:
        raise NoResponseError(f"{what}: connection refused") from None
    except ConnectionError:
        raise NoResponseError(f"{what}: the connection was closed without an answer") from None
    except http.client.HTTPException:
        raise NoResponseError(f"{what}: the answer is not HTTP") from None
    except OSError as error:
        raise NoResponseError(f"{what}: {error.strerror or error}") from None


def _connect(address: PortAddress) -> _DeadlineSocket:
    connection = _DeadlineSocket(fileno=address.connect(_CONNECT_TIMEOUT).detach())
    connection.settimeout(_RESPONSE_TIMEOUT)
    connection.deadline = time.monotonic() + _RESPONSE_TIMEOUT
    return connection


def parse_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def json_contains(actual: Any, wanted: Any) -> bool:
    """Return whether a JSON value contains every key and list item of `wanted`, recursively."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            key in actual and json_contains(actual[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(actual, list) and all(
            any(json_contains(a, w) for a in actual) for w in wanted
        )
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


def fetch(target: Target, port: int, path: str, headers: Mapping[str, str]) -> tuple[int, bytes]:
    with request(target, port, path, headers=headers) as response:
        return response.status, response.read(MAX_BODY_BYTES)


@dataclass(frozen=True)
class Http(Probe):
    """Passes if a GET returns 2xx, or one of `status`, with a body that contains `json`."""

    port: int
    path: str = "/"
    status: int | Sequence[int] | None = None
    json: Any = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def check(self, target: Target) -> Result:
        what = f"GET {self.path} on port {self.port}"
        wanted = [self.status] if isinstance(self.status, int) else self.status or range(200, 300)
        try:
            with request(target, self.port, self.path, headers=self.headers) as response:
                if response.status in wanted and self.json is None:
                    return Result(True)
                status_ok = response.status in wanted
                body = response.read(MAX_BODY_BYTES) if status_ok else _read_error_body(response)
        except NoResponseError as failure:
            return failure.result
        output = body.decode(errors="replace")
        if not status_ok:
            return Result(False, f"{what} answered {response.status}", output=output)
        if json_contains(parse_json(body), self.json):
            return Result(True)
        return Result(False, f"{what}: the body lacks {json.dumps(self.json)}", output=output)

    def __str__(self) -> str:
        return f"http {self.port} {self.path}"


def _read_error_body(response: http.client.HTTPResponse) -> bytes:
    try:
        return response.read(MAX_BODY_BYTES) if response.length is not None else response.read1()
    except (OSError, http.client.HTTPException) as error:
        log.debug("cannot read the body of an error response: %s", type(error).__name__)
        return b""
