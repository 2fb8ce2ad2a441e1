"""Tests that the daemon replaces no healthy replica when the engine, store or ledger fails."""

import json
import threading

import pytest
from redis import Redis

from readyup.supervisor.store.config import PASSWORD_VARIABLE
from support import wait_for
from support.relay import Relay
from support.standins import PYTHON_IMAGE, REDIS_IMAGE

STORE = "readyup-store"


def container_ids(project, service=None):
    return {container.id for container in project.containers(service)}


def store_command(project, *words):
    attrs = project.container(STORE).attrs
    (network,) = attrs["NetworkSettings"]["Networks"].values()
    password = dict(v.split("=", 1) for v in attrs["Config"]["Env"])[PASSWORD_VARIABLE]
    with Redis(network["IPAddress"], password=password, decode_responses=True) as client:
        return client.execute_command(*words)


def test_the_store_is_healed_with_its_data_and_no_agent_is_replaced(project, daemon):
    project.compose(agent=project.agent("kit", "ready", ready="status", heartbeat_timeout="3s"))
    project.deploy()
    watcher = daemon()
    agents, store = container_ids(project, "agent"), project.container(STORE)
    store_command(project, "SET", "kept", "yes")

    def wait_for_agent_state(state):
        watcher.until(lambda: watcher.command.so_far().states("agent")[-1:] == [state], state)

    wait_for_agent_state("ready")
    store.restart()
    watcher.wait_for_events("replica", 2, service=STORE, state="ready")
    wait_for_agent_state("ready")
    assert project.container(STORE).id == store.id

    # It stays paused until its own probe times out, at five times the agent's heartbeat timeout.
    store.pause()
    wait_for_agent_state("unknown")
    store = watcher.wait_for_replacement(store)
    wait_for_agent_state("ready")

    store.remove(force=True)
    watcher.wait_for_replacement(store)
    wait_for_agent_state("ready")
    assert store_command(project, "GET", "kept") == "yes"
    assert container_ids(project, "agent") == agents
    assert watcher.events("failure", service="agent") == []

    agent = project.container("agent")
    agent.kill()
    watcher.wait_for_replacement(agent)
    assert project.status()["ready"]


def test_the_daemon_survives_an_engine_restart_and_adopts_the_restarted_containers(
    project, daemon, private_engine
):
    private_engine.load(PYTHON_IMAGE, REDIS_IMAGE)
    project.use(private_engine)
    auto_restart = {"restart": "unless-stopped", "heartbeat_timeout": "3s"}
    project.compose(
        web=project.agent("http=8000", ready={"http": 8000}, replicas=2, **auto_restart),
        agent=project.agent("kit", "ready", ready="status", **auto_restart),
        # It stops slowly, so the engine still answers after the other containers have exited.
        slow=project.shell(
            "trap '' TERM; echo up; sleep 3600",
            ready={"log": "up"},
            stop_grace_period="3s",
            **auto_restart,
        ),
        plain=project.agent("tcp=9000", ready={"tcp": 9000}),
    )
    project.deploy()
    watcher = daemon()
    before = container_ids(project) - container_ids(project, "plain")

    for outage, interrupt in enumerate([private_engine.stop, private_engine.kill], 1):
        plain = project.container("plain")
        interrupt()
        watcher.until(
            lambda n=outage: watcher.command.so_far().stdout.count("paused by an error") >= n
        )
        private_engine.start()
        watcher.wait_for_replacement(plain)
        watcher.until(lambda: project.start("status").wait().code == 0, "readiness")
        assert container_ids(project) - container_ids(project, "plain") == before, (
            watcher.command.so_far()
        )
        assert {failure["service"] for failure in watcher.events("failure")} == {"plain"}


def test_a_damaged_or_missing_ledger_removes_nothing(project, daemon):
    project.compose(web=project.agent("tcp=8000", ready={"tcp": 8000}))
    project.deploy()
    watcher, web = daemon(), project.container("web")
    (ledger,) = project.state_dir.rglob("ledger.json")
    good = ledger.read_bytes()

    ledger.write_bytes(good[: len(good) // 2])
    watcher.wait_for_line("paused by an error: The ledger file .* is damaged")
    ledger.unlink()
    watcher.wait_for_line("is not deployed")
    watcher.wait_for_passes(2)
    assert container_ids(project) == {web.id}
    assert watcher.healthy

    ledger.write_bytes(good)
    web.kill()
    web = watcher.wait_for_replacement(web)

    ledger.write_text(json.dumps({**json.loads(good), "format": 99}))
    assert "upgrade readyup" in watcher.command.wait().expect(3).stderr
    assert project.container("web").status == "running"


@pytest.fixture
def request_filter(project, engine, tmp_path_factory):
    """Puts a relay in front of the engine, and yields the filter that controls it."""

    class RequestFilter:
        """Records requests. Delays those that contain `held`; drops those with `dropped`."""

        held, dropped, release, requests = b"", b"", threading.Event(), []

        def __call__(self, data):
            self.requests.append(data)
            if self.held and self.held in data:
                self.release.wait(200)
            return not (self.dropped and self.dropped in data)

    request_filter, path = RequestFilter(), tmp_path_factory.mktemp("relay") / "s"
    with Relay(engine.api._custom_adapter.socket_path, request_filter, path):
        project.env["DOCKER_HOST"] = f"unix://{path}"
        yield request_filter
        request_filter.release.set()


def test_a_slow_log_delays_no_other_slot_and_a_stuck_daemon_fails_its_health_check(
    project, daemon, request_filter
):
    project.compose(web=project.agent("print=hello", "tcp=8000", ready={"tcp": 8000}, replicas=2))
    project.deploy()
    watcher = daemon("--stuck-after", "2s")
    slow, quick = project.containers("web")

    watcher.wait_for_events("replica", 2, state="ready")
    watcher.wait_for_passes(2)
    request_filter.requests.clear()
    watcher.wait_for_passes(4)
    # So few passes include at most one periodic listing of all containers.
    assert len(request_filter.requests) <= 3, request_filter.requests

    request_filter.held = f"{slow.id}/logs".encode()
    slow.kill()
    wait_for(lambda: any(request_filter.held in request for request in request_filter.requests))
    quick.kill()
    quick = watcher.wait_for_replacement(quick)
    assert slow.id in container_ids(project), "it stays until its log is saved"
    request_filter.release.set()
    watcher.wait_for_replacement(slow)
    assert [failure["log"] for failure in watcher.events("failure")] == [["hello"], ["hello"]]

    assert watcher.healthy
    request_filter.release.clear()
    request_filter.held = b"/json"
    quick.kill()
    watcher.until(lambda: not watcher.healthy)
    request_filter.release.set()
    watcher.until(lambda: watcher.healthy)
    watcher.wait_for_replacement(quick)
