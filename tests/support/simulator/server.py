"""Serves a `LiveEngine` on a unix socket, so that the real `readyup` and docker-py can use it."""

import json
import math
import re
import socket
import tempfile
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qsl, urlsplit

from support.simulator.engine import ApiError, matches
from support.simulator.live_programs import STDERR, STDOUT

_FLAGS = {"all", "follow", "force", "stderr", "stdout", "timestamps", "v"}


class Server(ThreadingUnixStreamServer):
    """An HTTP server for the Engine API.

    `failures` lists the requests that the simulator does not support, or on which it crashed.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, engine):
        # A socket's path has a limit of about 100 bytes, which a test's own folder can exceed.
        self._folder = tempfile.TemporaryDirectory(prefix="readyup-")
        super().__init__(f"{self._folder.name}/engine.sock", _Handler)
        self.engine, self.url = engine, f"unix://{self.server_address}"
        self.failures, self.closed = [], False
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        with self.engine.lock:
            self.closed = True
            self.engine.lock.notify_all()
        self._folder.cleanup()


class _Handler(BaseHTTPRequestHandler):
    """Serves the Engine API on one connection."""

    protocol_version = "HTTP/1.1"

    def handle(self):
        # A client may close a stream, or be killed, at any moment.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def _serve(self):
        url = urlsplit(self.path)
        path, query = re.sub(r"^/v[\d.]+/", "/", url.path), _parse_query(url.query)
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        if "json" in self.headers.get("Content-Type", ""):
            body = json.loads(body or "null")
        try:
            self._route(path, body, query)
        except ApiError as error:
            if error.status == 501:
                self.server.failures.append(str(error))
            self._answer(error.status, json.dumps({"message": str(error)}))
        except ConnectionError:
            raise
        except Exception as error:
            self.server.failures.append(f"{self.requestline}\n{traceback.format_exc()}")
            self._answer(500, json.dumps({"message": f"the simulator failed: {error!r}"}))

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _route(self, path, body, query):
        engine = self.server.engine
        match path.strip("/").split("/"):
            case ["_ping"]:
                self._answer(200, "OK")
            case ["events"] if "until" in query:
                with engine.lock:
                    past = engine.request("GET", path, body, query)
                self._answer(200, "".join(f"{json.dumps(it)}\n" for it in past))
            case ["events"]:
                self._events(query)
            case ["containers", container, "logs"]:
                self._logs(container, query)
            case ["containers", _, "attach"]:
                # Simulated programs print whole lines only.
                self._answer(200, "")
            case ["exec", reference, "start"]:
                self._exec(engine.find_exec(reference))
            case ["exec", reference, "json"]:
                self._answer(200, json.dumps(engine.find_exec(reference).state()))
            case _:
                with engine.lock:
                    found = engine.request(self.command, path, body, query)
                    text = "" if found is None else json.dumps(found)
                self._answer(200 if text else 204, text)

    def _answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        if text:
            self.wfile.write(text.encode())

    def _stream(self, items, encode, ended, start=0):
        """Send what is added to the list `items`, until `ended()` holds."""
        lock, sent, last = self.server.engine.lock, start, False
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while not last:
            with lock:
                while not (last := ended() or self.server.closed) and len(items) == sent:
                    lock.wait()
                new, sent = items[sent:], len(items)
            for data in filter(None, map(encode, new)):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _events(self, query):
        engine, events = self.server.engine, []
        wanted = query.get("filters", {}).get("event")

        def note(action, container):
            if matches(container.labels, query) and (not wanted or action in wanted):
                code = {"exitCode": str(container.exit_code)} if action == "die" else {}
                actor = {"ID": container.id, "Attributes": container.labels | code}
                events.append({"Type": "container", "Action": action, "Actor": actor})

        with engine.lock:
            engine.subscribers.append(note)
        try:
            self._stream(events, lambda it: f"{json.dumps(it)}\n".encode(), lambda: False)
        finally:
            with engine.lock:
                engine.subscribers.remove(note)

    def _logs(self, reference, query):
        with self.server.engine.lock:
            container = self.server.engine.find_container(reference)
            run, tail = container.run, query.get("tail", "all")
            start = 0 if tail == "all" else max(len(container.log) - int(tail), 0)
        since, until = float(query.get("since", 0)), float(query.get("until", math.inf))
        streams = {STDOUT: query.get("stdout"), STDERR: query.get("stderr")}

        def encode(line):
            if not (streams[line.stream] and since <= line.time <= until):
                return None
            moment = datetime.fromtimestamp(line.time, UTC)
            stamp = f"{moment:%Y-%m-%dT%H:%M:%S.%f}000Z " if query.get("timestamps") else ""
            return _frame(line.stream, f"{stamp}{line.text}\n".encode())

        follows = query.get("follow") and run
        self._stream(container.log, encode, lambda: not follows or run.ended, start)

    def _exec(self, it):
        """Start an exec, and carry its streams over this connection until they end."""
        with self.server.engine.lock:
            it.start()
        self.close_connection, process, writing = True, it.process, threading.Lock()
        self.send_response(101 if self.headers.get("Upgrade") else 200)
        self.end_headers()

        def pass_output(number, pipe):
            with pipe, suppress(ConnectionError):
                while data := pipe.read(65536):
                    with writing:
                        self.wfile.write(_frame(number, data))

        def pass_output_and_end():
            pass_output(STDOUT, process.stdout)
            errors.join()
            process.wait()
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

        errors = threading.Thread(target=pass_output, args=(STDERR, process.stderr), daemon=True)
        output = threading.Thread(target=pass_output_and_end, daemon=True)
        errors.start()
        output.start()
        if it.takes_input:
            with suppress(ConnectionError), process.stdin:
                while data := self.rfile.read1(65536):
                    process.stdin.write(data)
        output.join()


def _parse_query(text):
    query = dict(parse_qsl(text))
    query |= {key: query[key].lower() in ("1", "true") for key in _FLAGS & query.keys()}
    return query | {"filters": json.loads(query.get("filters", "{}"))}


def _frame(stream, data):
    return bytes([stream, 0, 0, 0]) + len(data).to_bytes(4) + data
