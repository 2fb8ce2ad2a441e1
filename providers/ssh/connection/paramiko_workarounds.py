"""Uses and overrides of private or undocumented parts of paramiko.

Check this module first when an upgrade of paramiko breaks something.
"""

from __future__ import annotations

from typing import Any, cast

import paramiko

# OpenSSH's channel type for forwarding to a Unix socket.
STREAMLOCAL = "direct-streamlocal@openssh.com"
# SSH message numbers, from RFC 4254.
_CHANNEL_OPEN = b"\x5a"
_CHANNEL_CLOSE = b"\x61"


class PatchedTransport(paramiko.Transport):
    """A paramiko transport that can forward to Unix sockets and never sends on a closed channel."""

    # The Unix socket on the host that a STREAMLOCAL channel connects to.
    socket_path = ""

    @property
    def key_exchange_done(self) -> bool:
        """Whether the handshake finished. `start_client` returns normally even after a timeout."""
        return self.initial_kex_done

    def open_channel(self, *arguments: Any, **options: Any) -> paramiko.Channel:
        channel: Any = super().open_channel(*arguments, **options)
        # `_send_message` needs to know which channel each message comes from.
        channel.transport = _ChannelTransport(self)
        return cast("paramiko.Channel", channel)

    def _send_user_message(self, message: paramiko.Message) -> None:
        # paramiko does not know the STREAMLOCAL channel type, so it leaves that type's fields out
        # of the request to open one. sshd disconnects if they are missing.
        data = message.asbytes()
        if data[:1] == _CHANNEL_OPEN and data[5:].startswith(STREAMLOCAL.encode()):
            message.add_string(self.socket_path).add_string("").add_int(0)
        super()._send_user_message(message)  # type: ignore[misc]

    def _send_message(self, message: paramiko.Message) -> None:
        # paramiko lets one thread send data on a channel after another thread has closed it. sshd
        # then disconnects, or delivers the data to the next channel that gets the same number.
        # Channels' messages pass through here one at a time, so late ones can be dropped safely.
        if sender := getattr(message, "sender", None):
            if sender.close_sent:
                return
            sender.close_sent = message.asbytes()[:1] == _CHANNEL_CLOSE
        super()._send_message(message)  # type: ignore[misc]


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
