"""Tests of the HTTP probes' headers, redirects and hints, on a server like Starlette's."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from readyup.probe_objects import file_form
from readyup.supervisor.model.replica import PortAddress, Replica
from readyup.supervisor.probes import A2a, AgentCore, Http, LangGraph, Mcp, Target

TOKEN = {"Authorization": "Bearer planted"}
ANSWER = {
    "result": {"protocolVersion": "1"},
    "ok": True,
    "status": "Healthy",
    "name": "a",
    "url": "",
}


class Handler(BaseHTTPRequestHandler):
    """Redirects every path but one, and wants a token there."""

    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, self.headers["authorization"]))
        if self.path != "/mcp/":
            self.send_response(self.server.status)
            self.send_header("Location", self.server.location.format(self.headers["host"]))
        elif self.headers["authorization"] != TOKEN["Authorization"]:
            self.send_response(403 if self.headers["authorization"] else 401)
        else:
            self.send_response(200)
            self.send_header("Mcp-Session-Id", "1")
        self.end_headers()
        self.wfile.write(json.dumps(ANSWER if self.path == "/mcp/" else {}).encode() * self.is_in)

    @property
    def is_in(self):
        return self.headers["authorization"] == TOKEN["Authorization"]

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.location = [], 307, "http://{}/mcp/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def check(probe, server):
    containers = SimpleNamespace(address=lambda *_: PortAddress(*server.server_address))
    return probe.check(Target(Replica("id", "api-1", "api", 1), containers, None))


@pytest.mark.parametrize("kind", [Mcp, A2a, AgentCore, LangGraph])
@pytest.mark.parametrize("location", ["http://{}/mcp/", "/mcp/"])
def test_a_redirect_within_the_origin_is_followed_with_the_headers(server, kind, location):
    server.location = location
    probe = kind(headers=TOKEN | {"Host": "Example.test"})

    assert check(probe, server).ok
    assert "planted" not in f"{probe} {probe!r}"
    assert kind is not Mcp or server.requests[-1] == ("DELETE", "/mcp/", TOKEN["Authorization"])


@pytest.mark.parametrize(
    ("status", "location"),
    [
        (307, "http://other.invalid:8000/mcp/"),
        (307, "//other.invalid:8000/mcp/"),
        (307, "http://{}@other.invalid/mcp/"),
        (307, "https://{}/mcp/"),
        (307, "http://localhost:8001/mcp/"),
        (307, "http://[/mcp/"),
        (307, "/again"),
        (302, "/mcp/"),
    ],
)
def test_any_other_redirect_gets_a_hint_and_no_request(server, status, location):
    server.status, server.location = status, location

    result = check(Mcp(headers=TOKEN), server)

    assert not result.ok
    assert "does not follow this redirect" in result.hint
    assert "/mcp/" not in [path for _, path, _ in server.requests]


def test_the_http_probe_follows_none_because_any_page_would_pass(server):
    assert "does not follow" in check(Http(8000, headers=TOKEN), server).hint


@pytest.mark.parametrize("kind", [Http, Mcp, LangGraph])
def test_a_refusal_gets_a_hint(server, kind):
    assert "add `headers` to the probe" in check(kind(8000, "/mcp/"), server).hint
    wrong = kind(8000, "/mcp/", headers={"Authorization": "old"})
    assert "Check the credentials" in check(wrong, server).hint


def test_a_probe_without_headers_is_stored_as_by_earlier_releases():
    written = file_form({"services": {"api": {"ready": Mcp()}}}, {})

    assert written["services"]["api"]["x-readyup"]["ready"] == [
        {"mcp": {"port": 8000, "path": "/mcp"}}
    ]
