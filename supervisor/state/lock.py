"""The project's lock, which lets only one command or the daemon change a project at a time."""

from __future__ import annotations

import getpass
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from readyup.supervisor.errors import NOTHING_TOUCHED, Interrupted, LockedError
from readyup.supervisor.events import Emit, Note, timestamp
from readyup.supervisor.state.storage import Lock, StateStorage
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line

log = get_logger(__name__)

LOCK = "lock"
# Held by a command that is waiting for the project's lock. The daemon starts no new work meanwhile.
WAITING_LOCK = "queue.lock"
# Held by the daemon that is the leader.
DAEMON = "daemon.lock"
# Held by an installed daemon for as long as it runs. One that is run by hand then stands by.
INSTALLED = "installed.lock"
# Held by the daemon that repairs the machines while installed ones heal.
REPAIR = "repair.lock"
# The command in an installed daemon's description.
INSTALLED_DAEMON = "daemon --install"
# In the description of a daemon that is run by hand. Those of earlier releases lack it.
WITH_SCHEDULES = ", with schedules"
# Likewise, for one that leaves stopped services alone.
WITH_STOPS = ", with stops"
# The command that holds the lock only for one request, and has no --lock-wait.
COPY = "cp"

_POLL_INTERVAL = 0.02
# The daemon's changes may include a slow stop. A daemon that holds the lock for longer is stuck.
_DAEMON_TIMEOUT = 600.0
# A process writes its description just after it takes the lock. This is how long that may take.
_DESCRIPTION_TIMEOUT = 0.5
# How long to keep trying a lock that appears to be free but cannot be taken.
_FREE_LOCK_TIMEOUT = 30.0
_COMMAND_ADVICE = (
    "The lock is released when that process exits. To wait for it, pass --lock-wait, as in "
    "--lock-wait 5m."
)
_COPY_ADVICE = "Try again when that process has finished."
_DAEMON_ADVICE = (
    "A daemon holds the lock only while it makes a change. If the daemon is suspended, resume or "
    "stop it; otherwise pass a longer --lock-wait."
)


def user_at_host() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError) as error:
        log.debug("using the user id, because the user has no name: %s", error)
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def holder_description(command: str) -> str:
    """Return the description of this process that is stored in a lock which it holds."""
    return f"readyup {command} (pid {os.getpid()}, {user_at_host()}, since {timestamp()})"


def is_daemon(holder: str | None) -> bool:
    """Whether a lock holder's description is a daemon's. All releases use the same format."""
    return (holder or "").split()[1:2] == ["daemon"]


def _is_copy(holder: str | None) -> bool:
    return (holder or "").split()[1:2] == [COPY]


def is_installed(holder: str | None) -> bool:
    return (holder or "").split()[1:3] == INSTALLED_DAEMON.split()


def is_earlier_daemon(holder: str | None) -> bool:
    """Whether the holder is a daemon that runs no schedule and yields to no installed one."""
    return is_daemon(holder) and not (is_installed(holder) or WITH_SCHEDULES in (holder or ""))


@contextmanager
def locked(
    storage: StateStorage,
    project: str,
    command: str,
    wait: float,
    emit: Emit,
    cancel: threading.Event,
) -> Iterator[Lock]:
    """Hold the project's lock during the block.

    If another process holds it, wait up to `wait` seconds. If `wait` is 0, a daemon or a copy is
    still waited for.
    """
    lock, waiting_lock = storage.lock(LOCK), storage.lock(WAITING_LOCK)
    started = holder_seen_at = clock.monotonic()
    has_waiting_lock = has_notified = False
    try:
        while not lock.take(holder_description(command)):
            if not has_waiting_lock and waiting_lock.take(holder_description(command)):
                has_waiting_lock = True
                log.debug("took %s of %s", WAITING_LOCK, project)
            holder, waited = lock.holder(), clock.monotonic() - started
            # The lock is briefly free, or has no description, when it passes to another process.
            holder_seen_at = clock.monotonic() if holder else holder_seen_at
            is_in_handover = not holder and (
                clock.monotonic() - holder_seen_at
                < (_FREE_LOCK_TIMEOUT if holder is None else _DESCRIPTION_TIMEOUT)
            )
            who = one_line(holder or "") or "another readyup"
            is_brief = is_daemon(holder) or _is_copy(holder)
            limit = _DAEMON_TIMEOUT if is_brief and not wait else wait
            if not is_in_handover and waited > limit:
                advice = _DAEMON_ADVICE if is_daemon(holder) else _COMMAND_ADVICE
                advice = _COPY_ADVICE if command == COPY else advice
                raise LockedError(f"{project} is locked by {who}. {NOTHING_TOUCHED} {advice}")
            if not (has_notified or is_in_handover) and waited > _DESCRIPTION_TIMEOUT:
                emit(Note(f"Waiting for the lock, which is held by {who}."))
                has_notified = True
            if cancel.wait(_POLL_INTERVAL):
                raise Interrupted(f"Interrupted while waiting for the lock. {NOTHING_TOUCHED}")
    finally:
        waiting_lock.release()
        if has_waiting_lock:
            log.debug("released %s of %s", WAITING_LOCK, project)
    try:
        log.debug("took %s of %s", LOCK, project)
        yield lock
    finally:
        lock.release()
        log.debug("released %s of %s", LOCK, project)
