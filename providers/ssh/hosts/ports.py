"""Finds the ports that programs on a host are bound to."""

from __future__ import annotations

import re

from readyup.providers.docker.network_access import parse_table
from readyup.providers.ssh.connection.shell import Shell

# The state of a UDP socket that has no peer. It corresponds to a TCP socket that listens.
_UNCONNECTED = re.compile(r"(?<=:0000 )07(?= )")
_SEPARATOR = "--- udp"
_SCRIPT = f"cd /proc/net && {{ cat tcp tcp6; echo '{_SEPARATOR}'; cat udp udp6; }} 2>/dev/null"


def bound_ports(shell: Shell, address: str) -> set[str]:
    """Return the ports, as `5432/tcp`, that a container could not publish on this address."""
    tcp, _, udp = shell.run(_SCRIPT).text.partition(_SEPARATOR)
    tables = {"tcp": tcp, "udp": _UNCONNECTED.sub("0A", udp)}
    return {
        f"{socket.port}/{protocol}"
        for protocol, table in tables.items()
        for socket in parse_table(table)
        if socket.listening and (socket.wildcard or socket.address == address)
    }
