"""Tests of a proxied service on two hosts, with clients at both."""

import json
import signal
import sys
from contextlib import closing
from functools import partial

import pytest

from support import traffic_scenarios as scenarios
from support import wait_for
from support.daemon import Daemon
from support.hosts import OPERATOR
from support.standins import ROOT
from support.traffic import SESSION_HEADER, EventStream, Session, WebSocket
from support.traffic_scenarios import EVERY_STEP, sample
from support.web_app import WebApp

pytestmark = pytest.mark.timeout(7200 if EVERY_STEP else 600)


@pytest.fixture
def app(project, proxy_image):
    for host in project.rig.hosts:
        if not host.client.images.list(proxy_image):
            host.load(proxy_image)
    return WebApp(project, project.rig)


@pytest.mark.long
def test_no_request_fails_through_good_and_bad_updates_and_a_rollback(app):
    scenarios.update_in_good_and_bad_ways(app)


@pytest.mark.long
def test_no_request_fails_through_scaling_a_restart_and_a_rolling_update(app):
    scenarios.scale_restart_and_roll(app)


@pytest.mark.long
def test_no_request_fails_when_an_update_is_killed(app):
    project = app.project

    def deploy(when, number):
        log = project.write("changes", "")
        words = "deploy", "--target", "remote", "--lock-wait", "60s"
        program = ROOT / "tests/support/killed_command.py"
        result = project.spawn(sys.executable, program, log, when, str(number), *words).wait()
        changes = log.read_text().splitlines()
        print(when, number, changes[-1:], "exits", result.code)
        assert result.code in (0, -signal.SIGKILL), result
        return result.code, changes

    def kill_at(when, number):
        return deploy(when, number)[0] != 0

    app.deploy(1)
    with app.clients() as clients:
        app.write(2)
        _, changes = deploy("before", 0)
        steps = [(when, n + 1) for n in range(len(changes)) for when in ("before", "after")]
        steps = sample(steps, "two hosts", 3)
        # The sample always has a kill between the two hosts' new routes.
        steps.insert(1, ("after", changes.index("routes") + 1))
        kills = [partial(kill_at, *step) for step in steps]
        scenarios.recover_from_kills(app, clients, kills, first_version=3)


def test_a_host_with_no_replica_passes_on_requests_streams_and_sessions(app, first, second):
    project = app.project
    at_first, at_second = app.endpoints

    def deploy(version, *hosts):
        caller = project.shell("sleep 1h", **{"x-readyup": {"hosts": [second.login]}})
        keys = {"x-readyup": {"hosts": [host.login for host in hosts]}, "replicas": len(hosts)}
        proxy = {"session_header": SESSION_HEADER}
        app.deploy(version, proxy=proxy, others={"caller": caller}, **keys)

    def called():
        output = project.container("caller").exec_run("wget -qO- http://api:8000/").output
        return json.loads(output)["replica"]

    deploy(1, first)
    (oldest,) = app.running()
    assert called() == oldest
    for endpoint in app.endpoints:
        told = endpoint.ask(headers={"X-Forwarded-For": "203.0.113.9"}).data
        assert (told["replica"], told["forwarded_for"]) == (oldest, [OPERATOR])
    stream, socket = EventStream(at_second, "never"), WebSocket(at_second)
    session = Session(at_second)

    with closing(stream), closing(socket), app.clients():
        # The first host is left with only a draining replica.
        deploy(2, second)
        assert [session.ask(it)["replica"] for it in app.endpoints] == [oldest] * 2
        assert at_first.replicas(4) == app.running(2).keys()

        deploy(3, first, second)
        newest = app.running(3)
        assert {it.host for it in newest.values()} == {first, second}
        assert at_first.replicas() == at_second.replicas() == newest.keys()
        wait_for(lambda: {called(), called()} == newest.keys(), 30, "the caller to reach both")
        assert [session.ask(it)["replica"] for it in app.endpoints] == [oldest] * 2
        assert socket.ask()["replica"] == oldest
        session.ask(at_first, "DELETE")

    daemon = Daemon(project)
    daemon.until(lambda: len(project.containers("api")) == 2, "the removal of the old replicas")
    daemon.stop()
    project.down()
    project.assert_nothing_left()


@pytest.mark.long
def test_with_no_daemon_traffic_avoids_a_host_that_is_off_and_returns_to_it(app, first, second):
    at_first, at_second = app.endpoints
    app.deploy(1, restart="always", proxy={"session_header": SESSION_HEADER})
    hosts = {name: it.host for name, it in app.running().items()}
    assert set(hosts.values()) == {first, second}
    sessions = (Session(at_first) for _ in range(10))
    session = next(it for it in sessions if hosts[it.first["replica"]] is second)

    second.disconnect()
    second.power_off()
    assert {hosts[name] for name in at_first.replicas(6)} == {first}
    # This answer tells an MCP client to open a new session.
    wait_for(lambda: session.status(at_first) == 404, 60, "the end of the session")

    second.reconnect()
    second.boot()
    wait_for(at_second.serves, 60)
    for endpoint in (at_first, at_second):
        wait_for(lambda it=endpoint: it.replicas(4) == hosts.keys(), 60, "answers from both hosts")
