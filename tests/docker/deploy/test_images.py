"""Tests pulls, from a registry on loopback, and builds, which start from the stand-in image."""

import pytest

from support.images import Image, busybox
from support.versions import ids


@pytest.fixture
def publish(project, engine, registry):
    program = busybox(engine)

    def publish(version, **options):
        # The name makes the layer new to the engine, so that it must be downloaded.
        files = {"busybox": program, "version": f"{version} of {project.name}\n".encode()}
        command = ["/busybox", "sh", "-c", "/busybox cat /version; /busybox sleep 3600"]
        image = Image(files, engine.version()["Arch"], command)
        return registry.publish(project.name, image, **options)

    return publish


@pytest.fixture
def docker_config(project):
    """The configuration folder of the `docker` command, with no plugins installed."""
    plugins = project.dir.parent / "docker" / "cli-plugins"
    plugins.mkdir(parents=True)
    project.env["DOCKER_CONFIG"] = str(plugins.parent)
    return plugins.parent


def service_with_build(project, dockerfile, **build):
    project.write("api/Dockerfile", dockerfile)
    return {
        "build": {"context": "./api", **build},
        "command": ["sh", "-c", "cat /built; sleep 3600"],
        "init": True,
        "x-readyup": {"ready": {"log": "^built with care$"}},
    }


def test_a_missing_image_is_pulled_once_with_progress(project, registry, publish):
    image = publish("one")
    project.compose(api=project.service(image=image, ready={"log": "^one"}, replicas=2))

    result = project.deploy("--json")

    assert any(image in str(event) for event in result.events("progress"))
    registry.requests.clear()
    project.deploy()
    assert registry.requests == []


def test_a_pull_that_fails_midway_changes_nothing_even_if_an_older_image_has_the_tag(
    project, publish
):
    image = publish("one")
    project.compose(api=project.service(image=image, ready={"log": "of"}))
    project.deploy()
    publish("two", damaged=True)
    project.compose(api=project.service(image=image, ready={"log": "of"}, environment={"V": "2"}))

    with project.watching() as events:
        result = project.deploy("--pull", "always", code=1)

    assert project.name in result.critical
    assert "pull" in result.critical
    assert events == []
    assert project.status()["ready"] is True


def test_an_image_that_the_registry_lacks_is_named_and_nothing_starts(project, registry, publish):
    publish("one")
    project.compose(api={"image": f"{registry.address}/mispelt"}, db=project.agent())

    with project.watching() as events:
        failure = project.deploy_failure()

    assert (failure["service"], failure["reason"]) == ("api", "launch")
    assert "mispelt" in failure["cause"]
    assert failure["hint"]
    assert events == []


def test_a_build_works_without_buildx(project, python_image, docker_config):
    dockerfile = f"FROM {python_image}\nARG HOW\nRUN echo built with $HOW > /built # {project.name}"
    project.compose(api=service_with_build(project, dockerfile, args={"HOW": "care"}))

    project.deploy()

    assert f"{project.name}-api:latest" in project.container("api").image.tags


def test_a_build_uses_buildkit_where_there_is_buildx(
    project, python_image, docker_config, buildx_binary
):
    (docker_config / "cli-plugins/docker-buildx").symlink_to(buildx_binary)
    project.write("api/text", "built with care\n")
    dockerfile = f"FROM {python_image}\nRUN --mount=target=/in cp /in/text /built # {project.name}"
    project.compose(api=service_with_build(project, dockerfile))

    project.deploy()


def test_a_failed_build_shows_the_builders_output_and_starts_nothing(project, python_image):
    dockerfile = f"FROM {python_image}\nRUN printf 'no %s found\\n' compiler; exit 1"
    project.compose(api=service_with_build(project, dockerfile), db=project.agent())

    with project.watching() as events:
        result = project.deploy(code=1)

    assert "no compiler found" in result.stderr
    assert "build" in result.critical
    assert events == []
    project.assert_nothing_left()


@pytest.mark.parametrize("buildkit", ["0", "1"], ids=["classic", "buildkit"])
def test_builds_that_share_steps_give_the_same_images_on_every_deploy(
    project, engine, python_image, docker_config, buildx_binary, buildkit
):
    def built(result):
        return sorted(it["subject"] for it in result.events("progress") if it["text"] == "building")

    def tags():
        return {tag: it.id for it in engine.images.list(f"{project.name}-*") for tag in it.tags}

    (docker_config / "cli-plugins/docker-buildx").symlink_to(buildx_binary)
    project.env["DOCKER_BUILDKIT"] = buildkit
    dockerfile = f"""
        FROM {python_image} AS base
        RUN echo built with care > /built # {project.name}
        FROM base
        ENV STAGE=last
        """
    api, worker, base, extra = (f"{project.name}-{it}" for it in ("api", "worker", "base", "extra"))
    project.compose(
        api=service_with_build(project, dockerfile),
        worker=service_with_build(project, dockerfile, tags=[f"{extra}:1"]),
        base=service_with_build(project, dockerfile, target="base"),
    )

    assert built(project.deploy("--json")) == [api, base]

    images, containers = tags(), ids(project)
    assert images[f"{api}:latest"] == images[f"{worker}:latest"] == images[f"{extra}:1"]
    assert images[f"{api}:latest"] != images[f"{base}:latest"]
    project.deploy()
    assert (tags(), ids(project)) == (images, containers)
