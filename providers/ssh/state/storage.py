"""Stores a copy of the ledger on each host. The copy with the highest counter is the newest."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.providers.ssh.state.lock import MultiHostLock
from readyup.supervisor.errors import LedgerError, NotWrittenError, ReadyupError, UnavailableError
from readyup.supervisor.state import file_format
from readyup.supervisor.state.ledger import STATE_FILE
from readyup.supervisor.state.storage import StateStorage
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

T = TypeVar("T")


class ReplicatedStorage:
    """State storage that is replicated to every reachable host of a project.

    Failure reports and kept logs are also written to the operator's local storage, because they
    must outlive the hosts.
    """

    def __init__(self, host_set: HostSet, local: StateStorage) -> None:
        self._host_set, self._local = host_set, local
        # The hosts that had the newest ledger when it was last read, and have missed no write.
        self._up_to_date: set[Host] = set()

    def where(self, name: str) -> str:
        hosts = ", ".join(self._host_set.wanted)
        return f"~/.local/state/readyup/{self._host_set.project}/{name} on {hosts}"

    def lock(self, name: str) -> MultiHostLock:
        return MultiHostLock(self._host_set, name)

    def has_stale_copy(self) -> bool:
        return any(host not in self._up_to_date for host in self._host_set.reachable_hosts())

    def names(self) -> list[str]:
        names = set(filter(_is_report, self._local.names()))
        try:
            names.update(
                name
                for found in self._run_on_hosts(lambda host: host.files.names()).values()
                for name in found
            )
        except UnavailableError as error:
            if not names:
                raise
            log.debug("listing only the local failure reports: %s", error)
        return sorted(names)

    def read(self, name: str) -> bytes | None:
        if name == STATE_FILE:
            return self._read_newest()
        if _is_report(name) and (local := self._local.read(name)):
            return local
        for host in sorted(
            self._host_set.reachable_hosts(), key=lambda host: host not in self._up_to_date
        ):
            if (data := host.files.read(name)) is not None:
                return data
        return None

    def read_copies(self, name: str) -> dict[str, bytes]:
        copies = self._run_on_hosts(lambda host: host.files.read(name))
        return {host.name: data for host, data in copies.items() if data is not None}

    def write(self, name: str, data: bytes) -> None:
        if _is_report(name):
            self._local.write(name, data)
            with ignoring(UnavailableError):
                self._run_on_hosts(partial(_write, name, data))
            return
        if name == STATE_FILE:
            self._catch_up()
        try:
            written = self._change_all(partial(_write, name, data))
        except NotWrittenError as error:
            # The error proves that for one host only. The write may have succeeded on others.
            if len(self._host_set.members) > 1:
                raise LedgerError(str(error)) from error
            raise
        self._up_to_date &= written.keys()
        if not written and name == STATE_FILE:
            raise LedgerError("There is no host to write the ledger to.")

    def delete(self, name: str) -> None:
        self._local.delete(name)
        with ignoring(UnavailableError) if _is_report(name) else nullcontext():
            self._change_all(lambda host: host.files.delete(name))

    def _read_newest(self) -> bytes | None:
        self._host_set.refresh()
        copies = self._run_on_hosts(lambda host: host.files.read(STATE_FILE))
        newest = max(copies.values(), key=_rank, default=None)
        self._up_to_date = {host for host, data in copies.items() if data == newest}
        return newest

    def _catch_up(self) -> None:
        """Copy the stored revisions to hosts that are new or were unreachable.

        The ledger that is about to be written to them refers to those revisions.
        """
        reachable = self._host_set.reachable_hosts()
        source = next((host for host in reachable if host in self._up_to_date), None)
        behind = [host for host in reachable if host not in self._up_to_date]
        if source is None or not behind:
            return
        for name in source.files.names():
            if name.startswith("revision-") and (data := source.files.read(name)):
                results = self._host_set.each(partial(_write, name, data), behind)
                behind = [host for host, error in results.items() if error is None]
        self._up_to_date |= set(behind)

    def _change_all(self, change: Callable[[Host], None]) -> dict[Host, None]:
        """Confirm the lock on every host, and only then apply the change to them."""
        locked = self._run_on_hosts(self._host_set.fence)
        return self._run_on_hosts(change, list(locked))

    def _run_on_hosts(
        self, work: Callable[[Host], T], hosts: list[Host] | None = None
    ) -> dict[Host, T]:
        """Run `work` on the hosts, and return the results of those on which it succeeded.

        An error is raised only if it is a `LedgerError`, or if every host failed.
        """
        results = self._host_set.each(
            work, self._host_set.reachable_hosts() if hosts is None else hosts
        )
        errors = [result for result in results.values() if isinstance(result, ReadyupError)]
        for error in errors:
            if isinstance(error, LedgerError) or len(errors) == len(results):
                raise error
            log.debug("continuing without a host's copy of the ledger: %s", error)
        return {host: it for host, it in results.items() if not isinstance(it, ReadyupError)}


def _write(name: str, data: bytes, host: Host) -> None:
    host.files.write(name, data)


def _is_report(name: str) -> bool:
    return name.startswith(("report-", "log-"))


def _rank(data: bytes | None) -> tuple[int, int]:
    """Return the sort key that picks the newest copy of the ledger.

    A damaged copy ranks below a valid one. A newer format ranks highest, so that reading it fails
    and it is not overwritten.
    """
    if data is None:
        return -1, 0
    try:
        return 1, int(file_format.unpack(data)["counter"])
    except file_format.NewerFormatError:
        return 2, 0
    except (ValueError, LookupError, TypeError) as error:
        log.debug("a host's copy of the ledger is damaged: %s", type(error).__name__)
        return 0, 0
