"""Where a ledger's files and locks lie."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import tempfile
import time
from pathlib import Path
from typing import Protocol

from readyup.supervisor.errors import LedgerError, NotWrittenError

PARTIAL = ".partial-"
# Whoever asks whether a latch is held takes it for an instant.
_GLANCE = 0.003


class Latch(Protocol):
    """An exclusive lock that ends with its holder."""

    def take(self, holder: str) -> bool:
        """Take it if it is free, and leave a description of the holder for others."""

    def release(self) -> None: ...

    def holder(self) -> str | None:
        """Describe who holds it; None if it is free."""

    def check(self) -> None:
        """Raise `LedgerError` if it was taken by us and is no longer ours."""


class Shelf(Protocol):
    """A flat folder of small private files. Errors are `LedgerError`."""

    def where(self, name: str) -> str: ...

    def is_lagging(self) -> bool:
        """Whether it keeps several copies, and one lacked the state that was last read."""

    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None:
        """Replace the file whole, or not at all. Only `NotWrittenError` says which it was."""

    def delete(self, name: str) -> None: ...

    def latch(self, name: str) -> Latch: ...


def _trouble(
    doing: str, path: Path, error: OSError, kind: type[LedgerError] = LedgerError
) -> LedgerError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    why = f"the disk is full ({error.strerror})" if full else error.strerror
    remedy = "Free some space" if full else "Check its permissions"
    return kind(f"Cannot {doing} the ledger at {path}: {why}. {remedy}, or set READYUP_STATE_DIR.")


def _make_private(directory: Path) -> None:
    if not directory.is_dir():
        _make_private(directory.parent)
        directory.mkdir(0o700, exist_ok=True)


class Folder:
    """A shelf on this machine's disk. It is made at the first write."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def where(self, name: str) -> str:
        return str(self.path / name)

    def is_lagging(self) -> bool:
        return False

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise _trouble("list", self.path, error) from error

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _trouble("read", self.path / name, error) from error

    def write(self, name: str, data: bytes) -> None:
        try:
            _make_private(self.path)
            self._replace(name, data)
        except OSError as error:
            raise _trouble("write", self.path / name, error, NotWrittenError) from error
        # Some file systems cannot sync a directory.
        with contextlib.suppress(OSError):
            directory = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)

    def _replace(self, name: str, data: bytes) -> None:
        # What a killed writer left holds secrets too.
        for stale in self.path.glob(f"{PARTIAL}{name}-*"):
            stale.unlink(missing_ok=True)
        descriptor, partial = tempfile.mkstemp(prefix=f"{PARTIAL}{name}-", dir=self.path)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(partial, self.path / name)
        except BaseException:
            Path(partial).unlink(missing_ok=True)
            raise

    def delete(self, name: str) -> None:
        try:
            (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            raise _trouble("delete from", self.path / name, error) from error

    def latch(self, name: str) -> FileLatch:
        return FileLatch(self.path / name)


class FileLatch:
    """An `flock`, which the kernel frees when its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def take(self, holder: str) -> bool:
        try:
            _make_private(self._path.parent)
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise _trouble("lock", self._path, error) from error
        if not any(_flock(descriptor, fcntl.LOCK_EX, pause) for pause in (0, _GLANCE, _GLANCE)):
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        with contextlib.suppress(OSError):  # On a full disk the lock still works, unsigned.
            os.ftruncate(descriptor, 0)
            os.write(descriptor, holder.encode(errors="replace"))
        return True

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, 0)
            # Closing would not be enough while a forked child has the descriptor too.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def holder(self) -> str | None:
        try:
            with open(self._path, "rb") as file:
                if _flock(file.fileno(), fcntl.LOCK_SH):
                    return None
                return file.read(1024).decode(errors="replace")
        except OSError:
            return None

    def check(self) -> None:
        with contextlib.suppress(OSError):
            if self._descriptor is None or os.path.samestat(
                os.fstat(self._descriptor), os.stat(self._path)
            ):
                return
        raise LedgerError(f"The lock {self._path} was deleted while it was held.")


def _flock(descriptor: int, kind: int, pause: float = 0) -> bool:
    time.sleep(pause)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
