"""Runs small scripts on a host. They travel on standard input, so no process list shows them."""

from __future__ import annotations

import secrets
import shlex
import threading
from collections.abc import Iterable
from typing import NamedTuple

import paramiko

from readyup.providers.ssh.connection.link import Link, hang_up
from readyup.providers.ssh.connection.transport import BROKEN
from readyup.supervisor.errors import RefusedError

_TIMEOUT = 60.0
_LONGEST_ANSWER = 256 << 20
_KEPT_COMPLAINT = 4096


class Answer(NamedTuple):
    code: int
    # Its standard output and error together.
    text: str


class Shell:
    """One lasting `sh`, since a new session costs a round trip and a login shell."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._channel: paramiko.Channel | None = None
        self._lock = threading.Lock()

    @property
    def host(self) -> str:
        return self._link.destination.name

    def run(self, script: str) -> Answer:
        mark = secrets.token_hex(8)
        framed = (
            f"echo {mark}; (umask 077; {script}\n) </dev/null 2>&1; printf '\\n%s {mark}\\n' $?\n"
        )
        with self._lock:
            if self._channel is None or self._channel.closed:
                self._channel = self._link.run("sh")
                self._channel.set_combine_stderr(True)
                self._channel.settimeout(_TIMEOUT)
            try:
                self._channel.sendall(framed.encode(errors="surrogateescape"))
                output = _read_until(self._channel, f" {mark}\n".encode())
            except BROKEN as error:
                hang_up(self._channel)
                self._channel = None
                raise self._link.down(str(error) or "its shell ended") from error
        # Whatever the login shell printed comes before the first mark.
        body = output.decode(errors="replace").partition(f"{mark}\n")[2]
        text, _, last = body.removesuffix("\n").rpartition("\n")
        return Answer(int(last.split()[0]), text)

    def must(self, script: str) -> str:
        code, text = self.run(script)
        if code:
            raise RefusedError(f"on {self.host}: {text.strip() or f'code {code}'}")
        return text

    def feed(self, script: str, chunks: Iterable[bytes]) -> None:
        """Run a script, in a session of its own, with these bytes as its input."""
        # The complaints are read only afterwards, so they are capped on the host.
        capped = f"{{ ({script}); echo $?; }} 2>&1 | tail -c {_KEPT_COMPLAINT}"
        channel = self._link.run(shlex.join(["sh", "-c", capped]))
        channel.settimeout(10 * _TIMEOUT)
        try:
            try:
                for chunk in chunks:
                    channel.sendall(chunk)
                channel.shutdown_write()
            except OSError:
                if not channel.closed:
                    raise
            *complaint, code = channel.makefile("rb").read().decode(errors="replace").split("\n")[
                :-1
            ] or [""]
        except BROKEN as error:
            raise self._link.down(error) from error
        finally:
            hang_up(channel)
        if not code.isdigit():
            raise self._link.down()
        if int(code):
            raise RefusedError(f"on {self.host}: {' '.join(complaint)}")


def _read_until(channel: paramiko.Channel, end: bytes) -> bytes:
    output = bytearray()
    while not output.endswith(end):
        data = channel.recv(1 << 20)
        if not data or len(output) > _LONGEST_ANSWER:
            raise EOFError
        output += data
    return bytes(output)
