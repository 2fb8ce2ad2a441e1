"""The interface for connecting to an engine's containers, and a parser for their TCP tables."""

from __future__ import annotations

import ipaddress
import sys
from typing import NamedTuple, Protocol

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.replica import PortAddress, Replica, Socket
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_ESTABLISHED, _SYN_RECV, _CLOSE_WAIT, _LISTEN = "01", "03", "08", "0A"
_TABLES = ["/proc/net/tcp", "/proc/net/tcp6"]
_READ_COMMANDS = [
    ["cat", *_TABLES],
    ["python3", "-c", f"for t in {_TABLES}: print(open(t).read())"],
]
_TABLE_TIMEOUT = 3.0


class NetworkAccess(Protocol):
    """How the operator's machine connects to an engine's containers.

    This depends on where the engine runs: on this machine, in a virtual machine, or behind SSH.
    """

    @property
    def host(self) -> str:
        """The name of the engine's machine, as shown in reports."""

    @property
    def publish_address(self) -> str | None:
        """The private address to publish probed ports on, if there is no route to containers."""

    def routed(self, network: str) -> bool:
        """Return whether readyup can connect to addresses on a network, given by id or name."""

    def direct(self, host: str, port: int) -> PortAddress | None:
        """Return how to connect to an address as the engine's machine sees it, if possible."""

    def published(self, host: str) -> str:
        """Return the address that users connect to for a port that is published on `host`."""

    def tcp_table(self, replica: Replica) -> str | None:
        """Return the container's /proc/net/tcp and tcp6, if they can be read without an exec."""


def sockets_by_exec(containers: Containers, replica: Replica) -> list[Socket] | None:
    """Return a container's sockets by running a command in it, or None if no command works."""
    for command in _READ_COMMANDS:
        try:
            done = containers.exec(replica, command, timeout=_TABLE_TIMEOUT)
        except RefusedError as error:
            log.debug("cannot read the TCP table of %s: %s", replica.name, error)
            return None
        if "local_address" in done.stdout:
            return parse_table(done.stdout)
    return None


class _Row(NamedTuple):
    """A line of /proc/net/tcp."""

    address: str
    port: int
    state: str
    # For a socket that listens, the number of connections that wait to be accepted.
    receive_queue: int
    # A connection has 0 until it is accepted.
    inode: int


def parse_table(text: str) -> list[Socket]:
    """Return the listening and the connected sockets of a /proc/net/tcp listing."""
    rows = list(filter(None, map(_parse_row, text.splitlines())))
    listeners = {it.inode for it in rows if it.state == _LISTEN}
    connections = [it for it in rows if it.state in (_ESTABLISHED, _SYN_RECV, _CLOSE_WAIT)]
    waiting = {it.port for it in connections if not it.inode}
    accepted = {it.port for it in connections if it.inode and it.inode not in listeners}
    sockets = []
    for it in rows:
        if it.state == _LISTEN:
            is_waiting = it.receive_queue > 0 or it.port in waiting
            sockets.append(
                Socket(it.address, it.port, True, it.inode, is_waiting, it.port in accepted)
            )
        elif it.state == _ESTABLISHED:
            sockets.append(Socket(it.address, it.port, False, it.inode))
    return sockets


def _parse_row(line: str) -> _Row | None:
    fields = line.split()
    try:
        packed, port = fields[1].split(":")
        queue, inode = (fields[4].partition(":")[2], fields[9]) if fields[9:] else ("0", "0")
        return _Row(_parse_address(packed), int(port, 16), fields[3], int(queue, 16), int(inode))
    except (ValueError, IndexError):
        return None


def _parse_address(packed: str) -> str:
    # The kernel prints each 32-bit word in the machine's byte order.
    words = (int(packed[at : at + 8], 16) for at in range(0, len(packed), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return str(getattr(address, "ipv4_mapped", None) or address)
