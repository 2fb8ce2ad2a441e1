"""Runs commands in pods and forwards their ports, using numbered channels over a WebSocket."""

from __future__ import annotations

import json
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast
from urllib.parse import unquote, urlsplit

import websocket

from readyup.providers.kubernetes.client.api import CONNECT_TIMEOUT, Api, log_request
from readyup.supervisor.backend.containers import MAX_OUTPUT_BYTES, Completed, completed
from readyup.supervisor.errors import ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

T = TypeVar("T")

# Only version 5 of the protocol (Kubernetes 1.30 and later) can close a command's stdin.
_V5, _V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
_INPUT, _STATUS, _RESIZE, _CLOSE = 0, 3, 4, 255
_INPUT_CHUNK_SIZE = 32 * 1024
# A forwarded port cannot be half-closed. After the client has finished sending, the connection
# stays open until it has been idle for this long.
_LINGER = 5.0
_JOIN_TIMEOUT = 1.0


class _LockedSocket:
    """A TLS socket that one thread can read while another writes.

    OpenSSL does not allow concurrent calls, so each call is non-blocking and is made under a lock.
    """

    def __init__(self, inner: socket.socket) -> None:
        self._inner, self._lock = inner, threading.Lock()
        inner.setblocking(False)

    def gettimeout(self) -> None:
        return None

    def recv(self, size: int) -> bytes:
        return self._call_when_ready(select.POLLIN, lambda: self._inner.recv(size))

    def send(self, data: bytes) -> int:
        return self._call_when_ready(select.POLLOUT, lambda: self._inner.send(data))

    def close(self) -> None:
        with ignoring(OSError):
            # Use the plain socket's method. The TLS one discards state that a reader may be using.
            socket.socket.shutdown(self._inner, socket.SHUT_RDWR)
        with self._lock:
            self._inner.close()

    def _call_when_ready(self, event: int, operation: Callable[[], T]) -> T:
        while True:
            poll = select.poll()
            with self._lock:
                try:
                    return operation()
                except (ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError):
                    poll.register(self._inner, event)
            poll.poll(500)


class Channels:
    """A WebSocket to a pod's subresource. The first byte of each message is a channel number."""

    def __init__(self, api: Api, path: str, query: Mapping[str, Any], protocols: list[str]) -> None:
        url, identity = "ws" + api.url(path, query).removeprefix("http"), None
        proxy = urlsplit(api.proxy or "")
        login = (unquote(proxy.username), unquote(proxy.password or "")) if proxy.username else None
        for last_attempt in (False, True):
            identity = api.credentials.current(rejected=identity)
            name = api.access.cluster.get("tls-server-name")
            began = time.monotonic()
            try:
                self._socket = websocket.create_connection(
                    url,
                    timeout=3 * CONNECT_TIMEOUT,
                    header=identity.headers,
                    subprotocols=protocols,
                    sslopt={"context": identity.tls, **({"server_hostname": name} if name else {})},
                    http_proxy_host=proxy.hostname,
                    http_proxy_port=proxy.port or 80,
                    http_proxy_auth=login,
                    http_no_proxy=["-"] if proxy.hostname else ["*"],
                    redirect_limit=0,
                )
                log_request("WebSocket", path, "connected", began)
                break
            except websocket.WebSocketBadStatusException as error:
                log_request("WebSocket", path, error.status_code, began)
                if last_attempt or error.status_code != 401:
                    raise api.error_for_status(error.status_code, error.resp_body or b"") from None
            except (websocket.WebSocketException, OSError) as error:
                log_request("WebSocket", path, type(error).__name__, began)
                raise api.unreachable_error(error) from error
        self.protocol = self._socket.getsubprotocol()
        self._locked_socket = _LockedSocket(cast(socket.socket, self._socket.sock))
        self._socket.sock = cast(socket.socket, self._locked_socket)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        with ignoring(websocket.WebSocketException, OSError, ValueError):
            while (frame := self._socket.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
                if data := frame[1]:
                    yield data[0], data[1:]

    def write(self, channel: int, data: bytes) -> None:
        # The reading thread sees a broken connection too, and reports it.
        with ignoring(websocket.WebSocketException, OSError, ValueError):
            self._socket.send_binary(bytes([channel]) + data)

    def send_input(self, data: bytes) -> None:
        """Write to a process's stdin. Empty data closes it, if the server supports that."""
        if data:
            self.write(_INPUT, data)
        elif self.protocol == _V5:
            self.write(_CLOSE, bytes([_INPUT]))

    def resize(self, columns: int, rows: int) -> None:
        self.write(_RESIZE, json.dumps({"Width": columns, "Height": rows}).encode())

    def close(self) -> None:
        self._locked_socket.close()


def open_process(
    api: Api, path: str, query: Mapping[str, Any], *, stdin: bool, tty: bool
) -> Channels:
    """Connect to a process's streams. `path` is a pod's `exec` or `attach` subresource."""
    flags = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
    enabled = {flag: "true" for flag, on in flags.items() if on}
    return Channels(api, path, {**query, **enabled}, [_V5, _V4])


class Command:
    """A command that runs in a pod's container, as with `kubectl exec`."""

    def __init__(
        self, api: Api, pod: str, container: str, command: Sequence[str], *, stdin: bool, tty: bool
    ) -> None:
        query = {"container": container, "command": list(command)}
        path = api.path("Pod", pod, "exec")
        self._channels = open_process(api, path, query, stdin=stdin, tty=tty)
        self._code: int | None = None
        self._workers = Workers("exec")
        self.can_close_input = self._channels.protocol == _V5

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        for channel, data in self._channels.frames():
            if channel == _STATUS and data:
                self._code, start_error = _parse_status(data)
                if start_error:
                    yield 2, start_error.encode() + b"\n"
            elif channel in (1, 2) and data:
                yield channel, data

    def send(self, data: bytes) -> None:
        self._channels.send_input(data)

    def resize(self, columns: int, rows: int) -> None:
        self._channels.resize(columns, rows)

    def exit_code(self) -> int:
        if self._code is None:
            raise UnavailableError("The connection was lost before the command ended.")
        return self._code

    def close(self) -> None:
        self._channels.close()

    def complete(
        self, timeout: float, stdin: bytes | None = None, max_output: int = MAX_OUTPUT_BYTES
    ) -> Completed:
        """Wait for the command, and return its output. The exit code is None after a timeout."""
        if stdin and not self.can_close_input:
            self.close()
            raise RefusedError("Sending stdin to a command needs Kubernetes 1.30 or later.")
        output = {1: bytearray(), 2: bytearray()}
        began, finished = time.monotonic(), threading.Event()
        self._workers.spawn("timeout", self._close_after, timeout, finished)
        if stdin:
            self._workers.spawn("stdin", self._send_all, stdin, finished)
        try:
            for channel, data in self:
                output[channel] += data
                del output[channel][:-max_output]
        finally:
            finished.set()
            self.close()
            self._workers.join(_JOIN_TIMEOUT)
        timed_out = self._code is None and time.monotonic() - began >= timeout
        return completed(None if timed_out else self.exit_code(), output, max_output)

    def _send_all(self, data: bytes, finished: threading.Event) -> None:
        for start in range(0, len(data), _INPUT_CHUNK_SIZE):
            if finished.is_set():
                return
            self.send(data[start : start + _INPUT_CHUNK_SIZE])
        self.send(b"")

    def _close_after(self, timeout: float, finished: threading.Event) -> None:
        if not finished.wait(timeout):
            self.close()


def _parse_status(data: bytes) -> tuple[int, str]:
    """Return the exit code, and the runtime's error message if the command could not start."""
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
    _PortForward(channels, ours).start()
    return theirs


class _PortForward:
    """Copies data in both directions between a local socket and a pod's port.

    Its two threads end, and close both connections, when either side closes.
    """

    def __init__(self, channels: Channels, local: socket.socket) -> None:
        self._channels, self._local = channels, local
        self._last_activity = time.monotonic()
        self._workers = Workers("port-forward")

    def start(self) -> None:
        self._workers.spawn("from pod", self._copy_from_pod)

    def _copy_from_pod(self) -> None:
        sender = self._workers.spawn("to pod", self._copy_to_pod)
        # Channel 0 carries data and channel 1 errors. Each begins with the port, in two bytes.
        preamble = {0: 2, 1: 2}
        with ignoring(OSError):
            for channel, data in self._channels.frames():
                data, preamble[channel] = data[preamble.get(channel, 0) :], 0
                if channel and data:
                    break
                self._local.sendall(data)
                self._last_activity = time.monotonic()
        with ignoring(OSError):
            self._local.shutdown(socket.SHUT_RDWR)
        self._channels.close()
        # The sender uses the socket until it ends, which takes at most the linger time.
        sender.join(_LINGER + _JOIN_TIMEOUT)
        self._local.close()

    def _copy_to_pod(self) -> None:
        with ignoring(OSError):
            while data := self._local.recv(32768):
                self._channels.write(0, data)
            self._last_activity, poll = time.monotonic(), select.poll()
            poll.register(self._local, select.POLLHUP)
            while not poll.poll(250) and time.monotonic() - self._last_activity < _LINGER:
                pass
        self._channels.close()
