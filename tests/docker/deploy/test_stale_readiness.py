"""Tests that readiness depends only on the current run of a replica that the deploy wants."""

from contextlib import suppress

import docker.errors

from support import NEVER, wait_for

FIRST_START_ONLY = "if [ -e /seen ]; then echo again; else touch /seen; echo READY; fi"


def test_a_log_line_from_before_a_restart_does_not_count(project):
    project.compose(api=project.shell(f"{FIRST_START_ONLY}; sleep 3600", ready={"log": "READY"}))
    project.deploy()
    container = project.container("api")

    container.restart(timeout=0)
    wait_for(lambda: b"again" in container.logs())

    assert project.replicas("api", code=1)[0]["state"] != "ready"


def test_a_log_line_from_a_failed_start_does_not_count_for_the_retry(project):
    first_start_crashes = (
        "if [ -e /state/seen ]; then touch /retried; sleep 3600; fi;"
        "touch /state/seen; echo READY; exit 1"
    )
    project.compose(
        api=project.shell(
            first_start_crashes,
            volumes=["./state:/state"],
            ready=[{"log": "READY"}, {"exec": ["test", "-e", "/retried"]}],
            start_retries=1,
        )
    )

    assert project.deploy_failure("--timeout", "3s")["reason"] == "timeout"


def test_exits_of_surplus_old_and_other_projects_replicas_do_not_fail_a_deploy(
    project, new_project
):
    def workers(replicas):
        return project.agent("print=up", ready={"log": "up"}, replicas=replicas)

    def api(*steps):
        return project.agent(*steps, "tcp=8000", ready={"tcp": 8000})

    project.compose(worker=workers(2), api=api())
    project.deploy()
    unwanted = [project.containers("worker")[1], project.container("api")]
    project.compose(worker=workers(1), api=api("gate=go"))
    deploy = project.start("deploy", "--json", "--timeout", NEVER)
    wait_for(lambda: len(project.containers("api")) == 2, 60)

    for container in unwanted:
        with suppress(docker.errors.APIError):  # readyup may have stopped it already.
            container.kill()
    neighbour = new_project()
    neighbour.compose(api=neighbour.shell("exit 1"))
    neighbour.deploy_failure()
    assert deploy.so_far().code is None
    project.open_gate("go")

    assert deploy.wait().expect(0).verdict["failures"] == []
    assert [c.status for c in project.containers()] == ["running", "running"]
