"""What only an installed daemon does: it takes over from the last one, and waits for operators."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import ConfigError, Interrupted, UnavailableError
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.state import lock
from readyup.supervisor.state.storage import Lock
from readyup.supervisor.util import clock
from readyup.supervisor.util.workers import Workers

_POLL_INTERVAL = 0.1
_WATCH_INTERVAL = 5.0
_ENGINE_TIMEOUT = 30.0
# A command that has lost its link continues if it can take the lock again within ten seconds.
_RECONNECT_TIME = 15.0


def check_installation(context: Context) -> None:
    """Raise if a daemon could not work here. The installing command holds the project's lock."""
    if context.ledger.storage.lock(lock.LOCK).holder() is None:
        raise ConfigError(
            "The daemon's container cannot see the project's lock, because this engine's file "
            "sharing does not support file locks. Run `readyup daemon` outside a container "
            "instead; `readyup daemon --print-unit` prints a systemd unit for it."
        )
    context.containers.find({PROJECT_LABEL: context.project})
    context.ledger.current(context.ledger.load())


@contextmanager
def as_installed(context: Context) -> Iterator[None]:
    """Run the block once the host's previous daemon has ended, and so has freed its port."""
    installed, workers = context.ledger.storage.lock(lock.INSTALLED), Workers("daemon")
    while not installed.take(lock.holder_description(lock.INSTALLED_DAEMON)):
        if context.cancel.wait(_POLL_INTERVAL):
            raise Interrupted()
    try:
        workers.spawn("mounts", _watch_mounts, context, installed)
        yield
    finally:
        installed.release()


def _watch_mounts(context: Context, installed: Lock) -> None:
    """Fail if the folder or the socket may have been replaced. A restart mounts the new one."""
    answered_at = clock.monotonic()
    while not context.cancel.wait(_WATCH_INTERVAL):
        installed.check()
        try:
            context.containers.find({PROJECT_LABEL: ""})
            answered_at = clock.monotonic()
        except UnavailableError:
            if clock.monotonic() - answered_at > _ENGINE_TIMEOUT:
                raise


class IntentWatch:
    """Tells the daemon's loop what it may do about an intent in the ledger."""

    def __init__(self, backend: Backend, context: Context) -> None:
        self._host, self._containers = backend.only_host, context.containers
        self._lock = context.ledger.storage.lock(lock.LOCK)
        # The ledger's counter, and since when no command has held the lock.
        self._free: tuple[int, float] | None = None
        # Whether the daemon may complete the intent, if it can take the lock.
        self.may_recover = True
        # Whether the intent's command is gone, and only another command can complete it.
        self.awaits_command = False

    def update(self, state: LedgerState) -> bool:
        """Look at the lock again, and return whether `awaits_command` has changed."""
        if self._host in (None, "local"):
            return False
        holder, now = self._lock.holder() if state.intent else "", clock.monotonic()
        if holder is not None and not lock.is_daemon(holder):
            self._free = None
        elif self._free is None or self._free[0] != state.counter:
            self._free = state.counter, now
        is_abandoned = self._free is not None and now - self._free[1] > _RECONNECT_TIME
        # Each host has a copy of the ledger, and the copies must not differ.
        has_other_hosts = is_abandoned and bool(self._containers.unreachable_hosts())
        before = self.awaits_command
        self.may_recover, self.awaits_command = (
            is_abandoned and not has_other_hosts,
            has_other_hosts,
        )
        return self.awaits_command != before
