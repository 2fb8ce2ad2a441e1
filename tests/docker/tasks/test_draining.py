"""Replicas that are no longer wanted, and still have work."""

import json
import urllib.request

from support import NEVER, wait_for
from support.tasks import owner, reaches


def index(project, version, **keys):
    keys["tasks"] = {"max_attempts": 1, **keys.get("tasks", {})}
    keys["stop_grace_period"] = "1s"
    environment = {"VERSION": str(version), **keys.pop("environment", {})}
    return project.handler(environment=environment, restart="always", **keys)


def states(project, service="index"):
    return sorted(replica["state"] for replica in project.replicas(service))


def test_a_replaced_replica_finishes_its_task_takes_no_other_and_holds_nothing_up(
    project, deployed, daemon
):
    app = deployed(index=index(project, 1, replicas=2, tasks={"concurrency": 2}))
    task = app.submit("index", {"gate": "go"})
    busy = owner(project, task)

    project.compose(index=index(project, 2))
    assert f"{busy.name} drains: it has up to" in project.deploy().stderr

    assert states(project) == ["draining", "ready"]
    assert {app.submit("index", {}).result(60)["version"] for _ in range(10)} == {"2"}
    assert "nothing to change" in project.deploy().stderr
    assert project.run("plan", "--json").json()["changes"] == []
    # Its configuration is wanted again, and yet it has been told to go.
    project.run("rollback")
    assert states(project) == ["draining", "ready", "ready"]
    watching = daemon()
    watching.passes()

    project.open_gate("go")
    assert (task.result(60)["replica"], task.info().attempts) == (busy.name, 1)
    watching.says(f"Removed {busy.name}, which was draining")
    assert states(project) == ["ready", "ready"]
    assert watching.events("failure") == []


def test_with_no_daemon_a_surplus_replica_hands_its_task_back_when_its_time_is_up(
    project, deployed
):
    app = deployed(index=index(project, 1, replicas=2, tasks={"drain": "2s"}))
    tasks = [app.submit("index", {"gate": "go"}) for _ in range(2)]
    task, surplus = max(((t, owner(project, t)) for t in tasks), key=lambda pair: pair[1].name)

    app.scale("index", 1)

    reaches(task, "queued", attempts=0)
    wait_for(lambda: [c.status for c in project.containers("index")] == ["running", "exited"])
    project.open_gate("go")
    assert task.result(60)["replica"] != surplus.name
    project.deploy()
    assert surplus.id not in {container.id for container in project.containers()}


def test_being_interrupted_by_readyup_costs_no_attempt(project, deployed):
    def write(version, **keys):
        # A writable mount makes an update stop the old replica first.
        keys |= {"volumes": ["/data"], "heartbeat_timeout": NEVER}
        return {"index": index(project, version, **keys)}

    app = deployed(**write(1))
    task = app.submit("index", {"gate": "go", "deaf": True})
    first = owner(project, task)

    project.compose(**write(2, environment={"IMPORT": "faiss"}))
    failure = project.deploy("--json", code=1).failure
    assert failure["cause"] == "ModuleNotFoundError: No module named 'faiss'"
    assert any("handlers.py" in line for line in failure["log"])
    reaches(task, "running", attempts=1, replica=first.name)

    # One that cannot say goodbye is killed.
    first.exec_run(["sh", "-c", "kill -STOP -1"])
    project.run("restart", "index")
    reaches(task, "running", attempts=1)

    project.down()
    project.compose(**write(3, deploy={"update_config": {"order": "start-first"}}))
    project.deploy()
    third = reaches(task, "running", attempts=1).replica
    project.compose(**write(4, deploy={"update_config": {"order": "start-first"}}))
    assert f"{third} drains" in project.deploy().stderr
    project.open_gate("go")
    assert (task.result(60)["version"], task.info().attempts) == ("3", 1)
    project.down("--volumes")
    project.assert_nothing_left()


def test_a_rolling_update_drains_and_its_undo_brings_the_drained_back(project, deployed):
    def write(version, **keys):
        rolling = {"update_config": {"parallelism": 1}}
        late = project.agent("exit=1", **keys)
        late["depends_on"] = {"index": {"condition": "service_healthy"}}
        return {"index": index(project, version, replicas=2, deploy=rolling)} | (
            {"late": late} if keys else {}
        )

    app = deployed(**write(1))
    task = app.submit("index", {"gate": "go"})
    owner(project, task)
    before = {container.name for container in project.containers("index")}

    project.compose(**write(2, job=True))
    project.deploy(code=1)

    assert {container.name for container in project.containers("index")} == before
    assert states(project) == ["ready", "ready"]
    reaches(task, "running", attempts=1)
    project.compose(**write(3))
    project.deploy()
    assert states(project) == ["draining", "ready", "ready"]
    project.open_gate("go")
    assert task.result(60)["version"] == "1"


def test_the_last_handler_drains_into_a_new_store_and_nobody_waits_for_one_that_is_gone(
    project, deployed
):
    web = project.python(
        "from readyup_agent import *; import time\n"
        "with reporting() as status: status.ready(); time.sleep(600)",
        ready="status",
    )
    app = deployed(index=index(project, 1), web=web)
    task, left = app.submit("index", {"gate": "go"}), app.submit("index", {})
    owner(project, task)
    store = project.container("readyup-store")
    waiter = project.start("task", "submit", "index", "{}", "--wait", "--id", left.id)

    project.compose(web=web)
    project.deploy()

    assert project.container("readyup-store").id != store.id
    project.open_gate("go")
    assert task.result(60)["attempt"] == 1
    project.compose(web=project.shell("sleep 600", ready=[{"exec": ["true"]}]))
    project.deploy()
    assert f"The task {left.id} was queued when last seen" in waiter.wait().expect(1).stderr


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


def test_an_agentcore_replica_that_says_it_is_busy_drains_and_leaves_its_name(
    project, deployed, daemon, sdks
):
    def write(version):
        environment = {"VERSION": str(version), "PYTHONPATH": "/sdks"}
        mounts = [f"{sdks}:/sdks:ro", "./agent:/agent:ro"]
        keys = {"environment": environment, "volumes": mounts, "tasks": {"drain": "10m"}}
        return {"core": project.python(AGENTCORE, ready="agentcore", **keys)}

    app = deployed(**write(1))
    request = urllib.request.Request(app.url("core", 8080, "/invocations"), b'{"work": true}')
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert json.load(direct.open(request, timeout=30)) == "1"
    busy = project.container("core")
    [before] = busy.attrs["NetworkSettings"]["Networks"].values()

    project.compose(**write(2))
    assert f"{busy.name} drains: it has up to" in project.deploy().stderr

    busy.reload()
    [after] = busy.attrs["NetworkSettings"]["Networks"].values()
    assert after["IPAddress"] == before["IPAddress"]
    assert "core" not in (after["Aliases"] or ())
    assert states(project, "core") == ["draining", "ready"]
    watching = daemon()
    watching.passes()
    assert len(project.containers("core")) == 2
    project.open_gate("go")
    watching.says("which was draining")
    assert (states(project, "core"), project.containers("readyup-store")) == (["ready"], [])
