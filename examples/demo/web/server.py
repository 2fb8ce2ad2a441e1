"""Answers with its version, after a moment's work. It has no graceful shutdown."""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    """Answers every GET."""

    def do_GET(self):
        time.sleep(0.05)
        body = f"version {os.environ['VERSION']}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Lets more than the default five connections wait to be accepted."""

    request_queue_size = 128


Server(("", 8000), Handler).serve_forever()
