import shutil
from types import SimpleNamespace

import pytest
import yaml

from readyup.providers.kubernetes.pods.pod import pod_of
from readyup.supervisor.tasks.dead_workers import release_dead
from readyup.supervisor.tasks.queue import Holder
from support import wait_for
from support.standins import PYTHON_IMAGE, ROOT


def running(site, task):
    """Return the pod that works on it."""
    return wait_for(lambda: (it := site.task(task))["state"] == "running" and it["replica"], 90)


def let_through(site, task, gate):
    """Open the gate wherever the task is, and return its result."""

    def succeeded():
        found = site.task(task)
        assert found["state"] != "failed", found
        site.open_gate(gate, *[found["replica"]] * (found["state"] == "running"))
        return found["result"]

    return wait_for(succeeded, 90)


@pytest.mark.parametrize(
    ("phase", "state", "dead"),
    [
        ("Pending", {"waiting": {"reason": "ContainerCreating"}}, False),
        ("Running", {"terminated": {"exitCode": 1}}, False),
        ("Failed", {"terminated": {"exitCode": 137}}, True),
    ],
)
def test_a_worker_whose_start_the_kubelet_has_yet_to_report_keeps_its_task(phase, state, dead):
    pod = {
        "metadata": {"name": "worker", "uid": "1"},
        "spec": {"containers": [{"name": "main"}], "restartPolicy": "Always"},
        "status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]},
    }
    replica = pod_of(pod, 0, 0, None).replica
    cluster = SimpleNamespace(silent=dict, inspect=lambda _: replica)
    queue, holder = SimpleNamespace(bury=lambda *_: 1), Holder("worker", "run", leased=True)

    assert bool(list(release_dead(queue, [holder], {"worker": replica}, cluster))) is dead


def test_the_demo_pipeline_returns_its_result(site):
    shutil.copytree(ROOT / "examples/demo/agents", site.dir / "agents")
    site.compose(**yaml.safe_load((ROOT / "examples/demo/compose.yaml").read_text())["services"])
    site.env["PYTHON_IMAGE"] = PYTHON_IMAGE

    assert "10/10 ready" in site.deploy().stderr
    result = site.submit("gateway", "--wait", question="What happens when a deploy fails?")

    assert result["grounded"] is True
    assert result["found_by"] in site.pods("index")
    site.down("--volumes")
    site.assert_nothing_left()


def test_work_outlasts_an_update_and_a_down(site):
    def deploy(version):
        keys = {"environment": {"VERSION": version}, "stop_grace_period": "1s"}
        site.compose(worker=site.handler(tasks={"max_attempts": 1}, **keys))
        return site.deploy().stderr

    deploy("1")
    slow = site.submit("worker", gate="slow")
    old = running(site, slow)

    assert f"{old} drains: it has up to " in deploy("2")
    assert site.submit("worker", "--wait")["version"] == "2"
    assert {it["name"]: it["state"] for it in site.replicas("worker")}[old] == "draining"
    result = let_through(site, slow, "slow")
    assert (result["replica"], result["attempt"]) == (old, 1)

    stubborn = site.submit("worker", gate="later", deaf=True)
    running(site, stubborn)
    site.down()
    assert site.pods() == []
    deploy("3")
    assert let_through(site, stubborn, "later")["version"] == "3"


def test_the_daemon_scales_on_backlog_and_replaces_a_frozen_worker(site):
    scale = {"min": 0, "max": 2, "backlog_per_replica": 1, "idle": "2s"}
    site.compose(worker=site.handler(scale=scale, heartbeat_timeout="4s", stop_grace_period="1s"))
    site.deploy()
    daemon = site.start("daemon", "--json")
    daemon.wait_for_event("scaled", replicas=0)
    wait_for(lambda: not site.pods("worker"), 60)
    assert site.status()["daemon"] is True

    tasks = [site.submit("worker", gate="go", echo=number) for number in range(2)]
    victim, survivor = (running(site, task) for task in tasks)
    assert victim != survivor
    next(it for it in site.containers("worker") if it.name == victim).kill("SIGSTOP")

    assert "no heartbeat" in daemon.wait_for_event("failure", replica=victim)["cause"]
    wait_for(lambda: victim not in site.pods("worker"), 60)
    assert [let_through(site, task, "go")["echo"] for task in tasks] == [0, 1]
    assert f"from {survivor}, which is dead" not in daemon.so_far().output
    assert site.run("why", "--json").json()["failures"][0]["replica"] == victim
