"""Tests of tasks whose callers, workers and store are on different hosts."""

from support import NEVER, wait_for


def test_tasks_run_across_hosts_and_survive_the_loss_of_their_worker(project, first, second):
    def write(version):
        keys = {"environment": {"VERSION": version}, "heartbeat_timeout": NEVER}
        project.compose(
            gateway=project.handler(depends_on=["index"], replicas=2),
            index=project.handler(replicas=2, **keys),
        )

    def wait_for_running(number):
        """Return the running tasks of the index by container, once there are that many."""

        def running_tasks():
            tasks = project.run("task", "list", "index", "--state", "running", "--json").json()
            return len(tasks["tasks"]) == number and {t["replica"]: t for t in tasks["tasks"]}

        return wait_for(running_tasks, 60)

    write("1")
    project.deploy()
    payload = {"call": ["index", {"gate": "never"}]}
    parents = [project.submit("gateway", **payload) for _ in range(2)]
    owners = {c.host: c for c in project.containers("index") if c.name in wait_for_running(2)}
    assert owners.keys() == {first, second}

    owners[second].kill()
    assert list(wait_for_running(1)) == [owners[first].name]
    write("2")
    assert f"{owners[first].name} is draining" in project.deploy().stderr
    assert sorted(task["attempts"] for task in wait_for_running(2).values()) == [1, 2]

    for parent in parents:
        project.run("task", "cancel", parent)
    assert project.submit("gateway", "--wait", call=["index", {}])["called"]["version"] == "2"
    project.down("--volumes")
    project.assert_nothing_left()
