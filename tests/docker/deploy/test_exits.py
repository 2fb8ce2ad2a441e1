"""Tests when a container's exit fails a deploy, and when it is started again."""

from support import NEVER

COUNT_STARTS = "echo x >> /count/starts; starts=$(wc -l < /count/starts); echo start $starts"


def test_a_restart_policy_does_not_hide_a_crash(project):
    crash = "echo about to crash; sleep 1; exit 1"
    project.compose(api=project.shell(crash, restart="unless-stopped"))

    failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["reason"], failure["exit_code"]) == ("exited", 1)
    assert failure["log"] == ["about to crash"]


def test_start_retries_allows_that_many_further_starts(project):
    starts = project.write("count/starts", "")
    succeeds_on_third_start = f"{COUNT_STARTS}; [ $starts = 3 ] || exit 1; echo up; sleep 3600"
    project.compose(
        api=project.shell(
            succeeds_on_third_start,
            volumes=["./count:/count"],
            ready={"log": "^up"},
            start_retries=2,
        )
    )

    project.deploy("--timeout", NEVER)

    assert len(starts.read_text().split()) == 3
