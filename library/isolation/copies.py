"""Creates and deletes the copies of the bind mounts that an isolated deployment writes to."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import stat
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path

from readyup.project import Project
from readyup.providers.docker.runtime import DockerRuntime
from readyup.supervisor.errors import ConfigError, IncompleteError, Interrupted
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.state.storage import state_directory
from readyup.supervisor.util.file_scan import CACHE_FOLDERS
from readyup.supervisor.util.log import ignoring

_MOUNT_POINT = "/.readyup-copies"


def copyable(path: str) -> bool:
    """Return whether the path can be copied. A copy of a socket or a device would not work."""
    return os.path.isdir(path) or os.path.isfile(path) or not os.path.exists(path)


def fingerprint(path: str) -> str:
    """Return a digest that changes when a file at or under `path` changes."""
    digest = hashlib.sha256(os.fsencode(path))
    for file in _files(path):
        with ignoring(OSError):
            info = os.stat(file)
            digest.update(ascii((file, info.st_size, info.st_mtime_ns, info.st_mode)).encode())
    return digest.hexdigest()[:16]


def _files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    state_folder = str(state_directory())
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(
            f for f in folders if f not in CACHE_FOLDERS and f"{folder}/{f}" != state_folder
        )
        yield from (os.path.join(folder, file) for file in sorted(files))


def copy(source: str, destination: Path, cancel: threading.Event) -> None:
    """Copy a file or a folder, keeping modes, symlinks and, where permitted, owners."""
    # The copy gets its final name only when it is complete, because a later deploy may reuse it.
    partial = destination.with_name(f"partial-{os.urandom(4).hex()}")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        if os.path.exists(source):
            _copy(os.path.realpath(source), partial, os.path.realpath(state_directory()), cancel)
        else:
            partial.mkdir()
        partial.rename(destination)
    except OSError as error:
        raise ConfigError(
            f"Cannot copy the writable mount {source} for isolation: {error}. Fix that, mount it "
            "read-only, or use a named volume."
        ) from error


def _copy(source: str, destination: Path, state_folder: str, cancel: threading.Event) -> None:
    if cancel.is_set():
        raise Interrupted()
    info = os.lstat(source)
    if stat.S_ISDIR(info.st_mode) and source != state_folder:
        destination.mkdir()
        for name in os.listdir(source):
            # Another program may delete its temporary file during the copy.
            with ignoring(FileNotFoundError):
                _copy(os.path.join(source, name), destination / name, state_folder, cancel)
    elif stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
        shutil.copyfile(source, destination, follow_symlinks=False)
    else:
        return
    with ignoring(PermissionError):
        os.chown(destination, info.st_uid, info.st_gid, follow_symlinks=False)
    shutil.copystat(source, destination, follow_symlinks=False)


def remove(path: Path, project: Project) -> None:
    """Delete a copy, even if containers wrote files in it that this user may not delete."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
        if path.exists() and isinstance(containers := project.backend.containers, DockerRuntime):
            _replace_with_empty_file(path, containers, project.name)
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise IncompleteError(f"The copy {path} could not be removed; delete it.") from error


def _replace_with_empty_file(folder: Path, engine: DockerRuntime, project: str) -> None:
    """Make the engine replace the folder with an empty file, which this user can delete.

    The file is uploaded to a container that mounts the parent folder. That container is never
    started, so any image will do.
    """
    images = engine.api.get("/images/json")
    if not images:
        return
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(folder.name))
    mount = {"Type": "bind", "Source": str(folder.parent), "Target": _MOUNT_POINT}
    body = {
        "Image": min(images, key=lambda image: image["Size"])["Id"],
        "Entrypoint": ["never-started"],
        "Labels": {PROJECT_LABEL: project},
        "HostConfig": {"Mounts": [mount], "NetworkMode": "none"},
    }
    container = f"/containers/{engine.api.call('POST', '/containers/create', body)['Id']}"
    try:
        engine.api.call(
            "PUT", f"{container}/archive", archive.getvalue(), query={"path": _MOUNT_POINT}
        )
    finally:
        engine.api.call("DELETE", container, query={"force": True, "v": True})
