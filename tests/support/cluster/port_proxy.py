"""A port of this machine's loopback that leads to a server, and that a test can shut."""

import socket
import threading
from contextlib import contextmanager, suppress


class Door:
    """`connect()` returns a socket to the server. `listener` is bound, and becomes the door's."""

    def __init__(self, listener, connect):
        self.address = listener.getsockname()
        self._connect = connect
        self._sockets = set()
        self._flowing = threading.Event()
        self._flowing.set()
        self._listen(listener)

    def cut(self):
        """End every open connection, watches included. New ones are let in."""
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def shut(self):
        """End every open connection, and refuse new ones meanwhile."""
        self.close()
        try:
            yield
        finally:
            self._listen(socket.create_server(self.address))

    @contextmanager
    def stalled(self):
        """Hold back all bytes meanwhile, and tell nobody."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join(30)
        self._listener.close()
        self.cut()

    def _listen(self, listener):
        self._listener = listener
        self._acceptor = _spawn(self._accept)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.add(client)
                _spawn(self._serve, client)

    def _serve(self, client):
        with suppress(OSError), client, self._connect() as server:
            self._sockets.add(server)
            replies = _spawn(self._copy, server, client)
            self._copy(client, server)
            replies.join(30)
            self._sockets.discard(server)
        self._sockets.discard(client)

    def _copy(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**18):
                self._flowing.wait()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


def _spawn(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
