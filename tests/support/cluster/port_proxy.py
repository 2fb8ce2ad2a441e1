"""A TCP proxy on a loopback port, with which a test can drop or refuse connections."""

import socket
import threading
from contextlib import contextmanager, suppress


class PortProxy:
    """Forwards each connection on `listener` to the socket that `connect()` returns.

    `listener` must already be bound. The proxy closes it.
    """

    def __init__(self, listener, connect):
        self.address = listener.getsockname()
        self._connect = connect
        self._sockets = set()
        self._listen(listener)

    def drop_connections(self):
        """Close every open connection, watches included. New ones are still accepted."""
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def refusing_connections(self):
        """Close every open connection, and refuse new ones until the block ends."""
        self.close()
        try:
            yield
        finally:
            self._listen(socket.create_server(self.address))

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join(30)
        self._listener.close()
        self.drop_connections()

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
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


def _spawn(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
