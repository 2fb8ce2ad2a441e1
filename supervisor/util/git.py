"""Reads the git commit of a folder in the background, so that a deploy need not wait for git."""

from __future__ import annotations

import os
import re
import selectors
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_HASH = re.compile(rb"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_EXIT_TIMEOUT = 1.0


class GitState(NamedTuple):
    """A work tree's commit, which is empty if there is none."""

    commit: str = ""
    # Whether it has uncommitted changes or untracked files. None if that is unknown.
    dirty: bool | None = None


class GitReader:
    """Starts git at once. With no git, repository or commit, the state is empty."""

    def __init__(self, folder: str) -> None:
        self._head = self._status = None
        if folder and any(os.path.exists(it / ".git") for it in Path(folder, "-").parents):
            self._head = _Query(folder, "rev-parse", "--verify", "--quiet", "HEAD")
            self._status = _Query(folder, "status", "--porcelain", "--untracked-files=normal")

    def state(self, timeout: float = 0.0) -> GitState:
        """Return what git has answered, waiting for at most `timeout`."""
        deadline = time.monotonic() + timeout
        commit = self._head and _HASH.match(self._head.first_output(deadline) or b"")
        if not (commit and self._status):
            return GitState()
        changes = self._status.first_output(deadline)
        return GitState(commit[0].decode(), None if changes is None else bool(changes))

    def close(self) -> None:
        for query in filter(None, (self._head, self._status)):
            query.close()


class _Query:
    """One git process, of whose output only the start is read."""

    def __init__(self, folder: str, *arguments: str) -> None:
        self._output: bytes | None = None
        self._process: subprocess.Popen[bytes] | None = None
        try:
            # With these options git takes no lock that the user's own git could run into, and
            # starts no background process.
            self._process = subprocess.Popen(
                ["git", "--no-optional-locks", "-c", "core.fsmonitor=", "-C", folder, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            log.debug("cannot run git: %s", error)

    def first_output(self, deadline: float) -> bytes | None:
        """Return the start of the output, or None if git has failed or is still running."""
        process = self._process
        if self._output is None and process and process.stdout:
            with selectors.DefaultSelector() as selector:
                selector.register(process.stdout, selectors.EVENT_READ)
                has_answered = selector.select(max(deadline - time.monotonic(), 0))
            if has_answered:
                data = os.read(process.stdout.fileno(), 256)
                if data or _exit_code(process) == 0:
                    self._output = data
        return self._output

    def close(self) -> None:
        if (process := self._process) and process.stdout:
            process.kill()
            process.stdout.close()
            _exit_code(process)


def _exit_code(process: subprocess.Popen[bytes]) -> int | None:
    try:
        return process.wait(_EXIT_TIMEOUT)
    except subprocess.TimeoutExpired:
        log.debug("git has not exited")
        return None
