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
from urllib.parse import quote, urljoin, urlsplit

from readyup.supervisor.events import Reason
from readyup.supervisor.model.replica import PortAddress
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.probes.ports import CONNECT_TIMEOUT, Port, Stage
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.secret_spans import CUT

log = get_logger(__name__)

_RESPONSE_TIMEOUT = 5.0
MAX_BODY_BYTES = 1 << 20
_UNREACHABLE_HINT = (
    "Publish the port under `ports`, on a network that is not `internal`, or use an `exec`, `log` "
    "or `healthcheck` probe."
)
_NOT_ACCEPTED = "the port is open, but the program has not accepted a connection"
_MAX_REDIRECTS = 3
# Docker Desktop can report a published port a moment after the start.
_PUBLISH_TIMEOUT = 3.0


class NoResponseError(Exception):
    """An HTTP request got no usable response. `result` is the failed probe result."""

    def __init__(self, detail: str, hint: str = "", terminal: Reason | None = None) -> None:
        super().__init__(detail)
        self.result = Result(False, detail, terminal, hint)


@dataclass(frozen=True)
class Tcp(Probe):
    """Passes if the program has accepted a connection on `port`, or on one of `others`."""

    port: int
    others: Sequence[int] = ()

    def check(self, target: Target) -> Result:
        return tcp_result(self, target, tcp_stage(self, target))

    def __str__(self) -> str:
        return "tcp " + " or ".join(map(str, (self.port, *self.others)))


def tcp_stage(probe: Tcp, target: Target) -> Stage:
    """Return the stage of the port that has come furthest."""
    stage, ports = Stage.UNKNOWN, _ports(probe, target)
    for port in ports:
        stage = max(stage, port.stage())
        if stage is Stage.ACCEPTING:
            # Later attempts begin with this port.
            ports.remove(port)
            ports.insert(0, port)
            break
    return stage


def tcp_result(probe: Tcp, target: Target, stage: Stage) -> Result:
    if stage is Stage.ACCEPTING:
        return Result(True)
    if stage is Stage.LISTENING:
        return Result(False, f"{probe}: {_NOT_ACCEPTED}")
    is_unreachable = stage is Stage.UNKNOWN and target.address(probe.port) is None
    hint = _UNREACHABLE_HINT if is_unreachable else ""
    return Result(False, f"{probe}: nothing is listening", hint=hint)


def _ports(probe: Tcp, target: Target) -> list[Port]:
    return target.memory(probe, lambda: [Port(target, it) for it in (probe.port, *probe.others)])


@dataclass(frozen=True)
class Listens(Tcp):
    """Passes if one of the ports listens, whether or not the program accepts connections."""

    def check(self, target: Target) -> Result:
        listens = any(it.listening_stage() is Stage.LISTENING for it in _ports(self, target))
        return Result(True) if listens else tcp_result(self, target, Stage.CLOSED)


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
        raise NoResponseError(f"{what}: the request timed out") from None
    except ConnectionRefusedError:
        raise NoResponseError(f"{what}: connection refused") from None
    except ConnectionError:
        raise NoResponseError(f"{what}: the connection was closed without a response") from None
    except http.client.HTTPException:
        raise NoResponseError(f"{what}: the response is not HTTP") from None
    except OSError as error:
        raise NoResponseError(f"{what}: {error.strerror or error}") from None


@contextmanager
def request_following_redirects(
    target: Target,
    port: int,
    path: str,
    *,
    method: str = "GET",
    headers: Mapping[str, str],
    body: object = None,
) -> Iterator[tuple[http.client.HTTPResponse, str]]:
    """Like `request`, but follow redirects within the origin. Yield the response and its path."""
    host = {name.lower(): it for name, it in headers.items()}.get("host", f"localhost:{port}")
    # The other redirects turn a POST into a GET.
    followed = (301, 302, 303, 307, 308) if method == "GET" else (307, 308)
    for left in reversed(range(_MAX_REDIRECTS + 1)):
        with request(target, port, path, method=method, headers=headers, body=body) as response:
            location = response.getheader("location") if response.status in followed else None
            if not (left and location and (moved := _path_in_origin(host, path, location))):
                yield response, path
                return
        path = moved


def _path_in_origin(host: str, path: str, location: str) -> str | None:
    """Return the path that a redirect leads to, unless it has another scheme, host or port."""
    try:
        here = urlsplit(f"http://{host}{path}")
        there = urlsplit(urljoin(here.geturl(), location))
        if (there.scheme, there.hostname, there.port or 80) != (
            "http",
            here.hostname,
            here.port or 80,
        ):
            return None
    except ValueError:
        return None
    return (there.path or "/") + (f"?{there.query}" if there.query else "")


def status_hint(status: int, headers: Mapping[str, str]) -> str:
    """Return advice for a status that says that the probe asks in the wrong way."""
    if status in (401, 403):
        if headers:
            return "The server rejected the probe. Check the credentials in its `headers`."
        return (
            "The server rejected the probe. If it needs credentials, add `headers` to the probe, "
            'such as {Authorization: "Bearer ${TOKEN}"}.'
        )
    if status in (301, 302, 303, 307, 308):
        return (
            "The probe does not follow this redirect. Set its `path` to one that does not redirect."
        )
    return ""


def _connect(address: PortAddress) -> _DeadlineSocket:
    connection = _DeadlineSocket(fileno=address.connect(CONNECT_TIMEOUT).detach())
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


def as_output(body: bytes) -> str:
    """Return a body as the output of a failed probe."""
    text = body.decode(errors="replace")
    return text + CUT if len(body) >= MAX_BODY_BYTES else text


def read_body(response: http.client.HTTPResponse, *, is_error: bool) -> bytes:
    """Read a body up to its limit. That of an error is kept even if it never ends."""
    data = bytearray()
    try:
        while chunk := response.read1(MAX_BODY_BYTES - len(data)):
            data += chunk
    except (OSError, http.client.HTTPException) as error:
        if not is_error:
            raise
        log.debug("cannot read all of an error response: %s", type(error).__name__)
    return bytes(data)


def fetch(target: Target, port: int, path: str, headers: Mapping[str, str]) -> tuple[int, bytes]:
    with request_following_redirects(target, port, path, headers=headers) as (response, _):
        return response.status, read_body(response, is_error=response.status != 200)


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
                body = read_body(response, is_error=not status_ok)
        except NoResponseError as failure:
            return failure.result
        if not status_ok:
            hint = status_hint(response.status, self.headers)
            detail = f"{what} answered {response.status}"
            return Result(False, detail, hint=hint, output=as_output(body))
        if json_contains(parse_json(body), self.json):
            return Result(True)
        detail = f"{what}: the body does not contain {json.dumps(self.json)}"
        return Result(False, detail, output=as_output(body))

    def __str__(self) -> str:
        return f"http {self.port} {self.path}"
