"""Opens one authenticated SSH connection, which closes itself if the host stops responding."""

from __future__ import annotations

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import paramiko

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.host_keys import HostKeys
from readyup.providers.ssh.connection.paramiko_workarounds import PatchedTransport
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
_QUICK_ACK: int | None = getattr(socket, "TCP_QUICKACK", None)
_WEAK_ALGORITHMS = {
    "ciphers": ["aes128-cbc", "aes192-cbc", "aes256-cbc", "3des-cbc"],
    "macs": ["hmac-md5", "hmac-md5-96", "hmac-sha1-96"],
}

# With no handler, logging would print paramiko's errors, tracebacks and all.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class LoginError(UnavailableError):
    """The host is reachable, but accepts none of the offered keys."""

    def __init__(self, summary: str, *advice: str) -> None:
        super().__init__("; ".join([summary, *advice]))
        self.summary = summary


class _MonitoredSocket:
    """A socket wrapper that records when data was last received."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._quick_ack = _QUICK_ACK if isinstance(inner, socket.socket) else None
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
        super().__init__(self._monitored_socket, disabled_algorithms=_WEAK_ALGORITHMS)  # type: ignore[arg-type]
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


def connect(destination: Destination) -> Connection:
    """Connect, verify the host's key and log in.

    Raises `UnavailableError`, or its subclass `HostKeyError` or `LoginError`.
    """
    keys = HostKeys(destination)
    with _logged("connection", destination.name), ExitStack() as undo:
        cleanup = undo.enter_context(ExitStack())
        try:
            connection = Connection(_open_socket(destination, cleanup), cleanup, destination.name)
            undo.callback(connection.close)
            options = connection.get_security_options()
            options.key_types = keys.preferred(tuple(options.key_types))
            connection.start_client(timeout=CONNECT_TIMEOUT)
            if not connection.key_exchange_done:
                raise TimeoutError(f"no SSH greeting within {CONNECT_TIMEOUT:g}s")
            keys.verify(connection.get_remote_server_key())
            _log_in(connection, destination)
        except SSH_ERRORS as error:
            why = getattr(error, "strerror", None) or str(error) or "the connection was closed"
            raise UnavailableError(
                f"no SSH connection to port {destination.port}: {why}"
            ) from error
        undo.pop_all()
    connection.start_monitoring()
    return connection


def _open_socket(destination: Destination, cleanup: ExitStack) -> Any:
    """Return a socket-like object that is connected to the destination's SSH port."""
    if destination.jump:
        try:
            jump = cleanup.enter_context(closing(connect(destination.jump)))
        except UnavailableError as error:
            raise type(error)(f"its jump host {destination.jump.name}: {error}") from error
        target = destination.address, destination.port
        return jump.open_channel("direct-tcpip", target, ("127.0.0.1", 0), timeout=CONNECT_TIMEOUT)
    if destination.proxy_command:
        return paramiko.ProxyCommand(destination.proxy_command)
    plain = socket.create_connection((destination.address, destination.port), CONNECT_TIMEOUT)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return plain


def _log_in(connection: Connection, destination: Destination) -> None:
    notes: list[str] = []
    tried = 0
    with ExitStack() as stack:
        for key in _candidate_keys(destination, notes, stack):
            tried += 1
            with ignoring(paramiko.AuthenticationException):
                connection.auth_publickey(destination.user, key)
            if connection.is_authenticated():
                return
            if not connection.is_active():
                break
    what = (
        f"it refused the {tried} key(s) offered for {destination.user}"
        if tried
        else "no SSH key was found"
    )
    raise LoginError(what, *notes, "name a key with -i, or add one with ssh-add")


def _candidate_keys(
    destination: Destination, notes: list[str], stack: ExitStack
) -> Iterator[paramiko.PKey]:
    """Yield the private keys to try, and add to `notes` why any key file cannot be used."""
    unusable = []
    for path in dict.fromkeys(destination.identities):
        try:
            yield paramiko.PKey.from_path(path)
        except (TypeError, paramiko.PasswordRequiredException):
            log.debug("skipping the SSH key %s: it has a passphrase", path)
            notes.append(f"{path} has a passphrase, so it works only through `ssh-add {path}`")
            unusable.append(path)
        except (ValueError, paramiko.pkey.UnknownKeyType, *SSH_ERRORS) as error:
            log.debug("skipping the SSH key %s: %s", path, type(error).__name__)
            notes.append(f"{path} is not a private key that can be read")
            unusable.append(path)
    # Even with IdentitiesOnly, ssh-agent is the only way to use a key that has a passphrase.
    if destination.use_agent or unusable:
        with ignoring(*SSH_ERRORS):
            yield from stack.enter_context(closing(paramiko.Agent())).get_keys()
