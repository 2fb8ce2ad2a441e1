"""A TCP relay that delays every byte, as a distant host's network does."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import suppress

_CHUNK_SIZE = 1 << 18
_MAX_CHUNKS_IN_FLIGHT = 1024


class SlowLink(socketserver.ThreadingTCPServer):
    """Forwards a loopback `port` to `upstream`, and adds half of `round_trip` in each direction.

    It accepts a connection at once, so TCP's own handshake costs nothing.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.round_trip, self._upstream = self.server_address[1], 0.0, upstream
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, request, client_address):
        with suppress(OSError), socket.create_connection(self._upstream) as server:
            replies = threading.Thread(target=self._copy, args=(server, request), daemon=True)
            replies.start()
            self._copy(request, server)
            replies.join(30)

    def close(self):
        self.shutdown()
        self.server_close()

    def _copy(self, source, target):
        in_flight = queue.Queue(_MAX_CHUNKS_IN_FLIGHT)
        sender = threading.Thread(target=_deliver, args=(in_flight, target), daemon=True)
        sender.start()
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(_CHUNK_SIZE):
                in_flight.put((time.monotonic() + self.round_trip / 2, data))
        in_flight.put(None)
        sender.join()


def _deliver(in_flight, target):
    for due, data in iter(in_flight.get, None):
        time.sleep(max(due - time.monotonic(), 0))
        with suppress(OSError):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
