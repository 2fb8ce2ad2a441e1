"""Unpacks a container's archive on this machine, without ever writing outside the destination.

The archive is unpacked into a new private folder, and its files are renamed into place only when
all have arrived. No link is followed, neither one of the archive nor one in the destination.
"""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator

from readyup.supervisor.util.archives import ChunkReader
from readyup.supervisor.util.log import ignoring


class UnpackError(Exception):
    """The archive cannot be unpacked safely. The destination is as it was."""


def unpack(
    chunks: Iterable[bytes], top: str, destination: str, on_skipped: Callable[[str], None]
) -> None:
    """Unpack the entry called `top` as `destination`. A folder is merged into an existing one.

    An empty `top` stands for the whole archive. `on_skipped` gets the names of devices and pipes.
    """
    parent = destination if _is_folder(destination) else os.path.dirname(destination)
    staging = tempfile.mkdtemp(prefix=".readyup-cp-", dir=parent)
    try:
        staged = os.path.join(staging, "it")
        _extract(chunks, top, staged, on_skipped)
        if not os.path.lexists(staged):
            raise UnpackError("it is not a file, a folder or a link")
        # This finds every conflict before the first file is replaced.
        for _ in _moves(staged, destination):
            pass
        for source, target in _moves(staged, destination):
            os.replace(source, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _extract(
    chunks: Iterable[bytes], top: str, root: str, on_skipped: Callable[[str], None]
) -> None:
    # The folders that were made here, with their times. Only these can hold an entry.
    folders = {os.path.dirname(root): 0.0}
    for entry, data in ChunkReader(chunks).entries():
        path = _path_of(entry.name, top, root)
        if os.path.dirname(path) not in folders:
            raise UnpackError(
                f"the archive entry {entry.name!r} is not inside a folder of the archive"
            )
        # The set-user-id bit and the like are dropped, as is the owner.
        mode = entry.mode & 0o777
        if entry.isdir():
            os.mkdir(path)
            os.chmod(path, mode | stat.S_IRWXU)
            folders[path] = entry.mtime
        elif entry.isfile():
            with open(path, "xb") as file:
                file.writelines(data)
            os.chmod(path, mode)
            _set_time(path, entry.mtime)
        elif entry.issym():
            os.symlink(entry.linkname, path)
        elif entry.islnk():
            _add_hard_link(entry, _path_of(entry.linkname, top, root), path, folders)
        else:
            on_skipped(entry.name)
    for path, mtime in folders.items():
        _set_time(path, mtime)


def _add_hard_link(entry: tarfile.TarInfo, first: str, path: str, folders: Iterable[str]) -> None:
    if os.path.dirname(first) not in folders or os.path.islink(first) or not os.path.isfile(first):
        raise UnpackError(
            f"the archive entry {entry.name!r} is a hard link to a file that is not in the archive"
        )
    os.link(first, path)


def _path_of(name: str, top: str, root: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    is_elsewhere = bool(top) and (name.startswith("/") or parts[:1] != [top])
    if is_elsewhere or ".." in parts or "\0" in name:
        raise UnpackError(f"the archive entry {name!r} is outside the requested path")
    return os.path.join(root, *(parts[1:] if top else parts))


def _set_time(path: str, mtime: float) -> None:
    with ignoring(OverflowError, ValueError):
        os.utime(path, (mtime, mtime))


def _moves(staged: str, destination: str) -> Iterator[tuple[str, str]]:
    """Yield the renames that merge the staged files into the destination."""
    waiting = [(staged, destination)]
    while waiting:
        source, target = waiting.pop()
        if _is_folder(source) and _is_folder(target):
            waiting += [(f"{source}/{it}", os.path.join(target, it)) for it in os.listdir(source)]
        elif _is_folder(target):
            raise UnpackError(f"a file would replace the folder {target}")
        elif _is_folder(source) and os.path.lexists(target):
            raise UnpackError(f"a folder would replace {target}, which is not a folder")
        else:
            yield source, target


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
