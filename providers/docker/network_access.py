"""How the operator's machine reaches into an engine's containers."""

from __future__ import annotations

import ipaddress
import sys
from typing import Protocol

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.replica import Address, Replica, Socket

_LISTEN, _ESTABLISHED = "0A", "01"
_TABLES = ["/proc/net/tcp", "/proc/net/tcp6"]
_READERS = [["cat", *_TABLES], ["python3", "-c", f"for t in {_TABLES}: print(open(t).read())"]]
_TABLE_TIMEOUT = 3.0


class Reach(Protocol):
    """Differs with where the engine runs: here, in a virtual machine, or behind SSH."""

    @property
    def host(self) -> str:
        """The engine's machine, as reports name it."""

    @property
    def doorway(self) -> str | None:
        """The private address to publish probed ports on, when there is no route to them."""

    def routed(self, network: str) -> bool:
        """Whether the addresses on this network, given by id or name, can be connected to."""

    def direct(self, host: str, port: int) -> Address | None:
        """The way to an address as the engine's machine sees it."""

    def published(self, host: str) -> str:
        """The address that users connect to for a port that is published on `host`."""

    def table(self, replica: Replica) -> str | None:
        """The container's /proc/net/tcp and tcp6, if they can be had without an exec."""


def table_by_exec(containers: Containers, replica: Replica) -> list[Socket] | None:
    for reader in _READERS:
        try:
            done = containers.exec(replica, reader, timeout=_TABLE_TIMEOUT)
        except RefusedError:
            return None
        if "local_address" in done.stdout:
            return parse_table(done.stdout)
    return None


def parse_table(text: str) -> list[Socket]:
    """Return the listening and the connected sockets of a /proc/net/tcp listing."""
    sockets = []
    for row in map(str.split, text.splitlines()):
        if len(row) > 3 and row[3] in (_LISTEN, _ESTABLISHED):
            try:
                packed, port = row[1].split(":")
                sockets.append(Socket(_address(packed), int(port, 16), row[3] == _LISTEN))
            except ValueError:
                continue
    return sockets


def _address(packed: str) -> str:
    # The kernel prints each 32-bit word in the machine's byte order.
    words = (int(packed[at : at + 8], 16) for at in range(0, len(packed), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return str(getattr(address, "ipv4_mapped", None) or address)
