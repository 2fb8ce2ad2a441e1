"""Tests `run`, `build`, `pull` and `stats` on EC2, where they never launch an instance."""

import pytest

from support.runs import check_streams


@pytest.mark.long
def test_the_commands_use_the_instances_that_exist_and_launch_none(ec2_project):
    project = ec2_project
    api = project.agent("http=8000", ready={"tcp": 8000})
    tool = api | {"profiles": ["tools"]}
    large = tool | {"x-readyup": {"instance_type": "c6i.large"}}
    project.write("agent/Dockerfile", "FROM scratch\n")
    built = {"build": "./agent", "profiles": ["tools"]}
    project.compose(api=api, tool=tool, large=large, built=built)
    for words in (["run", "api", "true"], ["build", "built"], ["pull"]):
        assert "launches none" in project.run(*words, code=2).stderr
    project.assert_nothing_left()
    project.deploy()

    check_streams(project, "tool", "--target", "remote")

    assert "has no host yet" in project.run("run", "large", "true", code=2).stderr
    assert project.run("stats", "--no-stream", "--json").json()["containers"][0]["usage"]["pids"]
    assert len(project.cloud.launches) == 1
