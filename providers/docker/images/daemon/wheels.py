"""Fetches wheels for another platform with pip or uv, so that the user's index settings apply."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from importlib.metadata import Distribution, distribution, distributions
from importlib.util import find_spec
from pathlib import Path

from readyup.providers.docker.images.daemon.base import Base
from readyup.providers.docker.images.daemon.cache import cached_folder
from readyup.providers.docker.images.daemon.dependencies import by_name
from readyup.supervisor.errors import ImageError, Interrupted
from readyup.supervisor.events import Emit, Progress
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import clean, decode_end, listed, one_line

_FETCH_TIMEOUT = 900.0
_MAX_OUTPUT = 16_000
# uv accepts only some versions of glibc, and only these CPUs.
_UV_GLIBCS = (34, 28, 17)
_UV_MACHINES = ("x86_64", "aarch64")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_NO_CONNECTION = re.compile(
    r"connection broken|Failed to fetch|error sending request|Request failed|timed out"
    r"|network was disabled|Could not fetch URL|\b40[13] |Unauthorized",
    re.IGNORECASE,
)
_NO_WHEEL = re.compile(r"No matching distribution|No solution found")


class WheelFetcher:
    """Fetches and unpacks the wheels of one base image, and keeps them in the cache."""

    def __init__(self, service: str, base: Base, emit: Emit, cancel: threading.Event) -> None:
        self._service, self._base, self._emit, self._cancel = service, base, emit, cancel

    def fetch(self, requirements: Sequence[str]) -> dict[str, Distribution]:
        inputs = [self._base.description, requirements]
        folder = cached_folder("wheels", inputs, lambda it: self._install(requirements, it))
        return by_name(distributions(path=[str(folder)]))

    def _install(self, requirements: Sequence[str], folder: Path) -> None:
        subject = f"wheels for {self._base.description}"
        tool, command = self._command(requirements)
        options = ["--no-deps", "--only-binary=:all:", f"--target={folder}"]
        self._emit(Progress(subject, "fetching"))
        try:
            code, output = self._run([*command, *options, *requirements], folder.parent)
        except OSError as error:
            code, output = 1, [str(error)]
        self._emit(Progress(subject, "not fetched" if code else "fetched", finished=True))
        if code:
            raise self._error(tool, requirements, output)

    def _command(self, requirements: Sequence[str]) -> tuple[str, list[str]]:
        """Return a tool's name and its command. The one that installed readyup is preferred."""
        base = self._base
        uv = shutil.which("uv") if base.machine in _UV_MACHINES else None
        pip = [sys.executable, "-P", "-m", "pip"] if find_spec("pip") else _pip_on_path()
        installer = distribution("readyup").read_text("INSTALLER") or ""
        if uv and (installer.strip() == "uv" or not pip):
            return "uv", [uv, "pip", "install", *_uv_options(base)]
        if pip:
            return "pip", [*pip, "install", *_pip_options(base)]
        cause = f"its image needs wheels of {listed(requirements)} for {base.description}"
        raise ImageError(
            self._service, f"{cause}, and neither pip nor uv is on PATH", "Install pip or uv."
        )

    def _run(self, command: list[str], folder: Path) -> tuple[int, list[str]]:
        # Nothing is installed into an environment, so these two guards do not apply.
        environment = os.environ | {
            "PIP_REQUIRE_VIRTUALENV": "false",
            "PIP_REQUIRE_HASHES": "false",
        }
        deadline = time.monotonic() + _FETCH_TIMEOUT
        with tempfile.TemporaryFile() as output:
            # In another folder, so that uv does not apply the settings of the user's own project.
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env=environment,
            )
            try:
                while process.poll() is None and time.monotonic() < deadline:
                    if self._cancel.wait(0.05):
                        break
            finally:
                is_late = process.poll() is None
                with ignoring(ProcessLookupError):
                    process.kill()
                process.wait()
            if self._cancel.is_set():
                raise Interrupted()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_OUTPUT))
            text = _URL_CREDENTIALS.sub("***@", decode_end(output.read(), _MAX_OUTPUT))
        lines = [clean(line) for line in text.splitlines() if line.strip()]
        if is_late:
            lines.append(f"error: timed out after {_FETCH_TIMEOUT:g}s")
        return process.returncode, lines

    def _error(self, tool: str, requirements: Sequence[str], output: list[str]) -> ImageError:
        text, target = " ".join(map(str.strip, output)), self._base.description
        settings = "`pip config list`" if tool == "pip" else "uv.toml and UV_DEFAULT_INDEX"
        if _NO_CONNECTION.search(text):
            cause = f"{tool} cannot reach a package index, to fetch wheels for {target}"
            hint = (
                f"Check the network and {tool}'s index settings ({settings}). With no index, put "
                f"wheels of {listed(requirements)} in a folder, and set that folder in "
                f"{tool.upper()}_FIND_LINKS."
            )
        elif _NO_WHEEL.search(text):
            named = [it for it in requirements if _is_named_as_missing(it, text)] or requirements
            cause = f"{tool} found no wheel of {listed(named)} for {target}"
            hint = (
                f"Check {tool}'s index settings ({settings}), or install a version of that package "
                "that has such a wheel into readyup's environment."
            )
        else:
            reason = one_line(output[-1]) if output else "it printed nothing"
            cause = f"{tool} could not fetch wheels for {target}: {reason}"
            hint = f"Check {tool}'s index settings ({settings}), and its output."
        return ImageError(self._service, cause, hint, output)


def _is_named_as_missing(requirement: str, output: str) -> bool:
    found = _NO_WHEEL.search(output)
    words = output[found.end() :].lower().split() if found else []
    return requirement.lower() in (word.rstrip(",.") for word in words)


def _pip_on_path() -> list[str]:
    found = shutil.which("pip3") or shutil.which("pip")
    return [found] if found else []


def _pip_options(base: Base) -> list[str]:
    return [
        "--no-compile",
        "--no-input",
        "--no-user",
        "--disable-pip-version-check",
        "--progress-bar=off",
        "--implementation=cp",
        f"--python-version={'.'.join(map(str, base.python))}",
        f"--abi=cp{base.python[0]}{base.python[1]}",
        *(f"--platform={it}" for it in base.wheel_platforms),
    ]


def _uv_options(base: Base) -> list[str]:
    glibc = next((it for it in _UV_GLIBCS if base.glibc and it <= base.glibc), None)
    system = f"manylinux_2_{glibc}" if glibc else "unknown-linux-musl"
    return [
        "--color=never",
        "--link-mode=copy",
        f"--python={sys.executable}",
        f"--python-version={'.'.join(map(str, base.python))}",
        f"--python-platform={base.machine}-{system}",
    ]
