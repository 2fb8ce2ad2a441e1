"""Decides which daemon heals. One that is installed goes before one that is run by hand."""

from __future__ import annotations

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.daemon.stats import DaemonStats
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.state import lock
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring

# Each look at a lock costs every host a login shell.
_CHECK_INTERVAL = 2.0


class Leadership:
    """Implements `Lock` with the daemons' lock.

    A daemon that is run by hand gives it up to installed ones. One such daemon then still repairs
    the machines, because an installed one has no credentials for that.
    """

    def __init__(self, backend: Backend, context: Context, stats: DaemonStats) -> None:
        storage = context.ledger.storage
        self._context, self._stats = context, stats
        self._lock, self._repair = storage.lock(lock.DAEMON), storage.lock(lock.REPAIR)
        self._is_installed = backend.only_host is not None or backend.is_installed_daemon
        may_yield = not (self._is_installed or backend.is_self_healing)
        self._installed = storage.lock(lock.INSTALLED) if may_yield else None
        self._next_check = 0.0

    def take(self, holder: str) -> bool:
        if self._is_installed:
            return self._lock.take(lock.holder_description(lock.INSTALLED_DAEMON))
        # The first look is not delayed, so that the daemon says at once why it stands by.
        self._context.cancel.wait(max(self._next_check - clock.monotonic(), 0))
        if self._installed and self._installed.holder() is not None:
            self._next_check = clock.monotonic() + _CHECK_INTERVAL
            self._lead_repairs(holder)
            return False
        self.stop_repairs()
        return self._lock.take(
            holder.removesuffix(")") + f"{lock.WITH_SCHEDULES}{lock.WITH_STOPS})"
        )

    def _lead_repairs(self, holder: str) -> None:
        if not self._stats.leads_repairs:
            self._stats.leads_repairs = self._repair.take(holder)
            return
        try:
            self._repair.check()
        except LedgerError as error:
            self.stop_repairs()
            self._context.warn(f"No longer repairing the hosts: {error}")

    def stop_repairs(self) -> None:
        if self._stats.leads_repairs:
            self._stats.leads_repairs = False
            self._repair.release()

    def release(self) -> None:
        self._next_check = 0.0
        self._lock.release()

    def holder(self) -> str | None:
        return self._lock.holder()

    def check(self) -> None:
        self._lock.check()
        if self._installed is None or clock.monotonic() < self._next_check:
            return
        self._next_check, holder = clock.monotonic() + _CHECK_INTERVAL, None
        with ignoring(UnavailableError):
            holder = self._installed.holder()
        if holder is not None:
            raise LedgerError("An installed daemon is taking over.")
