"""The project's lock: one command, or one batch of the daemon's, at a time."""

from __future__ import annotations

import getpass
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from readyup.supervisor.errors import Interrupted, LockedError
from readyup.supervisor.events import Emit, Note, timestamp
from readyup.supervisor.state.storage import Latch, Shelf
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import one_line

LOCK = "lock"
# Held by a command that waits for the lock. The daemon begins nothing new meanwhile.
QUEUE = "queue.lock"
# Held by the daemon that is on duty.
DAEMON = "daemon.lock"

_POLL = 0.02
# A batch may hold a slow stop. A daemon that takes longer than this is stuck.
_LONGEST_BATCH = 600.0
# A holder signs just after it takes the lock.
_UNSIGNED = 0.5
# How long to try for a lock that looks free, and yet cannot be taken.
_FREE = 30.0


def operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def signature(command: str) -> str:
    return f"readyup {command} (pid {os.getpid()}, {operator()}, since {timestamp()})"


@contextmanager
def locked(
    shelf: Shelf, project: str, command: str, wait: float, emit: Emit, cancel: threading.Event
) -> Iterator[Latch]:
    """Hold the lock. Another command is waited for up to `wait` seconds, the daemon always."""
    latch, queue = shelf.latch(LOCK), shelf.latch(QUEUE)
    began = signed = clock.monotonic()
    queued = told = False
    try:
        while not latch.take(signature(command)):
            queued = queued or queue.take(signature(command))
            holder, waited = latch.holder(), clock.monotonic() - began
            # A lock is free or unsigned for a moment whenever it changes hands.
            signed = clock.monotonic() if holder else signed
            if holder is None and clock.monotonic() - signed < _FREE:
                continue
            if not holder and clock.monotonic() - signed < _UNSIGNED:
                clock.sleep(_POLL)
                continue
            holder = holder or ""
            batch = holder.startswith("readyup daemon ")
            who = one_line(holder) or "another readyup"
            if waited > max(wait, _LONGEST_BATCH if batch else 0):
                raise LockedError(
                    f"{project} is locked by {who}. Nothing was touched. The lock ends with that "
                    "process; to wait for it, pass --lock-wait, as in --lock-wait 5m."
                )
            if not told and waited > _UNSIGNED:
                emit(Note(f"Waiting for the lock, which is held by {who}."))
                told = True
            if cancel.wait(_POLL):
                raise Interrupted("Interrupted while waiting for the lock. Nothing was touched.")
    finally:
        queue.release()
    try:
        yield latch
    finally:
        latch.release()
