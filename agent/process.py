"""Starts, messages and kills the child process that runs the handler."""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any, Callable

# The working directory is kept off sys.path until this package is loaded, because a file such as
# `queue.py` there would shadow the standard library. This text is part of a replica's digest, so
# changing it would replace every handler's container.
BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); import readyup_agent.{} as m; m.main()"
)

# A variable that identifies a handler process and its descendants, which inherit it.
_FAMILY_VARIABLE = "READYUP_FAMILY"


class Process:
    """The handler's child process, and the socket that carries JSON messages to and from it.

    `on_message` is called from another thread with each message, and finally with `["closed"]`.
    """

    def __init__(
        self, handler: str, concurrency: int, on_message: Callable[[list[Any]], None]
    ) -> None:
        self._socket, child_socket = socket.socketpair()
        child_socket.set_inheritable(True)
        program = [
            BOOTSTRAP.format("runner"),
            str(child_socket.fileno()),
            handler,
            str(concurrency),
        ]
        # A `reporting()` in the handler's module must not report the replica's status.
        variables = {k: v for k, v in os.environ.items() if k != "READYUP_STATUS_KEY"}
        self._family = variables[_FAMILY_VARIABLE] = os.urandom(8).hex()
        with child_socket:
            self._pid = os.posix_spawn(
                sys.executable, [sys.executable, "-c", *program], variables, setpgroup=0
            )
        self.started = time.monotonic()
        self.exit_code: int | None = None
        self._outbox: list[bytes] = []
        self._outbox_changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, args=(on_message,), daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, *message: object) -> None:
        """Queue a message for the process, without blocking.

        A handler that holds the GIL reads nothing, and the worker must keep renewing leases.
        """
        with self._outbox_changed:
            self._outbox.append(json.dumps(message).encode() + b"\n")
            self._outbox_changed.notify()

    def request_exit(self) -> None:
        """Ask the process to exit normally, so that its `atexit` functions run."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        """Kill the process and all its descendants."""
        # List the descendants first, since they are reparented when their parent dies. A negative
        # pid means the process group.
        for pid in (-self._pid, *_descendants(f"{_FAMILY_VARIABLE}={self._family}".encode())):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)

    def ended(self) -> bool:
        """Return whether the process has exited and all its messages have been delivered."""
        # As the container's PID 1, the worker inherits every orphan, so it reaps any child.
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self._pid:
                    self.exit_code = os.waitstatus_to_exitcode(found[1])
                    self.kill()
                    # A process that it forked may hold the socket open.
                    with suppress(OSError):
                        self._socket.shutdown(socket.SHUT_RD)
        return self.exit_code is not None and not self._reader.is_alive()

    def close(self) -> None:
        with self._outbox_changed:
            self._socket.close()
            self._outbox_changed.notify()

    def _read(self, on_message: Callable[[list[Any]], None]) -> None:
        with suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
            for line in lines:
                on_message(json.loads(line))
        on_message(["closed"])

    def _write(self) -> None:
        with suppress(OSError):
            while self._socket.fileno() >= 0:
                with self._outbox_changed:
                    self._outbox_changed.wait_for(lambda: self._outbox or self._socket.fileno() < 0)
                    data, self._outbox = b"".join(self._outbox), []
                self._socket.sendall(data)


def _descendants(variable: bytes) -> set[int]:
    """Return the processes that have this variable, and their descendants in any process group."""
    parents, found = {}, set()
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    for pid in map(int, filter(str.isdecimal, names)):
        with suppress(OSError, IndexError):
            with open(f"/proc/{pid}/stat", "rb") as stat:
                parents[pid] = int(stat.read().rpartition(b")")[2].split()[1])
            with open(f"/proc/{pid}/environ", "rb") as environment:
                if variable in environment.read().split(b"\0"):
                    found.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found
