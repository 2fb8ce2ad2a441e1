"""A server for the tests of domains. It runs in a container, with HTTP on 8000 and HTTP/2 on 9000.

/events sends one event, and another for each POST to /next. A WebSocket echoes its bytes. Any other
request is answered with the server's NAME and the request's headers.
"""

import base64
import hashlib
import json
import os
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = os.environ["NAME"]
_WEBSOCKET_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_events = threading.Semaphore(1)


class Http(BaseHTTPRequestHandler):
    """Answers HTTP/1.1."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            return self._echo(key)
        if self.path == "/events":
            return self._send_events()
        headers = {name.lower(): ",".join(self.headers.get_all(name)) for name in self.headers}
        body = json.dumps({"name": NAME, **headers}).encode()
        self._begin(200, {"Content-Length": len(body)})
        return self.wfile.write(body)

    def do_POST(self):
        _events.release()
        self._begin(200, {"Content-Length": 0})

    def _begin(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def _send_events(self):
        self._begin(200, {"Content-Type": "text/event-stream", "Connection": "close"})
        while _events.acquire():
            self.wfile.write(f"data: {NAME}\n".encode())

    def _echo(self, key):
        accept = base64.b64encode(hashlib.sha1((key + _WEBSOCKET_SUFFIX).encode()).digest())
        upgrade = {"Upgrade": "websocket", "Connection": "Upgrade"}
        self._begin(101, upgrade | {"Sec-WebSocket-Accept": accept.decode()})
        while data := self.rfile.read1():
            self.wfile.write(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Http2(socketserver.StreamRequestHandler):
    """Answers each HTTP/2 request as gRPC does: with headers, a body and trailers."""

    def handle(self):
        self.rfile.read(24)
        self._send(4, 0, bytes(4), b"")
        while len(head := self.rfile.read(9)) == 9:
            self.rfile.read(int.from_bytes(head[:3], "big"))
            kind, flags, stream = head[3], head[4], head[5:]
            if kind == 4 and not flags:
                self._send(4, 1, stream, b"")
            elif kind == 1:
                self._send(1, 4, stream, b"\x88")
                self._send(0, 0, stream, NAME.encode())
                self._send(1, 5, stream, b"\x00\x0bgrpc-status\x010")

    def _send(self, kind, flags, stream, payload):
        self.wfile.write(len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream + payload)


http2 = socketserver.ThreadingTCPServer(("", 9000), Http2)
threading.Thread(target=http2.serve_forever, daemon=True).start()
ThreadingHTTPServer(("", 8000), Http).serve_forever()
