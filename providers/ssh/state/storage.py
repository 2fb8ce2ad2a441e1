"""The ledger's shelf on the hosts: a copy on each, ordered by the ledger's counter."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import TypeVar

from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.providers.ssh.state.lock import FleetLatch
from readyup.supervisor.errors import LedgerError, NotWrittenError, ReadyupError, UnavailableError
from readyup.supervisor.state import codec
from readyup.supervisor.state.ledger import STATE_FILE
from readyup.supervisor.state.storage import Shelf

T = TypeVar("T")


class FleetShelf:
    """Failure reports go on the operator's own shelf too, since they must outlive the hosts."""

    def __init__(self, roster: Roster, own: Shelf) -> None:
        self._roster, self._own = roster, own
        # The hosts that had the newest ledger when it was last read, and have missed no write.
        self._current: set[Host] = set()

    def where(self, name: str) -> str:
        hosts = ", ".join(self._roster.wanted)
        return f"~/.local/state/readyup/{self._roster.project}/{name} on {hosts}"

    def latch(self, name: str) -> FleetLatch:
        return FleetLatch(self._roster, name)

    def is_lagging(self) -> bool:
        return any(host not in self._current for host in self._roster.answering())

    def names(self) -> list[str]:
        names = set(filter(_is_report, self._own.names()))
        try:
            names.update(
                name
                for found in self._everywhere(lambda host: host.files.names()).values()
                for name in found
            )
        except UnavailableError:
            if not names:
                raise
        return sorted(names)

    def read(self, name: str) -> bytes | None:
        if name == STATE_FILE:
            return self._newest()
        if _is_report(name) and (own := self._own.read(name)):
            return own
        for host in sorted(self._roster.answering(), key=lambda host: host not in self._current):
            if (data := host.files.read(name)) is not None:
                return data
        return None

    def write(self, name: str, data: bytes) -> None:
        if _is_report(name):
            self._own.write(name, data)
            with suppress(UnavailableError):
                self._everywhere(partial(_write, name, data))
            return
        if name == STATE_FILE:
            self._catch_up()
        try:
            written = self._changing(partial(_write, name, data))
        except NotWrittenError as error:
            # That is certain of one host only.
            if len(self._roster.members) > 1:
                raise LedgerError(str(error)) from error
            raise
        self._current &= written.keys()
        if not written and name == STATE_FILE:
            raise LedgerError("There is no host to write the ledger to.")

    def delete(self, name: str) -> None:
        self._own.delete(name)
        with suppress(UnavailableError) if _is_report(name) else nullcontext():
            self._changing(lambda host: host.files.delete(name))

    def _newest(self) -> bytes | None:
        self._roster.refresh()
        copies = self._everywhere(lambda host: host.files.read(STATE_FILE))
        newest = max(copies.values(), key=_rank, default=None)
        self._current = {host for host, data in copies.items() if data == newest}
        return newest

    def _catch_up(self) -> None:
        """Give the hosts that are new, or were away, the revisions that their ledger will name."""
        answering = self._roster.answering()
        leader = next((host for host in answering if host in self._current), None)
        behind = [host for host in answering if host not in self._current]
        if leader is None or not behind:
            return
        for name in leader.files.names():
            if name.startswith("revision-") and (data := leader.files.read(name)):
                results = self._roster.each(partial(_write, name, data), behind)
                behind = [host for host, error in results.items() if error is None]
        self._current |= set(behind)

    def _changing(self, change: Callable[[Host], None]) -> dict[Host, None]:
        """The lock is confirmed on every host before any of them is changed."""
        locked = self._everywhere(self._roster.fence)
        return self._everywhere(change, list(locked))

    def _everywhere(
        self, work: Callable[[Host], T], hosts: list[Host] | None = None
    ) -> dict[Host, T]:
        """A host that falls silent is left out, as long as another is not."""
        results = self._roster.each(work, self._roster.answering() if hosts is None else hosts)
        errors = [result for result in results.values() if isinstance(result, ReadyupError)]
        for error in errors:
            if isinstance(error, LedgerError) or len(errors) == len(results):
                raise error
        return {host: it for host, it in results.items() if not isinstance(it, ReadyupError)}


def _write(name: str, data: bytes, host: Host) -> None:
    host.files.write(name, data)


def _is_report(name: str) -> bool:
    return name.startswith("report-")


def _rank(data: bytes | None) -> tuple[int, int]:
    """A damaged copy loses to a good one, and a newer format wins, so that it is refused."""
    if data is None:
        return -1, 0
    try:
        return 1, int(codec.unpack(data)["counter"])
    except codec.NewerFormatError:
        return 2, 0
    except (ValueError, LookupError, TypeError):
        return 0, 0
