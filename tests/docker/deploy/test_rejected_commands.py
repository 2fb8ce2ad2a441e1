"""Tests exit code 3: nothing is changed, and the message says what to do."""

import pytest

from support import wait_for


@pytest.mark.parametrize("command", ["deploy", "status", "logs", "down"])
def test_an_unreachable_engine_exits_3_and_says_what_to_try(project, command):
    project.compose(api=project.agent())
    missing = project.dir / "no.sock"

    result = project.run(command, env={"DOCKER_HOST": f"unix://{missing}"}, code=3)

    assert str(missing) in result.stderr
    assert "DOCKER_HOST" in result.stderr


def test_a_concurrent_deploy_exits_3_and_names_the_first(project):
    project.compose(api=project.agent("gate=go", "tcp=80", expose=["80"]))
    first = project.start("deploy")
    wait_for(project.containers, 60)

    second = project.deploy(code=3)

    assert str(first.process.pid) in second.stderr
    project.open_gate("go")
    first.wait().expect(0)
