"""Copies of the folders that an isolated deployment writes to, and their removal."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import stat
import tarfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from readyup.project import Project
from readyup.providers.docker.runtime import EngineProvider
from readyup.sites import state_directory
from readyup.supervisor.errors import ConfigError, IncompleteError, Interrupted
from readyup.supervisor.model.replica import PROJECT_LABEL

# Every test run changes these, and no agent's behaviour depends on them.
_CACHES = frozenset(
    [".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"]
)
_INSIDE = "/.readyup-copies"


def copyable(path: str) -> bool:
    """A socket or a device is a way to something else, which a copy would not be."""
    return os.path.isdir(path) or os.path.isfile(path) or not os.path.exists(path)


def fingerprint(path: str) -> str:
    """Return a text that changes when a file at or under `path` does."""
    digest = hashlib.sha256(os.fsencode(path))
    for file in _files(path):
        with suppress(OSError):
            facts = os.stat(file)
            digest.update(ascii((file, facts.st_size, facts.st_mtime_ns, facts.st_mode)).encode())
    return digest.hexdigest()[:16]


def _files(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    ours = str(state_directory())
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(f for f in folders if f not in _CACHES and f"{folder}/{f}" != ours)
        yield from (os.path.join(folder, file) for file in sorted(files))


def copy(source: str, destination: Path, cancel: threading.Event) -> None:
    """Copy a file or a folder with its modes, links and, where that is allowed, owners."""
    # Only a whole copy gets its name, since a later run may reuse it.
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
            f"Cannot copy the writable mount {source} for isolation: {error}. Mend that, mount it "
            "read-only, or use a named volume."
        ) from error


def _copy(source: str, destination: Path, ours: str, cancel: threading.Event) -> None:
    if cancel.is_set():
        raise Interrupted()
    facts = os.lstat(source)
    if stat.S_ISDIR(facts.st_mode) and source != ours:
        destination.mkdir()
        for name in os.listdir(source):
            # Other programs' temporary files come and go meanwhile.
            with suppress(FileNotFoundError):
                _copy(os.path.join(source, name), destination / name, ours, cancel)
    elif stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
        shutil.copyfile(source, destination, follow_symlinks=False)
    else:
        return
    with suppress(PermissionError):
        os.chown(destination, facts.st_uid, facts.st_gid, follow_symlinks=False)
    shutil.copystat(source, destination, follow_symlinks=False)


def remove(path: Path, project: Project) -> None:
    """Remove a copy, also where containers wrote files that this user may not delete."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
        if path.exists() and isinstance(provider := project.site.provider, EngineProvider):
            _overwrite(path, provider, project.name)
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise IncompleteError(f"The copy {path} could not be removed; delete it.") from error


def _overwrite(folder: Path, engine: EngineProvider, project: str) -> None:
    """Have the engine unpack an empty file over the folder. Nothing runs, so any image will do."""
    images = engine.api.get("/images/json")
    if not images:
        return
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(folder.name))
    mount = {"Type": "bind", "Source": str(folder.parent), "Target": _INSIDE}
    body = {
        "Image": min(images, key=lambda image: image["Size"])["Id"],
        "Entrypoint": ["never-started"],
        "Labels": {PROJECT_LABEL: project},
        "HostConfig": {"Mounts": [mount], "NetworkMode": "none"},
    }
    container = f"/containers/{engine.api.call('POST', '/containers/create', body)['Id']}"
    try:
        engine.api.call("PUT", f"{container}/archive", archive.getvalue(), query={"path": _INSIDE})
    finally:
        engine.api.call("DELETE", container, query={"force": True, "v": True})
