"""Opens the stream that an SSH connection runs on: a TCP socket, or a ProxyCommand."""

from __future__ import annotations

import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.errors import LoginError
from readyup.providers.ssh.connection.programs import in_shell
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line
from readyup.supervisor.util.workers import Workers

_EXIT_TIMEOUT = 1.0
_MAX_ERROR_BYTES = 4096
# What ssh prints when a ProxyCommand such as `ssh -W` does not get into its own host.
_REFUSED_LOGIN = re.compile(
    r"Permission denied \(|Too many authentication failures|Host key verification failed"
)


def open_tcp(destination: Destination, timeout: float) -> socket.socket:
    """Connect to the first of the host's addresses that answers. Raises `OSError`."""
    addresses = socket.getaddrinfo(
        destination.address, destination.port, destination.family, socket.SOCK_STREAM
    )
    failure = OSError("it has no address")
    for family, kind, protocol, _, address in addresses:
        try:
            with ExitStack() as undo:
                plain = undo.enter_context(socket.socket(family, kind, protocol))
                plain.settimeout(timeout)
                if source := _source_address(destination, family):
                    plain.bind(socket.getaddrinfo(source, 0, family, kind)[0][4])
                plain.connect(address)
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                undo.pop_all()
                return plain
        except OSError as error:
            failure = error
    raise failure


def _source_address(destination: Destination, family: socket.AddressFamily) -> str:
    if destination.bind_interface and not destination.bind_address:
        # It imports ctypes, which is slow.
        from readyup.providers.ssh.connection.interfaces import interface_address

        return interface_address(destination.bind_interface, family)
    return destination.bind_address


class ProxyProcess:
    """A running ProxyCommand. `socket` is its standard input and output."""

    def __init__(self, command: str) -> None:
        arguments = in_shell(f"exec {command}")
        if os.path.basename(arguments[0]) in ("nologin", "false") or not shutil.which(arguments[0]):
            # A service account's shell runs nothing, and a container may lack the user's shell.
            arguments[0] = "/bin/sh"
        self.socket, theirs = socket.socketpair()
        with theirs, ExitStack() as undo:
            undo.enter_context(self.socket)
            self._process = subprocess.Popen(
                arguments, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.PIPE
            )
            undo.pop_all()
        self._errors = b""
        self._reader = Workers("ProxyCommand").spawn("errors", self._read_errors)

    def _read_errors(self) -> None:
        assert self._process.stderr
        with self._process.stderr as errors:
            while data := os.read(errors.fileno(), _MAX_ERROR_BYTES):
                self._errors = (self._errors + data)[-_MAX_ERROR_BYTES:]

    def raise_if_failed(self) -> None:
        """Raise with the command's own explanation, if it has given one."""
        self._reader.join(_EXIT_TIMEOUT)
        if said := self._errors.decode(errors="replace").strip():
            kind = LoginError if _REFUSED_LOGIN.search(said) else UnavailableError
            raise kind(f"its ProxyCommand failed: {one_line(' '.join(said.splitlines()[-3:]))}")

    def close(self) -> None:
        self.socket.close()
        for stop in (self._process.terminate, self._process.kill):
            with ignoring(OSError, subprocess.TimeoutExpired):
                stop()
                self._process.wait(_EXIT_TIMEOUT)
