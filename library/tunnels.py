"""Loopback ports that lead to containers on other machines, for clients that know no SSH."""

from __future__ import annotations

import selectors
import socket
import threading
from collections.abc import Hashable
from contextlib import suppress

from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.replica import Address

_CONNECTING = 10.0
_CHUNK = 64 * 1024
_JOINING = 5.0


class Tunnels:
    def __init__(self) -> None:
        self._open: dict[Hashable, _Tunnel] = {}
        self._lock = threading.Lock()

    def port(self, key: Hashable, address: Address) -> int:
        """Return the port that stands for `key`. From now on it leads to `address`."""
        with self._lock:
            if key not in self._open:
                self._open[key] = _Tunnel(address)
            self._open[key].address = address
            return self._open[key].port

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].close()


class _Tunnel:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        # Not every system ends an accept when its socket is closed.
        self._stop, self._stopped = socket.socketpair()
        self._clients: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._accept, name="tunnel", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.close()
        self._thread.join(_JOINING)
        for client in list(self._clients):
            _shut(client, socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, self._stopped, selectors.DefaultSelector() as selector:
            for watched in (self._listener, self._stopped):
                selector.register(watched, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(OSError):
                    client, _ = self._listener.accept()
                    self._clients.add(client)
                    threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError, ReadyupError), self.address.connect(_CONNECTING) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            for end in (client, server):
                end.settimeout(None)
            answers = threading.Thread(target=_pass, args=[server, client], daemon=True)
            answers.start()
            _pass(client, server)
            answers.join()
        self._clients.discard(client)


def _pass(source: socket.socket, target: socket.socket) -> None:
    how = socket.SHUT_WR
    try:
        while data := source.recv(_CHUNK):
            target.sendall(data)
    except OSError:
        # The other direction must end too.
        how = socket.SHUT_RDWR
    _shut(target, how)


def _shut(end: socket.socket, how: int) -> None:
    with suppress(OSError):
        end.shutdown(how)
