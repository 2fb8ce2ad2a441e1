"""Tests of the ports that a proxy holds, and of what it tells the replicas."""

import json

import pytest

from support import free_port, is_listening, wait_for
from support.traffic import Endpoint

# Prints the answers to a command for an admin socket, and to requests for a statistics page.
ASK_FOR_STATISTICS = r"""
import socket, sys
get = b"GET %s HTTP/1.0\r\n\r\n"
for request in (b"show info\n", get % b"/stats", get % b"/haproxy?stats"):
    with socket.create_connection(("api", int(sys.argv[1])), 30) as connection:
        connection.sendall(request)
        try:
            print(connection.makefile("rb").read())
        except ConnectionResetError:
            print("reset")
"""


def test_a_published_port_is_interrupted_with_a_warning_until_it_has_a_proxy(app):
    project = app.project
    assert "proxy: true" not in app.deploy(1, proxy=None, replicas=1).stderr
    assert app.proxies() == []

    app.write(2, proxy=None, replicas=1)
    outputs = [project.run("plan").output]
    # This also shows that the clients of the other tests would notice an interruption.
    with pytest.raises(AssertionError, match=r"^\d+ of \d+ failed"), app.clients():
        outputs.append(project.deploy().stderr)
    assert len(outputs) == 2
    for output in outputs:
        (warning,) = (line for line in output.splitlines() if "proxy: true" in line)
        assert str(app.port) in warning

    # Two replicas cannot both have the port, so they get a proxy without asking for one.
    app.deploy(3, proxy=None, replicas=2)
    assert len(app.proxies()) == 1
    assert app.endpoint.replicas(4) == app.running(3).keys()
    assert len(app.running()) == 2

    with app.clients() as clients:
        assert "proxy: true" not in app.deploy(4, proxy=None, replicas=2).stderr
        assert clients.versions_now() == {4}


@pytest.mark.long
def test_only_a_changed_port_replaces_the_proxy(app):
    project = app.project
    app.deploy(1, replicas=1)
    proxies = app.proxy_runs()

    settings = {"drain": "10m", "hold": "5s", "session_header": "X-Session"}
    app.write(1, replicas=2, proxy=settings, restart="always", labels={"team": "search"})
    assert "proxy of api" not in project.run("plan").stdout
    with app.clients():
        project.deploy()
    assert app.proxy_runs() == proxies

    old_port, app.port = app.port, free_port()
    app.write(1, replicas=2, proxy=settings, restart="always", labels={"team": "search"})
    plan = project.run("plan").output
    assert "replace proxy of api" in plan
    assert "connections" in plan
    project.deploy()

    assert len(app.proxies()) == 1
    assert app.proxy_runs() != proxies
    assert app.endpoint.replicas(4) == app.running().keys()
    wait_for(lambda: not is_listening(old_port))


def test_replicas_get_the_callers_address_and_cannot_reach_the_admin_sockets(app):
    project = app.project
    caller = {"caller": project.shell("sleep 1h")}
    app.deploy(1, replicas=1, others=caller)
    container, (proxy,) = project.container("caller"), app.proxies()
    (network,) = container.attrs["NetworkSettings"]["Networks"].values()

    def forged_request():
        headers = ["--header=X-Forwarded-For: 203.0.113.9", "--header=X-Forwarded-Proto: https"]
        told = json.loads(container.exec_run(["wget", "-qO-", *headers, "http://api:8000"]).output)
        return told["forwarded_for"], told["forwarded_proto"]

    assert forged_request() == ([network["IPAddress"]], ["http"])

    listening = [
        line.split() for line in proxy.exec_run("netstat -ltn").output.decode().split("\n")
    ]
    addresses = [it[3] for it in listening if "LISTEN" in it and not it[3].startswith("127.")]
    assert "0.0.0.0:8000" in addresses
    for address in addresses:
        port = address.rpartition(":")[2]
        code, output = container.exec_run(["python3", "-c", ASK_FOR_STATISTICS, port])
        assert (code, b"HAProxy" in output) == (0, False), output
        # A port for other proxies closes a connection that does not begin with the PROXY protocol.
        assert output.count(b"HTTP/1.") == 3 or port != "8000", output
    published = [port for port, bindings in proxy.ports.items() if bindings]
    assert published == ["8000/tcp"]
    # An abstract socket would be open to the host's network, and a mounted one to its users.
    sockets = proxy.exec_run("cat /proc/net/unix").output
    assert (b"admin.sock" in sockets, b" @" in sockets) == (True, False)
    assert [mount for mount in proxy.attrs["Mounts"] if mount["Type"] == "bind"] == []

    app.deploy(1, replicas=1, others=caller, proxy={"trusted_proxies": [network["IPAddress"]]})
    assert forged_request() == (["203.0.113.9"], ["https"])
    outside = Endpoint("127.0.0.1", app.port).ask(headers={"X-Forwarded-For": "203.0.113.9"})
    assert "203.0.113.9" not in str(outside.data["forwarded_for"])
