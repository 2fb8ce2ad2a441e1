"""Tests draining: a replica that is replaced or scaled away may first finish its tasks."""

import json
import urllib.request

from support import NEVER, wait_for
from support.tasks import wait_for_state, wait_for_worker


def index_service(project, version, **keys):
    keys["tasks"] = {"max_attempts": 1, **keys.get("tasks", {})}
    keys["stop_grace_period"] = "1s"
    environment = {"VERSION": str(version), **keys.pop("environment", {})}
    return project.handler(environment=environment, restart="always", **keys)


def replica_states(project, service="index"):
    return sorted(replica["state"] for replica in project.replicas(service))


def test_a_replaced_replica_finishes_its_task_takes_no_other_and_blocks_no_command(
    project, deployed, daemon
):
    app = deployed(index=index_service(project, 1, replicas=2, tasks={"concurrency": 2}))
    task = app.submit("index", {"gate": "go"})
    busy = wait_for_worker(project, task)

    project.compose(index=index_service(project, 2))
    assert f"{busy.name} is draining: it has up to" in project.deploy().stderr

    assert replica_states(project) == ["draining", "ready"]
    assert {app.submit("index", {}).result(60)["version"] for _ in range(10)} == {"2"}
    assert "nothing to change" in project.deploy().stderr
    assert project.run("plan", "--json").json()["changes"] == []
    # The rollback restores its configuration, but a replica that is draining is not reused.
    project.run("rollback")
    assert replica_states(project) == ["draining", "ready", "ready"]
    watcher = daemon()
    watcher.wait_for_passes()

    project.open_gate("go")
    assert (task.result(60)["replica"], task.info().attempts) == (busy.name, 1)
    watcher.wait_for_line(f"Removed {busy.name}, which was draining")
    assert replica_states(project) == ["ready", "ready"]
    assert watcher.events("failure") == []


def test_with_no_daemon_a_surplus_replica_requeues_its_task_at_the_drain_timeout(project, deployed):
    app = deployed(index=index_service(project, 1, replicas=2, tasks={"drain": "2s"}))
    tasks = [app.submit("index", {"gate": "go"}) for _ in range(2)]
    task, surplus = max(
        ((t, wait_for_worker(project, t)) for t in tasks), key=lambda pair: pair[1].name
    )

    app.scale("index", 1)

    wait_for_state(task, "queued", attempts=0)
    wait_for(lambda: [c.status for c in project.containers("index")] == ["running", "exited"])
    project.open_gate("go")
    assert task.result(60)["replica"] != surplus.name
    project.deploy()
    assert surplus.id not in {container.id for container in project.containers()}


def test_an_interruption_by_readyup_does_not_count_as_an_attempt(project, deployed):
    def make_services(version, **keys):
        # A writable mount makes an update stop the old replica first.
        keys |= {"volumes": ["/data"], "heartbeat_timeout": NEVER}
        return {"index": index_service(project, version, **keys)}

    app = deployed(**make_services(1))
    task = app.submit("index", {"gate": "go", "deaf": True})
    first = wait_for_worker(project, task)

    project.compose(**make_services(2, environment={"IMPORT": "faiss"}))
    failure = project.deploy("--json", code=1).failure
    assert failure["cause"] == "ModuleNotFoundError: No module named 'faiss'"
    assert any("handlers.py" in line for line in failure["log"])
    wait_for_state(task, "running", attempts=1, replica=first.name)

    # A frozen replica cannot release its task, and is killed.
    first.exec_run(["sh", "-c", "kill -STOP -1"])
    project.run("restart", "index")
    wait_for_state(task, "running", attempts=1)

    project.down()
    project.compose(**make_services(3, deploy={"update_config": {"order": "start-first"}}))
    project.deploy()
    third = wait_for_state(task, "running", attempts=1).replica
    project.compose(**make_services(4, deploy={"update_config": {"order": "start-first"}}))
    assert f"{third} is draining" in project.deploy().stderr
    project.open_gate("go")
    assert (task.result(60)["version"], task.info().attempts) == ("3", 1)
    project.down("--volumes")
    project.assert_nothing_left()


def test_a_rolling_update_drains_and_its_undo_restores_the_draining_replicas(project, deployed):
    def make_services(version, **keys):
        rolling = {"update_config": {"parallelism": 1}}
        late = project.agent("exit=1", **keys)
        late["depends_on"] = {"index": {"condition": "service_healthy"}}
        return {"index": index_service(project, version, replicas=2, deploy=rolling)} | (
            {"late": late} if keys else {}
        )

    app = deployed(**make_services(1))
    task = app.submit("index", {"gate": "go"})
    wait_for_worker(project, task)
    before = {container.name for container in project.containers("index")}

    project.compose(**make_services(2, job=True))
    project.deploy(code=1)

    assert {container.name for container in project.containers("index")} == before
    assert replica_states(project) == ["ready", "ready"]
    wait_for_state(task, "running", attempts=1)
    project.compose(**make_services(3))
    project.deploy()
    assert replica_states(project) == ["draining", "ready", "ready"]
    project.open_gate("go")
    assert task.result(60)["version"] == "1"


def test_the_last_handler_drains_into_a_new_store_and_a_wait_fails_once_it_is_removed(
    project, deployed
):
    web = project.python(
        "from readyup_agent import *; import time\n"
        "with reporting() as status: status.ready(); time.sleep(600)",
        ready="status",
    )
    app = deployed(index=index_service(project, 1), web=web)
    task, queued = app.submit("index", {"gate": "go"}), app.submit("index", {})
    wait_for_worker(project, task)
    store = project.container("readyup-store")
    waiter = project.start("task", "submit", "index", "{}", "--wait", "--id", queued.id)

    project.compose(web=web)
    project.deploy()

    assert project.container("readyup-store").id != store.id
    project.open_gate("go")
    assert task.result(60)["attempt"] == 1
    project.compose(web=project.shell("sleep 600", ready=[{"exec": ["true"]}]))
    project.deploy()
    assert f"The task {queued.id} was queued when last seen" in waiter.wait().expect(1).stderr


AGENTCORE = """
    import os, threading, time
    from bedrock_agentcore import BedrockAgentCoreApp

    app = BedrockAgentCoreApp()

    def work(job):
        while not os.path.exists("/agent/go.open"):
            time.sleep(0.05)
        app.complete_async_task(job)

    @app.entrypoint
    def invoke(payload):
        if payload.get("work"):
            threading.Thread(target=work, args=[app.add_async_task("work")]).start()
        return os.environ["VERSION"]

    app.run(host="0.0.0.0")
"""


def test_a_busy_agentcore_replica_drains_and_loses_its_network_alias(
    project, deployed, daemon, sdks
):
    def make_services(version):
        environment = {"VERSION": str(version), "PYTHONPATH": "/sdks"}
        mounts = [f"{sdks}:/sdks:ro", "./agent:/agent:ro"]
        keys = {"environment": environment, "volumes": mounts, "tasks": {"drain": "10m"}}
        return {"core": project.python(AGENTCORE, ready="agentcore", **keys)}

    app = deployed(**make_services(1))
    request = urllib.request.Request(app.url("core", 8080, "/invocations"), b'{"work": true}')
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert json.load(direct.open(request, timeout=30)) == "1"
    busy = project.container("core")
    [before] = busy.attrs["NetworkSettings"]["Networks"].values()

    project.compose(**make_services(2))
    assert f"{busy.name} is draining: it has up to" in project.deploy().stderr

    busy.reload()
    [after] = busy.attrs["NetworkSettings"]["Networks"].values()
    assert after["IPAddress"] == before["IPAddress"]
    assert "core" not in (after["Aliases"] or ())
    assert replica_states(project, "core") == ["draining", "ready"]
    watcher = daemon()
    watcher.wait_for_passes()
    assert len(project.containers("core")) == 2
    project.open_gate("go")
    watcher.wait_for_line("which was draining")
    assert (replica_states(project, "core"), project.containers("readyup-store")) == (["ready"], [])
