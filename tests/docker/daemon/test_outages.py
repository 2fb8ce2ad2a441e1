"""An engine, a store or a ledger that fails is no reason to replace anything."""

import json
import threading

import pytest
from redis import Redis

from readyup.supervisor.store.config import PASSWORD_VARIABLE
from support import wait_for
from support.relay import Relay
from support.standins import PYTHON_IMAGE, REDIS_IMAGE

STORE = "readyup-store"


def ids(project, service=None):
    return {container.id for container in project.containers(service)}


def redis(project, *words):
    attrs = project.container(STORE).attrs
    (network,) = attrs["NetworkSettings"]["Networks"].values()
    password = dict(v.split("=", 1) for v in attrs["Config"]["Env"])[PASSWORD_VARIABLE]
    with Redis(network["IPAddress"], password=password, decode_responses=True) as client:
        return client.execute_command(*words)


def test_the_store_is_healed_with_its_data_and_costs_no_agent_its_place(project, daemon):
    project.compose(agent=project.agent("kit", "ready", ready="status", heartbeat_timeout="3s"))
    project.deploy()
    watcher = daemon()
    agents, store = ids(project, "agent"), project.container(STORE)
    redis(project, "SET", "kept", "yes")

    def agent_is(state):
        watcher.until(lambda: watcher.command.so_far().states("agent")[-1:] == [state], state)

    agent_is("ready")
    store.restart()
    watcher.awaits("replica", 2, service=STORE, state="ready")
    agent_is("ready")
    assert project.container(STORE).id == store.id

    # Frozen until its own probe gives up on it: five times the agent's heartbeat timeout.
    store.pause()
    agent_is("unknown")
    store = watcher.replaces(store)
    agent_is("ready")

    store.remove(force=True)
    watcher.replaces(store)
    agent_is("ready")
    assert redis(project, "GET", "kept") == "yes"
    assert ids(project, "agent") == agents
    assert watcher.events("failure", service="agent") == []

    agent = project.container("agent")
    agent.kill()
    watcher.replaces(agent)
    assert project.status()["ready"]


def test_the_daemon_outlives_its_engine_and_adopts_what_comes_back(project, daemon, own_engine):
    own_engine.load(PYTHON_IMAGE, REDIS_IMAGE)
    project.use(own_engine)
    lasting = {"restart": "unless-stopped", "heartbeat_timeout": "3s"}
    project.compose(
        web=project.agent("http=8000", ready={"http": 8000}, replicas=2, **lasting),
        agent=project.agent("kit", "ready", ready="status", **lasting),
        # It keeps the engine answering for a while after the others have ended.
        slow=project.shell(
            "trap '' TERM; echo up; sleep 3600",
            ready={"log": "up"},
            stop_grace_period="3s",
            **lasting,
        ),
        plain=project.agent("tcp=9000", ready={"tcp": 9000}),
    )
    project.deploy()
    watcher = daemon()
    before = ids(project) - ids(project, "plain")

    for outage, interrupt in enumerate([own_engine.stop, own_engine.kill], 1):
        plain = project.container("plain")
        interrupt()
        watcher.until(
            lambda n=outage: watcher.command.so_far().stdout.count("replacing nothing") >= n
        )
        own_engine.start()
        watcher.replaces(plain)
        watcher.until(lambda: project.start("status").wait().code == 0, "readiness")
        assert ids(project) - ids(project, "plain") == before, watcher.command.so_far()
        assert {failure["service"] for failure in watcher.events("failure")} == {"plain"}


def test_a_damaged_or_missing_ledger_removes_nothing(project, daemon):
    project.compose(web=project.agent("tcp=8000", ready={"tcp": 8000}))
    project.deploy()
    watcher, web = daemon(), project.container("web")
    (ledger,) = project.state_dir.rglob("ledger.json")
    good = ledger.read_bytes()

    ledger.write_bytes(good[: len(good) // 2])
    watcher.says("replacing nothing: The ledger file .* is damaged")
    ledger.unlink()
    watcher.says("is not deployed")
    watcher.passes(2)
    assert ids(project) == {web.id}
    assert watcher.healthy

    ledger.write_bytes(good)
    web.kill()
    web = watcher.replaces(web)

    ledger.write_text(json.dumps({**json.loads(good), "format": 99}))
    assert "upgrade readyup" in watcher.command.wait().expect(3).stderr
    assert project.container("web").status == "running"


@pytest.fixture
def gate(project, engine, tmp_path_factory):
    """Puts a relay before the engine, which holds back or drops requests by their text."""

    class Gate:
        held, dropped, passage, requests = b"", b"", threading.Event(), []

        def __call__(self, data):
            self.requests.append(data)
            if self.held and self.held in data:
                self.passage.wait(200)
            return not (self.dropped and self.dropped in data)

    gate, path = Gate(), tmp_path_factory.mktemp("relay") / "s"
    with Relay(engine.api._custom_adapter.socket_path, gate, path):
        project.env["DOCKER_HOST"] = f"unix://{path}"
        yield gate
        gate.passage.set()


def test_a_slow_log_delays_no_other_slot_and_a_stuck_loop_fails_its_check(project, daemon, gate):
    project.compose(web=project.agent("print=hello", "tcp=8000", ready={"tcp": 8000}, replicas=2))
    project.deploy()
    watcher = daemon("--stuck-after", "2s")
    slow, quick = project.containers("web")

    watcher.awaits("replica", 2, state="ready")
    watcher.passes(2)
    gate.requests.clear()
    watcher.passes(4)
    # At most one periodic look at everything falls into so few passes.
    assert len(gate.requests) <= 3, gate.requests

    gate.held = f"{slow.id}/logs".encode()
    slow.kill()
    wait_for(lambda: any(gate.held in request for request in gate.requests))
    quick.kill()
    quick = watcher.replaces(quick)
    assert slow.id in ids(project), "it stays until its log is saved"
    gate.passage.set()
    watcher.replaces(slow)
    assert [failure["log"] for failure in watcher.events("failure")] == [["hello"], ["hello"]]

    assert watcher.healthy
    gate.passage.clear()
    gate.held = b"/json"
    quick.kill()
    watcher.until(lambda: not watcher.healthy)
    gate.passage.set()
    watcher.until(lambda: watcher.healthy)
    watcher.replaces(quick)


def test_healing_goes_on_while_a_deploy_cannot_be_finished(project, daemon, gate):
    server = project.agent("tcp=8000", ready={"tcp": 8000})
    project.compose(web=server, old=server)
    project.deploy()
    gate.dropped = f"{project.container('old').id}?force".encode()
    project.compose(web=server)
    deploy = project.start("deploy")
    wait_for(lambda: any(gate.dropped in request for request in gate.requests), 100)
    deploy.kill()

    watcher, web = daemon("--max-backoff", "10s"), project.container("web")
    web.kill()
    web = watcher.replaces(web)
    gate.dropped = b""

    watcher.says("revision 2 is running")
    assert ids(project) == {web.id}
