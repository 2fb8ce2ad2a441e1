"""Tests the agent kit's own Redis client, which speaks the RESP protocol."""

import socket
import subprocess
import threading
import time
from contextlib import closing, suppress

import pytest

from readyup_agent.resp import MAX_REPLY_BYTES, Client, RefusedError, StoreAddress, StoreError
from support import free_port
from support.redis_server import RedisServer
from support.relay import Relay


def connect(url, timeout=30):
    return closing(Client(StoreAddress.parse(url), timeout))


def test_every_kind_of_reply_is_read(store):
    value = bytes(range(256)) * 1000
    with connect(store.url) as client:
        assert client.call("SET", "é", value) == b"OK"
        assert client.call("MGET", "é", "missing") == [value, None]
        assert client.call("EVAL", "return {1, {-2, ''}, {}}", 0) == [1, [-2, b""], []]
        with pytest.raises(RefusedError, match="unknown command"):
            client.call("NONSENSE")
        assert client.call("PING") == b"PONG"


def test_credentials_are_percent_decoded_and_the_database_is_selected(store):
    with store.client(db=3) as admin:
        admin.execute_command("ACL", "SETUSER", "a@b", "on", ">p:/@%é", "~*", "+@all")
        with connect(f"redis://a%40b:p%3A%2F%40%25%C3%A9@127.0.0.1:{store.port}/3") as client:
            assert client.call("ACL", "WHOAMI") == b"a@b"
            client.call("SET", "key", "value")
        assert admin.get("key") == "value"


def test_a_password_works_without_a_user(redis_binary, tmp_path):
    with (
        RedisServer(tmp_path, "--requirepass", "pw") as server,
        connect(f"redis://:pw@127.0.0.1:{server.port}") as client,
    ):
        assert client.call("PING") == b"PONG"


def test_tls_needs_a_trusted_certificate_for_the_host(redis_binary, openssl, tmp_path, monkeypatch):
    make_certificate = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
        " -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make_certificate.split(), cwd=tmp_path, check=True, timeout=60)
    port = free_port()
    files = ["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem"]
    with RedisServer(tmp_path, "--tls-port", port, "--tls-auth-clients", "no", *files):
        with connect(f"rediss://127.0.0.1:{port}") as client:
            with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
                client.call("PING")
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
            assert client.call("PING") == b"PONG"
        with connect(f"rediss://localhost:{port}") as other, pytest.raises(StoreError) as error:
            other.call("PING")
        assert "mismatch" in str(error.value)


def test_a_late_reply_is_not_mistaken_for_the_next_one(store):
    with connect(store.url, timeout=1) as client, store.client() as admin:
        with pytest.raises(StoreError, match="timed out"):
            client.call("BLPOP", "list", 0)
        admin.rpush("list", "late")
        assert client.call("PING") == b"PONG"


def test_a_large_value_may_take_longer_than_the_timeout_on_a_slow_link(store):
    def slowly(data):
        time.sleep(len(data) / 2**19)

    value = b"x" * 2**20
    with Relay(store.port, slowly) as relay, connect(f"redis://127.0.0.1:{relay.port}", 1) as slow:
        assert slow.call("ECHO", value) == value


def test_an_oversized_reply_is_refused(store):
    with connect(store.url) as client:
        client.call("SETRANGE", "big", MAX_REPLY_BYTES, "x")
        with pytest.raises(StoreError, match="too large"):
            client.call("GET", "big")
        assert client.call("PING") == b"PONG"


@pytest.mark.parametrize(
    "answer",
    [b"", b"HTTP/1.1 400 Bad Request\r\n", b"$many\r\n", b"$9\r\ncut", b"*1\r\n" * 5000],
    ids=["nothing", "http", "bad length", "cut short", "deep"],
)
def test_something_other_than_redis_is_a_store_error(answer):
    def answer_once():
        with suppress(OSError), server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer_once, daemon=True).start()
        url = f"redis://127.0.0.1:{server.getsockname()[1]}"
        with connect(url) as client, pytest.raises(StoreError):
            client.call("PING")


@pytest.mark.parametrize("url", ["", "http://store", "redis://", "redis://store/x", "redis://["])
def test_a_bad_url_is_refused(url):
    with pytest.raises(ValueError, match="expected a URL"):
        StoreAddress.parse(url)
