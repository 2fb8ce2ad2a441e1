"""Runs small scripts on a host. `Shell.run` sends them on stdin, so no process list shows them."""

from __future__ import annotations

import re
import secrets
import shlex
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

import paramiko

from readyup.providers.ssh.connection.link import START_MARKER, Link
from readyup.providers.ssh.connection.spare_channels import close_channel
from readyup.providers.ssh.connection.transport import SSH_ERRORS
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_TIMEOUT = 60.0
_MAX_OUTPUT_BYTES = 256 << 20
_MAX_ERROR_BYTES = 4096
# Runs the script that `$0` holds as a format of printf, and then reads further ones.
_RUN_THEN_READ = 'eval "$(printf "$0")"; exec sh'
# What printf or one of the login shells, such as csh and fish, would not leave alone within quotes.
_NEEDS_ESCAPE = re.compile(rb"[^ -~]|['\\%!]")


class ScriptResult(NamedTuple):
    """The exit code and the output of a script."""

    code: int
    # Its standard output and error together.
    text: str


class Shell:
    """A long-lived `sh` process on one host.

    It is reused because each new SSH session costs a round trip and a login shell.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._channel: paramiko.Channel | None = None
        self._lock = threading.Lock()

    @property
    def host(self) -> str:
        return self._link.destination.name

    def run(
        self, script: str, timeout: float = _TIMEOUT, *, is_public: bool = False
    ) -> ScriptResult:
        """Run a script. One that `is_public` may be shown in the host's list of processes."""
        marker = secrets.token_hex(8)
        framed = (
            f"echo {marker}; (umask 077; {script}\n) </dev/null 2>&1; "
            f"printf '\\n%s {marker}\\n' $?\n"
        ).encode(errors="surrogateescape")
        with self._lock:
            started = time.monotonic()
            if self._channel is None or self._channel.closed:
                # sshd accepts input only a round trip after the command.
                command, framed = (_starting_with(framed), b"") if is_public else ("sh", framed)
                # stderr is not read: what the login shell prints there can arrive at any time.
                self._channel = self._link.run(command)
            self._channel.settimeout(timeout)
            try:
                self._channel.sendall(framed)
                output = _read_until(self._channel, f" {marker}\n".encode())
            except SSH_ERRORS as error:
                self._log_script(type(error).__name__, started)
                close_channel(self._channel)
                self._channel = None
                raise self._link.down(str(error) or "its shell exited") from error
        # Anything that the login shell printed comes before the first marker.
        body = output.decode(errors="replace").partition(f"{marker}\n")[2]
        text, _, last = body.removesuffix("\n").rpartition("\n")
        code = int(last.split()[0])
        self._log_script(code, started)
        return ScriptResult(code, text)

    def check_output(self, script: str, *, is_public: bool = False) -> str:
        """Run a script and return its output. Raise `RefusedError` if it fails."""
        code, text = self.run(script, is_public=is_public)
        if code:
            raise RefusedError(f"on {self.host}: {text.strip() or f'code {code}'}")
        return text

    def run_with_input(self, script: str, chunks: Iterable[bytes]) -> None:
        """Run a script, in a session of its own, with these bytes as its input."""
        # The output is read only after all input is sent, so its size is limited on the host.
        capped = f"{{ ({script}); echo $?; }} 2>&1 | tail -c {_MAX_ERROR_BYTES}"
        started = time.monotonic()
        channel = self._link.run(shlex.join(["sh", "-c", f"printf {START_MARKER}; {capped}"]))
        channel.settimeout(10 * _TIMEOUT)
        try:
            try:
                for chunk in chunks:
                    channel.sendall(chunk)
                channel.shutdown_write()
            except OSError as error:
                if not channel.closed:
                    raise
                log.debug("a script on %s ended before reading all input: %s", self.host, error)
            output = channel.makefile("rb").read().decode(errors="replace")
        except SSH_ERRORS as error:
            self._log_script(type(error).__name__, started)
            raise self._link.down(error) from error
        finally:
            close_channel(channel)
        *error_lines, code = output.partition(START_MARKER)[2].split("\n")[:-1] or [""]
        self._log_script(code if code.isdigit() else "no exit code", started)
        if not code.isdigit():
            raise self._link.down()
        if int(code):
            raise RefusedError(f"on {self.host}: {' '.join(error_lines)}")

    def _log_script(self, outcome: int | str, started: float) -> None:
        elapsed = time.monotonic() - started
        log.debug("script on %s: ended with %s in %.3fs", self.host, outcome, elapsed)


def _starting_with(script: bytes) -> str:
    """Return a command that starts a shell, which first runs this script."""
    escaped = _NEEDS_ESCAPE.sub(lambda it: b"\\%03o" % ord(it[0]), script)
    return shlex.join(["sh", "-c", _RUN_THEN_READ, escaped.decode()])


def _read_until(channel: paramiko.Channel, end: bytes) -> bytes:
    output = bytearray()
    while not output.endswith(end):
        data = channel.recv(1 << 20)
        if not data or len(output) > _MAX_OUTPUT_BYTES:
            raise EOFError
        output += data
    return bytes(output)
