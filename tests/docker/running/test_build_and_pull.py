"""Tests `readyup build` and `readyup pull`, and how `run` and `deploy` use their images."""

import os

import pytest

from support import wait_for
from support.images import Image, busybox
from support.project import READYUP
from support.standins import PYTHON_IMAGE

SHOW = ["/busybox", "sh", "-c", "/busybox cat /version; /busybox sleep 3600"]


@pytest.fixture
def publish(project, engine, registry):
    def publish(version, name="api"):
        files = {"busybox": busybox(engine), "version": f"{version} of {project.name}\n".encode()}
        return registry.publish(
            f"{project.name}-{name}", Image(files, engine.version()["Arch"], SHOW)
        )

    return publish


def built_service(project, **keys):
    steps = f"FROM {PYTHON_IMAGE}\nARG WORD=plain\nRUN echo $WORD {project.name} >/built\n"
    project.write("api/Dockerfile", steps)
    service = project.shell("cat /built; sleep 3600", ready={"log": project.name}, **keys)
    del service["image"]
    return service | {"build": "./api"}


def contents(project, image, *command):
    return project.engine.containers.run(image, command, remove=True, network_mode="none").decode()


def has_no_state(project):
    return not any(files for _, _, files in os.walk(project.state_dir))


def test_build_gives_the_image_that_compose_does_and_a_deploy_uses_it(project, compose_binary):
    project.env["DOCKER_BUILDKIT"] = "0"
    project.compose(
        api=built_service(project), db=project.shell("echo up; sleep 3600", ready={"log": "up"})
    )
    image = f"{project.name}-api"

    for program, word in ((compose_binary, "theirs"), (READYUP, "ours")):
        project.spawn(program, "build", "--build-arg", f"WORD={word}").wait().expect(0)
        assert contents(project, image, "cat", "/built") == f"{word} {project.name}\n"

    assert has_no_state(project)
    project.assert_nothing_left()
    # The cleanup after this deploy must spare the image, which is in no revision.
    project.deploy("db")
    project.deploy("--no-build")
    assert project.container("api").logs().decode() == f"ours {project.name}\n"


def test_a_classic_build_is_repeated_if_a_cached_step_is_deleted_during_it(project):
    project.env["DOCKER_BUILDKIT"] = "0"
    project.compose(api=built_service(project))
    dockerfile = f"""
        FROM {PYTHON_IMAGE} AS cached
        RUN echo {project.name} >/built
        FROM {PYTHON_IMAGE}
        LABEL waits={project.name}
        RUN for _ in $(seq 1000); do [ -e /go ] && break; sleep 0.1; done
        COPY --from=cached /built /built
    """
    project.write("api/Dockerfile", dockerfile)
    other = f"{project.name}-other"
    project.spawn("docker", "build", "--target=cached", "--tag", other, "api").wait().expect(0)

    build, label = project.start("build"), {"label": f"waits={project.name}"}
    [step] = wait_for(
        lambda: project.engine.containers.list(filters=label, sparse=True), what="the step"
    )
    project.engine.images.remove(other)
    step.exec_run(["touch", "/go"], detach=True)

    assert "was deleted, so it is built again" in build.wait().expect(0).output
    assert contents(project, f"{project.name}-api", "cat", "/built") == f"{project.name}\n"


def test_pull_gets_what_compose_does_and_a_deploy_uses_it(
    project, compose_binary, publish, registry
):
    image = publish("one")
    project.compose(
        api=project.service(image=image, ready={"log": "of"}),
        built=built_service(project, profiles=["x"]),
    )

    for program, version in ((compose_binary, "two"), (READYUP, "three")):
        publish(version)
        project.spawn(program, "pull").wait().expect(0)
        assert contents(project, image, "/busybox", "cat", "/version").startswith(version)

    assert has_no_state(project)
    registry.requests.clear()
    project.deploy("--pull", "never")
    assert project.container("api").logs().startswith(b"three")
    assert registry.requests == []


@pytest.mark.long
def test_a_pull_that_fails_is_an_error_or_with_the_flag_a_warning(project, publish, registry):
    absent = f"{registry.address}/{project.name}-absent"
    project.compose(
        api=project.service(image=publish("one")),
        absent=project.service(image=absent),
        built=built_service(project, profiles=["built"]) | {"image": f"{absent}:built"},
        never=project.service(image=f"{absent}:never", pull_policy="never"),
    )

    assert "absent has no image" in project.run("pull", code=1).stderr
    assert "Run `readyup build` to build the image" in project.run("pull", "built").stderr
    result = project.run("pull", "--ignore-pull-failures", "--json", "-q")

    assert [it["service"] for it in result.json()["images"]] == ["api"]
    assert [line[:16] for line in result.stderr.splitlines()] == ["warning: absent:"]


@pytest.mark.long
def test_no_cache_runs_the_steps_again_and_a_failed_step_shows_its_output(project):
    project.compose(api=built_service(project))

    def build(*flags):
        result = project.run("build", "-q", "--json", *flags)
        assert result.stderr == ""
        return result.json()["images"][0]["id"]

    first = build()
    assert build() == first != build("--no-cache")
    project.engine.images.remove(first, force=True)

    project.write("api/Dockerfile", f"FROM {PYTHON_IMAGE}\nRUN echo because $((40+2)); exit 9\n")
    for words in (["build"], ["build", "-q"], ["run", "--build", "api"]):
        assert "because 42" in project.run(*words, code=1).stderr


@pytest.mark.long
def test_run_builds_a_missing_image_and_again_only_when_asked(project):
    project.compose(api=built_service(project, profiles=["tools"]))
    assert project.run("run", "api", "cat", "/built").stdout.startswith("plain")
    dockerfile = project.dir / "api/Dockerfile"
    dockerfile.write_text(dockerfile.read_text().replace("plain", "edited"))

    assert project.run("run", "api", "cat", "/built").stdout.startswith("plain")
    assert project.run("run", "--build", "api", "cat", "/built").stdout.startswith("edited")

    project.down("--volumes")
    tags = [tag for it in project.engine.images.list() for tag in it.tags if project.name in tag]
    assert tags == [f"{project.name}-api:latest"]
