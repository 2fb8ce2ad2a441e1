"""Maps paths in a `LiveEngine`'s containers to paths on this machine."""

import errno
import os
import posixpath
from pathlib import Path, PurePosixPath


class Files:
    """The files of all containers.

    A bind mount uses its real source. Each volume and each container has a folder in `root`.
    """

    def __init__(self, root):
        self._root = root

    def of_volume(self, volume):
        return self._folder("volumes", volume.name)

    def path(self, container, inside, *, writing=False):
        wanted = PurePosixPath("/", posixpath.normpath(f"/{inside.lstrip('/')}"))
        covering = [it for it in container.mounts if wanted.is_relative_to(it[0]["Destination"])]
        if not covering:
            return self._folder("containers", container.id) / wanted.relative_to("/")
        entry, storage = max(covering, key=lambda it: len(it[0]["Destination"]))
        if writing and not entry["RW"]:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), inside)
        if entry["Type"] == "bind":
            top = Path(entry["Source"])
        elif entry["Type"] == "volume":
            top = self.of_volume(storage)
        else:
            top = self._folder("tmpfs", container.id, container.started_at, entry["Destination"])
        return top / wanted.relative_to(entry["Destination"])

    def _folder(self, *names):
        folder = self._root.joinpath(*(name.lstrip("/") for name in names))
        folder.mkdir(parents=True, exist_ok=True)
        return folder
