"""Copies files by running `tar` in a pod's container, as `kubectl cp` does."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Generator, Iterable, Sequence

from readyup.providers.kubernetes.containers import Cluster
from readyup.supervisor.backend.containers import Attachment
from readyup.supervisor.backend.files import PathInfo
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import one_line
from readyup.supervisor.util.workers import Workers

# The longest time without progress.
_IDLE_TIMEOUT = 120.0
_JOIN_TIMEOUT = 1.0
_MAX_ERROR_BYTES = 4096
# The exit codes of a command that could not be started.
_NOT_STARTED = (126, 127, 128)
_STAT = (
    'if [ -L "$1" ]; then echo link; readlink -f "$1"; elif [ -d "$1" ]; then echo folder; '
    'elif [ -f "$1" ]; then echo file; elif [ -e "$1" ]; then echo other; fi; exit 0'
)
_MAX_STAT_BYTES = 8192


class PodFiles:
    """Implements `Files` with commands, which run as the container's user."""

    outlast_run = False

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def stat(self, replica: Replica, path: str) -> PathInfo | None:
        output = b""
        for data in self._run(replica, ["sh", "-c", _STAT, "sh", path]):
            output = (output + data)[:_MAX_STAT_BYTES]
        kind, _, target = output.decode(errors="surrogateescape").partition("\n")
        if kind == "link":
            return PathInfo("link", target.removesuffix("\n") or path)
        known = (PathInfo("folder"), PathInfo("file"), PathInfo("other"))
        return next((it for it in known if it.kind == kind), None)

    def read(self, replica: Replica, path: str) -> Generator[bytes, None, None]:
        folder, name = posixpath.split(path)
        return self._run(replica, ["tar", "-c", "-f", "-", "-C", folder, "--", name or "."])

    def write(
        self, replica: Replica, folder: str, archive: Iterable[bytes], *, as_user: bool = False
    ) -> None:
        command = ["tar", "-x", *(["-o"] if as_user else []), "-f", "-", "-C", folder]
        for _ in self._run(replica, command, archive):
            pass

    def remove(self, replica: Replica, paths: Sequence[str]) -> None:
        # The names travel in a URL, whose length is limited.
        for start in range(0, len(paths), 20):
            for _ in self._run(replica, ["rm", "-rf", "--", *paths[start : start + 20]]):
                pass

    def user_of(self, replica: Replica) -> tuple[int, int]:
        """Return root's ids. Any other user cannot give files away, and so owns what it unpacks."""
        return 0, 0

    def _run(
        self, replica: Replica, command: list[str], stdin: Iterable[bytes] | None = None
    ) -> Generator[bytes, None, None]:
        """Yield the command's stdout, and raise if it fails."""
        if not replica.running:
            raise RefusedError(
                f"{replica.name} is not running. On Kubernetes, files can be copied only to and "
                "from a running container."
            )
        words = command if stdin is None else self._cluster.reading_all_input(replica, command)
        attached, errors = self._cluster.attach(replica, words, tty=False), b""
        transfer = _Transfer(attached, stdin or ())
        try:
            for channel, data in attached:
                if channel == 1:
                    transfer.pause()
                    yield data
                else:
                    errors = (errors + data)[:_MAX_ERROR_BYTES]
                transfer.note_progress()
        finally:
            transfer.close()
        transfer.check(replica)
        code, why = attached.exit_code(), one_line(errors.decode(errors="replace"))
        if code in _NOT_STARTED:
            raise RefusedError(
                f"On Kubernetes, files are copied with the container's own `{command[0]}`, which "
                f"{replica.name} cannot run. Add it to the image. ({why})"
            )
        if code:
            raise RefusedError(f"`{command[0]}` failed in {replica.name}: {why or code}")


class _Transfer:
    """Sends a command its input, and ends the connection if it stalls."""

    def __init__(self, attached: Attachment, stdin: Iterable[bytes]) -> None:
        self._attached, self._ended, self._has_stalled = attached, threading.Event(), False
        self.note_progress()
        self._workers = Workers("copy")
        self._workers.spawn("input", self._send, stdin)
        self._workers.spawn("timeout", self._close_if_stalled)

    def note_progress(self) -> None:
        self._deadline: float | None = clock.monotonic() + _IDLE_TIMEOUT

    def pause(self) -> None:
        """Stop the timeout while the reader of the output is busy."""
        self._deadline = None

    def close(self) -> None:
        self._ended.set()
        self._attached.close()
        self._workers.join(_JOIN_TIMEOUT)

    def check(self, replica: Replica) -> None:
        self._workers.check()
        if self._has_stalled:
            raise UnavailableError(f"{replica.name} has not answered for {_IDLE_TIMEOUT:g}s.")

    def _send(self, stdin: Iterable[bytes]) -> None:
        try:
            for data in stdin:
                if self._ended.is_set():
                    return
                self._attached.send(data)
                self.note_progress()
        finally:
            self._attached.send(b"")

    def _close_if_stalled(self) -> None:
        while not self._ended.wait(1.0):
            if (deadline := self._deadline) and clock.monotonic() > deadline:
                self._has_stalled = True
                self._attached.close()
                return
