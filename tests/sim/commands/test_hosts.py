"""Tests what commands refuse and report when a project has several hosts."""

import pytest

from support.simulator.command_line import login
from support.versions import server


@pytest.fixture
def project(ssh_project):
    return ssh_project


@pytest.fixture
def first(project):
    return project.world.machines[0]


@pytest.fixture
def second(project):
    return project.world.machines[1]


def test_a_port_clash_that_no_placement_avoids_is_refused(project, first):
    one = server(project, 1, expose=["8000"], **{"x-readyup": {"hosts": [first.name]}})
    project.compose(one=one, two=one, client=project.agent(replicas=2))

    refusal = project.deploy(code=2).stderr

    assert all(word in refusal for word in ("one", "two", "8000"))
    project.assert_nothing_left()

    project.compose(api=project.agent(**{"x-readyup": {"hosts": ["nowhere"]}}))
    assert "nowhere" in project.deploy(code=2).stderr


def test_down_names_a_forgotten_host_that_it_cannot_clear(project, first, second):
    project.compose(api=server(project, 1, replicas=2))
    project.deploy()
    second.is_on = False
    project.run("forget", second.name)

    stderr = project.down().stderr

    assert f"kept everything on {second.name}" in stderr
    assert "nothing is left" not in stderr
    assert project.containers(host=first) == []
    assert len(project.containers(host=second)) == 1


def test_down_clears_the_hosts_that_answer_and_names_the_rest(project, first, second):
    project.compose(api=server(project, 1, replicas=2))
    project.deploy()
    second.is_on = False

    assert second.name in project.down(code=4).stderr
    assert project.containers(host=first) == []

    second.is_on = True
    project.down()
    project.assert_nothing_left()


def test_the_ledger_protects_a_project_until_a_deploy_says_otherwise(project, first, tmp_path):
    project.target["hosts"] = [login(first)]
    project.target["protected"] = True
    project.compose(api=server(project, 1))
    project.deploy()
    stranger = {"cwd": tmp_path, "env": {"READYUP_STATE_DIR": str(tmp_path / "other")}}
    by_address = "-p", project.name, "--host", project.target["hosts"][0]

    assert "is protected" in project.down(*by_address, code=2, **stranger).stderr
    project.target["protected"] = False
    project.compose(api=server(project, 1))
    assert "is protected" in project.down(code=2).stderr

    project.deploy()
    project.down(*by_address, **stranger)
    project.assert_nothing_left()
