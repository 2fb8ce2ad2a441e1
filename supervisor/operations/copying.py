"""Copies files between this machine and a service's containers."""

from __future__ import annotations

import os
import posixpath
import stat
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.files import Files, PathInfo
from readyup.supervisor.errors import (
    ConfigError,
    Interrupted,
    ReadyupError,
    RefusedError,
    UnavailableError,
)
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.copy_guard import GuardedFiles
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.planner.copies import (
    in_container,
    name_inside,
    names_folder,
    one_for_each_slot,
)
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.util import clock
from readyup.supervisor.util.archives import (
    Archive,
    ChunkReader,
    add_bytes,
    add_entry,
    chunks_of,
    read_ahead,
    walk,
)
from readyup.supervisor.util.text import listed, one_line
from readyup.supervisor.util.unpacking import UnpackError, unpack

# The most that is returned as bytes. A path or a stream has no limit.
_MAX_RETURNED_BYTES = 1 << 30
_MAX_READ_AHEAD_BYTES = 1 << 30


@dataclass(frozen=True)
class Copied:
    """One finished copy. `destination` is the path that was written."""

    replica: str
    source: str
    destination: str


def files_of(backend: Backend) -> Files:
    if backend.files is None:
        raise ConfigError("This target's provider cannot copy files.")
    return backend.files()


class Copier:
    """Copies into all of a service's containers or out of its first, unless `slot` names one."""

    def __init__(self, backend: Backend, context: Context, service: str, slot: int | None) -> None:
        self._files = GuardedFiles(files_of(backend), context, backend.can_lose_data_in_copy)
        self._context = context
        _, spec = read_ledger(context)
        with Session.for_reading(context) as session:
            seen = session.observe()
        known = {*(spec.services if spec else ()), *(it.service for it in seen.replicas)}
        require_services(context.project, [service], known)
        own = (it for it in seen.replicas if it.service == service and slot in (None, it.slot))
        self._replicas = one_for_each_slot(own, spec)
        slots = spec.services[service].slots if spec and service in spec.services else []
        hosts = {spec.host_of(it) for it in slots if spec and slot in (None, it.number)}
        self._unreachable = [why for host, why in seen.unreachable_hosts.items() if host in hosts]
        if not self._replicas:
            self._require_hosts()
            where = "" if slot is None else f" in slot {slot}"
            raise ReadyupError(f"{service} has no container{where}; see `readyup status`.")

    def send_path(
        self, source: str, destination: str, *, as_user: bool = False, follow: bool = False
    ) -> list[Copied]:
        is_followed = follow or names_folder(source)
        with _local_errors(ConfigError):
            path = os.path.realpath(source, strict=True) if is_followed else source
            is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
        targets = self._targets(source, is_folder, destination)
        copied: list[Copied] = []
        for target in dict.fromkeys(targets.values()):
            folder, name = target
            with Archive() as archive:
                with _local_errors(ConfigError), archive.writer() as writer:
                    for each, entry_name in walk(path, name):
                        self._check_cancel(copied)
                        if entry_name:
                            add_entry(writer, each, entry_name)
                replicas = [it for it in self._replicas if targets[it.id] == target]
                self._send(archive, replicas, source, folder, name, copied, as_user=as_user)
        return copied

    def send_bytes(self, data: bytes, destination: str) -> list[Copied]:
        for replica in self._replicas:
            found = self._resolve(replica, in_container(destination))[1]
            if found and found.kind == "folder":
                raise ConfigError(f"{destination} is a folder; give the path of the file to write.")
        targets = self._targets("bytes", False, destination)
        copied: list[Copied] = []
        for replica in self._replicas:
            folder, name = targets[replica.id]
            with Archive() as archive:
                with _local_errors(ReadyupError), archive.writer() as writer:
                    add_bytes(writer, data, name, clock.now())
                self._send(archive, [replica], "-", folder, name, copied, as_user=False)
        return copied

    def send_archive(self, stream: IO[bytes], destination: str, *, as_user: bool) -> list[Copied]:
        self._require_hosts()
        folders = {}
        for replica in self._replicas:
            folders[replica.id], found = self._resolve(replica, in_container(destination))
            if found is None or found.kind != "folder":
                raise ConfigError(
                    f"A tar archive can only be extracted into a folder, and {destination} is not "
                    "one."
                )
        copied: list[Copied] = []
        with Archive() as archive:
            try:
                with _local_errors(ReadyupError):
                    archive.fill(self._until_cancelled(chunks_of(stream)))
            except (tarfile.TarError, EOFError, zlib.error) as error:
                raise ConfigError("The input is not a complete tar archive.") from error
            for it in self._replicas:
                self._send(archive, [it], "-", folders[it.id], "", copied, as_user=as_user)
        return copied

    def fetch_path(self, source: str, destination: str, *, follow: bool = False) -> Copied:
        replica, path, info = self._source(source, follow)
        with _local_errors(ConfigError):
            target = os.path.realpath(destination)
            name = name_inside(source, info.kind == "folder", destination, _local_kind(target))
            target = os.path.join(target, name) if name else target
            if not os.path.isdir(parent := os.path.dirname(target)):
                raise ConfigError(f"The folder {parent} does not exist.")
        skipped: list[str] = []

        def skip(name: str) -> None:
            skipped[:] = [*skipped, name][:5]

        with self._reading(replica, path) as chunks:
            unpack(chunks, posixpath.basename(path), target, skip)
        if skipped:
            self._context.warn(f"Devices and pipes were not copied, such as {listed(skipped)}.")
        return Copied(replica.name, path, target)

    def fetch_bytes(self, source: str) -> bytes:
        replica, path, info = self._source(source, follow=True)
        if info.kind != "file":
            raise ConfigError(f"{source} is not a regular file; give a destination to copy it to.")
        content = b""
        with self._reading(replica, path) as chunks:
            for entry, data in ChunkReader(chunks).entries():
                if entry.size > _MAX_RETURNED_BYTES:
                    raise ConfigError(f"{source} is over 1 GiB; give a destination to copy it to.")
                content = b"".join(data)
        return content

    def fetch_archive(self, source: str, stream: IO[bytes], *, follow: bool) -> Copied:
        replica, path, _ = self._source(source, follow)
        with closing(self._files.read(replica, path)) as chunks:
            # The engine does not even inspect a container during a copy, so a slow reader would
            # hold up every other command and the daemon.
            stream.writelines(read_ahead(self._until_cancelled(chunks), _MAX_READ_AHEAD_BYTES))
        return Copied(replica.name, path, "-")

    def _targets(
        self, source: str, is_folder: bool, destination: str
    ) -> dict[str, tuple[str, str]]:
        """Return, by container id, the folder to unpack in and the copy's name there."""
        self._require_hosts()
        targets = {}
        for replica in self._replicas:
            path, found = self._resolve(replica, in_container(destination))
            name = name_inside(source, is_folder, destination, found.kind if found else None)
            if not (found and found.kind == "folder"):
                parent, name = posixpath.split(path)
                path, found = self._resolve(replica, parent)
                if not (found and found.kind == "folder"):
                    raise ConfigError(f"{replica.name} has no folder {parent}.")
            targets[replica.id] = path, name
        return targets

    def _send(
        self,
        archive: Archive,
        replicas: Iterable[Replica],
        source: str,
        folder: str,
        name: str,
        copied: list[Copied],
        *,
        as_user: bool,
    ) -> None:
        """Unpack the archive in each replica, and add that to `copied`."""
        for replica in replicas:
            # An interrupt waits for the replica's turn to end, because it would cut a file short.
            self._check_cancel(copied)
            try:
                self._files.write(replica, folder, archive.chunks(), as_user=as_user)
            except (RefusedError, UnavailableError) as error:
                why = one_line(str(error)).rstrip(".")
                text = f"The copy to {replica.name} failed: {why}.{_done_so_far(copied)}"
                raise ReadyupError(text) from error
            copied.append(Copied(replica.name, source, posixpath.join(folder, name)))

    def _source(self, source: str, follow: bool) -> tuple[Replica, str, PathInfo]:
        replica, path = min(self._replicas, key=lambda it: not it.running), in_container(source)
        if follow or names_folder(source):
            path, found = self._resolve(replica, path)
        else:
            found = self._files.stat(replica, path)
        if found is None:
            raise ReadyupError(f"{replica.name} has nothing at {path}.")
        if names_folder(source) and found.kind != "folder":
            raise ConfigError(f"{source} is not a folder.")
        return replica, path, found

    def _resolve(self, replica: Replica, path: str) -> tuple[str, PathInfo | None]:
        """Return the path that a link leads to, or else the path itself, and what is there."""
        found = self._files.stat(replica, path)
        if found is None or found.kind != "link":
            return path, found
        path = in_container(found.link_target)
        return path, self._files.stat(replica, path)

    @contextmanager
    def _reading(self, replica: Replica, path: str) -> Iterator[Iterator[bytes]]:
        try:
            with _local_errors(ReadyupError), closing(self._files.read(replica, path)) as chunks:
                yield self._until_cancelled(chunks)
        except (UnpackError, tarfile.TarError, ValueError, RecursionError) as error:
            why = one_line(str(error))
            raise ReadyupError(f"{path} was not copied from {replica.name}: {why}.") from error

    def _until_cancelled(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for data in chunks:
            self._check_cancel([])
            yield data

    def _check_cancel(self, copied: list[Copied]) -> None:
        if self._context.cancel.is_set():
            raise Interrupted(f"Interrupted.{_done_so_far(copied)}") if copied else Interrupted()

    def _require_hosts(self) -> None:
        if self._unreachable:
            raise UnavailableError("\n".join(f"{why}." for why in self._unreachable))


def _done_so_far(copied: list[Copied]) -> str:
    return f" Already copied to: {listed(it.replica for it in copied)}." if copied else ""


def _local_kind(path: str) -> str | None:
    if not os.path.lexists(path):
        return None
    return "folder" if os.path.isdir(path) else "file" if os.path.isfile(path) else "other"


@contextmanager
def _local_errors(kind: type[ReadyupError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        subject = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        raise kind(one_line(f"{subject}{error.strerror or error}.")) from error
