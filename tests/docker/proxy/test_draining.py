"""Tests that an old replica lives until its streams and sessions have ended, and no longer."""

import http.client
import json
import re
from contextlib import closing

import pytest

from support import wait_for
from support.daemon import Daemon
from support.traffic import SESSION_HEADER, EventStream, Session, WebSocket


def wait_for_output(container, text):
    def has_printed():
        container.reload()
        assert container.status == "running", container.logs().decode()
        return text.encode() in container.logs()

    wait_for(has_printed, 60, text)


def output_at_exit(container):
    code = container.wait(timeout=60)["StatusCode"]
    assert code == 0, container.logs().decode()
    return container.logs(stderr=False).decode().splitlines()


def draining_lines(project):
    return [it for it in project.run("status").stdout.splitlines() if "it still has" in it]


def test_a_stream_and_a_websocket_finish_on_their_first_replica_after_two_deploys(app):
    project = app.project
    app.deploy(1, replicas=1)
    stream, socket = EventStream(app.endpoint, "stream"), WebSocket(app.endpoint)

    with closing(stream), closing(socket):
        app.deploy(2, replicas=1)
        app.deploy(3, replicas=1)
        assert app.endpoint.replicas(4) == app.running(3).keys()
        daemon = Daemon(project)
        daemon.until(lambda: not app.running(2), "the removal of the replica that holds nothing")
        (line,) = draining_lines(project)
        assert "2 connections" in line

        project.open_gate("stream")
        assert stream.read_to_end()["replica"] == stream.first["replica"]
        daemon.until(lambda: "1 connection" in "".join(draining_lines(project)))
        daemon.wait_for_passes(2)
        assert socket.ask() == socket.first
        assert socket.first["version"] == 1

    daemon.until(lambda: len(project.containers("api")) == 1, "the removal of the first replica")
    assert app.endpoint.replicas(4) == app.running(3).keys()
    assert (draining_lines(project), daemon.events("failure")) == ([], [])


@pytest.mark.long
def test_an_idle_session_is_not_forgotten_by_a_proxy_that_has_only_just_started(app):
    keys = {"replicas": 1, "proxy": {"session_header": SESSION_HEADER}}
    app.deploy(1, **keys)
    session = Session(app.endpoint)

    app.deploy(2, **keys)
    app.deploy(3, **keys)

    assert session.ask(app.endpoint) == session.first
    session.ask(app.endpoint, "DELETE")
    app.deploy(3, **keys)
    assert len(app.project.containers("api")) == 1


@pytest.mark.long
def test_a_replica_that_still_holds_a_stream_is_removed_when_drain_is_over(app):
    app.deploy(1, replicas=1, proxy={"drain": "4s"})
    daemon = Daemon(app.project)

    with closing(EventStream(app.endpoint, "never")) as stream:
        app.deploy(2, replicas=1, proxy={"drain": "4s"})
        daemon.until(lambda: len(app.project.containers("api")) == 1, "the end of the drain")

        # The client can tell that the stream was cut.
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            stream.read_to_end()
    assert app.endpoint.replicas(2) == app.running(2).keys()


@pytest.mark.long
def test_down_does_not_wait_for_a_stream_and_leaves_no_draining_replica(app):
    app.deploy(1, replicas=1)

    with closing(EventStream(app.endpoint, "never")), closing(WebSocket(app.endpoint)):
        app.deploy(2, replicas=1)
        assert app.running(1)
        app.project.down()

    app.project.assert_nothing_left()


class IdleMcpSession:
    """An MCP session with no listening stream, so it has no connection between its calls."""

    def __init__(self, endpoint):
        self._endpoint = endpoint
        accept = "application/json, text/event-stream"
        self._headers = {"Content-Type": "application/json", "Accept": accept}
        client = {"name": "idle", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        headers, _ = self._post(id=0, method="initialize", params=hello)
        self._headers[SESSION_HEADER] = headers[SESSION_HEADER]
        self._post(method="notifications/initialized")

    def version(self):
        _, text = self._post(id=1, method="tools/call", params={"name": "version"})
        return json.loads(re.search(r"^data: (\{.*)", text, re.M)[1])["result"]["content"][0][
            "text"
        ]

    def end(self):
        assert self._endpoint.ask("DELETE", "/mcp", headers=self._headers).status == 200

    def _post(self, **message):
        with closing(self._endpoint.connection()) as connection:
            body = json.dumps({"jsonrpc": "2.0", **message})
            connection.request("POST", "/mcp", body, self._headers)
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status in (200, 202), text
        return response.headers, text


@pytest.mark.long
def test_mcp_sessions_finish_on_their_first_replica_after_two_deploys(app, programs):
    project = app.project

    def deploy(version):
        keys = {"ready": "mcp", "proxy": True, "ports": [f"127.0.0.1:{app.port}:8000"]}
        project.compose(api=programs.service("mcp_server", version, **keys))
        project.deploy()

    deploy(1)
    (first,) = app.running(1).values()
    client, idle = programs.start_client("mcp_client", app.port), IdleMcpSession(app.endpoint)
    wait_for_output(client, "version 1")
    wait_for_output(first, "waiting for mcp")

    deploy(2)
    deploy(3)

    assert IdleMcpSession(app.endpoint).version() == "3"
    assert any("2 sessions" in line for line in draining_lines(project))
    project.open_gate("mcp")
    assert output_at_exit(client) == ["version 1", "version_after 1", *["version 1"] * 3]

    # Now only the idle session keeps the replica.
    daemon = Daemon(project)
    daemon.until(lambda: not app.running(2), "the removal of the replica that holds nothing")
    daemon.wait_for_passes(3)
    (line,) = draining_lines(project)
    assert "1 session" in line
    assert "connection" not in line
    assert idle.version() == "1"

    idle.end()
    daemon.until(lambda: not app.running(1), "the removal of the first replica")


def test_no_grpc_call_fails_and_a_grpc_stream_finishes_on_its_first_replica(app, programs):
    def deploy(version):
        keys = {"ready": {"tcp": 8000}, "ports": [f"127.0.0.1:{app.port}:8000"]}
        service = programs.service("grpc_server", version, proxy={"protocol": "h2"}, **keys)
        app.project.compose(api=service)
        app.project.deploy()

    deploy(1)
    client = programs.start_client("grpc_client", app.port)
    wait_for_output(client, "version 1")

    for version in (2, 3):
        deploy(version)
        wait_for_output(client, f"version {version}")
    app.project.open_gate("grpc")

    assert output_at_exit(client) == [
        "refused NOT_FOUND no such thing",
        "stream 1 first",
        *(f"version {version}" for version in (1, 2, 3)),
        "stream 1 last OK",
    ]


@pytest.mark.long
def test_a_tcp_connection_stays_on_its_replica_and_new_ones_reach_the_new_version(app):
    def deploy(version):
        # A probe that does not speak HTTP makes the protocol `tcp`.
        app.deploy(version, replicas=1, ready={"tcp": 9000}, ports=[f"127.0.0.1:{app.port}:9000"])

    def greeting():
        with app.endpoint.socket() as connection, connection.makefile() as lines:
            return json.loads(lines.readline())["version"]

    deploy(1)
    with app.endpoint.socket() as connection, connection.makefile() as lines:
        assert json.loads(lines.readline())["version"] == 1
        for version in (2, 3):
            deploy(version)
            assert greeting() == version

        connection.sendall(b"still there?\n")
        answer = json.loads(lines.readline())
        assert (answer["version"], answer["body"]) == (1, "still there?")

    # With no daemon, the next command removes it.
    wait_for(lambda: app.project.deploy() and not app.running(1), 60, "a deploy to remove it")
    assert len(app.project.containers("api")) == 1
