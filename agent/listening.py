"""Reports `healthy` once the program has accepted a connection on its port."""

from __future__ import annotations

import socket
import time
from contextlib import suppress

from .heartbeat import Heartbeat
from .stream import StatusReport

_POLL_SECONDS = 0.05
_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_REFUSED = "Connection refused"


def watch_port(heartbeat: Heartbeat, port: int) -> None:
    """Poll the port for as long as the agent is starting. The supervisor enforces the timeout."""
    while heartbeat.starting:
        problem = _problem(heartbeat, "127.0.0.1", port)
        if problem is None or _problem(heartbeat, "::1", port) is None:
            heartbeat.report(StatusReport("healthy"))
            return
        if heartbeat.starting:
            reason = f"waiting for port {port}: tried 127.0.0.1 and ::1: {problem}"
            heartbeat.report(StatusReport("starting", reason))
        time.sleep(_POLL_SECONDS)


def _problem(heartbeat: Heartbeat, host: str, port: int) -> str | None:
    """Connect, and wait until the program accepts. A prefork server listens long before that."""
    try:
        with socket.create_connection((host, port), timeout=1) as connection:
            # The kernel may choose the same port as the source, and the socket then connects to
            # itself.
            if connection.getsockname() == connection.getpeername():
                return _REFUSED
            connection.shutdown(socket.SHUT_WR)
            connection.settimeout(_POLL_SECONDS)
            while heartbeat.starting:
                if _is_accepted(connection, port):
                    return None
                reason = f"port {port} is open, but the program has not accepted a connection"
                heartbeat.report(StatusReport("starting", reason))
    except OSError as error:
        return error.strerror or str(error)
    return _REFUSED


def _is_accepted(connection: socket.socket, port: int) -> bool:
    with suppress(socket.timeout):
        connection.recv(1)
        return True
    # The server's end of a connection has no inode until it is accepted.
    ends = f":{port:04X}", f":{connection.getsockname()[1]:04X}"
    rows: list[list[str]] = []
    for path in _TABLES:
        with suppress(OSError), open(path, encoding="ascii") as table:
            rows += [line.split() for line in table]
    own = (it for it in rows if len(it) > 9 and (it[1][-5:], it[2][-5:]) == ends)
    return not rows or any(it[9] != "0" for it in own)
