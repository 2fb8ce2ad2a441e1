"""Packs this machine's redis-server into an image, for an engine that cannot pull one."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from typing import IO

from readyup.providers.docker.api.inspection import platform_of
from readyup.providers.docker.containers import DockerContainers
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_REPOSITORY = "readyup/packed-store"
_BIN = "/readyup/bin"


def pack_store(engine: DockerContainers) -> str | None:
    """Create the image and return its name, or None if there is no usable redis-server."""
    server = shutil.which("redis-server")
    native = platform_of({"Architecture": platform.machine()})
    if sys.platform != "linux" or server is None or native != engine.platform:
        return None
    programs = {"redis-server": server, "redis-cli": shutil.which("redis-cli")}
    real = {name: os.path.realpath(path) for name, path in programs.items() if path}
    try:
        files = sorted(
            {*real.values(), *(lib for path in real.values() for lib in _shared_libraries(path))}
        )
        tag = _fingerprint(files)
        if engine.image(f"{_REPOSITORY}:{tag}") is None:
            with tempfile.TemporaryFile() as archive:
                _write_archive(archive, files, real)
                _import_image(engine, archive, tag)
    except (OSError, subprocess.SubprocessError) as error:
        log.debug("cannot pack redis-server into an image: %s", error)
        return None
    return f"{_REPOSITORY}:{tag}"


def _shared_libraries(program: str) -> list[str]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, timeout=20).stdout
    return [os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", listing)]


def _fingerprint(files: list[str]) -> str:
    facts = [(path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in files]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _write_archive(target: IO[bytes], files: list[str], programs: dict[str, str]) -> None:
    with tarfile.open(fileobj=target, mode="w", dereference=True) as archive:
        # Each file keeps its path, since programs find their libraries relative to themselves.
        for path in files:
            archive.add(path, path.lstrip("/"))
        for name, path in programs.items():
            link = tarfile.TarInfo(f"{_BIN}/{name}".lstrip("/"))
            link.type, link.linkname = tarfile.SYMTYPE, path
            archive.addfile(link)
    target.seek(0)


def _import_image(engine: DockerContainers, archive: IO[bytes], tag: str) -> None:
    query = {"fromSrc": "-", "repo": _REPOSITORY, "tag": tag, "changes": f"ENV PATH={_BIN}"}
    body = engine.api.stream("POST", "/images/create", archive, query=query, idle_timeout=300)
    with closing(body):
        if errors := [message for message in body.messages() if message.get("errorDetail")]:
            raise OSError(errors[0]["errorDetail"].get("message"))
