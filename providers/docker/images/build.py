"""Builds images with the docker CLI, because the Engine API alone cannot run BuildKit."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path

from readyup.providers.docker.images.stages import StageReader
from readyup.supervisor.errors import ImageError, Interrupted, UnavailableError
from readyup.supervisor.events import Emit, Note, Progress
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.text import read_lines
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

_MAX_OUTPUT_LINES = 200
# A build step may print nothing for a long time, so only the whole build has a timeout.
_BUILD_TIMEOUT = 6 * 3600.0
_QUERY_TIMEOUT = 20.0
_JOIN_TIMEOUT = 0.1
# From this version on, the CLI needs the buildx plugin to use BuildKit.
_FIRST_VERSION_NEEDING_BUILDX = 23
_ERROR_LINE = re.compile(
    r"^ERROR|^failed to|returned a non-zero code|^Error response|^unable to|^COPY failed"
)
# How a classic build ends if a cached step is deleted while it is in use, as by a prune.
_DELETED_STEP = re.compile(
    r'(No such image:|unknown parent image ID|failed to get digest|unable to find image) "?sha256:'
)


class Builder:
    """Runs `docker build` for the services of one spec.

    With `preview`, it builds only to learn the image's id, and does not tag the image.
    `has_buildkit` returns whether the engine has BuildKit.
    """

    def __init__(
        self,
        spec: Revision,
        emit: Emit,
        abort: threading.Event,
        *,
        preview: bool,
        has_buildkit: Callable[[], bool] = lambda: True,
    ) -> None:
        self._spec, self._emit, self._abort, self._preview = spec, emit, abort, preview
        self._has_buildkit = has_buildkit
        self._processes: list[subprocess.Popen[bytes]] = []
        self._workers = Workers("build")
        self._classic_lock = threading.Lock()
        # By tag, the earlier stages of its build. Only the classic builder leaves them as images.
        self.stages: dict[str, list[tuple[str, bool]]] = {}

    def build(
        self, service: Service, tag: str, tags: Mapping[str, str], *, pull: bool
    ) -> list[str]:
        """Build a service's image and return references to it, the most exact one first."""
        # If two classic builds run the same step at once, each adds its own result to the cache.
        # The next builds both use the newer one, so an image would change although no input has.
        with self._classic_lock if self._builder_kind == "classic" else nullcontext():
            if self._abort.is_set():
                raise Interrupted()
            return self._build(service, tag, tags, pull=pull)

    def _build(
        self, service: Service, tag: str, tags: Mapping[str, str], *, pull: bool
    ) -> list[str]:
        from readyup.providers.docker.images.build_command import build_command

        kind = self._builder_kind
        command = build_command(
            service.config,
            self._spec.model,
            tag=tag,
            buildkit=kind != "classic",
            contents=self._spec.contents,
            images=tags,
        )
        flags = ["--pull"] if pull else []
        if kind == "buildx":
            flags.append("--load")
        if kind != "classic":
            flags.append("--progress=plain")
        rest = [arg for arg in command.argv[1:] if not (self._preview and arg.startswith("--tag="))]
        environment = os.environ | command.env
        environment["DOCKER_BUILDKIT"] = "0" if kind == "classic" else "1"
        # Attestations contain a timestamp, so every build would produce a new image, and every
        # deploy would replace the replicas.
        environment.setdefault("BUILDX_NO_DEFAULT_ATTESTATIONS", "1")
        self._emit(Progress(tag, "building"))
        with tempfile.TemporaryDirectory(prefix="readyup-") as folder:
            id_file = Path(folder, "id")
            argv = [self._docker, "build", f"--iidfile={id_file}", *flags, *rest]
            started = time.monotonic()
            run = partial(self._run, argv, environment, command.stdin or b"", tag)
            code, output = run()
            if code and kind == "classic" and output and _DELETED_STEP.search(output[-1]):
                self._emit(Note(f"A cached step of {tag} was deleted, so it is built again."))
                code, output = run()
            elapsed = time.monotonic() - started
            log.debug("docker build of %s (%s): exit code %d in %.3fs", tag, kind, code, elapsed)
            self._emit(Progress(tag, "not built" if code else "built", finished=True))
            if code:
                raise _build_error(service.name, tag, code, output, classic=kind == "classic")
            exact = [id_file.read_text().strip()] if id_file.exists() else []
            return exact if self._preview else [*exact, tag]

    def stop(self) -> None:
        for process in list(self._processes):
            process.terminate()
            with ignoring(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()

    def _run(
        self, argv: list[str], environment: Mapping[str, str], stdin: bytes, tag: str
    ) -> tuple[int, list[str]]:
        output: deque[str] = deque(maxlen=_MAX_OUTPUT_LINES)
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
        timeout, finished = 0 if self._abort.is_set() else _BUILD_TIMEOUT, threading.Event()

        def kill_on_timeout() -> None:
            if not finished.wait(timeout):
                process.kill()

        reader = StageReader()
        self.stages[tag] = reader.stages
        timer = self._workers.spawn("timeout", kill_on_timeout)
        try:
            with process:
                assert process.stdout is not None
                descriptor = process.stdout.fileno()
                chunks = ((1, data) for data in iter(lambda: os.read(descriptor, 65536), b""))
                for line in (
                    line for lines in read_lines(chunks) for line in lines if line.strip()
                ):
                    output.append(line)
                    reader.read(line)
                    self._emit(Progress(tag, line, output=True))
        finally:
            finished.set()
            timer.join(_JOIN_TIMEOUT)
        return process.returncode, list(output)

    @cached_property
    def _docker(self) -> str:
        if found := shutil.which("docker"):
            return found
        raise UnavailableError(
            "Building needs the docker command, which is not on PATH. Install it, or build the "
            "images elsewhere and pass --no-build."
        )

    @cached_property
    def _builder_kind(self) -> str:
        """The builder that the CLI uses: `classic`, `buildx`, or BuildKit that is `built in`."""
        if os.environ.get("DOCKER_BUILDKIT") in ("0", "false") or not self._has_buildkit():
            return "classic"
        version = re.search(r"version (\d+)", self._query_cli("--version"))
        if version and int(version[1]) < _FIRST_VERSION_NEEDING_BUILDX:
            return "built in"
        return "buildx" if self._query_cli("buildx", "version") else "classic"

    def _query_cli(self, *arguments: str) -> str:
        """Return the output of a docker command, or an empty string if it fails."""
        try:
            done = subprocess.run(
                [self._docker, *arguments],
                capture_output=True,
                timeout=_QUERY_TIMEOUT,
                stdin=subprocess.DEVNULL,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            log.debug("cannot query the docker CLI: %s", error)
            return ""
        return "" if done.returncode else done.stdout.decode(errors="replace")


def _build_error(
    service: str, tag: str, code: int, output: list[str], *, classic: bool
) -> ImageError:
    last = output[-1] if output else f"docker exited with code {code}"
    reason = next((line for line in reversed(output) if _ERROR_LINE.search(line)), last)
    hint = "Fix the step that failed; the build log shows it."
    if classic and any("BuildKit" in line and "requires" in line for line in output):
        hint = "The Dockerfile needs BuildKit: install the docker-buildx plugin."
    return ImageError(
        service, f"the build of {tag} failed: {reason.removeprefix('ERROR: ')}", hint, output
    )
