"""One authenticated SSH connection, which ends itself when the host falls silent."""

from __future__ import annotations

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any, cast

import paramiko

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.host_keys import HostKeys
from readyup.supervisor.errors import UnavailableError

STREAMLOCAL = "direct-streamlocal@openssh.com"
CONNECT_TIMEOUT = 10.0
SILENCE = 10.0
BROKEN = (paramiko.SSHException, EOFError, OSError)
_PING = 2.0
_QUICK_ACK: int | None = getattr(socket, "TCP_QUICKACK", None)
_CHANNEL_OPEN = b"\x5a"
_CHANNEL_CLOSE = b"\x61"
_WEAK = {
    "ciphers": ["aes128-cbc", "aes192-cbc", "aes256-cbc", "3des-cbc"],
    "macs": ["hmac-md5", "hmac-md5-96", "hmac-sha1-96"],
}

# With no handler, logging would print paramiko's errors, tracebacks and all.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class LoginError(UnavailableError):
    """The host answers, and takes none of our keys."""


class _Listening:
    """A socket that notes when it last received anything."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._quick_ack = _QUICK_ACK if isinstance(inner, socket.socket) else None
        self.heard = time.monotonic()

    def recv(self, size: int) -> bytes:
        data: bytes = self._inner.recv(size)
        self.heard = time.monotonic()
        if self._quick_ack:
            # Outside a terminal session sshd holds a small packet back until its last one is
            # acknowledged, which Linux would put off for 40 ms. The setting does not last.
            self._inner.setsockopt(socket.IPPROTO_TCP, self._quick_ack, 1)
        return data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _Outlet:
    """Stands in for the connection in one channel, and marks that channel's messages."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.shut = False

    def _send_user_message(self, message: Any) -> None:
        message.outlet = self
        self._connection._send_user_message(message)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)


class Connection(paramiko.Transport):
    # The unix socket that a streamlocal channel leads to.
    socket_path = ""

    def __init__(self, inner: Any, cleanup: ExitStack) -> None:
        self._wire, self._cleanup = _Listening(inner), cleanup
        self._ended = threading.Event()
        self.fell_silent = False
        super().__init__(self._wire, disabled_algorithms=_WEAK)  # type: ignore[arg-type]
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = CONNECT_TIMEOUT

    def _send_user_message(self, message: paramiko.Message) -> None:
        # paramiko does not know this kind of channel, and sshd hangs up on one without its fields.
        data = message.asbytes()
        if data[:1] == _CHANNEL_OPEN and data[5:].startswith(STREAMLOCAL.encode()):
            message.add_string(self.socket_path).add_string("").add_int(0)
        super()._send_user_message(message)  # type: ignore[misc]

    def open_channel(self, *arguments: Any, **options: Any) -> paramiko.Channel:
        channel: Any = super().open_channel(*arguments, **options)
        channel.transport = _Outlet(self)
        return cast("paramiko.Channel", channel)

    def _send_message(self, message: paramiko.Message) -> None:
        # paramiko lets one thread's data follow another's close. sshd then hangs up, or hands it
        # to the next channel with that number. Channels' messages pass here one at a time.
        if outlet := getattr(message, "outlet", None):
            if outlet.shut:
                return
            outlet.shut = message.asbytes()[:1] == _CHANNEL_CLOSE
        super()._send_message(message)  # type: ignore[misc]

    def keep_watch(self) -> None:
        for work in (self._ping, self._watch):
            threading.Thread(target=work, name="ssh watch", daemon=True).start()

    def _ping(self) -> None:
        # paramiko's own keepalive asks for no reply, so it never notices a cut link.
        with suppress(*BROKEN):
            while not self._ended.wait(_PING) and self.is_active():
                self.global_request("keepalive@openssh.com", wait=True)

    def _watch(self) -> None:
        while not self._ended.wait(0.5) and self.is_active():
            if time.monotonic() - self._wire.heard > SILENCE:
                self.fell_silent = True
                break
        self.close()

    def close(self) -> None:
        self._ended.set()
        with suppress(*BROKEN):
            # First, so that nothing below waits to write to a dead link.
            self._wire.close()
        with suppress(*BROKEN):
            super().close()
        self._cleanup.close()


def connect(to: Destination) -> Connection:
    """Raise `UnavailableError`, or one of its kinds `HostKeyError` and `LoginError`."""
    keys = HostKeys(to)
    with ExitStack() as undo:
        cleanup = undo.enter_context(ExitStack())
        try:
            connection = Connection(_dial(to, cleanup), cleanup)
            undo.callback(connection.close)
            options = connection.get_security_options()
            options.key_types = keys.preferred(tuple(options.key_types))
            connection.start_client(timeout=CONNECT_TIMEOUT)
            if not connection.initial_kex_done:
                # paramiko returns from a timeout without a word.
                raise TimeoutError(f"no SSH greeting within {CONNECT_TIMEOUT:g}s")
            keys.verify(connection.get_remote_server_key())
            _log_in(connection, to)
        except BROKEN as error:
            why = getattr(error, "strerror", None) or str(error) or "the connection was closed"
            raise UnavailableError(f"no SSH connection to port {to.port}: {why}") from error
        undo.pop_all()
    connection.keep_watch()
    return connection


def _dial(to: Destination, cleanup: ExitStack) -> Any:
    if to.jump:
        try:
            jump = cleanup.enter_context(closing(connect(to.jump)))
        except UnavailableError as error:
            raise type(error)(f"its jump host {to.jump.name}: {error}") from error
        target = to.address, to.port
        return jump.open_channel("direct-tcpip", target, ("127.0.0.1", 0), timeout=CONNECT_TIMEOUT)
    if to.proxy_command:
        return paramiko.ProxyCommand(to.proxy_command)
    plain = socket.create_connection((to.address, to.port), CONNECT_TIMEOUT)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return plain


def _log_in(connection: Connection, to: Destination) -> None:
    notes: list[str] = []
    tried = 0
    with ExitStack() as stack:
        for key in _keys(to, notes, stack):
            tried += 1
            with suppress(paramiko.AuthenticationException):
                connection.auth_publickey(to.user, key)
            if connection.is_authenticated():
                return
            if not connection.is_active():
                break
    what = (
        f"it refused the {tried} key(s) offered for {to.user}" if tried else "no SSH key was found"
    )
    raise LoginError("; ".join([what, *notes, "name a key with -i, or add one with ssh-add"]))


def _keys(to: Destination, notes: list[str], stack: ExitStack) -> Iterator[paramiko.PKey]:
    locked = []
    for path in dict.fromkeys(to.identities):
        try:
            yield paramiko.PKey.from_path(path)
        except (TypeError, paramiko.PasswordRequiredException):
            notes.append(f"{path} has a passphrase, so it works only through `ssh-add {path}`")
            locked.append(path)
        except (ValueError, paramiko.pkey.UnknownKeyType, *BROKEN):
            notes.append(f"{path} is not a private key that can be read")
            locked.append(path)
    # Even with IdentitiesOnly, the agent is the only way to a key that has a passphrase.
    if to.use_agent or locked:
        with suppress(*BROKEN):
            yield from stack.enter_context(closing(paramiko.Agent())).get_keys()
