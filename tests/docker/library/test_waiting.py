"""Tests `wait_until_ready` and `wait_for_compose`, on containers that readyup did not start."""

import re
import sys

import pytest

import readyup
from support import NEVER, wait_for


class CountingProbe(readyup.Probe):
    """A probe that raises once, fails once, and then checks for a file in the container."""

    def __init__(self):
        self.tries = 0

    def check(self, target):
        self.tries += 1
        if self.tries == 1:
            raise OSError("not yet")
        return self.tries > 2 and target.exec(["test", "-f", "/tmp/up"]).exit_code == 0


def failure_of(*args, wait=readyup.wait_until_ready, timeout=NEVER):
    with pytest.raises(readyup.DeployError) as caught:
        wait(*args, timeout=timeout)
    [failure] = caught.value.failures
    assert all(f"  | {line}" in str(caught.value) for line in failure.log)
    return failure


def test_a_container_can_be_given_as_an_object_a_name_or_an_id(project, container):
    steps = "print=key sk-very-secret", "gate=go", "touch=/tmp/up", "print=UP", "http=8000"
    ports = {8000: ("127.0.0.1", None)}
    api = container(*steps, ports=ports, environment={"API_KEY": "sk-very-secret"})

    wait_for(lambda: b"key" in api.logs())

    timed_out = failure_of(api, timeout=0.3)
    assert (timed_out.reason, timed_out.log) == ("timeout", ["key ***"])
    assert "tcp 8000: nothing is listening" in timed_out.cause

    project.open_gate("go")
    custom = CountingProbe()
    probes = readyup.Http(8000, json={"ok": True}), readyup.Log(re.compile("up", re.I)), custom
    ready = readyup.wait_until_ready(api, *probes, readyup.Exec("true"))
    assert (ready.state, ready.container, custom.tries > 2) == ("ready", api.id, True)
    assert '"ok"' in project.get(ready.ports["8000/tcp"].split(":")[1])
    # However old the container and short the timeout, the probe runs at least once.
    assert readyup.wait_until_ready(api.name, timeout=0.001).name == api.name
    assert readyup.wait_until_ready(api.short_id, readyup.Tcp(8000)).container == api.id


def test_the_default_probe_is_the_health_check_without_its_interval(project, container):
    check = {"test": ["CMD", "test", "-f", "/tmp/up"], "interval": 3600 * 10**9}
    api = container("gate=go", "touch=/tmp/up", healthcheck=check)
    assert "its health check" in failure_of(api, timeout=0.5).cause
    project.open_gate("go")
    assert readyup.wait_until_ready(api, timeout=60).state == "ready"


@pytest.mark.parametrize("policy", ["no", "always"])
def test_a_crash_ends_the_wait_and_the_container_stays(container, policy):
    api = container("sleep=0.5", "import=faiss", restart_policy={"Name": policy})
    failure = failure_of(api, readyup.Http(8000))
    assert (failure.reason, failure.replica) == ("exited", api.name)
    assert failure.cause == "ModuleNotFoundError: No module named 'faiss'"
    api.reload()


def test_an_exit_is_not_ready_even_with_code_0(container):
    done = container(command=["echo", "READY"])
    done.wait()
    assert failure_of(done).exit_code == failure_of(done, readyup.Log("READY")).exit_code == 0


def test_only_the_current_run_counts(project, container):
    script = "test -f /once || { touch /once; echo READY; }; echo run; exec sleep 1h"
    api = container(command=["sh", "-c", script])
    readyup.wait_until_ready(api, readyup.Log("READY"))
    api.restart(timeout=0)
    readyup.wait_until_ready(api, readyup.Log("run"))
    assert failure_of(api, readyup.Log("READY"), timeout=0.5).log == ["run"]

    class ActionProbe(readyup.Probe):
        """A probe that runs the given actions during its first check, and never passes."""

        def __init__(self, *actions):
            self.actions = list(actions)

        def check(self, target):
            while self.actions:
                self.actions.pop()()
            return False

    assert failure_of(api, ActionProbe(lambda: api.restart(timeout=0))).reason == "exited"
    wait_for(lambda: api.reload() or api.status == "running")
    assert failure_of(api, ActionProbe(lambda: api.remove(force=True))).reason in (
        "launch",
        "exited",
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda name: readyup.wait_until_ready(name), "There is no container"),
        (lambda name: readyup.wait_until_ready(None), "is not a container"),
        (lambda name: readyup.wait_until_ready(name, 30), "This int is not a probe"),
        (lambda name: readyup.wait_until_ready(name, readyup.Http), "Http is not a probe"),
        (lambda name: readyup.wait_until_ready(name, readyup.Http("/ok")), "is not a port"),
        (lambda name: readyup.wait_until_ready(name, readyup.Log("(")), "regular expression"),
        (lambda name: readyup.wait_for_compose(name), "Compose has no containers"),
    ],
)
def test_a_bad_argument_raises_at_once(project, call, message):
    with pytest.raises(readyup.ConfigError, match=message):
        call(project.name)


def test_wait_for_compose_checks_a_stack_that_compose_started(project, compose_binary):
    def compose(*args):
        return project.spawn(compose_binary, *args).wait()

    def agent(*steps, **keys):
        return project.agent(*steps, "print=UP", environment={"PYTHONUNBUFFERED": "1"}, **keys)

    done = {"seed": {"condition": "service_completed_successfully"}}
    retrying = {"restart": "on-failure", "depends_on": ["db"]}
    project.compose(
        seed=project.shell("true", expose=[1]),
        chore=project.shell("true"),
        db=agent("gate=db", "http=8000", expose=[8000], depends_on=done, handler="not:run"),
        api=agent("fetch=http://db:8000", ready={"log": "UP"}, **retrying),
    )
    compose("up", "-d").expect(0)
    compose("run", "--no-deps", "chore", "false").expect(1)

    class GateOpeningProbe(readyup.Log):
        """A log probe that lets `db` start once `api` has crashed during the wait."""

        def check(self, target):
            labels = [
                f"com.docker.compose.project={project.name}",
                "com.docker.compose.service=api",
            ]
            [api] = project.engine.containers.list(all=True, filters={"label": labels})
            if api.attrs["RestartCount"] > target.memory(
                GateOpeningProbe, lambda: api.attrs["RestartCount"]
            ):
                project.open_gate("db")
            return super().check(target)

    status = readyup.wait_for_compose(project.name, {"db": GateOpeningProbe("UP")}, timeout=90)
    states = {service.name: service.replicas[0].state for service in status.services}
    assert states == {"seed": "completed", "chore": "completed", "db": "ready", "api": "ready"}
    assert status.service("api").probe == "log"

    (project.dir / "compose.yaml").rename(project.dir / "moved.yaml")
    status = readyup.wait_for_compose(project.name, services=["db", "seed"])
    assert [service.probe for service in status.services] == ["exit 0", "tcp 8000"]
    with pytest.raises(readyup.ConfigError, match="Did you mean api"):
        readyup.wait_for_compose(project.name, services=["apy"])
    compose("-f", "moved.yaml", "kill", "db").expect(0)
    failure = failure_of(project.name, wait=readyup.wait_for_compose)
    assert (failure.service, failure.exit_code, failure.log) == ("db", 137, ["UP"])


def test_wait_for_compose_checks_a_stack_that_pytest_docker_started(project, compose_binary):
    project.compose(
        api=project.agent("gate=go", "http=8000", ports=["127.0.0.1::8000"]),
        index=project.agent("gate=crash", "import=faiss", ready={"tcp": 9000}),
    )
    tests = f"""
        import pathlib, urllib.request, pytest, readyup

        @pytest.fixture(scope="session")
        def docker_compose_command(): return {compose_binary!r}
        @pytest.fixture(scope="session")
        def docker_compose_file(): return "compose.yaml"
        @pytest.fixture(scope="session")
        def docker_compose_project_name(): return {project.name!r}
        @pytest.fixture(scope="session")
        def docker_setup(): return ["up -d"]

        def test_api(docker_services, docker_compose_project_name):
            pathlib.Path("agent/go.open").touch()
            readyup.wait_for_compose(docker_compose_project_name, services=["api"])
            urllib.request.urlopen(f"http://127.0.0.1:{{docker_services.port_for('api', 8000)}}")

        def test_all(docker_services, docker_compose_project_name):
            pathlib.Path("agent/crash.open").touch()
            readyup.wait_for_compose(docker_compose_project_name, timeout="1h")
    """
    project.write("test_stack.py", tests)

    result = project.spawn(sys.executable, "-m", "pytest", env={"no_proxy": "*"}).wait()

    assert "1 failed, 1 passed" in result.stdout, result
    assert "index is 0/1 ready: ModuleNotFoundError: No module named 'faiss'" in result.stdout
    assert "readyup: logs of the failed containers" in result.stdout
