"""Opens one authenticated SSH connection, which closes itself if the host stops responding."""

from __future__ import annotations

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, count
from typing import Any

import paramiko

from readyup.providers.ssh.connection.credentials import Credentials
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.errors import AccessError, LoginError
from readyup.providers.ssh.connection.paramiko_workarounds import OfferedKey, PatchedTransport
from readyup.providers.ssh.connection.public_keys import SIGNATURE_ALGORITHMS, PublicKey
from readyup.providers.ssh.connection.refusals import attempt
from readyup.providers.ssh.connection.sockets import ProxyProcess, open_tcp
from readyup.providers.ssh.connection.trust.host_keys import HostKeys
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

CONNECT_TIMEOUT = 10.0
# A connection that receives nothing for this long, despite keepalives, is closed.
IDLE_TIMEOUT = 10.0
SSH_ERRORS = (paramiko.SSHException, EOFError, OSError)
_KEEPALIVE_INTERVAL = 2.0
_JOIN_TIMEOUT = 0.05
# sshd disconnects after MaxAuthTries keys, and the rest are offered on a new connection. A fourth
# one would be turned away by its default PerSourcePenalties.
_MAX_LOGIN_CONNECTIONS = 3
_QUICK_ACK: int | None = getattr(socket, "TCP_QUICKACK", None)
_WEAK_ALGORITHMS = {
    "ciphers": ["aes128-cbc", "aes192-cbc", "aes256-cbc", "3des-cbc"],
    "macs": ["hmac-md5", "hmac-md5-96", "hmac-sha1-96"],
}

# With no handler, logging would print paramiko's errors, tracebacks and all.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _MonitoredSocket:
    """A socket wrapper that records when data was last received."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        is_tcp = isinstance(inner, socket.socket) and inner.family != socket.AF_UNIX
        self._quick_ack = _QUICK_ACK if is_tcp else None
        self.received_at = time.monotonic()

    def recv(self, size: int) -> bytes:
        data: bytes = self._inner.recv(size)
        self.received_at = time.monotonic()
        if self._quick_ack:
            # Outside a terminal session, sshd delays a small packet until its previous one is
            # acknowledged, and Linux delays that acknowledgement by 40 ms. The kernel resets this
            # option, so it is set after every read.
            self._inner.setsockopt(socket.IPPROTO_TCP, self._quick_ack, 1)
        return data

    def close(self) -> None:
        if isinstance(self._inner, socket.socket) and self._inner.fileno() >= 0:
            with ignoring(OSError):
                # Wakes paramiko's thread, which would otherwise notice only at its next poll.
                self._inner.shutdown(socket.SHUT_RDWR)
        self._inner.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class Connection(PatchedTransport):
    """An SSH connection that sends keepalives, and closes when they get no reply."""

    def __init__(self, inner: Any, cleanup: ExitStack, host: str) -> None:
        self._monitored_socket, self._cleanup, self._host = _MonitoredSocket(inner), cleanup, host
        self._ended = threading.Event()
        self._workers = Workers(f"ssh {host}")
        self.timed_out = False
        super().__init__(self._monitored_socket, disabled_algorithms=_WEAK_ALGORITHMS)
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = CONNECT_TIMEOUT

    def open_channel(self, kind: str, *arguments: Any, **options: Any) -> paramiko.Channel:
        with _logged(f"{kind} channel", self._host):
            return super().open_channel(kind, *arguments, **options)

    def start_monitoring(self) -> None:
        self._workers.spawn("keepalive", self._send_keepalives)
        self._workers.spawn("watchdog", self._close_when_idle)

    def _send_keepalives(self) -> None:
        # paramiko's own keepalive asks for no reply, so it never detects a dead connection.
        with ignoring(*SSH_ERRORS):
            while not self._ended.wait(_KEEPALIVE_INTERVAL) and self.is_active():
                self.global_request("keepalive@openssh.com", wait=True)

    def _close_when_idle(self) -> None:
        while not self._ended.wait(0.5) and self.is_active():
            if time.monotonic() - self._monitored_socket.received_at > IDLE_TIMEOUT:
                log.debug(
                    "SSH connection to %s: nothing received for %gs", self._host, IDLE_TIMEOUT
                )
                self.timed_out = True
                break
        self._disconnect()

    def close(self) -> None:
        self._disconnect()
        self._workers.join(_JOIN_TIMEOUT)

    def _disconnect(self) -> None:
        self._ended.set()
        with ignoring(*SSH_ERRORS):
            # The socket is closed first, so that nothing below blocks on writing to a dead host.
            self._monitored_socket.close()
        with ignoring(*SSH_ERRORS):
            super().close()
        self._cleanup.close()


@contextmanager
def _logged(operation: str, host: str) -> Iterator[None]:
    """Log the outcome and the duration of the block."""
    started = time.monotonic()
    try:
        yield
    except Exception as error:
        elapsed = time.monotonic() - started
        log.debug("SSH %s to %s: failed in %.3fs: %s", operation, host, elapsed, error)
        raise
    log.debug("SSH %s to %s: opened in %.3fs", operation, host, time.monotonic() - started)


def connect(destination: Destination, *, booting: bool = False) -> Connection:
    """Connect, verify the host's key and log in.

    Raises `UnavailableError`, or its subclass `HostKeyError` or `LoginError`. Either of those is
    raised again for a while without connecting. That time is short if the host is `booting`.
    """
    with (
        attempt(destination, booting=booting),
        _logged("connection", destination.name),
        ExitStack() as stack,
    ):
        connection = _log_in(destination, Credentials(destination, stack))
    connection.start_monitoring()
    return connection


def _log_in(destination: Destination, credentials: Credentials) -> Connection:
    keys, tried = credentials.keys(), 0
    connection = _handshake(destination)
    for connections in count(1):
        with ExitStack() as undo:
            undo.callback(connection.close)
            for key in keys:
                tried += 1
                if _is_accepted(connection, destination.user, key):
                    if connections > 1:
                        credentials.remember(key)
                    undo.pop_all()
                    return connection
                if not connection.is_active():
                    break
        following = next(keys, None)
        if following is None or connections == _MAX_LOGIN_CONNECTIONS:
            break
        keys = chain([following], keys)
        try:
            connection = _handshake(destination)
        except UnavailableError as error:
            # The keys that were refused so far still count against this machine.
            log.debug("cannot offer more keys to %s: %s", destination.name, error)
            break
    refused = f"it refused the {tried} key(s) offered for {destination.user}"
    advice = (
        "the others were not offered, so name the right key with -i or IdentityFile"
        if following
        else "name a key with -i, or add one with ssh-add"
    )
    failure = LoginError(refused if tried else "no SSH key was found", *credentials.notes, advice)
    failure.connections = connections
    raise failure


def _is_accepted(connection: Connection, user: str, key: OfferedKey) -> bool:
    with ignoring(*SSH_ERRORS):
        connection.offer_key(user, key)
    return connection.is_authenticated()


def _handshake(destination: Destination) -> Connection:
    """Connect, and verify the host's key."""
    keys, proxy = HostKeys(destination), None
    algorithms = keys.algorithms(SIGNATURE_ALGORITHMS)
    with ExitStack() as undo:
        cleanup = undo.enter_context(ExitStack())
        try:
            if destination.jump:
                stream: Any = _through_jump(destination, destination.jump, cleanup)
            elif destination.proxy_command:
                proxy = cleanup.enter_context(closing(ProxyProcess(destination.proxy_command)))
                stream = proxy.socket
            else:
                stream = open_tcp(destination, CONNECT_TIMEOUT)
            connection = Connection(stream, cleanup, destination.name)
            undo.callback(connection.close)
            connection.host_key_algorithms = tuple(algorithms)
            connection.start_client(timeout=CONNECT_TIMEOUT)
            if not connection.key_exchange_done:
                raise TimeoutError(f"no SSH greeting within {CONNECT_TIMEOUT:g}s")
            key, bits = (
                PublicKey(connection.host_key_blob),
                connection.get_remote_server_key().get_bits(),
            )
        except SSH_ERRORS as error:
            if proxy:
                proxy.raise_if_failed()
            why = getattr(error, "strerror", None) or str(error) or "the connection was closed"
            raise UnavailableError(
                f"no SSH connection to port {destination.port}: {why}"
            ) from error
        keys.verify(key, str(connection.host_key_type), bits, algorithms)
        undo.pop_all()
    return connection


def _through_jump(to: Destination, via: Destination, cleanup: ExitStack) -> paramiko.Channel:
    try:
        jump = cleanup.enter_context(closing(connect(via)))
    except UnavailableError as error:
        named = type(error)(f"its jump host {via.name}: {error}")
        if isinstance(named, AccessError):
            named.connections = 0
        raise named from error
    origin = "127.0.0.1", 0
    return jump.open_channel("direct-tcpip", (to.address, to.port), origin, timeout=CONNECT_TIMEOUT)
