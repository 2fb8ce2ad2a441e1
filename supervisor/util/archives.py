"""Writes and reads tar archives with bounded memory."""

from __future__ import annotations

import io
import os
import stat
import tarfile
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import IO, Self, cast

from readyup.supervisor.util.log import ignoring

_CHUNK_SIZE = 256 * 1024
_MAX_BYTES_IN_MEMORY = 4 << 20
# An entry's header can declare any length, and tarfile reads all of it into memory.
_MAX_HEADER_BYTES = 1 << 20
_END_MARKER = bytes(2 * tarfile.BLOCKSIZE)


class Archive:
    """A tar archive in a temporary file.

    It is complete before it is sent, because whoever unpacks it deletes each old file first. So a
    source that cannot be read destroys nothing.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._file.close()

    def writer(self) -> AbstractContextManager[tarfile.TarFile]:
        return unpadded_writer(cast(IO[bytes], self._file))

    def fill(self, chunks: Iterable[bytes]) -> None:
        """Store an archive without padding. Raise `tarfile.TarError` if it is damaged or cut."""
        for data in chunks:
            self._file.write(data)
        self._file.seek(0)
        with tarfile.open(fileobj=self._file, mode="r:*") as archive:
            # tarfile checks that an entry's data is there when it moves on to the next one.
            while archive.next():
                _forget_members(archive)
            end = archive.offset + len(_END_MARKER)
            is_compressed = archive.fileobj is not self._file
        if not is_compressed and self._file.seek(0, os.SEEK_END) > end:
            self._file.truncate(end)

    def chunks(self) -> Iterator[bytes]:
        self._file.seek(0)
        return chunks_of(self._file)


@contextmanager
def unpadded_writer(file: IO[bytes]) -> Iterator[tarfile.TarFile]:
    """Write an archive that stops at its end marker.

    Podman stops reading there, and at times fails with "broken pipe" if padding follows.
    """
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as archive:
        yield archive
        end = archive.offset + len(_END_MARKER)
    file.truncate(end)


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_SIZE), b"")


def read_ahead(chunks: Iterable[bytes], limit: int) -> Generator[bytes, None, None]:
    """Yield the same bytes, after reading about `limit` of them into a temporary file.

    If the disk has less room, fewer are read ahead.
    """
    source, unsaved = iter(chunks), b""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
        except OSError:
            yield from source
            return
        for data in source:
            unsaved = data
            with ignoring(OSError):
                unsaved = data[file.write(data) :]
            if unsaved or file.tell() >= limit:
                break
        file.seek(0)
        yield from chunks_of(file)
    yield unsaved
    yield from source


def add_entry(
    archive: tarfile.TarFile,
    path: str,
    name: str,
    adjust: Callable[[tarfile.TarInfo], None] = lambda entry: None,
) -> None:
    """Add a file, a link, or a folder without its content. A socket is left out."""
    # With no record of the earlier files, each hard link is stored as a file of its own.
    archive.inodes.clear()  # type: ignore[attr-defined]
    if (entry := archive.gettarinfo(path, name)) is None:
        return
    entry.uname = entry.gname = ""
    entry.mtime = int(entry.mtime)
    adjust(entry)
    if entry.isfile():
        with open(path, "rb") as file:
            entry.size = os.fstat(file.fileno()).st_size
            archive.addfile(entry, file)
    else:
        archive.addfile(entry)
    _forget_members(archive)


def add_bytes(archive: tarfile.TarFile, data: bytes, name: str, mtime: float) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = len(data), 0o644, int(mtime)
    archive.addfile(entry, io.BytesIO(data))


def walk(path: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield a path and all that is below it, each with its name in an archive."""
    waiting = [(path, name)]
    while waiting:
        path, name = waiting.pop()
        yield path, name
        if stat.S_ISDIR(os.lstat(path).st_mode):
            inner = sorted(os.listdir(path), reverse=True)
            waiting += [(os.path.join(path, it), f"{name}/{it}" if name else it) for it in inner]


class ChunkReader:
    """Reads an archive that arrives in chunks, and that may be malformed."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._buffer, self._tail = iter(chunks), memoryview(b""), b""
        # How much more may be read for one header. None while an entry's data is read.
        self._allowance: int | None = None

    def read(self, size: int) -> bytes:
        if not self._buffer:
            self._buffer = memoryview(next(filter(None, self._chunks), b""))
        data, self._buffer = bytes(self._buffer[:size]), self._buffer[size:]
        self._tail = (self._tail + data)[-len(_END_MARKER) :]
        if self._allowance is not None:
            self._allowance -= len(data)
            if self._allowance < 0:
                raise tarfile.ReadError("an entry's header is too long")
        return data

    def open(self) -> tarfile.TarFile:
        self._allowance = _MAX_HEADER_BYTES
        archive = tarfile.open(fileobj=cast(IO[bytes], self), mode="r|", bufsize=64 * 1024)  # noqa: SIM115
        self._allowance = None
        return archive

    def entries(self) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
        """Yield each entry with its data. Raise `tarfile.TarError` unless the archive is whole."""
        with self.open() as archive:
            while True:
                self._allowance = _MAX_HEADER_BYTES
                entry = archive.next()
                self._allowance = None
                if entry is None:
                    break
                file = archive.extractfile(entry) if entry.isfile() else None
                yield entry, chunks_of(file) if file else iter(())
                _forget_members(archive)
        # tarfile takes an archive that is cut between two entries for a complete one.
        while self.read(_CHUNK_SIZE):
            pass
        if self._tail != _END_MARKER:
            raise tarfile.ReadError("the archive is truncated")


def _forget_members(archive: tarfile.TarFile) -> None:
    """tarfile keeps every entry that it has seen."""
    archive.members.clear()  # type: ignore[attr-defined]
