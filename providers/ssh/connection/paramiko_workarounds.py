"""Uses and overrides of private or undocumented parts of paramiko.

Check this module first when an upgrade of paramiko breaks something.
"""

from __future__ import annotations

import socket
import threading
from typing import Any, cast

import paramiko
import paramiko.agent
import paramiko.auth_handler

# OpenSSH's channel type for forwarding to a Unix socket.
STREAMLOCAL = "direct-streamlocal@openssh.com"
# SSH message numbers, from RFC 4254.
_CHANNEL_OPEN = b"\x5a"
_CHANNEL_REQUEST = b"\x62"
_CHANNEL_CLOSE = b"\x61"
# Messages from this number on belong to the connection protocol, and must wait for a key exchange.
_GLOBAL_REQUEST = b"\x50"


class PatchedTransport(paramiko.Transport):
    """A paramiko transport that can forward to Unix sockets, and survives busy channels."""

    # The host key algorithms to offer, in order.
    host_key_algorithms: tuple[str, ...] = ()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._held_replies: list[paramiko.Message] = []
        # Of the channel that a thread is opening: its `number`, and its `socket_path` if any.
        self._opening = threading.local()
        self._open_errors: dict[int, Exception] = {}
        super().__init__(*arguments, **options)

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        # paramiko always offers certificates last, so a host would never present one.
        return self.host_key_algorithms

    @property
    def host_key_blob(self) -> bytes:
        """The key or the certificate that the host presented."""
        key = self.get_remote_server_key()
        return key.public_blob.key_blob if key.public_blob else key.asbytes()

    @property
    def key_exchange_done(self) -> bool:
        """Whether the handshake finished. `start_client` returns normally even after a timeout."""
        return self.initial_kex_done

    def offer_key(self, user: str, key: paramiko.PKey) -> None:
        """Like `auth_publickey`, but in one round trip instead of two."""
        # An RSA key's algorithm depends on a list that the host may still be sending.
        if "rsa" in key.get_name() and not getattr(self, "server_extensions", None):
            self.auth_publickey(user, key)
            return
        if not self.is_active():
            raise paramiko.SSHException("the connection was closed")
        answered = threading.Event()
        self.auth_handler = handler = _PipelinedLogin(self)
        handler.auth_publickey(user, key, answered)
        handler.wait_for_response(answered)

    def open_socket(self, path: str, timeout: float) -> paramiko.Channel:
        """Open a channel to a Unix socket on the host."""
        self._opening.socket_path = path
        return self.open_channel(STREAMLOCAL, timeout=timeout)

    def _parse_channel_open_failure(self, message: paramiko.Message) -> None:
        # paramiko keeps one error for all channels, so threads would get each other's.
        copy = paramiko.Message(message.asbytes())
        number, code = copy.get_int(), copy.get_int()
        self._open_errors[number] = paramiko.ChannelException(code, copy.get_text())
        super()._parse_channel_open_failure(message)  # type: ignore[misc]

    def open_channel(self, *arguments: Any, **options: Any) -> paramiko.Channel:
        self._opening.number = None
        try:
            channel: Any = super().open_channel(*arguments, **options)
        except paramiko.SSHException as error:
            raise self._open_errors.pop(self._opening.number, error) from None
        # `_send_message` needs to know which channel each message comes from.
        channel.transport = _ChannelTransport(self)
        return cast("paramiko.Channel", channel)

    def _send_user_message(self, message: paramiko.Message) -> None:
        # paramiko does not know the STREAMLOCAL channel type, so it leaves that type's fields out
        # of the request to open one. sshd disconnects if they are missing.
        data = message.asbytes()
        if data[:1] == _CHANNEL_OPEN:
            fields = paramiko.Message(data[1:])
            kind, self._opening.number = fields.get_text(), fields.get_int()
            if kind == STREAMLOCAL:
                message.add_string(self._opening.socket_path).add_string("").add_int(0)
        if not self._hold_reply(message):
            super()._send_user_message(message)  # type: ignore[misc]

    def _hold_reply(self, message: paramiko.Message) -> bool:
        """Keep a reply for later if keys are being exchanged, and return whether it was kept."""
        # paramiko's reading thread answers a channel's close itself. During a key exchange it would
        # wait for the exchange to end, which only that same thread can bring about.
        if self.clear_to_send.is_set() or threading.current_thread() is not self:
            return False
        if message.asbytes()[:1] < _GLOBAL_REQUEST:
            return False
        self._held_replies.append(message)
        return True

    def _parse_newkeys(self, message: paramiko.Message) -> None:
        super()._parse_newkeys(message)  # type: ignore[misc]
        held, self._held_replies = self._held_replies, []
        for reply in held:
            self._send_user_message(reply)

    def _send_message(self, message: paramiko.Message) -> None:
        # The answer to sshd's own keepalive comes straight here.
        if self._hold_reply(message):
            return
        # paramiko lets one thread send data on a channel after another thread has closed it. sshd
        # then disconnects, or delivers the data to the next channel that gets the same number.
        # Channels' messages pass through here one at a time, so late ones can be dropped safely.
        if sender := getattr(message, "sender", None):
            if sender.close_sent:
                return
            sender.close_sent = message.asbytes()[:1] == _CHANNEL_CLOSE
        super()._send_message(message)  # type: ignore[misc]


class _PipelinedLogin(paramiko.auth_handler.AuthHandler):
    """Sends the key right after the request for the login service, without waiting for a reply."""

    def _request_auth(self) -> None:
        super()._request_auth()  # type: ignore[misc]
        accepted = paramiko.Message(paramiko.Message().add_string("ssh-userauth").asbytes())
        super()._parse_service_accept(accepted)  # type: ignore[misc]

    def _parse_service_accept(self, message: paramiko.Message) -> None:
        """Do nothing, because the key has been sent."""


def start_command(channel: paramiko.Channel, command: str) -> None:
    """Like `exec_command`, but do not wait for the reply. A refusal closes the channel."""
    request = paramiko.Message().add_byte(_CHANNEL_REQUEST).add_int(channel.remote_chanid)
    request.add_string("exec").add_boolean(True).add_string(command)
    cast("Any", channel.transport)._send_user_message(request)


class _ChannelTransport:
    """One channel's proxy for the transport, which tags each message that the channel sends."""

    def __init__(self, transport: PatchedTransport) -> None:
        self._transport = transport
        self.close_sent = False

    def _send_user_message(self, message: Any) -> None:
        message.sender = self
        self._transport._send_user_message(message)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class OfferedKey(paramiko.PKey):
    """A key or a certificate to log in with. `signer` has its private key."""

    def __init__(self, kind: str, blob: bytes, signer: paramiko.PKey) -> None:
        self.public_blob = paramiko.pkey.PublicBlob(kind, blob)
        self._kind, self._blob, self._signer = kind, blob, signer

    def get_name(self) -> str:
        return self._kind

    def asbytes(self) -> bytes:
        return self._blob

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        return self._signer.sign_ssh_data(data, algorithm)


def agent_keys(connection: socket.socket) -> list[paramiko.PKey]:
    """Return the keys of any ssh-agent. paramiko can only find the one in SSH_AUTH_SOCK."""
    agent: Any = paramiko.agent.AgentSSH()
    agent._connect(connection)
    for key in agent.get_keys():
        # With an inner key, paramiko would drop an RSA key's certificate.
        key.inner_key = None
    return list(agent.get_keys())
