"""The check that a proxied replica speaks the protocol of its proxy."""

import socket
import threading
from types import SimpleNamespace

import pytest

from readyup.supervisor.model.proxies import LISTENERS_LABEL
from readyup.supervisor.model.replica import PortAddress, Replica
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.probes import Target
from readyup.supervisor.probes.protocol import protocol_probes

H2_SETTINGS = b"\0\0\6\4\0\0\0\0\0\0\3\0\0\0\x64"


def probes(listeners, probe="tcp"):
    settings = ServiceSettings({"ready": [{"kind": probe, "port": 80}]})
    return protocol_probes(Service("api", {"labels": {LISTENERS_LABEL: listeners}}, settings))


@pytest.mark.parametrize(
    ("listeners", "answer", "ok", "terminal"),
    [
        ("80/http", b"HTTP/1.1 405 Method Not Allowed\r\n\r\n", True, None),
        ("80/http", b"-ERR unknown command\r\n", False, "unhealthy"),
        ("80/http", b"", False, None),
        ("80/h2", H2_SETTINGS, True, None),
        ("80/h2", b"HTTP/1.1 400 Bad Request\r\n\r\n", False, "unhealthy"),
        ("80/http proxy_protocol", b"HTTP/1.1 200 OK\r\n\r\n", True, None),
        ("80/http proxy_protocol", b"HTTP/1.1 400 Bad Request\r\n\r\n", False, "unhealthy"),
    ],
)
def test_only_an_answer_in_the_right_protocol_passes(listeners, answer, ok, terminal):
    ours, theirs = socket.socketpair()
    received = []

    def serve():
        with theirs:
            received.append(theirs.recv(1000))
            theirs.sendall(answer)

    server = threading.Thread(target=serve)
    server.start()
    containers = SimpleNamespace(address=lambda *_: PortAddress("", 80, dial=lambda: ours))
    [probe] = probes(listeners)

    result = probe.check(Target(Replica("id", "name", "api", 1), containers, None))

    server.join(10)
    assert (result.ok, result.terminal) == (ok, terminal)
    assert (b"QUIT" in received[0]) == ("proxy_protocol" in listeners)


def test_nothing_is_sent_where_the_services_own_probe_shows_enough():
    assert probes("80/tcp") == probes("") == probes("80/http", "http") == []
    assert len(probes("80/h2", "http")) == len(probes("80/http proxy_protocol", "http")) == 1
