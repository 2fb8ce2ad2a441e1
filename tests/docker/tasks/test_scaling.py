"""Scaling on backlog: the rule on plain values, then the daemon at work."""

import random
from itertools import pairwise

import pytest

from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.scaling import Level, adjusted, needed, starting_size
from support import wait_for
from support.tasks import reaches


def service(digest="v1", concurrency=1, **scale):
    settings = {"handler": "m:f", "scale": scale, "tasks": {"concurrency": concurrency}}
    return Service("index", {}, settings, digest=digest)


@pytest.mark.parametrize(
    ("queued", "running", "replicas"),
    [(0, 0, 0), (1, 0, 1), (3, 1, 1), (4, 1, 2), (0, 3, 3), (1000, 0, 8)],
)
def test_a_backlog_is_worth_a_replica_for_every_four_tasks_and_for_each_that_runs(
    queued, running, replicas
):
    assert needed(service(), queued, running) == replicas


def test_a_deploy_keeps_the_size_within_the_bounds_and_proves_a_changed_service():
    assert [starting_size(service(), old, 0) for old in (None, service("v0"), service())] == [
        1,
        1,
        0,
    ]
    assert starting_size(service(max=3), service("v0"), 5) == 3
    assert starting_size(service(min=2), service(), 0) == 2


def test_a_silent_store_is_no_idleness():
    level = adjusted(service(idle=10), Level(3), 0, now=0)
    level = adjusted(service(idle=10), level, None, now=9)
    assert adjusted(service(idle=10), level, 0, now=11).size == 3


@pytest.mark.parametrize("seed", range(20))
def test_it_grows_at_once_and_never_shrinks_below_a_recent_need(seed):
    dice, scaled, level = random.Random(seed), service(idle=20, min=1, max=6), Level(1)
    needs = [needed(scaled, int(dice.expovariate(0.2)), 0) for _ in range(500)] + [1] * 42
    sizes = [(level := adjusted(scaled, level, need, now)).size for now, need in enumerate(needs)]

    assert all(size >= max(needs[max(now - 20, 0) : now + 1]) for now, size in enumerate(sizes))
    shrinks = [now for now, (before, after) in enumerate(pairwise(sizes)) if after < before]
    assert all(later - earlier >= 20 for earlier, later in pairwise(shrinks))
    assert sizes[-1] == 1


def test_the_daemon_scales_up_on_backlog_and_down_to_zero(project, deployed, daemon):
    def write(version, **environment):
        scale = {"min": 0, "max": 3, "backlog_per_replica": 2, "idle": "1s"}
        return {"index": project.handler(scale=scale, environment={"V": version, **environment})}

    app = deployed(**write(1))
    assert len(project.containers("index")) == 1
    assert "scales on its backlog" in project.run("scale", "index=2", code=2).stderr
    watching = daemon()
    wait_for(lambda: project.containers("index") == [], 60, "no replica")
    assert (app.status().ready, app.status().service("index").desired) == (True, 0)

    tasks = [app.submit("index", {"gate": "go"}) for _ in range(9)]
    assert tasks[0].warning is None
    for task in tasks[:3]:
        reaches(task, "running")
    watching.until(lambda: watching.metric("readyup_tasks", state="queued") == 6)
    project.deploy()
    assert len(project.containers("index")) == 3
    project.open_gate("go")
    assert {task.result(60)["attempt"] for task in tasks} == {1}
    wait_for(lambda: project.containers("index") == [], 60, "no replica")
    sizes = [event["replicas"] for event in watching.events("scaled")]
    assert (
        sizes[1:]
        == sorted(sizes[1 : sizes.index(3) + 1]) + sorted(sizes[sizes.index(3) + 1 :])[::-1]
    )
    assert watching.events("failure") == []
    watching.stop()

    assert "nothing to change" in project.deploy().stderr
    said = project.run("task", "submit", "index", "{}").stderr
    assert "Nothing would run the task" in said
    assert "readyup daemon" in said
    project.compose(**write(2, IMPORT="faiss"))
    assert "faiss" in project.deploy(code=1).critical
    project.compose(**write(2))
    assert "No daemon is watching, so index will get no further" in project.deploy().stderr
    assert len(project.run("history", "--json").json()["revisions"]) == 3
