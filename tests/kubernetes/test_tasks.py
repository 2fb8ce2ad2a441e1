"""Tests of tasks, draining and autoscaling on Kubernetes."""

import shutil
from types import SimpleNamespace

import pytest
import yaml

from readyup.providers.kubernetes.pods.pod import pod_of
from readyup.supervisor.tasks.dead_workers import release_dead
from readyup.supervisor.tasks.queue import TaskOwner
from support import wait_for
from support.cluster.tasks import finish_task, wait_until_running
from support.standins import PYTHON_IMAGE, ROOT


@pytest.mark.parametrize(
    ("phase", "state", "dead"),
    [
        ("Pending", {"waiting": {"reason": "ContainerCreating"}}, False),
        ("Running", {"terminated": {"exitCode": 1}}, False),
        ("Failed", {"terminated": {"exitCode": 137}}, True),
    ],
)
def test_a_worker_loses_its_task_only_when_its_pod_has_failed(phase, state, dead):
    pod = {
        "metadata": {"name": "worker", "uid": "1"},
        "spec": {"containers": [{"name": "main"}], "restartPolicy": "Always"},
        "status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]},
    }
    replica = pod_of(pod, 0, 0, None).replica
    cluster = SimpleNamespace(unreachable_hosts=dict, inspect=lambda _: replica)
    queue, holder = (
        SimpleNamespace(release_tasks=lambda *_: 1),
        TaskOwner("worker", "run", has_live_lease=True),
    )

    assert bool(list(release_dead(queue, [holder], {"worker": replica}, cluster))) is dead


@pytest.mark.long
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


def test_running_tasks_survive_an_update_and_a_down(site):
    def deploy(version):
        keys = {"environment": {"VERSION": version}, "stop_grace_period": "1s"}
        site.compose(worker=site.handler(tasks={"max_attempts": 1}, **keys))
        return site.deploy().stderr

    deploy("1")
    slow = site.submit("worker", gate="slow")
    old = wait_until_running(site, slow)

    assert f"{old} is draining: it has up to " in deploy("2")
    assert site.submit("worker", "--wait")["version"] == "2"
    assert {it["name"]: it["state"] for it in site.replicas("worker")}[old] == "draining"
    result = finish_task(site, slow, "slow")
    assert (result["replica"], result["attempt"]) == (old, 1)

    uncancellable = site.submit("worker", gate="later", deaf=True)
    wait_until_running(site, uncancellable)
    site.down()
    assert site.pods() == []
    deploy("3")
    assert finish_task(site, uncancellable, "later")["version"] == "3"


def test_the_daemon_scales_on_backlog_and_replaces_a_frozen_worker(site):
    scale = {"min": 0, "max": 2, "backlog_per_replica": 1, "idle": "2s"}
    site.compose(worker=site.handler(scale=scale, heartbeat_timeout="4s", stop_grace_period="1s"))
    site.deploy()
    daemon = site.start("daemon", "--json")
    daemon.wait_for_event("scaled", replicas=0)
    wait_for(lambda: not site.pods("worker"), 60)
    assert site.status()["daemon"] is True

    tasks = [site.submit("worker", gate="go", echo=number) for number in range(2)]
    frozen, survivor = (wait_until_running(site, task) for task in tasks)
    assert frozen != survivor
    next(it for it in site.containers("worker") if it.name == frozen).kill("SIGSTOP")

    assert "no heartbeat" in daemon.wait_for_event("failure", replica=frozen)["cause"]
    wait_for(lambda: frozen not in site.pods("worker"), 60)
    assert [finish_task(site, task, "go")["echo"] for task in tasks] == [0, 1]
    assert f"from {survivor}, which is no longer running" not in daemon.so_far().output
    assert site.run("why", "--json").json()["failures"][0]["replica"] == frozen


def test_a_service_with_a_fixed_port_can_scale_on_its_backlog(site):
    site.compose(worker=site.handler(scale={"min": 2, "max": 3}, ports=["8080:8000"]))

    assert "create worker" in site.run("plan").stdout
    assert '"replicas": 2' in site.run("config", "--manifests", "--json").stdout
