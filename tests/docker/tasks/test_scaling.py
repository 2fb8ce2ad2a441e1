"""Tests that the daemon scales a service with the backlog of its task queue."""

from support import wait_for
from support.tasks import wait_for_state


def test_the_daemon_scales_up_on_backlog_and_down_to_zero(project, deployed, daemon):
    def make_services(version, **environment):
        scale = {"min": 0, "max": 3, "backlog_per_replica": 2, "idle": "1s"}
        return {"index": project.handler(scale=scale, environment={"V": version, **environment})}

    app = deployed(**make_services(1))
    assert len(project.containers("index")) == 1
    assert (
        "is scaled automatically on its backlog" in project.run("scale", "index=2", code=2).stderr
    )
    watcher = daemon()
    wait_for(lambda: project.containers("index") == [], 60, "no replica")
    assert (app.status().ready, app.status().service("index").desired) == (True, 0)

    tasks = [app.submit("index", {"gate": "go"}) for _ in range(9)]
    assert tasks[0].warning is None
    for task in tasks[:3]:
        wait_for_state(task, "running")
    watcher.until(lambda: watcher.metric("readyup_tasks", state="queued") == 6)
    project.deploy()
    assert len(project.containers("index")) == 3
    project.open_gate("go")
    assert {task.result(60)["attempt"] for task in tasks} == {1}
    wait_for(lambda: project.containers("index") == [], 60, "no replica")
    sizes = [event["replicas"] for event in watcher.events("scaled")]
    assert (
        sizes[1:]
        == sorted(sizes[1 : sizes.index(3) + 1]) + sorted(sizes[sizes.index(3) + 1 :])[::-1]
    )
    assert watcher.events("failure") == []
    watcher.stop()

    assert "nothing to change" in project.deploy().stderr
    stderr = project.run("task", "submit", "index", "{}").stderr
    assert "Nothing would run the task" in stderr
    assert "readyup daemon" in stderr
    project.compose(**make_services(2, IMPORT="faiss"))
    assert "faiss" in project.deploy(code=1).critical
    project.compose(**make_services(2))
    assert "No daemon is watching, so no more replicas of index" in project.deploy().stderr
    assert len(project.run("history", "--json").json()["revisions"]) == 3
