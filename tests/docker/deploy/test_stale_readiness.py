"""Tests that readiness depends only on the current run of a replica that the deploy wants."""

from support import wait_for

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
