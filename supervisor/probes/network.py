"""Probes that reach a container over TCP, from outside its image."""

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
from readyup.supervisor.model.replica import Address
from readyup.supervisor.probes.base import Probe, Result, Target

_CONNECT_TIMEOUT = 1.0
_ANSWER_TIMEOUT = 5.0
# The engine's port proxy accepts, then hangs up within this time if nothing listens behind it.
_PROXY_PATIENCE = 0.3
LARGEST_BODY = 1 << 20
_UNREACHABLE_HINT = (
    "Publish the port under `ports`, on a network that is not `internal`, or use an `exec`, `log` "
    "or `healthcheck` probe."
)
# Docker Desktop can report a published port a moment after the start.
_PUBLISHING = 3.0


class NoAnswer(Exception):
    """A request got no usable answer. `result` is the try's outcome."""

    def __init__(self, detail: str, hint: str = "", terminal: Reason | None = None) -> None:
        super().__init__(detail)
        self.result = Result(False, detail, terminal, hint)


@dataclass(frozen=True)
class Tcp(Probe):
    """The program listens on `port`, or on one of `others`."""

    port: int
    others: Sequence[int] = ()

    def check(self, target: Target) -> Result:
        results = []
        for port in (self.port, *self.others):
            results.append(_listens(target, port))
            if results[-1].ok:
                return results[-1]
        return Result(False, f"{self}: nothing listens", hint=results[0].hint)

    def __str__(self) -> str:
        return "tcp " + " or ".join(map(str, (self.port, *self.others)))


def _listens(target: Target, port: int) -> Result:
    address = target.address(port)
    if address is None:
        return _in_table(target, port, otherwise=Result(False, hint=_UNREACHABLE_HINT))
    try:
        connection = address.connect(_CONNECT_TIMEOUT)
    except OSError:
        return Result(False)
    with connection:
        if not address.proxied:
            return Result(True)
        connection.settimeout(_PROXY_PATIENCE)
        try:
            if connection.recv(1):
                return Result(True)
        except TimeoutError:
            # Silence is a server that waits for its client, or a proxy that is slow today.
            return Result(True) if target.proven else _in_table(target, port, Result(True))
        except OSError:
            pass
    # A hang-up is the proxy's, or that of a server that hangs up on everyone.
    return _in_table(target, port, otherwise=Result(False), pause=1.0)


def _in_table(target: Target, port: int, otherwise: Result, pause: float = 0.0) -> Result:
    # Reading the table may cost an exec, so a hang-up is not looked into on every try.
    due = target.memory(_TABLE, dict[int, float])
    if not target.proven and time.monotonic() < due.get(port, 0) * bool(pause):
        return otherwise
    due[port] = time.monotonic() + pause
    table = target.containers.sockets(target.replica)
    if table is None:
        return otherwise
    return Result(any(s.listening and s.port == port and not s.loopback for s in table))


_TABLE = Tcp(0)


class _Bounded(socket.socket):
    """A socket with one deadline for all its reads, so that a dripping answer ends too."""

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
    """Send one request, past any proxy of the environment, and follow no redirect."""
    what = f"{method} {path} on port {port}"
    address = target.address(port)
    if address is None:
        detail = f"{what}: this machine has no route to that port"
        hopeless = target.age > _PUBLISHING and not target.proven
        raise NoAnswer(detail, _UNREACHABLE_HINT, "launch" if hopeless else None)
    # Servers that guard against DNS rebinding accept localhost, and no container's address.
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
        raise NoAnswer(f"{what}: no answer in time") from None
    except ConnectionRefusedError:
        raise NoAnswer(f"{what}: connection refused") from None
    except ConnectionError:
        raise NoAnswer(f"{what}: the connection was closed without an answer") from None
    except http.client.HTTPException:
        raise NoAnswer(f"{what}: the answer is not HTTP") from None
    except OSError as error:
        raise NoAnswer(f"{what}: {error.strerror or error}") from None


def _connect(address: Address) -> _Bounded:
    bounded = _Bounded(fileno=address.connect(_CONNECT_TIMEOUT).detach())
    bounded.settimeout(_ANSWER_TIMEOUT)
    bounded.deadline = time.monotonic() + _ANSWER_TIMEOUT
    return bounded


def parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def holds(actual: Any, wanted: Any) -> bool:
    """Whether a JSON value contains `wanted`: its keys, and an item for each of its items."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            key in actual and holds(actual[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return isinstance(actual, list) and all(any(holds(a, w) for a in actual) for w in wanted)
    return bool(actual == wanted) and isinstance(actual, bool) == isinstance(wanted, bool)


def fetch(target: Target, port: int, path: str, headers: Mapping[str, str]) -> tuple[int, bytes]:
    with request(target, port, path, headers=headers) as response:
        return response.status, response.read(LARGEST_BODY)


@dataclass(frozen=True)
class Http(Probe):
    """A GET answers 2xx, or one of `status`, with a body that holds `json`."""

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
                whole = response.status in wanted
                body = response.read(LARGEST_BODY) if whole else _start_of(response)
        except NoAnswer as failure:
            return failure.result
        output = body.decode(errors="replace")
        if not whole:
            return Result(False, f"{what} answered {response.status}", output=output)
        if holds(parsed(body), self.json):
            return Result(True)
        return Result(False, f"{what}: the body lacks {json.dumps(self.json)}", output=output)

    def __str__(self) -> str:
        return f"http {self.port} {self.path}"


def _start_of(response: http.client.HTTPResponse) -> bytes:
    try:
        return response.read(LARGEST_BODY) if response.length is not None else response.read1()
    except (OSError, http.client.HTTPException):
        return b""
