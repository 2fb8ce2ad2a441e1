"""Tests the engine's HTTP client against small servers, over a Unix socket and over TCP."""

import hashlib
import json
import socket
import socketserver
import ssl
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler

import pytest

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.docker_config import client_options, proxy_variables
from readyup.providers.local.endpoint import find_endpoint
from readyup.supervisor.errors import GoneError, RefusedError, UnavailableError
from support import wait_for
from support.authority import self_signed


class Engine(BaseHTTPRequestHandler):
    """Answers as an engine does, and at some paths as a broken one."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def handle(self):
        self.server.connections.append(self.connection)
        super().handle()

    def answer(self, status, body, length=None, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": length or len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        path = self.path.removeprefix("/v1.43")
        if path == "/_ping":
            self.answer(200, b"OK", **self.server.ping_headers)
        elif path == "/version":
            self.answer(200, {"ApiVersion": "1.43"})
        elif path == "/cut":
            self.answer(200, b'{"half', length=100)
            self.close_connection = True
        elif path == "/broken":
            self.answer(200, b"<html>", Content_Type="application/json")
        elif path == "/silent":
            self.answer(200, b"first", length=100)
            self.rfile.read(1)
        elif path == "/missing":
            self.answer(404, {"message": "No such container"})
        else:
            self.answer(200, {"path": self.path, "port": id(self)})

    def do_PUT(self):
        self.answer(400, {"message": "not a directory"}, Connection="close")


@pytest.fixture(params=["unix", "tcp"])
def served(request):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if request.param == "unix":
            server = socketserver.ThreadingUnixStreamServer(f"{folder}/s", Engine)
            server.url = f"unix://{folder}/s"
        else:
            server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Engine)
            server.url = f"tcp://127.0.0.1:{server.server_address[1]}"
        server.daemon_threads, server.connections = True, []
        server.ping_headers = {"Api_Version": "1.43"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with server:
            yield server
            server.shutdown()


@pytest.fixture
def api(served, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(Api({"base_url": served.url})) as client:
        yield client


def test_a_path_and_its_query_are_quoted(api):
    filters = {"label": ["a=b c&d"]}

    found = api.get("/images/é a%2F:1/json", all=True, filters=filters, absent=None)

    assert found["path"] == (
        "/v1.43/images/%C3%A9%20a%2F:1/json"
        "?all=true&filters=%7B%22label%22%3A+%5B%22a%3Db+c%26d%22%5D%7D"
    )


def test_the_version_is_found_behind_a_proxy_that_hides_its_header(served, api):
    served.ping_headers = {}

    assert api.version == (1, 43)


def test_connections_are_reused_even_after_an_error(served, api):
    assert api.info

    for _ in range(10):
        api.get("/any")
        with pytest.raises(GoneError, match="No such container"):
            api.get("/missing")

    assert len(served.connections) <= 2


def test_a_connection_that_the_engine_has_closed_is_not_used(served, api):
    assert api.info
    for connection in served.connections:
        connection.shutdown(socket.SHUT_RDWR)
    wait_for(lambda: all(it.fileno() < 0 for it in served.connections))

    assert api.get("/any")["path"] == "/v1.43/any"


@pytest.mark.parametrize("path", ["/cut", "/broken"])
def test_a_damaged_answer_leaves_the_state_unknown(api, path):
    with pytest.raises(UnavailableError):
        api.get(path)


def test_a_stream_that_is_cut_does_not_look_complete(api):
    with pytest.raises(UnavailableError):
        list(api.stream("GET", "/cut", idle_timeout=30).chunks())


def test_another_thread_can_end_a_stream_that_waits(api):
    body, received = api.stream("GET", "/silent", idle_timeout=None), []
    reader = threading.Thread(target=lambda: received.extend(body.chunks()), daemon=True)
    reader.start()
    wait_for(lambda: received)

    body.close()
    reader.join(30)

    assert (reader.is_alive(), received) == (False, [b"first"])
    assert api.get("/any")["path"] == "/v1.43/any"


@pytest.mark.parametrize("served", ["unix"], indirect=True)
def test_an_upload_that_is_refused_unread_gives_the_engines_reason(api):
    with pytest.raises(RefusedError, match="not a directory"):
        api.stream("PUT", "/archive", iter([bytes(1 << 20)] * 64), idle_timeout=30)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Returns a function that writes the docker CLI's settings, with contexts by name."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    def write(config, **contexts):
        (tmp_path / "config.json").write_text(json.dumps(config))
        for name, host in contexts.items():
            folder = tmp_path / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest()
            folder.mkdir(parents=True)
            meta = {"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": host}}}
            (folder / "meta.json").write_text(json.dumps(meta))

    return write


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({}, "unix:///desktop.sock"),
        ({"DOCKER_CONTEXT": "far"}, "tcp://far.example:2375"),
        ({"DOCKER_CONTEXT": "default"}, None),
        ({"DOCKER_CONTEXT": "far", "DOCKER_HOST": "unix:///own.sock"}, "unix:///own.sock"),
    ],
)
def test_the_engine_is_chosen_as_the_docker_cli_does(settings, monkeypatch, variables, url):
    contexts = {"desktop": "unix:///desktop.sock", "far": "tcp://far.example:2375"}
    settings({"currentContext": "desktop"}, **contexts)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert client_options().get("base_url") == url


def test_a_missing_context_is_not_replaced_by_the_default_engine(settings):
    settings({"currentContext": "gone"})

    with pytest.raises(UnavailableError, match="'gone' does not exist"):
        client_options()


def test_an_engines_own_proxy_settings_beat_the_default(settings):
    settings({"proxies": {"default": {"httpProxy": "a"}, "unix:///own": {"httpProxy": "b"}}})

    assert proxy_variables("unix:///other")["HTTP_PROXY"] == "a"
    assert proxy_variables("unix:///own")["http_proxy"] == "b"


@pytest.fixture
def tls_engine(settings, tmp_path, monkeypatch):
    """An engine that requires a client certificate, and the variables that lead to it."""
    for name, key in ("ca", "ca-key"), ("cert", "key"):
        pair = self_signed("localhost")
        for file, content in zip((name, key), pair, strict=True):
            (tmp_path / f"{file}.pem").write_bytes(content)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "cert.pem")
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "ca-key.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Engine) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.daemon_threads, server.connections = True, []
        server.ping_headers = {"Api_Version": "1.43"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "localhost")
        monkeypatch.setenv("DOCKER_HOST", f"tcp://localhost:{server.server_address[1]}")
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
        yield
        server.shutdown()


def ping_the_configured_engine():
    endpoint = find_endpoint()
    Api(endpoint.options, remedy=endpoint.remedy).ping()


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_only_the_engines_own_authority_is_trusted(tls_engine, tmp_path, monkeypatch, variable):
    authority, bundle = tmp_path / "ca.pem", tmp_path / "bundle.pem"
    right, wrong = authority.read_bytes(), self_signed("localhost")[0]
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, str(bundle))

    bundle.write_bytes(wrong)
    ping_the_configured_engine()

    bundle.write_bytes(right)
    authority.write_bytes(wrong)
    with pytest.raises(UnavailableError, match=r"verify failed.*under DOCKER_CERT_PATH"):
        ping_the_configured_engine()


def test_the_error_for_a_missing_certificate_names_the_files(tls_engine, tmp_path):
    (tmp_path / "key.pem").unlink()

    with pytest.raises(UnavailableError, match=r"DOCKER_CERT_PATH.* must have .*key\.pem"):
        ping_the_configured_engine()
