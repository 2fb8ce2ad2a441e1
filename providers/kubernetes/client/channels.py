"""Commands in pods and connections to their ports: numbered channels over a WebSocket."""

from __future__ import annotations

import json
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar, cast
from urllib.parse import unquote, urlsplit

import websocket

from readyup.providers.kubernetes.client.api import CONNECT_TIMEOUT, Api
from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.errors import ReadyupError, UnavailableError

T = TypeVar("T")

# Only version 5, from Kubernetes 1.30, can end a command's input.
_V5, _V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
_INPUT, _OUTCOME, _RESIZE, _CLOSE = 0, 3, 4, 255
_MOST_OUTPUT = 16 << 20
# A forwarded port cannot be closed one way, so a client that has finished gets this long.
_LINGER = 5.0


class _Shared:
    """Lets one thread read a TLS socket while another writes, which OpenSSL does not allow."""

    def __init__(self, inner: socket.socket) -> None:
        self._inner, self._lock = inner, threading.Lock()
        inner.setblocking(False)

    def gettimeout(self) -> None:
        return None

    def recv(self, size: int) -> bytes:
        return self._when(select.POLLIN, lambda: self._inner.recv(size))

    def send(self, data: bytes) -> int:
        return self._when(select.POLLOUT, lambda: self._inner.send(data))

    def close(self) -> None:
        with suppress(OSError):
            # The plain method, since the TLS one drops its state under a reader's feet.
            socket.socket.shutdown(self._inner, socket.SHUT_RDWR)
        with self._lock:
            self._inner.close()

    def _when(self, event: int, act: Callable[[], T]) -> T:
        while True:
            poll = select.poll()
            with self._lock:
                try:
                    return act()
                except (ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError):
                    poll.register(self._inner, event)
            poll.poll(500)


class Channels:
    def __init__(self, api: Api, path: str, query: Mapping[str, Any], offered: list[str]) -> None:
        url, identity = "ws" + api.url(path, query).removeprefix("http"), None
        proxy = urlsplit(api.proxy or "")
        login = (unquote(proxy.username), unquote(proxy.password or "")) if proxy.username else None
        for last in (False, True):
            identity = api.credentials.current(rejected=identity)
            name = api.access.cluster.get("tls-server-name")
            try:
                self._socket = websocket.create_connection(
                    url,
                    timeout=3 * CONNECT_TIMEOUT,
                    header=identity.headers,
                    subprotocols=offered,
                    sslopt={"context": identity.tls, **({"server_hostname": name} if name else {})},
                    http_proxy_host=proxy.hostname,
                    http_proxy_port=proxy.port or 80,
                    http_proxy_auth=login,
                    http_no_proxy=["-"] if proxy.hostname else ["*"],
                    redirect_limit=0,
                )
                break
            except websocket.WebSocketBadStatusException as error:
                if last or error.status_code != 401:
                    raise api.refusal(error.status_code, error.resp_body or b"") from None
            except (websocket.WebSocketException, OSError) as error:
                raise api.silence(error) from error
        self.protocol = self._socket.getsubprotocol()
        self._wire = _Shared(cast(socket.socket, self._socket.sock))
        self._socket.sock = cast(socket.socket, self._wire)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        with suppress(websocket.WebSocketException, OSError, ValueError):
            while (frame := self._socket.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                if data := frame[1]:
                    yield data[0], data[1:]

    def write(self, channel: int, data: bytes) -> None:
        # The reader learns of a broken connection too, and it is the one to tell.
        with suppress(websocket.WebSocketException, OSError, ValueError):
            self._socket.send_binary(bytes([channel]) + data)

    def close(self) -> None:
        self._wire.close()


class Command:
    """A command in a pod's container."""

    def __init__(
        self, api: Api, pod: str, container: str, words: Sequence[str], *, stdin: bool, tty: bool
    ) -> None:
        flags = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
        query = {"container": container, "command": list(words)}
        query |= {flag: "true" for flag, on in flags.items() if on}
        self._channels = Channels(api, api.path("Pod", pod, "exec"), query, [_V5, _V4])
        self._code: int | None = None

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        for channel, data in self._channels.frames():
            if channel == _OUTCOME and data:
                self._code, complaint = _outcome(data)
                yield from [(2, complaint.encode() + b"\n")] * bool(complaint)
            elif channel in (1, 2) and data:
                yield channel, data

    def send(self, data: bytes) -> None:
        if data:
            self._channels.write(_INPUT, data)
        elif self._channels.protocol == _V5:
            self._channels.write(_CLOSE, bytes([_INPUT]))

    def resize(self, columns: int, rows: int) -> None:
        self._channels.write(_RESIZE, json.dumps({"Width": columns, "Height": rows}).encode())

    def exit_code(self) -> int:
        if self._code is None:
            raise UnavailableError("The connection was lost before the command ended.")
        return self._code

    def close(self) -> None:
        self._channels.close()

    def complete(self, timeout: float) -> Completed:
        output = {1: bytearray(), 2: bytearray()}
        began, alarm = time.monotonic(), threading.Timer(timeout, self.close)
        alarm.daemon = True
        alarm.start()
        with closing(self):
            for channel, data in self:
                output[channel] += data
                del output[channel][:-_MOST_OUTPUT]
        alarm.cancel()
        late = self._code is None and time.monotonic() - began >= timeout
        texts = (output[channel].decode(errors="replace") for channel in (1, 2))
        return Completed(None if late else self.exit_code(), *texts)


def _outcome(data: bytes) -> tuple[int, str]:
    """Return the exit code, and the runtime's words if the command could not be started."""
    status = json.loads(data)
    causes = (status.get("details") or {}).get("causes") or ()
    if codes := [int(it["message"]) for it in causes if it.get("reason") == "ExitCode"]:
        return codes[0], ""
    return (0, "") if status.get("status") == "Success" else (126, status.get("message", ""))


def forward(api: Api, pod: str, port: int) -> socket.socket:
    """Connect to a pod's port. If nothing listens there, the socket is closed at once."""
    try:
        channels = Channels(api, api.path("Pod", pod, "portforward"), {"ports": port}, [_V4])
    except UnavailableError:
        raise
    except ReadyupError as error:
        raise ConnectionRefusedError(str(error)) from error
    theirs, ours = socket.socketpair()
    heard = [time.monotonic()]

    def inward() -> None:
        with suppress(OSError):
            while data := ours.recv(32768):
                channels.write(0, data)
            heard[0], poll = time.monotonic(), select.poll()
            poll.register(ours, select.POLLHUP)
            while not poll.poll(250) and time.monotonic() - heard[0] < _LINGER:
                pass
        channels.close()

    def outward() -> None:
        sender = threading.Thread(target=inward, name="forward", daemon=True)
        sender.start()
        # Each channel begins with the port's number, in two bytes.
        preamble = {0: 2, 1: 2}
        with suppress(OSError):
            for channel, data in channels.frames():
                data, preamble[channel] = data[preamble.get(channel, 0) :], 0
                if channel and data:
                    break
                ours.sendall(data)
                heard[0] = time.monotonic()
        with suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)
        channels.close()
        sender.join()
        ours.close()

    threading.Thread(target=outward, name="forward", daemon=True).start()
    return theirs
