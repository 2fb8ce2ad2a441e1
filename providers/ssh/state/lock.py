"""A project's lock across its hosts."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.providers.ssh.hosts.locks import Hold
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.state.lock import LOCK
from readyup.supervisor.util import clock

# Each try costs the host a login shell, and whoever waits for a lock tries again at once.
_REFUSED_PAUSE = 0.2


class FleetLatch:
    """Held on every host that answers, so no two holders ever act on the same host."""

    def __init__(self, roster: Roster, name: str) -> None:
        self._roster, self._name = roster, name
        # By the name of the destination, since that of a host can change when it first answers.
        self._holds: dict[str, Hold] = {}
        self._holder: str | None = None
        self._token = ""
        self._renewing = clock.lock()

    def take(self, holder: str) -> bool:
        self._holder, self._token = holder, secrets.token_hex(8)
        try:
            # One at a time and in one order, so that of two who race, one gets them all.
            taken = all(map(self._take_on, self._hosts()))
        except BaseException:
            self.release()
            raise
        if not taken:
            self.release()
            clock.sleep(_REFUSED_PAUSE)
        elif self._name == LOCK:
            self._roster.fence = self.require
        return taken

    def release(self) -> None:
        holds, self._holds, self._holder = self._holds, {}, None
        for hold in holds.values():
            hold.release()

    def holder(self) -> str | None:
        for host in self._hosts():
            with suppress(UnavailableError):
                if (holder := host.locks.holder(self._name)) is not None:
                    return holder
        return None

    def check(self) -> None:
        if self._holder is not None:
            with _despite_silence():
                for host in self._hosts():
                    with _despite_silence():
                        self.require(host)

    def require(self, host: Host) -> None:
        """After a cut link or a suspend, take the lock again if nobody else has had it."""
        if self._holder is None or self._is_fresh(host):
            return
        with self._renewing:
            if not (self._is_fresh(host) or self._hold(host)):
                raise LedgerError(f"The lock on {host.name} has passed to another readyup.")

    def _is_fresh(self, host: Host) -> bool:
        hold = self._holds.get(host.destination.name)
        return hold is not None and hold.fresh

    def _hosts(self) -> list[Host]:
        return sorted(self._roster.answering(), key=lambda host: host.name)

    def _take_on(self, host: Host) -> bool:
        """A host that falls silent is passed over, and `require` asks it before any change."""
        with _despite_silence():
            return self._hold(host)
        return True

    def _hold(self, host: Host) -> bool:
        again = host.destination.name in self._holds
        hold = host.locks.take(self._name, self._holder or "", self._token, again=again)
        if hold.taken:
            self._holds[host.destination.name] = hold
        return hold.taken


@contextmanager
def _despite_silence() -> Iterator[None]:
    try:
        yield
    except LedgerError:
        raise
    except UnavailableError:
        return
