"""Clients of `web_program.py`. None of them repeats a request, so each failure is seen.

with Clients(Endpoint("127.0.0.1", port)) as clients:
    project.deploy()
    assert clients.versions_now() == {2}
"""

import http.client
import json
import socket
import threading
import uuid
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import websocket

from support.waiting import wait_for

TIMEOUT = 60
SESSION_HEADER = "Mcp-Session-Id"


class Answer(NamedTuple):
    """An HTTP response, with its JSON if the server made it."""

    status: int
    headers: http.client.HTTPMessage
    data: dict


def exchange(connection, method="POST", path="/", body="", headers=None):
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    text = response.read().decode()
    return Answer(response.status, response.headers, json.loads(text) if text[:1] == "{" else {})


def call_here(function, *args):
    return function(*args)


class Endpoint(NamedTuple):
    """A published port. `call` runs a function in the network from which it can be reached."""

    address: str
    port: int
    call: Callable = call_here

    def socket(self):
        return self.call(socket.create_connection, (self.address, self.port), TIMEOUT)

    def connection(self):
        """An HTTP connection. It connects at each request for which it has no open socket."""
        connection = http.client.HTTPConnection(self.address, self.port, timeout=TIMEOUT)
        connection.connect = lambda: setattr(connection, "sock", self.socket())
        return connection

    def ask(self, *args, **options):
        """Make one request on a new connection."""
        with closing(self.connection()) as connection:
            return exchange(connection, *args, **options)

    def serves(self):
        try:
            return self.ask().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def replicas(self, requests=12):
        """Return the replicas that answer that many requests, all of which must succeed."""
        answers = [self.ask() for _ in range(requests)]
        assert [it.status for it in answers] == [200] * requests
        return {it.data["replica"] for it in answers}


class Clients:
    """Steady POSTs to each endpoint: two clients keep their connection, and two do not.

    On leaving the block, no request may have failed.
    """

    def __init__(self, *endpoints):
        self.answers, self.failures = [], []
        self._stop = threading.Event()
        self._answers_by_client = []
        self._threads = []
        for endpoint in endpoints:
            for keep_alive in (True, True, False, False):
                self._answers_by_client.append(own := [])
                arguments = endpoint, keep_alive, own
                self._threads.append(threading.Thread(target=self._run, args=arguments))

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        try:
            self.next_answers(1)
        except BaseException:
            self._end()
            raise
        return self

    def __exit__(self, error, *_):
        self._end()
        if error is None:
            self.assert_none_failed()

    def assert_none_failed(self):
        __tracebackhide__ = True
        total = len(self.answers) + len(self.failures)
        assert not self.failures, f"{len(self.failures)} of {total} failed: {self.failures[:5]}"

    def next_answers(self, each=6):
        """Return the answers to the next requests that each client begins."""
        __tracebackhide__ = True
        # One request of each client may be in flight already.
        starts = [(own, len(own) + 1) for own in self._answers_by_client]
        wait_for(
            lambda: self.failures or all(len(own) >= start + each for own, start in starts),
            TIMEOUT,
            "answers for every client",
        )
        self.assert_none_failed()
        return [answer for own, start in starts for answer in own[start:]]

    def versions_now(self):
        __tracebackhide__ = True
        return {answer["version"] for answer in self.next_answers()}

    def replicas_now(self):
        __tracebackhide__ = True
        return {answer["replica"] for answer in self.next_answers()}

    def versions_ever(self):
        return {answer["version"] for answer in list(self.answers)}

    def _end(self):
        self._stop.set()
        for thread in self._threads:
            thread.join(2 * TIMEOUT)

    def _run(self, endpoint, keep_alive, own):
        kind = "kept" if keep_alive else "new"
        with closing(endpoint.connection()) as connection:
            while not self._stop.is_set():
                body = uuid.uuid4().hex
                try:
                    answer = exchange(connection, body=body)
                    is_right = answer.status == 200 and answer.data.get("body") == body
                    problem = None if is_right else f"{answer.status} {answer.data}"
                except (OSError, ValueError, http.client.HTTPException) as error:
                    problem = repr(error)
                if problem:
                    self.failures.append(f"{kind} connection to {endpoint.address}: {problem}")
                    self._stop.wait(0.05)
                else:
                    self.answers.append(answer.data)
                    own.append(answer.data)
                if problem or not keep_alive:
                    connection.close()


class EventStream:
    """An open stream of server-sent events. It ends when the project's gate `name` is opened."""

    def __init__(self, endpoint, name):
        self._connection = endpoint.connection()
        self._connection.request("GET", f"/events/{name}")
        self._response = self._connection.getresponse()
        assert self._response.status == 200
        # A proxy that buffered the stream would never pass this event on.
        self.first = json.loads(self._response.readline().removeprefix(b"data: "))

    def read_to_end(self):
        """Check that no event was lost and that the stream ended well. Return its last event."""
        with closing(self):
            lines = filter(None, self._response.read().splitlines())
        events = [self.first, *(json.loads(line.removeprefix(b"data: ")) for line in lines)]
        assert [event["number"] for event in events] == list(range(len(events)))
        assert events[-1]["last"]
        return events[-1]

    def close(self):
        self._response.close()
        self._connection.close()


class WebSocket:
    """An open WebSocket. websocket-client checks the handshake."""

    def __init__(self, endpoint):
        url = f"ws://{endpoint.address}:{endpoint.port}/socket"
        self._socket = websocket.create_connection(url, TIMEOUT, socket=endpoint.socket())
        self.first = self.ask()

    def ask(self):
        self._socket.send("hello")
        answer = json.loads(self._socket.recv())
        assert answer["body"] == "hello"
        return answer

    def close(self):
        self._socket.close()


class Session:
    """A session that is named by a header. It holds no connection between its requests."""

    def __init__(self, endpoint):
        answer = endpoint.ask(path="/session")
        self.first, self._headers = answer.data, {SESSION_HEADER: answer.headers[SESSION_HEADER]}

    def ask(self, endpoint, method="POST"):
        answer = endpoint.ask(method, "/session", headers=self._headers)
        assert answer.status == 200, answer
        return answer.data

    def status(self, endpoint):
        return endpoint.ask("POST", "/session", headers=self._headers).status
