"""A server for the proxy's tests. It dies at once on SIGTERM, so only readyup can save a request.

On port 8000:

    /ready         200
    /              its version and host name, and what it was told of the client. The answer takes
                   a moment, so that steady clients always have requests in flight
    /error         500
    /events/NAME   server-sent events, until the gate NAME is opened
    /socket        a WebSocket that answers each text with the same JSON as /
    /session       POST opens or uses a session, and DELETE ends it. An unknown session gets 404

On port 9000 it speaks first, and then answers each line, with that JSON too.

VERSION is its version, and STATUS the status of /. It answers nothing once /tmp/hang exists.
"""

import base64
import hashlib
import itertools
import json
import os
import signal
import socket
import socketserver
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
SESSION_HEADER = "Mcp-Session-Id"
sessions = set()


def identity(**more):
    fields = {"version": int(os.environ["VERSION"]), "replica": socket.gethostname(), **more}
    return json.dumps(fields).encode()


class Web(BaseHTTPRequestHandler):
    """Serves the paths above."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if os.path.exists("/tmp/hang"):
            threading.Event().wait()
        if self.path.startswith("/events/"):
            self.stream(self.path.removeprefix("/events/"))
        elif self.path == "/socket":
            self.websocket()
        elif self.path == "/session":
            self.session()
        elif self.path == "/":
            time.sleep(0.06)
            told = {
                "body": body.decode(),
                "forwarded_for": self.headers.get_all("X-Forwarded-For"),
                "forwarded_proto": self.headers.get_all("X-Forwarded-Proto"),
            }
            self.answer(int(os.environ.get("STATUS", 200)), identity(**told))
        else:
            self.answer(200 if self.path == "/ready" else 500, identity())

    def do_POST(self):
        self.do_GET()

    def do_DELETE(self):
        self.do_GET()

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, gate):
        def send(data):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for number in itertools.count():
            last = os.path.exists(f"/agent/{gate}.open")
            send(b"data: %s\n\n" % identity(number=number, last=last))
            if last:
                break
            time.sleep(0.2)
        send(b"")

    def websocket(self):
        """Speaks enough of RFC 6455 for short, unfragmented messages."""
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(2):
            mask, masked = self.rfile.read(4), self.rfile.read(head[1] & 0x7F)
            text = bytes(byte ^ mask[index % 4] for index, byte in enumerate(masked))
            is_close = head[0] & 0x0F == 8
            reply = text if is_close else identity(body=text.decode())
            self.wfile.write(bytes([head[0], len(reply)]) + reply)
            if is_close:
                return

    def session(self):
        given = self.headers.get(SESSION_HEADER)
        if given is None:
            sessions.add(new := uuid.uuid4().hex)
            return self.answer(200, identity(), {SESSION_HEADER: new})
        status = 200 if given in sessions else 404
        if self.command == "DELETE":
            sessions.discard(given)
        return self.answer(status, identity())

    def log_message(self, *_):
        pass


class Lines(socketserver.StreamRequestHandler):
    """Speaks first, as many databases do, and then answers each line."""

    def handle(self):
        self.wfile.write(identity() + b"\n")
        for line in self.rfile:
            self.wfile.write(identity(body=line.decode().strip()) + b"\n")


class Server(ThreadingHTTPServer):
    """Says nothing of the connections that health checks reset."""

    request_queue_size = 256

    def handle_error(self, *_):
        pass


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
threading.Thread(target=Server(("", 9000), Lines).serve_forever, daemon=True).start()
Server(("", 8000), Web).serve_forever()
