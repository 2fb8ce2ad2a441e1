"""Packs this machine's redis-server into an image, for an engine that can pull none."""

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
from readyup.providers.docker.containers import EngineContainers

_REPOSITORY = "readyup/packed-store"
_BIN = "/readyup/bin"


def pack_store(engine: EngineContainers) -> str | None:
    """Return the image's name, or None where there is nothing to pack."""
    server = shutil.which("redis-server")
    native = platform_of({"Architecture": platform.machine()})
    if sys.platform != "linux" or server is None or native != engine.platform:
        return None
    programs = {"redis-server": server, "redis-cli": shutil.which("redis-cli")}
    real = {name: os.path.realpath(path) for name, path in programs.items() if path}
    try:
        files = sorted(
            {*real.values(), *(lib for path in real.values() for lib in _libraries(path))}
        )
        tag = _fingerprint(files)
        if engine.image(f"{_REPOSITORY}:{tag}") is None:
            with tempfile.TemporaryFile() as archive:
                _write(archive, files, real)
                _import(engine, archive, tag)
    except (OSError, subprocess.SubprocessError):
        return None
    return f"{_REPOSITORY}:{tag}"


def _libraries(program: str) -> list[str]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, timeout=20).stdout
    return [os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", listing)]


def _fingerprint(files: list[str]) -> str:
    facts = [(path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in files]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _write(target: IO[bytes], files: list[str], programs: dict[str, str]) -> None:
    with tarfile.open(fileobj=target, mode="w", dereference=True) as archive:
        # Each file keeps its path, since programs find their libraries relative to themselves.
        for path in files:
            archive.add(path, path.lstrip("/"))
        for name, path in programs.items():
            link = tarfile.TarInfo(f"{_BIN}/{name}".lstrip("/"))
            link.type, link.linkname = tarfile.SYMTYPE, path
            archive.addfile(link)
    target.seek(0)


def _import(engine: EngineContainers, archive: IO[bytes], tag: str) -> None:
    query = {"fromSrc": "-", "repo": _REPOSITORY, "tag": tag, "changes": f"ENV PATH={_BIN}"}
    body = engine.api.stream("POST", "/images/create", archive, query=query, silence=300)
    with closing(body):
        if errors := [message for message in body.messages() if message.get("errorDetail")]:
            raise OSError(errors[0]["errorDetail"].get("message"))
