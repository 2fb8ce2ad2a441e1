"""Fingerprints the files at a path, in bounded time."""

from __future__ import annotations

import hashlib
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

MAX_ENTRIES = 20_000
# After this many folders with too many entries, no further folder is listed.
_MAX_OVERSIZED = 3
# Beyond these, a file's size and time are used instead of its content.
_MAX_FILE_BYTES, _MAX_TOTAL_BYTES = 4 << 20, 64 << 20
# Tools change these folders all the time, and no program's behaviour depends on them.
CACHE_FOLDERS = frozenset(
    [".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"]
)


@dataclass(frozen=True)
class Scan:
    """The fingerprints of the files at one path."""

    # Changes whenever a file was written. It is cheap, and saves computing `content` again.
    metadata: str
    # Changes only with the names and the content of the files.
    content: str
    # When a file or a folder last changed, in seconds since the epoch.
    changed_at: float
    # Changes when the path leads to another folder, as after a link was changed or a move.
    place: str
    # False if a folder was left out, because it would have brought the entries over `MAX_ENTRIES`.
    is_complete: bool = True


def scan(
    root: str,
    counts: Callable[[str], bool],
    skips: Callable[[str], bool],
    known: Mapping[str, str],
) -> Scan:
    """Scan a file or a folder. Links below it are not followed, and what is unreadable is left out.

    `counts` selects files and `skips` leaves out folders, by their paths. `known` has the
    `content` of earlier scans by their `metadata`.
    """
    walk = _Walk(root, skips)
    entries = sorted(walk, key=lambda entry: entry[0])
    files = [(path, info) for path, info in entries if _is_file(info) and counts(path)]
    listing = [(p, it.st_size, it.st_mtime_ns, it.st_ctime_ns, it.st_mode) for p, it in files]
    metadata = hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]
    # A deleted file shows only in the time of its folder.
    times = (it.st_ctime for _, it in entries if stat.S_ISDIR(it.st_mode))
    changed_at = max([*times, *(it.st_ctime for _, it in files)], default=0.0)
    content = known.get(metadata) or _content_digest(root, files)
    return Scan(metadata, content, changed_at, _place_of(root), not walk.oversized)


def _place_of(root: str) -> str:
    real = os.path.realpath(root)
    try:
        inode = os.stat(real if os.path.isdir(real) else os.path.dirname(real)).st_ino
    except OSError as error:
        log.debug("%s is not there: %s", root, error)
        inode = 0
    return hashlib.sha256(ascii((real, inode)).encode()).hexdigest()[:8]


def _is_file(info: os.stat_result) -> bool:
    return stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)


class _Walk:
    """Yields the path and the status of each entry, breadth first."""

    def __init__(self, root: str, skips: Callable[[str], bool]) -> None:
        self._root, self._skips = root, skips
        # How many folders had too many entries to be listed.
        self.oversized = 0

    def __iter__(self) -> Iterator[tuple[str, os.stat_result]]:
        waiting, budget = deque([self._root]), MAX_ENTRIES
        while waiting:
            path = waiting.popleft()
            try:
                info = os.stat(path, follow_symlinks=path == self._root)
                if not stat.S_ISDIR(info.st_mode):
                    yield path, info
                elif not self._skips(path):
                    yield path, info
                    names = self._list(path, budget if self.oversized < _MAX_OVERSIZED else 0)
                    budget -= len(names)
                    waiting += (os.path.join(path, name) for name in names)
            except OSError as error:
                log.debug("%s is left out of the scan: %s", path, error)

    def _list(self, folder: str, budget: int) -> list[str]:
        """Return all of the folder's names or none, so that the result does not depend on order."""
        with os.scandir(folder) as entries:
            names = [entry.name for entry in islice(entries, budget + 1)]
        if len(names) <= budget:
            return sorted(names)
        self.oversized += 1
        return []


def _content_digest(root: str, files: list[tuple[str, os.stat_result]]) -> str:
    digest, budget = hashlib.sha256(), _MAX_TOTAL_BYTES
    for path, info in files:
        is_read = info.st_size <= min(_MAX_FILE_BYTES, budget)
        if is_read:
            budget -= info.st_size
        content = (_read_digest(path, info) if is_read else None) or (
            info.st_size,
            info.st_mtime_ns,
        )
        digest.update(ascii((path.removeprefix(root), info.st_mode & 0o100, content)).encode())
    return digest.hexdigest()[:16]


def _read_digest(path: str, info: os.stat_result) -> str | None:
    try:
        if stat.S_ISLNK(info.st_mode):
            return os.readlink(path)
        # The file may have become a pipe since it was listed.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return hashlib.sha256(file.read(_MAX_FILE_BYTES) or b"").hexdigest()
    except OSError as error:
        log.debug("the content of %s is left out of the scan: %s", path, error)
        return None
