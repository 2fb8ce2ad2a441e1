"""The link to one host: it reconnects by itself, and fails at once while it is down."""

from __future__ import annotations

import shlex
import socket
import threading
import time
from contextlib import suppress

import paramiko

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.transport import (
    BROKEN,
    SILENCE,
    STREAMLOCAL,
    Connection,
    connect,
)
from readyup.supervisor.errors import UnavailableError

_RETRY = 1.0
_OPEN_TIMEOUT = 20.0
_DIAL_TIMEOUT = 2.0
_PROHIBITED = paramiko.common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
# sshd allows ten sessions on a connection. Without forwarding, every stream is a session.
_MOST_CONNECTIONS = 16
_CHUNK = 256 * 1024
_DEV_TCP = 'exec 3<>"/dev/tcp/$0/$1" && printf . && { cat <&3 & cat >&3; kill $!; }'


class Link:
    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._connections: list[Connection] = []
        self._trouble = "it has not answered yet"
        self._tried, self._closed = threading.Event(), threading.Event()
        self._growing = threading.Lock()
        self._forwards = {STREAMLOCAL: True, "direct-tcpip": True}
        threading.Thread(target=self._maintain, name=f"ssh {destination.name}", daemon=True).start()

    def wait(self, patience: float | None = None) -> bool:
        """Wait for the first try to connect, and say whether the link is up."""
        self._tried.wait(patience)
        return self.trouble is None

    @property
    def tried(self) -> bool:
        return self._tried.is_set()

    @property
    def trouble(self) -> str | None:
        """Why the link is down, if it is."""
        first = next(iter(self._connections), None)
        if first is None:
            return self._trouble
        if first.is_active():
            return None
        return (
            f"it has been silent for {SILENCE:g}s"
            if first.fell_silent
            else "the connection was lost"
        )

    def down(self, why: object = "the connection was lost") -> UnavailableError:
        return UnavailableError(f"{self.destination.name} does not answer: {self.trouble or why}")

    def give_up(self, why: str) -> None:
        """Close it for good, with the reason that it is down from now on."""
        self.close()
        self._trouble, self._connections = why, []

    def close(self) -> None:
        self._closed.set()
        for connection in self._connections:
            connection.close()

    def _maintain(self) -> None:
        while not self._closed.is_set():
            began = time.monotonic()
            try:
                connection = connect(self.destination)
            except Exception as error:
                # Whatever it is, this thread must live on, or `wait` would never return.
                self._trouble, self._connections = str(error) or type(error).__name__, []
                self._tried.set()
                self._closed.wait(_RETRY)
                continue
            self._connections = [connection]
            self._tried.set()
            if not self._closed.is_set():
                connection.join()
            for each in self._connections:
                each.close()
            # A server that hangs up after each login is not hammered.
            self._closed.wait(began + _RETRY - time.monotonic())

    def _connection(self) -> Connection:
        first = next(iter(self._connections), None) if self.wait() else None
        if first is None:
            raise self.down()
        return first

    def run(self, command: str) -> paramiko.Channel:
        """Start a command. Its line is visible on the host, so it must hold no secret."""
        try:
            channel = self._session()
            channel.exec_command(command)
        except BROKEN as error:
            raise self.down(error) from error
        return channel

    def _session(self) -> paramiko.Channel:
        self._connection()
        with self._growing:
            for connection in self._connections:
                with suppress(paramiko.SSHException):
                    return connection.open_session(timeout=_OPEN_TIMEOUT)
            self._connection()
            if len(self._connections) >= _MOST_CONNECTIONS:
                raise self.down("sshd allows no more sessions; raise its MaxSessions")
            self._connections.append(connect(self.destination))
            return self._connections[-1].open_session(timeout=_OPEN_TIMEOUT)

    def open_engine(self, path: str) -> paramiko.Channel:
        """Open a stream to the engine's socket, through the docker CLI if sshd forwards none."""
        connection = self._connection()
        if path and self._forwards[STREAMLOCAL]:
            connection.socket_path = path
            try:
                return connection.open_channel(STREAMLOCAL, timeout=_OPEN_TIMEOUT)
            except BROKEN as error:
                self._note_refusal(STREAMLOCAL, error)
        return self.run("docker system dial-stdio")

    def dial(self, host: str, port: int) -> socket.socket:
        """Connect to an address as the host sees it. Raises `OSError` as a socket would."""
        channel = self._open_tcp(host, port)
        ours, theirs = socket.socketpair()
        splice(theirs, channel)
        return ours

    def _open_tcp(self, host: str, port: int) -> paramiko.Channel:
        connection = self._connection()
        if self._forwards["direct-tcpip"]:
            try:
                origin = "127.0.0.1", 0
                return connection.open_channel(
                    "direct-tcpip", (host, port), origin, timeout=_DIAL_TIMEOUT
                )
            except BROKEN as error:
                self._note_refusal("direct-tcpip", error)
                if self._forwards["direct-tcpip"]:
                    raise ConnectionRefusedError from error
        channel = self.run(shlex.join(["bash", "-c", _DEV_TCP, host, str(port)]))
        channel.settimeout(_DIAL_TIMEOUT)
        with suppress(TimeoutError):
            if channel.recv(1):
                channel.settimeout(None)
                return channel
        hang_up(channel)
        raise ConnectionRefusedError

    def _note_refusal(self, kind: str, error: Exception) -> None:
        self._connection()
        if isinstance(error, paramiko.ChannelException) and error.code == _PROHIBITED:
            self._forwards[kind] = False


def hang_up(channel: paramiko.Channel) -> None:
    with suppress(*BROKEN):
        channel.close()


def splice(plain: socket.socket, channel: paramiko.Channel) -> None:
    """Copy bytes both ways until the far end is done. The end of our input is passed on."""

    def upward() -> None:
        with suppress(*BROKEN):
            while data := plain.recv(_CHUNK):
                channel.sendall(data)
            channel.shutdown_write()
            # A peer that only stopped writing still takes an empty write; one that closed does not.
            while not done.wait(0.05):
                plain.send(b"")
        hang_up(channel)

    def downward() -> None:
        with suppress(*BROKEN):
            while data := channel.recv(_CHUNK):
                plain.sendall(data)
        done.set()
        with suppress(OSError):
            plain.shutdown(socket.SHUT_RDWR)
        hang_up(channel)
        sender.join()
        plain.close()

    done = threading.Event()
    sender = threading.Thread(target=upward, name="ssh up", daemon=True)
    sender.start()
    threading.Thread(target=downward, name="ssh down", daemon=True).start()
