"""A deploy that changes domains is killed at each step, beside another project's traffic."""

import os
import random

import pytest

from support.domains import Visitor, served, shared_parts, temporary_containers, with_files
from support.killer import CommandKiller

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


@pytest.fixture
def project(project_on, host):
    project = project_on(host, local=True)
    project.engine = host.client
    project.files, _ = with_files(project, "old.test", "new.test")
    return project


def sample(steps):
    if os.environ.get("KILL_STEPS") == "all":
        return steps
    return random.Random(17).sample(steps, 6)


def test_recovery_serves_the_current_revisions_domains(project, project_on, rig, host):
    other = project_on(host, local=True)
    files, root = with_files(other, "other.test")
    other.compose(api=served(other, "other", "other.test", proxy=files))
    other.deploy()
    bystander = Visitor(rig, host, "other.test", root)
    visitors = {it: Visitor(rig, host, f"{it}.test") for it in ("old", "new")}

    def write(name):
        project.compose(api=served(project, "api", f"{name}.test", proxy=project.files))

    write("old")
    project.deploy()
    with CommandKiller(project) as killer, bystander.steadily() as answers:
        write("new")
        killer.run("deploy").expect(0)
        for step in sample(killer.steps):
            write("old")
            project.deploy()
            write("new")
            killer.run("deploy", step=step)
            # Any command that is no deploy first undoes or finishes the interrupted one.
            project.run("scale", "api=1")
            (current,) = project.status()["domains"]
            expected = {it: "api" if f"{it}.test" == current["name"] else 421 for it in visitors}
            assert {name: it.name() for name, it in visitors.items()} == expected, step
    assert set(answers) == {"other"}


def test_down_leaves_nothing_of_a_killed_first_deploy(project, host):
    project.compose(api=served(project, "api", "new.test", proxy=project.files))
    with CommandKiller(project) as killer:
        killer.run("deploy").expect(0)
        project.down()
        for step in sample(killer.steps):
            killer.run("deploy", step=step)
            project.down()
            assert shared_parts(host).keys() == {"volume"}, step
            assert temporary_containers(host) == [], step
            project.assert_nothing_left()
