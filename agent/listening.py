"""Reports `healthy` once the program listens on its port."""

from __future__ import annotations

import socket
import time

from .heartbeat import Heartbeat
from .stream import StatusReport

_POLL_SECONDS = 0.05


def watch_port(heartbeat: Heartbeat, port: int) -> None:
    """Poll the port for as long as the agent is starting. The supervisor enforces the timeout."""
    while heartbeat.starting:
        problem = _connect_error("127.0.0.1", port)
        if problem is None or _connect_error("::1", port) is None:
            heartbeat.report(StatusReport("healthy"))
            return
        reason = f"waiting for port {port}: tried 127.0.0.1 and ::1: {problem}"
        heartbeat.report(StatusReport("starting", reason))
        time.sleep(_POLL_SECONDS)


def _connect_error(host: str, port: int) -> str | None:
    try:
        with socket.create_connection((host, port), timeout=1) as connection:
            # The kernel may choose the same port as the source, and the socket then connects to
            # itself.
            reached_itself = connection.getsockname() == connection.getpeername()
    except OSError as error:
        return error.strerror or str(error)
    return "Connection refused" if reached_itself else None
