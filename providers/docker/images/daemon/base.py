"""The image that the daemon's is built on, and which wheels its Python can load."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property

from packaging import tags

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

BASE_IMAGE_VARIABLE = "READYUP_DAEMON_BASE_IMAGE"
# That of Debian 12, the oldest release that the official slim images are built on.
_SLIM_GLIBC = 36
_OLDEST_PYTHON = (3, 11)
# It includes a pull.
_QUERY_TIMEOUT = 300.0
_REFERENCE = re.compile(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", re.ASCII)
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "arm": "armv7l", "386": "i686"}
_OLD_MANYLINUX_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_QUERY = (
    "import json, platform, sys; print(json.dumps([sys.version_info[:3], platform.libc_ver()]))"
)


@dataclass(frozen=True)
class Base:
    """A base image on one platform."""

    image: str
    # As `uname -m` prints it.
    machine: str
    python: tuple[int, int, int]
    # The minor version of its glibc, or None if it has musl.
    glibc: int | None

    @property
    def python_version(self) -> str:
        return f"{self.python[0]}.{self.python[1]}"

    @property
    def description(self) -> str:
        libc = "musl" if self.glibc is None else f"glibc 2.{self.glibc}"
        return f"Python {self.python_version} on Linux {self.machine} with {libc}"

    @property
    def wheel_platforms(self) -> list[str]:
        """The platform tags that it supports, the newest first."""
        if self.glibc is None:
            names = ["musllinux_1_2", "musllinux_1_1"]
        else:
            names = [f"manylinux_2_{minor}" for minor in range(self.glibc, 4, -1)]
            names += [name for minor, name in _OLD_MANYLINUX_NAMES.items() if minor <= self.glibc]
        return [f"{name}_{self.machine}" for name in names]

    @cached_property
    def wheel_tags(self) -> frozenset[str]:
        version, platforms = self.python[:2], self.wheel_platforms
        interpreter = f"cp{version[0]}{version[1]}"
        supported = [
            *tags.cpython_tags(version, [interpreter], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        ]
        return frozenset(map(str, supported))

    @property
    def markers(self) -> dict[str, str]:
        """The values of the environment markers in a requirement."""
        full_version = ".".join(map(str, self.python))
        return {
            "implementation_name": "cpython",
            "implementation_version": full_version,
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": full_version,
            "python_version": self.python_version,
            "sys_platform": "linux",
        }


def find_base(platform: str) -> Base:
    """Return the base image for a platform such as `linux/arm64`.

    An image that the user names is asked for its Python and its C library. If this machine cannot
    run it, it is taken to be like the default, which the daemon checks when it starts.
    """
    system, _, cpu = platform.lower().partition("/")
    cpu = cpu.partition("/")[0]
    if system != "linux" or not cpu.replace("_", "").isalnum():
        raise ConfigError(
            f"The daemon runs only on a Linux platform such as linux/amd64, not on {platform}."
        )
    machine, python = _MACHINES.get(cpu, cpu), sys.version_info[:3]
    if not (image := os.environ.get(BASE_IMAGE_VARIABLE)):
        return Base(f"python:{python[0]}.{python[1]}-slim", machine, python, _SLIM_GLIBC)
    if not _REFERENCE.fullmatch(image):
        raise ConfigError(f"{BASE_IMAGE_VARIABLE}: {image!r} is not the name of an image.")
    base = Base(image, machine, *(_query(image, platform) or (python, _SLIM_GLIBC)))
    if base.python < _OLDEST_PYTHON:
        raise ConfigError(
            f"{BASE_IMAGE_VARIABLE}: {image} has Python {base.python_version}, and readyup needs "
            "3.11 or later."
        )
    return base


def _query(image: str, platform: str) -> tuple[tuple[int, int, int], int | None] | None:
    options = ["--rm", "--network=none", f"--platform={platform}", "--entrypoint=python3"]
    try:
        done = subprocess.run(
            ["docker", "run", *options, image, "-c", _QUERY],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=_QUERY_TIMEOUT,
        )
        if done.returncode:
            log.debug("cannot run Python in %s: %s", image, done.stderr.decode(errors="replace"))
            return None
        (major, minor, micro), (libc, version) = json.loads(done.stdout)
        return (major, minor, micro), int(version.split(".")[1]) if libc == "glibc" else None
    except (OSError, subprocess.TimeoutExpired, ValueError) as error:
        log.debug("cannot run Python in %s: %s", image, error)
        return None
