"""Checks that a proxied replica understands what its proxy is going to send."""

from __future__ import annotations

import socket
from contextlib import closing
from dataclasses import dataclass

from readyup.supervisor.model.proxies import listeners_in, uses_proxy_protocol
from readyup.supervisor.model.spec import Service
from readyup.supervisor.probes.base import Probe, Result, Target
from readyup.supervisor.probes.ports import CONNECT_TIMEOUT

_RESPONSE_TIMEOUT = 5.0
# A header of the PROXY protocol, version 2, for a connection that the proxy makes for itself.
_PROXY_HEADER = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"
# The preface of HTTP/2, with an empty SETTINGS frame. A server's first frame is of that type too.
_SETTINGS = b"\4"
_H2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0" + _SETTINGS + b"\0\0\0\0\0"
_REQUEST = b"OPTIONS / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
# Enough for a status line's code, and for a frame's type.
_ANSWER_BYTES = 12


@dataclass(frozen=True)
class Speaks(Probe):
    """Passes once the port has answered in its protocol, whatever the answer says."""

    port: int
    is_h2: bool
    has_proxy_header: bool

    def check(self, target: Target) -> Result:
        answered = target.memory(self, set[bool])
        if target.proven or answered or (address := target.address(self.port)) is None:
            return Result(True)
        try:
            with closing(address.connect(CONNECT_TIMEOUT)) as connection:
                answer = self._exchange(connection)
        except OSError:
            answer = b""
        detail = f"port {self.port} does not speak {self._name}"
        if not answer:
            return Result(False, f"{detail}, or is still starting")
        if not self._is_understood(answer):
            return Result(False, detail, "unhealthy", self._hint)
        answered.add(True)
        return Result(True)

    def _exchange(self, connection: socket.socket) -> bytes:
        header = _PROXY_HEADER if self.has_proxy_header else b""
        connection.settimeout(_RESPONSE_TIMEOUT)
        connection.sendall(header + (_H2_PREFACE if self.is_h2 else _REQUEST))
        answer = b""
        while len(answer) < _ANSWER_BYTES and (data := connection.recv(_ANSWER_BYTES)):
            answer += data
        return answer

    def _is_understood(self, answer: bytes) -> bool:
        if self.is_h2:
            return answer[3:4] == _SETTINGS
        return answer.startswith(b"HTTP/1.") and not (self.has_proxy_header and b" 400" in answer)

    @property
    def _name(self) -> str:
        protocol = "HTTP/2 without TLS" if self.is_h2 else "HTTP"
        return f"{protocol} after a PROXY header" if self.has_proxy_header else protocol

    @property
    def _hint(self) -> str:
        keys = "`protocol` and `proxy_protocol`" if self.has_proxy_header else "`protocol`"
        return f"The proxy would use that protocol to reach it. Check {keys} under x-readyup.proxy."

    def __str__(self) -> str:
        return f"{'h2' if self.is_h2 else 'http'} on {self.port}"


def protocol_probes(service: Service) -> list[Probe]:
    """Return a probe of a proxied service's first port, unless its own probes show the same."""
    labels = service.config.get("labels", {})
    port, protocol = next(iter(listeners_in(labels).items()), (0, "tcp"))
    has_header = uses_proxy_protocol(labels)
    is_shown = protocol == "http" and not has_header and port in service.http_probe_ports
    return [] if protocol == "tcp" or is_shown else [Speaks(port, protocol == "h2", has_header)]
