"""Tests `readyup.deploy`, `readyup.attach` and the `App` that they return."""

import asyncio
import gc
import os
import pickle
import re
import signal
import subprocess
import sys
import threading

import pytest

import readyup
from support import NEVER, isolated, wait_for
from support.library_scenarios import check_exec, get_json


def test_the_methods_of_an_app_work_from_deploy_to_teardown(project, capfd):
    secret = {"API_KEY": "sk-very-secret"}
    project.compose(
        api=project.agent(
            "print=key sk-very-secret",
            "on-term=handled",
            "http=8000",
            ready={"http": 8000},
            environment=secret,
            restart="always",
        ),
        worker=project.agent("kit", "ready", ready="status"),
    )
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    with readyup.deploy("compose.yaml", isolate=True) as app:
        assert [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)] == handlers
        assert app.status().ready
        assert get_json(app.url("api", 8000, "ok"))["host"] == app.container("api")[:12]
        assert app.url("api") == f"http://{app.address('api', 8000)}"
        assert app.logs("api") == "key ***\n"
        assert app.logs("api", masked=False) == "key sk-very-secret\n"
        assert app.logs(masked=False).replace("sk-very-secret", "***") == app.logs()
        assert "sk-very-secret" not in app.report()
        check_exec(app, "api")
        assert re.search(r"^\S+-api-1-\w+ \| key \*\*\*$", app.logs(), re.M)
        done = app.exec("api", 'echo "$A"; echo no >&2; exit 3', environment={"A": "a b"})
        assert (done.exit_code, done.stdout, done.stderr) == (3, "a b\n", "no\n")
        with pytest.raises(readyup.ReadyupError, match=r"did not end in 0\.2s"):
            app.exec("api", ["sleep", "60"], timeout=0.2)
        with pytest.raises(readyup.ConfigError, match="Did you mean api"):
            app.url("apy")
        with pytest.raises(readyup.ConfigError, match="worker has no declared port"):
            app.url("worker")
        for method in (app.url, app.wait, app.pause, app.kill, app.disconnect):
            with pytest.raises(readyup.ConfigError, match="name, not this int"):
                method(30)

        app.scale("api", 2)
        assert get_json(app.url("api", slot=1)) != get_json(app.url("api", slot=2))

        app.kill("api", slot=2)
        with pytest.raises(readyup.DeployError, match=r"api is [01]/2 ready") as caught:
            app.wait(timeout=NEVER)
        [failure] = caught.value.failures
        assert (failure.reason, failure.exit_code, failure.log) == ("exited", 137, ["key ***"])
        assert not app.status().ready
        app.wait("worker")
        app.restart("api")
        app.wait("api", readyup.Http(8000, json={"ok": True}))
        with pytest.raises(readyup.DeployError, match="answered 404"):
            app.wait("api", readyup.Http(8000, "/404"), timeout=0.3)

        project.engine.api.remove_container(app.container("api"), force=True)
        with pytest.raises(readyup.DeployError, match="its container was removed"):
            app.wait(timeout=NEVER)

    app.down()
    with pytest.raises(readyup.ConfigError, match="is closed"):
        app.status()
    assert isolated.leftovers(project) == []
    assert capfd.readouterr() == ("", "")


def test_a_failure_quotes_the_log_and_leaves_nothing(project):
    broken = project.agent("print=key sk-very-secret", "import=faiss", ready=readyup.Tcp(8000))
    broken["environment"] = {"API_KEY": "sk-very-secret"}
    events = []

    def listen(event):
        events.append(event.event)
        raise RuntimeError("a listener's fault must not stop the teardown")

    with pytest.raises(readyup.DeployError) as caught:
        readyup.deploy(
            {"services": {"index": broken}}, isolate=True, timeout=NEVER, on_event=listen
        )

    error = pickle.loads(pickle.dumps(caught.value))
    assert error.failures[0]["cause"] == "ModuleNotFoundError: No module named 'faiss'"
    assert {"  | key ***", "  | Traceback (most recent call last):"} <= {*str(error).split("\n")}
    assert "sk-very-secret" not in str(error)
    assert [it for it in events if it != "replica"] == ["failure", "teardown", "verdict"]
    assert isolated.leftovers(project) == []


def test_a_deploy_without_isolation_is_the_same_project_that_the_cli_sees(project):
    api = project.agent("http=8000", expose=[8000], volumes=["data:/data"])
    project.compose({"volumes": {"data": {}}}, api=api | {"environment": {"VERSION": "${V}"}})
    with pytest.raises(readyup.ConfigError, match="has no containers"):
        readyup.attach(project.name)

    readyup.deploy(variables={"V": "1"}).close()
    with readyup.attach(project.name) as attached:
        assert get_json(attached.url("api"))["version"] == "1"
        daemon = project.start("daemon")
        wait_for(lambda: attached.status().daemon)
        killed = attached.container("api")
        attached.kill("api")
        attached.wait()
        assert attached.container("api") != killed
        daemon.kill()
    assert project.status()["ready"]

    with readyup.deploy(project.dir / "compose.yaml", variables={"V": "2"}) as app:
        assert get_json(app.url("api"))["version"] == "2"
    assert project.containers() == []
    assert [volume.name for volume in project.volumes()] == [f"{project.name}_data"]


def test_deploys_from_threads_and_an_event_loop_leak_no_thread_or_descriptor(project):
    api = project.agent("print=up", "http=8000", ready=[readyup.Log("up"), readyup.Http(8000)])

    def deploy_and_query():
        with readyup.deploy({"services": {"api": api}}, isolate=True) as app:
            app.wait()
            return app, get_json(app.url("api"))["host"]

    async def main():
        others = [asyncio.create_task(asyncio.to_thread(deploy_and_query)) for _ in range(2)]
        await asyncio.sleep(0)
        return [deploy_and_query(), *await asyncio.gather(*others)]

    def threads_and_fds():
        return set(threading.enumerate()), set(os.listdir("/dev/fd"))

    gc.collect()
    before = threads_and_fds()
    results = asyncio.run(main())

    assert len({host for _, host in results}) == 3
    wait_for(
        lambda: all(now <= then for now, then in zip(threads_and_fds(), before, strict=True)), 10
    )
    assert isolated.leftovers(project) == []


@pytest.mark.parametrize(
    ("ready", "options", "message"),
    [
        (readyup.Healthcheck, {}, r"Pass an instance, as in Healthcheck\(...\)"),
        (readyup.Http(0), {}, "services.api.x-readyup.ready.*port"),
        ("running", {"timeout": "soon"}, "timeout"),
        ("running", {"overrides": ["a.yaml"]}, "a mapping or YAML text"),
        ("running", {"overrides": {"services": {"api": {"usr": "a"}}}}, "^overrides: services.api"),
        (bool, {}, "bool is not a probe"),
        (id, {"overrides": "services: {api: {x-readyup: {job: true}}}"}, "api is a job"),
        ("running", {"pull": "maybe"}, "missing, always or never"),
        ("running", {"variables": {"A": "1"}}, "cannot be used with a mapping"),
        ("running", {"services": ["apy"]}, "apy"),
        ("running", {"isolate": False, "reuse": True}, "needs isolate=True"),
    ],
)
def test_bad_input_is_named_in_the_error_and_changes_nothing(project, ready, options, message):
    with pytest.raises(readyup.ConfigError, match=message):
        readyup.deploy(
            {"services": {"api": project.agent(ready=ready)}}, **{"isolate": True, **options}
        )
    assert isolated.leftovers(project) == []


def test_an_unreachable_engine_leaves_no_files_behind(project, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.dir}/off.sock")
    with pytest.raises(readyup.UnavailableError, match="No Docker engine responds"):
        readyup.deploy({"services": {"api": project.agent()}}, isolate=True)
    assert isolated.leftovers(project) == []


@pytest.mark.parametrize(
    "probe",
    [
        readyup.Http(80, "/ok", [200, 401], {"a": 1}, {"X-Key": "k"}),
        readyup.Tcp(5432, []),
        readyup.Log("^up$"),
        readyup.Exec(["pg_isready", "-q"]),
        readyup.Healthcheck(),
        readyup.Running(0.5),
        readyup.StatusProbe(4),
        readyup.Mcp(9000),
        readyup.A2a(),
        readyup.AgentCore(),
        readyup.LangGraph(path="/x"),
    ],
    ids=str,
)
def test_a_probe_object_is_unchanged_after_conversion_to_its_file_form_and_back(probe):
    from readyup.probe_objects import file_form
    from readyup.supervisor import compose, probes
    from readyup.supervisor.compose.to_spec import spec_of

    data = file_form({"services": {"api": {"image": "x", "ready": probe}}}, {})
    [read] = probes.probes_of(spec_of(compose.read_mapping(data)).services["api"])
    assert read == (readyup.Tcp(5432) if isinstance(probe, readyup.Tcp) else probe)


def test_every_name_is_exported_and_none_is_loaded_before_its_use():
    assert all(getattr(readyup, name) for name in readyup.__all__)
    errors = [getattr(readyup, name) for name in readyup.__all__ if name.endswith("Error")]
    assert all(issubclass(error, readyup.ReadyupError) for error in errors)

    source = "import pytest, sys; a = {*sys.modules}; import readyup.pytest_plugin; "
    source += "print(*sorted(m for m in {*sys.modules} - a if 'editable' not in m))"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert loaded.split() == ["readyup", "readyup.pytest_plugin"]
