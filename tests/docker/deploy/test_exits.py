"""Tests when a container's exit fails a deploy, and when it counts as a completed job."""

import pytest

from support import NEVER

COUNT_STARTS = "echo x >> /count/starts; starts=$(wc -l < /count/starts); echo start $starts"


def test_jobs_complete_and_a_second_deploy_does_not_rerun_them(project):
    project.compose(
        seed=project.service(["true"]),
        job=project.service(["true"], job=True),
        api=project.agent("tcp=8000", expose=["8000"]),
    )
    project.deploy()

    with project.watching() as events:
        project.deploy()

    assert not {action for action, _ in events} & {"create", "start", "kill", "destroy"}
    states = {s["name"]: s["replicas"][0]["state"] for s in project.status()["services"]}
    assert states == {"seed": "completed", "job": "completed", "api": "ready"}


@pytest.mark.parametrize(
    "server", [{"ready": {"tcp": 8000}}, {"expose": ["8000"]}, {"restart": "always"}], ids=str
)
def test_a_server_that_exits_0_fails(project, server):
    project.compose(api=project.service(["true"], **server))

    failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["reason"], failure["exit_code"]) == ("exited", 0)


@pytest.mark.parametrize("probe", [{}, {"ready": {"http": {"port": 8000}}}], ids=["none", "http"])
def test_a_restart_policy_does_not_hide_a_crash(project, probe):
    crash = "echo about to crash; sleep 1; exit 1"
    project.compose(api=project.shell(crash, restart="unless-stopped", **probe))

    failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["reason"], failure["exit_code"]) == ("exited", 1)
    assert failure["log"] == ["about to crash"]


def test_a_replica_that_dies_after_it_was_ready_fails_the_deploy(project):
    project.compose(
        early=project.agent("print=up", "gate=die", "exit=5", ready={"log": "up"}),
        slow=project.agent(ready={"tcp": 8000}),
    )
    deploy = project.start("deploy", "--json", "--timeout", NEVER)
    deploy.wait_for_event("replica", service="early", state="ready")

    project.open_gate("die")

    failure = deploy.wait().expect(1).failure
    assert (failure["service"], failure["exit_code"]) == ("early", 5)


@pytest.mark.parametrize(("retries", "code"), [(2, 0), (1, 1)])
def test_start_retries_allows_that_many_further_starts(project, retries, code):
    starts = project.write("count/starts", "")
    succeeds_on_third_start = f"{COUNT_STARTS}; [ $starts = 3 ] || exit 1; echo up; sleep 3600"
    project.compose(
        api=project.shell(
            succeeds_on_third_start,
            volumes=["./count:/count"],
            ready={"log": "^up"},
            start_retries=retries,
        )
    )

    project.deploy("--timeout", NEVER, code=code)

    assert len(starts.read_text().split()) == retries + 1
