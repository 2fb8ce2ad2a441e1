"""What the proxy must do on every kind of Docker target. Each function takes a `WebApp`."""

import itertools
import os
import random

from support.daemon import Daemon

EVERY_STEP = os.environ.get("KILL_STEPS") == "all"
_CRASH = "echo this version is broken; exit 1"


def update_in_good_and_bad_ways(app):
    """A good update, a broken one, one that fails `verify`, and a rollback."""
    project = app.project
    app.deploy(1, verify=True)
    proxies = app.proxy_runs()

    with app.clients() as clients:
        assert "interrupt" not in app.deploy(2, verify=True).stderr
        assert clients.versions_now() == {2}
        serving = app.running(2).keys()
        assert (len(serving), clients.replicas_now()) == (2, serving)
        assert b"[(2, 200)]" in project.container("smoke").logs()

        result = app.deploy(3, verify=True, before=_CRASH, code=1)
        assert "this version is broken" in result.stderr
        assert clients.replicas_now() == serving

        # This version passes its probe, and fails every other request.
        result = app.deploy(4, verify=True, status=500, code=1)
        assert list(result.quotes.values()) == [["versions and statuses: [(4, 500)]"]]
        assert "smoke" in result.critical
        assert clients.replicas_now() == serving
        assert not app.running(4)

        project.run("rollback")
        assert clients.versions_now() == {1}

    assert clients.versions_ever() == {1, 2}
    assert app.proxy_runs() == proxies
    project.down()
    project.assert_nothing_left()


def scale_restart_and_roll(app):
    """A scale out and in, a restart, and an update of one replica at a time."""
    project = app.project
    rolling = {"deploy": {"update_config": {"parallelism": 1}}}
    app.deploy(1, **rolling)
    proxies = app.proxy_runs()

    with app.clients() as clients:
        project.run("scale", "api=3")
        assert len(clients.replicas_now()) == 3

        project.run("scale", "api=1")
        assert len(clients.replicas_now()) == 1

        project.run("scale", "api=2")
        replicas = [app.running()[name] for name in clients.replicas_now()]
        starts = {it.attrs["State"]["StartedAt"] for it in replicas}
        project.run("restart", "api")
        replicas = [app.running()[name] for name in clients.replicas_now()]
        assert len(replicas) == 2
        assert starts.isdisjoint(it.attrs["State"]["StartedAt"] for it in replicas)

        app.deploy(2, **rolling)
        assert (clients.versions_now(), len(clients.replicas_now())) == ({2}, 2)

    assert app.proxy_runs() == proxies


def sample(steps, name, size):
    """Return a seeded sample, or every step if KILL_STEPS=all. KILL_SEED picks another sample."""
    if EVERY_STEP:
        return steps
    return random.Random(f"{os.environ.get('KILL_SEED', 1)} {name}").sample(steps, size)


def recover_from_kills(app, clients, kills, *, first_version, **keys):
    """Kill one update after another, and let a deploy and the daemon take turns to recover.

    Each of `kills` runs `readyup deploy`, and returns whether it was killed. An update does not
    always have the same number of steps, so one of its last may be missed.
    """
    (serving,) = clients.versions_now()
    recoveries, killed = itertools.cycle(["deploy", "daemon"]), []
    for version, kill in enumerate(kills, first_version):
        app.write(version, **keys)
        killed.append(kill())
        assert clients.versions_now() <= {serving, version}
        if next(recoveries) == "deploy":
            app.project.deploy("--lock-wait", "60s")
            serving = version
        else:
            _recover_by_daemon(app)
            (serving,) = clients.versions_now()
        assert clients.versions_now() == {serving}
        assert clients.replicas_now() == app.running(serving).keys()
        assert len(app.running(serving)) == 2
    assert sum(killed) > len(killed) / 2


def _recover_by_daemon(app):
    def has_recovered():
        ready = daemon.metric("readyup_replicas_ready", service="api")
        return ready == 2 and len(app.project.containers("api")) == 2

    daemon = Daemon(app.project)
    app.call(daemon.until, has_recovered, "two ready replicas and no other")
    app.call(daemon.wait_for_passes, 2)
    daemon.stop()
