"""Tests what happens to volumes and network aliases in an update and in `down`."""

import pytest

from support.versions import server


def test_an_images_own_volume_and_another_services_volume_survive_an_update(project):
    image = project.image("VOLUME /data", "VOLUME /lent")

    def deploy(version):
        project.compose(
            lender=server(project, 1, volumes=["/lent"]),
            api=server(project, version, image=image, volumes_from=["lender"]),
        )
        project.deploy()

    deploy(1)
    project.run("exec", "api", "--", "sh", "-c", "echo own >/data/it; echo lent >/lent/it")
    deploy(2)

    assert project.run("exec", "api", "--", "cat", "/data/it").stdout == "own\n"
    assert project.run("exec", "lender", "--", "cat", "/lent/it").stdout == "lent\n"


def test_a_service_whose_hostname_is_its_name_keeps_its_aliases(project):
    for version in (1, 2):
        names = {"default": {"aliases": ["other"]}}
        project.compose(web=server(project, version, hostname="web", networks=names))
        project.deploy()

    (endpoint,) = project.container("web").attrs["NetworkSettings"]["Networks"].values()
    assert {"web", "other"} <= set(endpoint["Aliases"])


@pytest.mark.parametrize("deployed", [True, False])
def test_a_volume_that_has_since_been_declared_external_is_not_deleted(project, deployed):
    name, api = f"{project.name}_data", server(project, 1, volumes=["data:/data"])
    project.compose({"volumes": {"data": {}}}, api=api)
    project.deploy()
    project.compose({"volumes": {"data": {"external": True, "name": name}}}, api=api)
    if deployed:
        project.deploy()

    stderr = project.down("--volumes", *(["-p", project.name] if deployed else [])).stderr

    assert f"kept the volume {name}, which the file declares as external" in stderr
    assert [volume.name for volume in project.volumes()] == [name]


def test_down_says_that_it_keeps_a_volume_which_compose_created(project, engine):
    name = f"{project.name}_data"
    engine.volumes.create(name, labels={"com.docker.compose.project": project.name})
    project.compose({"volumes": {"data": {}}}, api=server(project, 1, volumes=["data:/data"]))
    project.deploy()

    plain, stderr = project.down().stderr, project.down("--volumes").stderr

    assert plain.partition(";")[2] == stderr.partition(";")[2]
    assert f"kept the volume {name}, which readyup did not create" in stderr
    assert engine.volumes.get(name).name == name
