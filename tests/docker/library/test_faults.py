"""Tests pauses, network cuts, and host ports that survive them and restarts."""

import socket

import pytest

import readyup
from support import isolated, wait_for
from support.library_scenarios import answers, check_faults, get_json, services_for_faults


def test_a_paused_or_cut_service_is_not_ready_and_comes_back_as_it_was(project):
    project.compose(**services_for_faults(project))

    with readyup.deploy(isolate=True) as app:
        check_faults(app)

    assert isolated.leftovers(project) == []


def test_each_replica_keeps_its_host_port_which_is_closed_while_it_is_down(project, monkeypatch):
    monkeypatch.setenv("READYUP_PROBE_ROUTE", "published")
    project.compose(api=project.agent("http=8000", expose=[8000], replicas=2, restart="always"))

    with readyup.deploy(isolate=True) as app:
        urls, variables = [app.url("api", slot=slot) for slot in (1, 2)], app.variables()
        hosts, second = [get_json(url)["host"] for url in urls], app.address("api", slot=2)
        assert hosts[0] != hosts[1]

        app.kill("api", slot=2)
        wait_for(lambda: is_refused(second))
        app.restart("api")
        assert [get_json(url)["host"] for url in urls] == hosts

        app.exec("api", "kill 1")
        wait_for(lambda: project.engine.containers.get(hosts[0]).attrs["RestartCount"])
        wait_for(lambda: answers(urls[0]))
        with app.disconnect("api", slot=2):
            wait_for(lambda: is_refused(second))
            assert answers(urls[0])
        assert [get_json(url)["host"] for url in urls] == hosts
        assert app.variables() == variables


def test_a_port_that_only_the_image_exposes_keeps_its_address_too(project, redis_image):
    project.compose(a={"image": redis_image}, b={"image": redis_image})

    with readyup.deploy(isolate=True) as app:
        addresses = [app.address(name) for name in "ab"]
        for name in "ab":
            app.kill(name)
        # In this order, the engine gives each container the other's IP address.
        for name in "ba":
            app.restart(name)

        assert [app.address(name) for name in "ab"] == addresses
        assert [(it.host, is_refused(it)) for it in addresses] == [("127.0.0.1", False)] * 2


def is_refused(address):
    with socket.socket() as client:
        return client.connect_ex(address) != 0


@pytest.mark.long
def test_cuts_of_other_kinds_of_network(project):
    idle = {"command": ["sleep", "1h"], "ready": {"exec": ["true"]}}
    project.compose(
        {"networks": {"front": {}, "back": {}}},
        api=project.agent("http=8000", expose=[8000], networks=["front", "back"], restart="always"),
        sidecar=project.service(**idle, network_mode="service:api"),
        bridged=project.service(**idle, network_mode="bridge"),
        proxied=project.agent("http=8000", ports=["8000"], ready={"http": 8000}, proxy=True),
    )

    def unready():
        return {it.name for it in app.status().services if it.ready < it.desired}

    with readyup.deploy(isolate=True) as app, readyup.attach(app.name) as other:
        url, proxied = app.url("api"), app.url("proxied")
        with pytest.raises(readyup.ConfigError, match="network_mode is service:api"):
            app.disconnect("sidecar")
        with pytest.raises(readyup.ConfigError, match="Did you mean api"):
            app.pause("apy")
        with pytest.raises(readyup.ReadyupError, match="no running replica in slot 2"):
            app.pause("api", slot=2)

        for name in ("api", "bridged", "proxied"):
            app.disconnect(name)
        assert unready() == {"api", "sidecar", "bridged", "proxied"}
        for name in ("api", "bridged", "proxied"):
            other.reconnect(name)
        app.wait()
        wait_for(lambda: answers(url) and answers(proxied))
        app.restart("proxied")
        assert answers(proxied)

        container = app.container("api")
        with app.disconnect("api"):
            app.exec("api", "kill 1")
            wait_for(lambda: project.engine.containers.get(container).attrs["RestartCount"])
            wait_for(lambda: project.engine.containers.get(container).status == "running")
            assert "api" in unready()
        app.wait("api")
        networks = project.engine.containers.get(container).attrs["NetworkSettings"]["Networks"]
        assert ["api" in it["Aliases"] for it in networks.values()] == [True, True]
        assert answers(url)

        app.disconnect("api")
        app.kill("api")
        project.run("restart", "api", "-p", app.name)
        assert answers(url)


@pytest.mark.long
@pytest.mark.parametrize("fault", ["pause", "disconnect"])
def test_a_daemon_replaces_the_replica_on_the_same_host_port(project, fault):
    project.compose(api=project.agent("http=8000", expose=[8000], heartbeat_timeout="2s"))

    with readyup.deploy(isolate=True) as app:
        url, old = app.url("api"), app.container("api")
        daemon = project.start("daemon", "-p", app.name)
        wait_for(lambda: app.status().daemon)
        with getattr(app, fault)("api"):
            wait_for(lambda: {it["Id"] for it in isolated.containers(project)} - {old}, 90)
        app.wait()
        assert get_json(url)["host"] == app.container("api")[:12] != old[:12]
        daemon.kill()


@pytest.mark.long
def test_the_reaper_removes_paused_and_cut_services(project, script):
    project.compose(**services_for_faults(project))
    source = """
        import os, readyup
        app = readyup.deploy(isolate=True)
        app.pause("first"), app.disconnect("client"), app.disconnect("api"), app.pause("api")
        os.kill(os.getpid(), 9)
    """

    script(source).wait().expect(-9)

    wait_for(lambda: not isolated.leftovers(project), 90)
