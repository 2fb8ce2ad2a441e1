"""Tests which changes make a deploy replace a replica, and which leave it running."""

import json

import pytest

from support import free_port
from support.standins import PYTHON_IMAGE
from support.versions import broken, ids, outcomes, policy_of, runs, server


@pytest.fixture
def built_images(engine):
    """A list of image ids to remove. The project's clean-up misses those that a rebuild untags."""
    images = []
    yield images
    for image in reversed(images):
        if any(it["Id"] == image for it in engine.api.images()):
            engine.api.remove_image(image, force=True)


def test_only_a_new_image_or_configuration_replaces_a_replica(built_images, project):
    def build(number):
        project.write("app/Dockerfile", f"FROM {PYTHON_IMAGE}\nLABEL of={project.name}-{number}\n")

    api = server(project, 1, image=f"{project.name}-api", build="./app", env_file="api.env")
    project.compose(api=api, other=server(project, 1))
    project.write("api.env", "MODEL=small\n")
    build(1)
    project.deploy()
    first, other = project.container("api"), runs(project, "other")
    built_images.append(first.attrs["Image"])

    with project.watching() as events:
        assert "nothing to change" in project.deploy().stderr
    assert events == []

    project.write("api.env", "MODEL=large\n")
    project.deploy("--no-build")
    second = project.container("api")
    assert second.id != first.id
    assert "MODEL=large" in second.attrs["Config"]["Env"]

    build(2)
    project.deploy()
    built_images.append(project.container("api").attrs["Image"])
    assert built_images[1] != built_images[0]

    project.run("rollback")
    assert project.container("api").attrs["Image"] == built_images[0]
    assert runs(project, "other") == other
    assert outcomes(project) == (4, ["deployed"] * 4)

    project.engine.api.remove_image(built_images[1], force=True)
    before = runs(project)
    assert "no longer has its image" in project.run("rollback", "3", code=1).critical
    assert runs(project) == before


def test_a_fixed_port_and_name_pass_from_version_to_version(project):
    port, name = free_port(), f"{project.name}-fixed"
    fixed = {"ports": [f"127.0.0.1:{port}:8000"], "container_name": name, "restart": "always"}

    def served_version():
        container = project.container("api")
        assert (container.name, policy_of(container)) == (name, "always")
        return json.loads(project.get(port))["version"]

    for version in "12":
        project.compose(api=server(project, version, **fixed))
        project.deploy()
        assert served_version() == version
    second = ids(project)

    project.compose(api=broken(project, 3, **fixed))
    failed = project.deploy(code=1)
    assert "this version is broken" in failed.critical
    assert "revision 2 is back" in failed.stderr
    assert (served_version(), ids(project)) == ("2", second)

    project.run("rollback")
    assert served_version() == "1"
    assert outcomes(project) == (4, ["deployed", "deployed", "failed", "deployed"])
    assert "only one can use" in project.run("scale", "api=2", code=2).stderr
    assert "no good revision 3" in project.run("rollback", "3", code=2).stderr


def test_a_project_that_compose_runs_is_refused(project, compose_binary):
    project.compose(api=server(project, 1))
    project.spawn(compose_binary, "up", "--detach").wait().expect(0)

    refused = project.deploy(code=3)

    assert f"{project.name}-api-1" in refused.stderr
    project.assert_nothing_left()
    project.spawn(compose_binary, "stop").wait().expect(0)
    project.deploy()
