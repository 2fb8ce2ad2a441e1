"""Tests the removal of old images from a real engine."""

import pytest

from support.standins import PYTHON_IMAGE

KEEP_TWO = {"x-readyup": {"keep_revisions": 2}}


def idle(project, **keys):
    return project.shell("echo up; exec sleep 3600", ready={"log": "up"}, **keys)


def build_and_deploy(project, version, dockerfile=f"FROM {PYTHON_IMAGE}\nCOPY version /\n"):
    project.write("api/Dockerfile", dockerfile)
    project.write("api/version", f"{project.name} {version}")
    project.compose(KEEP_TWO, api=idle(project, image=None, build="api"))
    project.deploy()
    return project.container("api").attrs["Image"]


def image_ids(engine):
    return set(engine.api.images(all=True, quiet=True))


def tags_of(project):
    tags = (tag for it in project.engine.api.images() for tag in it["RepoTags"] or ())
    return [it for it in tags if it.startswith("readyup-") and project.name in it]


def test_an_old_build_is_removed_once_no_project_keeps_it(project, new_project, engine):
    other, first = new_project(), build_and_deploy(project, 1)
    other.compose(KEEP_TWO, api=idle(other, image=f"{project.name}-api"))
    other.deploy()
    other.compose(KEEP_TWO, api=idle(other))
    other.deploy()
    second, third, fourth = (build_and_deploy(project, it) for it in (2, 3, 4))
    assert image_ids(engine) & {first, second, third, fourth} == {first, third, fourth}
    assert "Nothing to remove" in project.run("prune").stdout

    other.down()

    planned = project.run("prune", "--dry-run", "--json").json()
    assert planned["removed"] == [{"kind": "image", "host": "local", "id": first, "names": []}]
    assert "Removed 1 image." in project.run("prune").stdout
    assert first not in image_ids(engine)

    project.down("--volumes")
    assert image_ids(engine) & {third, fourth} == {fourth}
    assert tags_of(project) == tags_of(other) == []


def test_the_users_image_stays_although_it_has_lost_its_name(project, engine):
    name = project.image("LABEL version=1")
    first = engine.images.get(name).id
    project.compose(api=idle(project, image=name))
    project.deploy()
    engine.api.tag(project.image("LABEL version=2"), *name.split(":"))

    project.down()

    assert engine.images.get(first).tags == tags_of(project) == []
    engine.images.remove(first)


@pytest.mark.long
def test_the_stages_of_a_classic_build_go_with_its_result(project, private_engine):
    private_engine.load(PYTHON_IMAGE)
    project.use(private_engine)
    project.env["DOCKER_BUILDKIT"] = "0"
    dockerfile = f"""
        FROM {PYTHON_IMAGE} AS tools
        COPY Dockerfile /
        FROM {PYTHON_IMAGE} AS compiled
        COPY version /
        FROM {PYTHON_IMAGE}
        COPY --from=tools /Dockerfile /
        COPY --from=compiled /version /
    """
    seen = []
    for version in range(4):
        last = build_and_deploy(project, version, dockerfile)
        seen.append(image_ids(project.engine))

    assert len(seen[0]) < len(seen[1]) == len(seen[2]) == len(seen[3])
    assert build_and_deploy(project, 3, dockerfile) == last
