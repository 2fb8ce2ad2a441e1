"""Reads in one round trip the files that a command is about to ask for one by one."""

from __future__ import annotations

import base64
import threading
import time
from collections.abc import Callable, Collection
from shlex import quote

from readyup.providers.ssh.connection.shell import Shell
from readyup.providers.ssh.hosts.naming import HOSTS_FILE
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.state.ledger import DAEMON_FILE, STATE_FILE
from readyup.supervisor.state.lock import DAEMON
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

_MAX_AGE = 10.0
_MAX_FILE_BYTES = 1 << 20
_JOIN_TIMEOUT = 0.05

# Defines `show FILE NAME`, which prints `NAME=CONTENT` with the content in base64, or `NAME` if the
# file does not exist. It prints nothing for a file that is large or unreadable, which is then read
# in the ordinary way.
SHOW_FUNCTION = f"""\
show() {{
  if [ ! -e "$1" ]; then echo "$2"
  elif [ "$(wc -c <"$1")" -le {_MAX_FILE_BYTES} ] && text=$(base64 <"$1"); then
    printf %s= "$2"; printf %s "$text" | tr -d '\\n'; echo
  fi
}} 2>/dev/null"""

Contents = dict[str, bytes | None]


def parse_shown(lines: Collection[str]) -> Contents:
    """Return the content of each file that `show` has printed, or None for one that is absent."""
    rows = (line.partition("=") for line in lines if line)
    return {name: base64.b64decode(text) if exists else None for name, exists, text in rows}


def holder_script(path: str) -> str:
    """Return a script that prints the holder of a lock, or fails if it is free."""
    return f"[ -e {path} ] && exec 8<{path} && ! flock -n -s 8 && head -c 1024 {path}"


class _Batch:
    """The result of one script."""

    def __init__(self, single_use: Collection[str]) -> None:
        self.contents: Contents = {}
        self.single_use = single_use
        self.is_complete = threading.Event()
        # Wall-clock time, because the monotonic clock stops while this machine is suspended.
        self.began = time.time()


class ReadAhead:
    """The files of one host that were read before they were asked for.

    Nothing in it is older than the ledger's state as it was last read, or than the last attempt to
    take a lock. Under the name of the daemon's lock it has that lock's holder.
    """

    def __init__(self, shell: Shell, folder: Callable[[], str]) -> None:
        self._shell, self._folder = shell, folder
        self._batch: _Batch | None = None
        self._has_started = False
        self._workers = Workers(f"read ahead on {shell.host}")

    def seed(self, contents: Contents) -> None:
        """Keep files that another script has just read, for one use each."""
        batch = _Batch(set(contents))
        batch.contents = contents
        batch.is_complete.set()
        self._batch = batch

    def start(self, *, is_locked: bool) -> None:
        """Start reading the state, the newest revision, and the daemon's notes and lock.

        If this process holds the project's lock, nobody else can change the list of hosts, so that
        is read too.
        """
        self._has_started = True
        batch = self._batch = _Batch({STATE_FILE, DAEMON})
        names = [STATE_FILE, DAEMON_FILE, *([HOSTS_FILE] if is_locked else [])]
        self._workers.spawn("", self._read, batch, names)

    def take(self, name: str) -> Contents:
        """Return the file under its name, or nothing if it has to be read from the host."""
        if name == STATE_FILE and not self._has_started:
            self.start(is_locked=False)
        if batch := self._current():
            with ignoring(KeyError):
                is_single_use = name in batch.single_use
                return {name: batch.contents.pop(name) if is_single_use else batch.contents[name]}
        if name == STATE_FILE:
            self.discard()
        return {}

    def has(self, name: str, data: bytes) -> bool:
        batch = self._current()
        return bool(batch and name not in batch.single_use and batch.contents.get(name) == data)

    def discard(self, name: str | None = None) -> None:
        """Forget one file, or all."""
        if name is None:
            self._batch = None
        elif batch := self._current():
            batch.contents.pop(name, None)

    def close(self) -> None:
        self._workers.join(_JOIN_TIMEOUT)

    def _current(self) -> _Batch | None:
        if batch := self._batch:
            # The script has a timeout.
            batch.is_complete.wait()
        return batch if batch and abs(time.time() - batch.began) < _MAX_AGE else None

    def _read(self, batch: _Batch, names: list[str]) -> None:
        try:
            with ignoring(ReadyupError, ValueError):
                script = _script(quote(self._folder()), names)
                batch.contents = parse_shown(self._shell.check_output(script).split("\n"))
        finally:
            batch.is_complete.set()


def _script(folder: str, names: list[str]) -> str:
    return f"""\
{SHOW_FUNCTION}
folder={folder}
for it in {" ".join(names)}; do show "$folder/$it" "$it"; done
it=$(cd "$folder" 2>/dev/null && ls -t revision-*.json 2>/dev/null | head -n 1)
[ -z "$it" ] || show "$folder/$it" "$it"
if it=$({{ {holder_script(f'"$folder/{DAEMON}"')}; }} 2>/dev/null); then
  printf {DAEMON}=; printf %s "$it" | base64 | tr -d '\\n'
else echo {DAEMON}; fi"""
