"""Brings the files that a watch has synced into a service's containers, whenever those appear."""

from __future__ import annotations

import posixpath
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.files import Files
from readyup.supervisor.errors import GoneError, ReadyupError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.operations.transaction import record_synced
from readyup.supervisor.operations.watching.updates import LOCK_WAIT
from readyup.supervisor.planner.copies import in_container
from readyup.supervisor.planner.watching.watch import Copy
from readyup.supervisor.planner.watching.watch_rules import Rule
from readyup.supervisor.state.lock import locked
from readyup.supervisor.util import clock
from readyup.supervisor.util.archives import Archive, add_entry
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.path_patterns import below, is_within

_PATHS_PER_DELETE = 500


@dataclass(frozen=True)
class _Entry:
    """One synced change."""

    copy: Copy
    # Later changes have higher numbers.
    number: int
    # Whether the program has to restart to use it.
    needs_restart: bool
    # Python and most reloaders compare whole seconds, so each version of a file gets a later one.
    mtime: int


class Syncer:
    """Keeps every synced change, and how far each container has got through them."""

    def __init__(self, files: Files, context: Context) -> None:
        self._files, self._context = files, context
        # By service, then by the path in the container and whether it is deleted.
        self._entries: dict[str, dict[tuple[str, bool], _Entry]] = {}
        self._number = 0
        # By service, then by container: the number of the last entry that it has.
        self._delivered: dict[str, dict[str, int]] = {}

    def add(self, copies: Sequence[Copy], *, is_initial: bool = False) -> None:
        self._number += 1
        for copy in sorted(copies, key=lambda it: not it.change.is_deleted):
            entries, change = self._entries.setdefault(copy.rule.service, {}), copy.change
            key, opposite = (copy.target, change.is_deleted), (copy.target, not change.is_deleted)
            earlier = [entries[it].mtime + 1 for it in (key, opposite) if it in entries]
            # A file cannot replace a folder, or the reverse, unless that is deleted first.
            other = entries.get(opposite)
            if other and (change.is_deleted or other.copy.change.is_folder == change.is_folder):
                del entries[opposite]
            needs_restart = copy.rule.action == "sync+restart" and not is_initial
            mtime = max([int(clock.now()), *earlier])
            entries[key] = _Entry(copy, self._number, needs_restart, mtime)

    def note_build(self, service: str, build_context: str) -> None:
        """Forget the changes that the new image has. Those with `initial_sync` may not be in it."""
        entries = self._entries.get(service, {})
        for key, entry in list(entries.items()):
            if is_within(entry.copy.change.path, build_context):
                del entries[key]
                if entry.copy.rule.initial_sync and not entry.copy.change.is_deleted:
                    entries[key] = replace(entry, needs_restart=False)

    def keep_only(self, rules: Sequence[Rule]) -> None:
        """Forget the changes of rules that have left the file."""
        keys = {it.key for it in rules}
        self._entries = {
            service: {key: it for key, it in entries.items() if it.copy.rule.key in keys}
            for service, entries in self._entries.items()
        }

    def has_changes(self, service: str) -> bool:
        return bool(self._entries.get(service))

    def behind(self, replicas: Sequence[Replica]) -> list[Replica]:
        """Return the containers that lack a change, and can get one now."""
        reachable = (it for it in replicas if it.running or self._files.outlast_run)
        return [it for it in reachable if self._missing(it)]

    def deliver(self, service: str, replicas: Sequence[Replica]) -> bool:
        """Bring the service's containers up to date. Return whether they need a restart for it."""
        keys = set(map(self._key, replicas))
        delivered = self._delivered.get(service, {})
        self._delivered[service] = {key: it for key, it in delivered.items() if key in keys}
        if not (behind := self.behind(replicas)):
            return False
        context, needs_restart = self._context, False
        storage, project = context.ledger.storage, context.project
        with locked(storage, project, "watch", LOCK_WAIT, context.emit, context.cancel):
            record_synced(context, [it.id for it in behind])
            for replica in behind:
                entries = self._missing(replica)
                try:
                    self._send(replica, entries)
                except GoneError as error:
                    if context.containers.inspect(replica.id):
                        raise
                    raise GoneError(f"{replica.name} has been removed.") from error
                needs_restart |= any(it.needs_restart for it in entries)
                # A stopped container cannot delete files. It gets all again once it runs.
                if replica.running or not any(it.copy.change.is_deleted for it in entries):
                    self._delivered[service][self._key(replica)] = self._number
        return needs_restart

    def _key(self, replica: Replica) -> str:
        return replica.id if self._files.outlast_run else f"{replica.id} {replica.run}"

    def _missing(self, replica: Replica) -> list[_Entry]:
        last = self._delivered.get(replica.service, {}).get(self._key(replica), 0)
        if last == self._number:
            return []
        return [it for it in self._entries.get(replica.service, {}).values() if it.number > last]

    def _send(self, replica: Replica, entries: Sequence[_Entry]) -> None:
        deleted = sorted(it.copy.target for it in entries if it.copy.change.is_deleted)
        for start in range(0, len(deleted) if replica.running else 0, _PATHS_PER_DELETE):
            self._files.remove(replica, deleted[start : start + _PATHS_PER_DELETE])
        by_base: dict[str, list[_Entry]] = {}
        for entry in (it for it in entries if not it.copy.change.is_deleted):
            rule, target = entry.copy.rule, entry.copy.target
            is_single = entry.copy.change.path == rule.path
            base = posixpath.dirname(target) if is_single else in_container(rule.target)
            by_base.setdefault(base, []).append(entry)
        owner = self._files.user_of(replica) if by_base else (0, 0)
        for base, own in by_base.items():
            # The root may be read-only while the target is a volume.
            while base != "/" and self._files.stat(replica, base) is None:
                base = posixpath.dirname(base)
            with Archive() as archive:
                _pack(archive, sorted(own, key=lambda it: it.copy.target), base, owner)
                self._files.write(replica, base, archive.chunks())


def _pack(archive: Archive, entries: Sequence[_Entry], base: str, owner: tuple[int, int]) -> None:
    def adjust(mtime: int, info: tarfile.TarInfo) -> None:
        info.uid, info.gid = owner
        # A program may run as another user than its container, as a web server's workers do.
        is_executable = info.isdir() or info.mode & 0o100
        info.mode, info.mtime = info.mode & 0o777 | (0o555 if is_executable else 0o444), mtime

    try:
        with archive.writer() as writer:
            for entry in entries:
                path = entry.copy.change.path
                writer.dereference = path == entry.copy.rule.path
                # Its deletion is the next change.
                with ignoring(FileNotFoundError, NotADirectoryError):
                    name = below(entry.copy.target, base)
                    add_entry(writer, path, name, partial(adjust, entry.mtime))
    except OSError as error:
        raise ReadyupError(f"{error.filename or 'A file'} cannot be read: {error}.") from error
