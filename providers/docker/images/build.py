"""Builds images with the docker CLI, since the API alone cannot drive BuildKit."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from readyup.providers.docker.images.build_command import build_command
from readyup.supervisor.errors import ImageError, UnavailableError
from readyup.supervisor.events import Emit, Progress
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.util.text import read_lines

_KEPT_LINES = 200
# A step may be silent for long, but not for ever.
_LONGEST_BUILD = 6 * 3600.0
_ASKING = 20.0
# From this version on, the CLI leaves BuildKit to the buildx plugin.
_FIRST_WITHOUT_BUILDKIT = 23
_ERROR = re.compile(
    r"^ERROR|^failed to|returned a non-zero code|^Error response|^unable to|^COPY failed"
)


class Builder:
    """With `preview`, it builds to learn the image's id, and moves no tag."""

    def __init__(self, spec: Spec, emit: Emit, abandon: threading.Event, *, preview: bool) -> None:
        self._spec, self._emit, self._abandon, self._preview = spec, emit, abandon, preview
        self._processes: list[subprocess.Popen[bytes]] = []

    def build(
        self, service: Service, tag: str, tags: Mapping[str, str], *, pull: bool
    ) -> list[str]:
        """Return references to the result, the most exact first."""
        kind = self._kind
        command = build_command(
            service.config,
            self._spec.model,
            tag=tag,
            buildkit=kind != "classic",
            contents=self._spec.contents,
            images=tags,
        )
        flags = [*["--pull"] * pull, *["--load"] * (kind == "buildx")]
        flags += ["--progress=plain"] * (kind != "classic")
        rest = [arg for arg in command.argv[1:] if not (self._preview and arg.startswith("--tag="))]
        environment = os.environ | command.env
        environment["DOCKER_BUILDKIT"] = "0" if kind == "classic" else "1"
        # Attestations carry the time, so each build would be a new image and replace its replicas.
        environment.setdefault("BUILDX_NO_DEFAULT_ATTESTATIONS", "1")
        self._emit(Progress(tag, "building"))
        with tempfile.TemporaryDirectory(prefix="readyup-") as folder:
            id_file = Path(folder, "id")
            argv = [self._docker, "build", f"--iidfile={id_file}", *flags, *rest]
            code, log = self._run(argv, environment, command.stdin or b"", tag)
            self._emit(Progress(tag, "not built" if code else "built", finished=True))
            if code:
                raise _failure(service.name, tag, code, log, classic=kind == "classic")
            exact = [id_file.read_text().strip()] if id_file.exists() else []
            return exact if self._preview else [*exact, tag]

    def stop(self) -> None:
        for process in list(self._processes):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()

    def _run(
        self, argv: list[str], environment: Mapping[str, str], stdin: bytes, tag: str
    ) -> tuple[int, list[str]]:
        log: deque[str] = deque(maxlen=_KEPT_LINES)
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            process = subprocess.Popen(
                argv,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
            )
        self._processes.append(process)
        timer = threading.Timer(0 if self._abandon.is_set() else _LONGEST_BUILD, process.kill)
        timer.daemon = True
        timer.start()
        with process:
            assert process.stdout is not None
            descriptor = process.stdout.fileno()
            chunks = ((1, data) for data in iter(lambda: os.read(descriptor, 65536), b""))
            for line in (line for lines in read_lines(chunks) for line in lines if line.strip()):
                log.append(line)
                self._emit(Progress(tag, line, output=True))
        timer.cancel()
        return process.returncode, list(log)

    @cached_property
    def _docker(self) -> str:
        if found := shutil.which("docker"):
            return found
        raise UnavailableError(
            "Building needs the docker command, which is not on PATH. Install it, or build the "
            "images elsewhere and pass --no-build."
        )

    @cached_property
    def _kind(self) -> str:
        if os.environ.get("DOCKER_BUILDKIT") in ("0", "false"):
            return "classic"
        version = re.search(r"version (\d+)", self._ask("--version"))
        if version and int(version[1]) < _FIRST_WITHOUT_BUILDKIT:
            return "built in"
        return "buildx" if self._ask("buildx", "version") else "classic"

    def _ask(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                [self._docker, *arguments],
                capture_output=True,
                timeout=_ASKING,
                stdin=subprocess.DEVNULL,
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return "" if done.returncode else done.stdout.decode(errors="replace")


def _failure(service: str, tag: str, code: int, log: list[str], *, classic: bool) -> ImageError:
    last = log[-1] if log else f"docker exited with code {code}"
    reason = next((line for line in reversed(log) if _ERROR.search(line)), last)
    hint = "Mend the step that the build's log shows."
    if classic and any("BuildKit" in line and "requires" in line for line in log):
        hint = "The Dockerfile needs BuildKit: install the docker-buildx plugin."
    return ImageError(
        service, f"the build of {tag} failed: {reason.removeprefix('ERROR: ')}", hint, log
    )
