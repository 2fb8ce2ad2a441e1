"""A project's lock across its hosts."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.providers.ssh.hosts.locks import HostLock
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.state.lock import LOCK
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

# Each attempt costs the host a login shell, and a caller that waits for the lock retries at once.
_RETRY_DELAY = 0.2


class MultiHostLock:
    """A lock that is held on every reachable host, so two holders never change the same host."""

    def __init__(self, host_set: HostSet, name: str) -> None:
        self._host_set, self._name = host_set, name
        # Keyed by the destination's name, because a host's name can change when it is first
        # reached.
        self._host_locks: dict[str, HostLock] = {}
        self._holder: str | None = None
        self._token = ""
        self._renew_lock = clock.lock()

    def take(self, holder: str) -> bool:
        self._holder, self._token = holder, secrets.token_hex(8)
        try:
            # Hosts are locked one at a time in a fixed order, so that if two commands race, one of
            # them gets every lock.
            taken = all(map(self._acquire_if_reachable, self._hosts()))
        except BaseException:
            self.release()
            raise
        if not taken:
            self.release()
            clock.sleep(_RETRY_DELAY)
        elif self._name == LOCK:
            self._host_set.fence = self.require
        return taken

    def release(self) -> None:
        host_locks, self._host_locks, self._holder = self._host_locks, {}, None
        for host_lock in host_locks.values():
            host_lock.release()

    def holder(self) -> str | None:
        for host in self._hosts():
            with ignoring(UnavailableError):
                if (holder := host.locks.holder(self._name)) is not None:
                    return holder
        return None

    def check(self) -> None:
        if self._holder is not None:
            with _ignoring_unreachable():
                for host in self._hosts():
                    with _ignoring_unreachable():
                        self.require(host)

    def require(self, host: Host) -> None:
        """Confirm that the lock is held on a host, or raise `LedgerError`.

        After a lost connection or a suspend, it takes the lock again if nobody else has held it.
        """
        if self._holder is None or self._is_fresh(host):
            return
        with self._renew_lock:
            if not (self._is_fresh(host) or self._acquire(host)):
                raise LedgerError(f"The lock on {host.name} was taken by another readyup process.")

    def _is_fresh(self, host: Host) -> bool:
        host_lock = self._host_locks.get(host.destination.name)
        return host_lock is not None and host_lock.fresh

    def _hosts(self) -> list[Host]:
        return sorted(self._host_set.reachable_hosts(), key=lambda host: host.name)

    def _acquire_if_reachable(self, host: Host) -> bool:
        """Take the lock on one host, and return False only if another command holds it.

        An unreachable host is skipped. `require` locks it before any change is made to it.
        """
        with _ignoring_unreachable():
            return self._acquire(host)
        return True

    def _acquire(self, host: Host) -> bool:
        again = host.destination.name in self._host_locks
        host_lock = host.locks.take(self._name, self._holder or "", self._token, again=again)
        if host_lock.taken:
            self._host_locks[host.destination.name] = host_lock
        return host_lock.taken


@contextmanager
def _ignoring_unreachable() -> Iterator[None]:
    try:
        yield
    except LedgerError:
        raise
    except UnavailableError as error:
        log.debug("skipping the lock on an unreachable host: %s", error)
