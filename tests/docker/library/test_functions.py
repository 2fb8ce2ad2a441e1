"""Tests plain functions as probes, in a deploy and in waits."""

import threading

import pytest

import readyup
from support import isolated, wait_for
from support.library_scenarios import get_json


def test_dependents_wait_for_a_function_that_other_processes_cannot_vouch_for(project):
    project.compose(
        api=project.agent("print=up", "http=8000", expose=[8000]),
        client=project.agent(depends_on={"api": {"condition": "service_healthy"}}, settle=0),
    )
    passing, before_passing = threading.Event(), []

    def is_up(api):
        assert get_json(api.url())["ok"]
        assert (api.logs(), api.exec(["cat"], stdin="x").stdout) == ("up\n", "x")
        if len(before_passing) < 2:
            before_passing.append([it["State"] for it in isolated.containers(project)])
            return False
        return not passing.is_set()

    with readyup.deploy(isolate=True, probes={"api": is_up}) as app:
        assert [states.count("running") for states in before_passing] == [1, 1]
        assert app.status().ready
        app.restart("api")

        status = project.run("status", "--json", "-p", app.name, code=1).json()
        api = next(it for it in status["services"] if it["name"] == "api")
        assert (api["unverified"], api["ready"], api["probe"]) == (True, 0, "function is_up")
        assert api["replicas"][0]["detail"].startswith("unverified")
        with readyup.attach(app.name) as other:
            other.wait("client")
            for call in (other.wait, other.restart, lambda name: other.scale(name, 2)):
                with pytest.raises(readyup.ConfigError, match="api cannot be checked"):
                    call("api")

        async def has_file(replica):
            return replica.exec(["test", "-e", "/agent/program.py"])

        app.wait("client", has_file)
        readyup.wait_until_ready(app.container("api"), lambda it: "up" in it.logs())
        passing.set()
        assert app.status().service("api").replicas[0].detail == "is_up returned false"


def test_a_function_that_fails_and_then_hangs_is_quoted_and_undone(project):
    api = project.agent("print=key sk-very-secret", environment={"API_KEY": "sk-very-secret"})
    project.compose(api=api)
    calls, release = [], threading.Event()

    def has_table(replica):
        if not calls:
            calls.append(replica)
            raise LookupError("no table for sk-very-secret")
        return release.wait()

    overrides = {"services": {"api": {"ready": has_table}}}
    try:
        with pytest.raises(readyup.DeployError) as caught:
            readyup.deploy(isolate=True, overrides=overrides, timeout=1)
    finally:
        release.set()

    assert "raised LookupError: no table for *** (test_functions.py:" in str(caught.value)
    assert "sk-very-secret" not in str(caught.value)
    assert isolated.leftovers(project) == []


@pytest.mark.long
def test_reuse_keeps_containers_until_the_overrides_change(project):
    project.write("stack/seed/file", "seed")
    project.compose({"name": project.name}, api=project.service(["sleep", "1h"], expose=[80]))
    (project.dir / "compose.yaml").rename(project.dir / "stack/compose.yaml")

    def deploy(level):
        api = {"environment": {"LEVEL": level}, "volumes": ["./seed:/seed"]}
        api["ready"] = lambda it: it.exec(["true"])
        options = {"isolate": True, "reuse": True, "overrides": {"services": {"api": api}}}
        with readyup.deploy("stack/compose.yaml", **options) as app:
            said = app.exec("api", "echo $LEVEL; cat /seed/file; echo $LEVEL > /seed/file").stdout
            return app.name, app.status().revision, app.container("api"), app.url("api"), said

    first, second, third = deploy("$a"), deploy("$a"), deploy("b")

    assert (first[4], second[4]) == ("$a\nseed", "$a\n$a\n")
    assert first[:4] == second[:4]
    assert (third[0], third[4][0]) == (first[0], "b")
    assert third[2] != first[2]
    assert (project.dir / "stack/seed/file").read_text() == "seed"


@pytest.mark.long
def test_a_daemon_replaces_a_replica_that_exits_and_never_calls_it_ready(project):
    project.compose(api=project.agent("http=8000", expose=[8000]))

    with readyup.deploy(probes={"api": lambda it: get_json(it.url())}) as app:
        daemon, old = project.start("daemon"), app.container("api")
        wait_for(lambda: app.status().daemon)
        app.kill("api")
        app.wait()
        assert app.container("api") != old
        assert project.replicas("api", code=1)[0]["state"] == "unknown"
        assert app.status().daemon
        daemon.kill()
        project.deploy()
        assert project.status()["ready"]
        assert "cannot be checked for readiness" in project.run("rollback", code=2).stderr
