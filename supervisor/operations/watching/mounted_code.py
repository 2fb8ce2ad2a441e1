"""Two hazards of code in a bind mount: files that a container writes, and stale bytecode."""

from __future__ import annotations

import glob
import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Sequence

from readyup.supervisor.util.file_index import FileChange
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.path_patterns import is_within

log = get_logger(__name__)

# A file that changes during this many updates in a row is taken to be the container's. People
# edit Python far more often than programs write it.
_MAX_REPEATS, _MAX_PYTHON_REPEATS = 4, 10
# What a program writes just after it has become ready belongs to its start too.
_AFTERMATH = 1.0
_MAX_HASHED_BYTES = 4 << 20


class OwnWrites:
    """Filters out what containers write into their mounts as they start, to prevent a loop."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        # When the last update began and ended, in seconds since the epoch.
        self.last_update = 0.0, 0.0
        # By path: in how many updates in a row it has changed, and its content at the last change.
        self._repeats: dict[str, int] = {}
        self._contents: dict[str, bytes] = {}
        self._ignored: set[str] = set()

    def without(self, changes: Iterable[FileChange], writable: Sequence[str]) -> list[FileChange]:
        return [
            it
            for it in changes
            if not (any(is_within(it.path, folder) for folder in writable) and self._is_own(it))
        ]

    def _is_own(self, change: FileChange) -> bool:
        path, is_python = change.path, change.path.endswith(".py")
        before = self._contents.pop(path, None)
        if path in self._ignored or change.is_deleted or change.is_folder:
            return path in self._ignored
        try:
            info, folder = os.stat(path), os.stat(os.path.dirname(path))
            with open(path, "rb") as file:
                data = file.read(_MAX_HASHED_BYTES) + str(info.st_size).encode()
        except OSError as error:
            log.debug("cannot tell who wrote %s: %s", path, error)
            return False
        self._contents[path] = hashlib.sha256(data).digest()
        if not is_python and info.st_uid not in (os.geteuid(), folder.st_uid):
            return True
        began, ended = self.last_update
        if not began <= info.st_mtime <= ended + (0 if is_python else _AFTERMATH):
            self._repeats.pop(path, None)
            return False
        if self._contents[path] == before:
            return True
        self._repeats[path] = self._repeats.get(path, 0) + 1
        if self._repeats[path] <= (_MAX_PYTHON_REPEATS if is_python else _MAX_REPEATS):
            return False
        self._ignored.update([] if is_python else [path])
        self._warn(
            f"{path} changes at every start, so a container is probably writing it. Changes to it "
            "are ignored."
        )
        return True


def discard_stale_bytecode(source: str) -> bool:
    """Make sure that Python compiles an edited file again. Return whether its time was changed.

    It trusts a cached copy if the source has the same size and was written in the same second.
    """
    folder, name = os.path.split(source)
    cached = os.path.join(folder, "__pycache__", name.removesuffix(".py"))
    for path in glob.glob(f"{glob.escape(cached)}.*.pyc") if name.endswith(".py") else ():
        with ignoring(OSError):
            info = os.stat(source)
            stamp = struct.pack("<II", int(info.st_mtime) & 0xFFFFFFFF, info.st_size & 0xFFFFFFFF)
            with open(path, "rb") as file:
                if file.read(16)[8:] != stamp:
                    continue
            try:
                os.unlink(path)
            except PermissionError:
                # The container's user owns the cache. No later edit has an earlier time.
                os.utime(source, (info.st_atime, info.st_mtime - 1))
                return True
    return False
