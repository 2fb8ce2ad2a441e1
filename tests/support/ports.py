"""Reserves free loopback ports for tests that run in parallel."""

import fcntl
import functools
import os
import random
import socket
import tempfile

# These are below the ports that the kernel and the engine assign, and below Kubernetes node ports.
_UNTRIED = random.SystemRandom().sample(range(20000, 30000), 10000)


@functools.cache
def _reservations():
    path = os.path.join(tempfile.gettempdir(), f"readyup-test-ports-{os.getuid()}")
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def free_port():
    """Return an unused port that no other test, in any process, gets while this process lives."""
    while _UNTRIED:
        port = _UNTRIED.pop()
        try:
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise RuntimeError("No free port is left")


def is_listening(port):
    try:
        socket.create_connection(("127.0.0.1", port), timeout=2).close()
    except OSError:
        return False
    return True
