"""Tests that routes stay true when replicas, the proxy or the whole machine fail."""

import json
from contextlib import closing

from support import wait_for
from support.daemon import Daemon
from support.standins import PYTHON_IMAGE


def test_the_daemon_keeps_routes_true_and_counts_requests(app):
    project, endpoint = app.project, app.endpoint
    app.deploy(1, heartbeat_timeout="3s")
    daemon = Daemon(project)

    def counts():
        names = "readyup_requests_total", "readyup_request_errors_total"
        return [daemon.metric(name, service="api") for name in names]

    def wait_for_balance():
        daemon.until(lambda: endpoint.replicas(4) == app.running().keys(), "routes to both")
        assert len(app.running()) == 2

    daemon.until(lambda: counts() == [0, 0], "the first counts")
    assert endpoint.replicas(7) == app.running().keys()
    assert [endpoint.ask(path="/error").status for _ in range(3)] == [500] * 3
    daemon.until(lambda: counts() == [10, 3], "the counts")

    killed = project.containers("api")[0]
    killed.kill()
    killed.wait()
    assert killed.attrs["Config"]["Hostname"] not in endpoint.replicas(4)
    daemon.wait_for_replacement(killed)
    wait_for_balance()
    # The proxy's own counters start again with its new routes, but these go on.
    requests, errors = counts()
    assert (requests >= 10, errors >= 3) == (True, True)
    endpoint.ask(path="/error")
    daemon.until(lambda: counts()[1] == errors + 1, "one more error")

    # It still accepts connections, so only the daemon's probe can tell.
    hung = project.containers("api")[0]
    hung.exec_run("touch /tmp/hang")
    daemon.wait_for_replacement(hung)
    wait_for_balance()

    replicas = app.running().keys()
    app.proxies()[0].remove(force=True)
    daemon.until(endpoint.serves, "a new proxy")
    wait_for_balance()
    assert (app.running().keys(), len(app.proxies())) == (replicas, 1)


def test_requests_wait_through_a_stop_first_update_only_under_hold(app):
    project, endpoint = app.project, app.endpoint
    keys = {"replicas": 1, "deploy": {"update_config": {"order": "stop-first"}}}

    def start_update(version, **more):
        """Return once the old replica has stopped. The new one waits for its gate."""
        gate = f"until [ -e /agent/{version}.open ]; do sleep 0.05; done"
        app.write(version, before=gate, **keys, **more)
        update = project.start("deploy")
        wait_for(lambda: app.running(version) and not app.running(version - 1), 60)
        return update

    app.deploy(1, **keys)
    update = start_update(2)
    assert endpoint.ask().status == 503
    project.open_gate("2")
    update.wait().expect(0)

    with app.clients() as clients, closing(endpoint.connection()) as connection:
        update = start_update(3, proxy={"hold": "50s"})
        # Too large for the proxy's buffer.
        connection.request("POST", "/", "x" * 30_000)
        project.open_gate("3")
        answer = json.load(connection.getresponse())
        update.wait().expect(0)
        assert clients.versions_now() == {3}

    assert (answer["version"], len(answer["body"])) == (3, 30_000)


def test_traffic_returns_after_a_power_failure_with_no_daemon(app, private_engine, proxy_image):
    private_engine.load(PYTHON_IMAGE, proxy_image)
    app.project.use(private_engine)
    app.call = private_engine.call
    # This server is not behind the proxy. After the reboot, it may have a replica's old address.
    other = {"other": app.api(99, proxy=None, ports=None, restart="always")}
    app.deploy(1, restart="always", others=other)
    app.deploy(2, restart="always", others=other)
    replicas = app.running(2).keys()

    private_engine.kill()
    private_engine.start()

    seen = set()

    def reaches_both():
        if app.endpoint.serves():
            seen.add(app.endpoint.ask().data["replica"])
            seen.update(app.endpoint.replicas(2))
        return seen >= replicas

    wait_for(reaches_both, 60)
    assert seen == replicas
