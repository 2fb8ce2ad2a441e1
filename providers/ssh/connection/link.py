"""Keeps one host connected over SSH, and opens commands and forwarded streams on it."""

from __future__ import annotations

import errno
import shlex
import socket
import threading
import time
from functools import partial

import paramiko

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.errors import AccessError
from readyup.providers.ssh.connection.paramiko_workarounds import STREAMLOCAL, start_command
from readyup.providers.ssh.connection.spare_channels import SpareChannels, close_channel
from readyup.providers.ssh.connection.transport import (
    IDLE_TIMEOUT,
    SSH_ERRORS,
    Connection,
    connect,
)
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

_RECONNECT_DELAY = 1.0
_OPEN_TIMEOUT = 20.0
_DIAL_TIMEOUT = 2.0
_REFUSED = errno.ECONNREFUSED, "Connection refused"
_JOIN_TIMEOUT = 0.05
_PROHIBITED = paramiko.common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
# By default sshd allows ten sessions on a connection. If it forbids forwarding, every stream needs
# a session, so more connections are opened.
_MAX_CONNECTIONS = 16
# For the shell and the project's lock.
_SPARE_SESSIONS = 2
_SPARE_ENGINE_STREAMS = 6
_CHUNK_SIZE = 256 * 1024
# A script prints this before its output, because the login shell may print something first.
START_MARKER = "@readyup-output@"
_MAX_LOGIN_OUTPUT_BYTES = 64 * 1024
# These replace forwarding where sshd forbids it. The first prints the marker once it has connected.
_DEV_TCP_SCRIPT = (
    f'exec 3<>"/dev/tcp/$0/$1" && printf {START_MARKER} && {{ cat <&3 & cat >&3; kill $!; }}'
)
_DIAL_STDIO_SCRIPT = f"printf {START_MARKER}; exec docker system dial-stdio"


class Link:
    """The SSH connections to one host.

    It reconnects in the background. While it is down, calls fail immediately.
    """

    def __init__(self, destination: Destination, likely_socket: str = "") -> None:
        """With `likely_socket`, sessions and streams to that socket are opened in advance."""
        self.destination, self._likely_socket = destination, likely_socket
        self._spare_sessions: SpareChannels | None = None
        # By the path of the socket. There is at most one entry.
        self._spare_streams: dict[str, SpareChannels] = {}
        self._spares_lock = threading.Lock()
        self._connections: list[Connection] = []
        self._down_reason = "it has not responded yet"
        # Whether the last attempt reached sshd, and failed on a key.
        self._is_refused = False
        self._tried, self._closed = threading.Event(), threading.Event()
        self._session_lock = threading.Lock()
        self._forwarding_allowed = {STREAMLOCAL: True, "direct-tcpip": True}
        self._workers = Workers(f"ssh {destination.name}")
        self._workers.spawn("reconnect", self._keep_connected)

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the first connection attempt to end, and return whether the link is up."""
        self._tried.wait(timeout)
        return self.down_reason is None

    @property
    def tried(self) -> bool:
        """Whether the first connection attempt has ended."""
        return self._tried.is_set()

    @property
    def down_reason(self) -> str | None:
        """The reason why the link is down, or None if it is up."""
        first = next(iter(self._connections), None)
        if first is None:
            return self._down_reason
        if first.is_active():
            return None
        return (
            f"it has sent nothing for {IDLE_TIMEOUT:g}s"
            if first.timed_out
            else "the connection was lost"
        )

    def down(self, why: object = "the connection was lost") -> UnavailableError:
        """Return the error to raise for this host. `why` is used if the link itself is up."""
        name, reason = self.destination.name, self.down_reason or why
        if self._is_refused:
            return UnavailableError(f"Cannot log in to {name}: {reason}")
        return UnavailableError(f"{name} does not respond: {reason}")

    def close_permanently(self, why: str) -> None:
        """Close the link permanently, and report `why` as the reason that it is down."""
        self.close()
        self._down_reason, self._connections, self._is_refused = why, [], False

    def close(self) -> None:
        self._closed.set()
        for connection in self._connections:
            connection.close()
        self._close_spares()
        self._workers.join(_JOIN_TIMEOUT)

    def _keep_connected(self) -> None:
        while not self._closed.is_set():
            began = time.monotonic()
            try:
                connection = connect(self.destination)
            except Exception as error:
                # This thread must survive any error, or `wait` would never return. `connect` has
                # logged the error. It also spaces out the attempts after a refused login.
                self._is_refused = isinstance(error, AccessError)
                self._down_reason, self._connections = str(error) or type(error).__name__, []
                self._tried.set()
                self._closed.wait(_RECONNECT_DELAY)
                continue
            if self._likely_socket:
                self._open_spares(connection)
            self._connections, self._is_refused = [connection], False
            self._tried.set()
            if not self._closed.is_set():
                connection.join()
            for each in self._connections:
                each.close()
            self._close_spares()
            # Limits the rate of reconnects to a server that disconnects after each login.
            self._closed.wait(began + _RECONNECT_DELAY - time.monotonic())

    def _open_spares(self, connection: Connection) -> None:
        session = partial(connection.open_session, timeout=_OPEN_TIMEOUT)
        self._spare_sessions = SpareChannels(session, self._workers)
        self._spare_sessions.add(_SPARE_SESSIONS)
        if self._forwarding_allowed[STREAMLOCAL]:
            self._streams_to(connection, self._likely_socket)

    def _streams_to(self, connection: Connection, path: str) -> SpareChannels:
        """Return the spare streams to a socket. Those to any other socket are closed unused."""
        with self._spares_lock:
            if path not in self._spare_streams:
                for other in self._spare_streams.values():
                    other.close()
                stream = partial(connection.open_socket, path, _OPEN_TIMEOUT)
                self._spare_streams = {path: SpareChannels(stream, self._workers)}
                self._spare_streams[path].add(_SPARE_ENGINE_STREAMS)
            return self._spare_streams[path]

    def _close_spares(self) -> None:
        with self._spares_lock:
            streams, self._spare_streams = self._spare_streams, {}
        for spares in filter(None, [self._spare_sessions, *streams.values()]):
            spares.close()

    def _require_connection(self) -> Connection:
        first = next(iter(self._connections), None) if self.wait() else None
        if first is None:
            raise self.down()
        return first

    def run(self, command: str) -> paramiko.Channel:
        """Start a command. The command line is visible on the host, so it must hold no secret."""
        try:
            channel = self._open_session()
            start_command(channel, command)
        except SSH_ERRORS as error:
            raise self.down(error) from error
        return channel

    def _open_session(self) -> paramiko.Channel:
        self._require_connection()
        if self._spare_sessions and (spare := self._spare_sessions.take()):
            return spare
        with self._session_lock:
            for connection in self._connections:
                with ignoring(paramiko.SSHException):
                    return connection.open_session(timeout=_OPEN_TIMEOUT)
            self._require_connection()
            if len(self._connections) >= _MAX_CONNECTIONS:
                raise self.down("sshd allows no more sessions; raise its MaxSessions")
            self._connections.append(connect(self.destination))
            return self._connections[-1].open_session(timeout=_OPEN_TIMEOUT)

    def open_engine(self, path: str) -> paramiko.Channel:
        """Open a stream to the engine's socket, via the docker CLI if sshd forbids forwarding."""
        connection = self._require_connection()
        if path and self._forwarding_allowed[STREAMLOCAL]:
            spares = self._streams_to(connection, path)
            try:
                channel = spares.take() or connection.open_socket(path, _OPEN_TIMEOUT)
            except SSH_ERRORS as error:
                self._handle_forwarding_error(STREAMLOCAL, error)
            else:
                spares.add(1)
                return channel
        channel = self.run(shlex.join(["sh", "-c", _DIAL_STDIO_SCRIPT]))
        if not _skip_login_output(channel, _OPEN_TIMEOUT):
            raise self.down("its shell did not start the docker command")
        return channel

    def dial(self, host: str, port: int) -> socket.socket:
        """Connect to an address as the host sees it. Raises `OSError` as a socket would."""
        channel = self._open_tcp(host, port)
        ours, theirs = socket.socketpair()
        self.splice(theirs, channel)
        return ours

    def _open_tcp(self, host: str, port: int) -> paramiko.Channel:
        connection = self._require_connection()
        if self._forwarding_allowed["direct-tcpip"]:
            try:
                origin = "127.0.0.1", 0
                return connection.open_channel(
                    "direct-tcpip", (host, port), origin, timeout=_DIAL_TIMEOUT
                )
            except SSH_ERRORS as error:
                self._handle_forwarding_error("direct-tcpip", error)
                if self._forwarding_allowed["direct-tcpip"]:
                    raise ConnectionRefusedError(*_REFUSED) from error
        channel = self.run(shlex.join(["bash", "-c", _DEV_TCP_SCRIPT, host, str(port)]))
        if not _skip_login_output(channel, _DIAL_TIMEOUT):
            raise ConnectionRefusedError(*_REFUSED)
        return channel

    def _handle_forwarding_error(self, kind: str, error: Exception) -> None:
        """Raise if the link is down. Otherwise remember if sshd forbids this kind of forwarding."""
        self._require_connection()
        if isinstance(error, paramiko.ChannelException) and error.code == _PROHIBITED:
            self._forwarding_allowed[kind] = False

    def splice(self, local: socket.socket, channel: paramiko.Channel) -> None:
        """Copy bytes both ways in the background, until the remote end finishes.

        When the local peer stops writing, the channel gets an EOF.
        """
        done = threading.Event()

        def send() -> None:
            with ignoring(*SSH_ERRORS):
                while data := local.recv(_CHUNK_SIZE):
                    channel.sendall(data)
                channel.shutdown_write()
                # An empty write succeeds if the peer has only stopped writing, and fails once it
                # has closed its socket.
                while not done.wait(0.05):
                    local.send(b"")
            close_channel(channel)

        def receive() -> None:
            with ignoring(*SSH_ERRORS):
                while data := channel.recv(_CHUNK_SIZE):
                    local.sendall(data)
            done.set()
            with ignoring(OSError):
                local.shutdown(socket.SHUT_RDWR)
            close_channel(channel)
            sender.ended.wait()
            local.close()

        sender = self._workers.spawn("send", send)
        self._workers.spawn("receive", receive)


def _skip_login_output(channel: paramiko.Channel, timeout: float) -> bool:
    """Read to the end of `START_MARKER`. If it does not come, close the channel."""
    deadline, marker, output = time.monotonic() + timeout, START_MARKER.encode(), bytearray()
    with ignoring(TimeoutError):
        while len(output) < _MAX_LOGIN_OUTPUT_BYTES:
            channel.settimeout(max(deadline - time.monotonic(), 0))
            # One byte at a time, because whatever follows the marker is the caller's.
            if not (byte := channel.recv(1)):
                break
            output += byte
            if output.endswith(marker):
                channel.settimeout(None)
                return True
    close_channel(channel)
    return False
