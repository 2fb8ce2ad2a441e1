"""Tests canaries of tasks, and `verify` jobs that call a handler."""

from ipaddress import ip_network

import pytest

from support import NEVER, released, wait_for
from support.canaries import last_counts
from support.versions import ids, started

CANARY = {"weight": 25, "requests": 5, "timeout": NEVER}
HANDLER = """
import os, time
def handle(payload):
    if os.environ["MODE"] == "fails":
        os.environ["PRICE_LIST"]
    if os.environ["MODE"] == "hangs":
        time.sleep(3600)
    return os.environ["VERSION"]
"""
VERIFY = """
import os, time, readyup_agent
print("versions", {readyup_agent.call("index", {}) for _ in range(10)}, flush=True)
while not os.path.exists("/agent/verified.open"):
    time.sleep(0.05)
"""


def index(project, version, mode="good", **keys):
    if not (project.dir / "code").exists():
        project.write("code/index.py", HANDLER)
    return project.service(
        handler="index:handle",
        working_dir="/code",
        volumes=["./code:/code:ro"],
        environment={"VERSION": str(version), "MODE": mode},
        tasks={"max_attempts": 1},
        stop_grace_period="1s",
        **{"canary": CANARY, **keys},
    )


def deploy_with_tasks(project, app, code):
    """Submit tasks for as long as a deploy runs. Return its result, and the tasks."""
    deploy, tasks = project.start("deploy", "--json"), []

    def has_ended():
        tasks.append(app.submit("index", {}))
        return deploy.process.poll() is not None

    wait_for(has_ended, 100)
    return deploy.wait().expect(code), tasks


def test_a_bad_handler_is_undone_and_fails_no_task_and_a_good_one_is_promoted(project, deployed):
    app = deployed(index=index(project, 1))
    before = ids(project, "index")

    project.compose(index=index(project, 2, "fails"))
    bad, tasks = deploy_with_tasks(project, app, code=1)

    assert last_counts(bad, "index")["outcome"] == "worse"
    assert "tasks failed (old replicas: 0 of" in bad.critical
    assert "KeyError: 'PRICE_LIST'" in bad.critical
    assert {(task.result(60), task.info().attempts) for task in tasks} == {("1", 1)}
    assert ids(project, "index") == before

    project.compose(index=index(project, 3))
    good, _ = deploy_with_tasks(project, app, code=0)

    counts = last_counts(good, "index")
    assert (counts["outcome"], counts["new_failed"]) == ("passed", 0)
    assert 5 <= counts["new_finished"] < counts["old_finished"] / 2
    assert app.submit("index", {}).result(60) == "3"


def test_a_verify_job_reaches_the_new_replica_while_the_old_one_works_on(project, deployed):
    def services(version, **keys):
        keys = {"canary": {"weight": 10, "timeout": "0.2s"}, **keys}
        smoke = project.python(
            VERIFY, verify=True, depends_on=["index"], volumes=["./agent:/agent:ro"]
        )
        return {"index": index(project, version, **keys), "smoke": smoke}

    def deploy_and_count(version, **keys):
        """Return how many of 20 tasks the new replica takes while the job runs, and the output."""
        (project.dir / "agent/verified.open").unlink()
        project.compose(**services(version, **keys))
        deploy = project.start("deploy", "-v")
        assert deploy.wait_for_line("versions (.*)")[1] == f"{{'{version}'}}"
        taken = [app.submit("index", {}).result(60) for _ in range(20)].count(str(version))
        project.open_gate("verified")
        return taken, deploy.wait().expect(0).stderr

    project.open_gate("verified")
    app = deployed(**services(1))

    taken, output = deploy_and_count(2)
    assert taken in (1, 2)
    assert "The canary of index is inconclusive" in output
    assert f"finished {taken} of 50 tasks" in output

    assert deploy_and_count(3, canary=False)[0] == 0


@pytest.mark.long
def test_a_handler_that_hangs_is_not_promoted(project, deployed):
    app = deployed(index=index(project, 1))

    project.compose(index=index(project, 2, "hangs", canary=CANARY | {"timeout": "4s"}))
    result, tasks = deploy_with_tasks(project, app, code=1)

    assert result.failure["code"] == "canary_hung"
    assert {task.result(60) for task in tasks} == {"1"}


@pytest.mark.long
def test_the_split_of_a_killed_deploy_ends_by_itself(project, deployed):
    app = deployed(index=index(project, 1))
    project.compose(index=index(project, 2, canary=CANARY | {"weight": 1}))
    deploy = project.start("deploy", "--json")
    deploy.wait_for_event("canary")

    deploy.kill()

    def versions_of_ten_tasks():
        return [app.submit("index", {}).result(60) for _ in range(10)]

    assert versions_of_ten_tasks().count("2") == 0
    wait_for(lambda: versions_of_ten_tasks().count("2") > 2, 60)
    started(project, "index", 1).kill()
    assert set(versions_of_ten_tasks()) == {"2"}


@pytest.mark.long
def test_old_replicas_of_the_released_version_are_the_baseline(project, deployed, tmp_path):
    project.compose(
        index=index(project, 1, canary=None) | {"x-readyup": {"handler": "index:handle"}}
    )
    project.deploy(env=released.variables(tmp_path / "old"))
    before = ids(project, "index")
    app = deployed(index=index(project, 1) | {"x-readyup": {"handler": "index:handle"}})
    assert ids(project, "index") == before

    project.compose(index=index(project, 2, "fails"))
    bad, tasks = deploy_with_tasks(project, app, code=1)

    counts = last_counts(bad, "index")
    assert (counts["outcome"], counts["old_failed"]) == ("worse", 0)
    assert counts["old_finished"] > counts["new_finished"]
    assert {task.result(60) for task in tasks} == {"1"}


@pytest.mark.long
def test_an_autoscaled_handler_has_a_canary_only_while_it_has_replicas(project, deployed):
    def scaled(version, minimum):
        service = index(project, version)
        service["x-readyup"]["scale"] = {"min": minimum}
        return service

    app = deployed(index=scaled(1, 1))
    project.compose(index=scaled(2, 0))
    assert last_counts(deploy_with_tasks(project, app, code=0)[0], "index")["outcome"] == "passed"

    for container in project.containers("index"):
        container.remove(force=True)
    project.compose(index=scaled(3, 0))
    assert project.deploy("--json").events("canary") == []


@pytest.mark.long
def test_a_canary_works_with_an_external_store(
    project, private_engine, python_image, valkey_binary
):
    private_engine.load(python_image)
    project.use(private_engine)
    path = private_engine.dir / "valkey.sock"
    project.spawn(valkey_binary, "--requirepass", "Vt6pRz3KqW8m", "--unixsocket", path)
    wait_for(path.exists)
    subnet = private_engine.client.networks.get("bridge").attrs["IPAM"]["Config"][0]["Subnet"]
    top = {"x-readyup": {"store": {"url": f"redis://:Vt6pRz3KqW8m@{ip_network(subnet)[1]}:6379/2"}}}
    project.compose(top, index=index(project, 1))
    project.deploy()

    project.compose(top, index=index(project, 2, canary={"weight": 99, "requests": 1}))
    deploy = project.start("deploy", "--json")
    deploy.wait_for_event("canary")
    wait_for(lambda: project.submit("index", "--wait") == "2", 60)

    assert last_counts(deploy.wait().expect(0), "index")["outcome"] == "passed"
