"""Tests services that other hosts reach by the ports of their image's EXPOSE."""

from unittest import mock

import pytest

from readyup.providers.ssh.placement import HostPlacement
from readyup.supervisor.model.spec import Image
from support.simulator.world import service

DONE = {"condition": "service_completed_successfully"}


@pytest.fixture
def world(two_hosts):
    for machine in two_hosts.machines:
        image = machine.engine.add_image("postgres")
        machine.engine.images.by_id[image]["Config"]["ExposedPorts"] = {"5432/tcp": {}}
    return two_hosts


def on(host, it):
    return it | {"x-readyup": it["x-readyup"] | {"hosts": [host]}}


def database(**keys):
    return on("host1", service("tcp=80", image="postgres", volumes=["/data"], **keys))


def shop(replicas=2, **keys):
    """An API that depends on a database through a job."""
    return {
        "db": database(**keys),
        "migrate": on("host1", service("exit=0", job=True, depends_on=["db"])),
        "api": service("tcp=80", depends_on={"migrate": DONE}, scale=replicas),
    }


def succeed(operator, *words):
    command = operator.run(*words)
    assert command.code == 0, command.output
    return command


def deploy_as_an_earlier_release(operator):
    """Deploy without recording or publishing any image's ports."""

    def image_without_ports(*args, ports):
        return Image(*args)

    with (
        mock.patch("readyup.providers.docker.api.inspection.Image", image_without_ports),
        mock.patch.object(HostPlacement, "add_ingress", lambda self, spec, *rest: spec),
    ):
        succeed(operator, "deploy")


def ids(world, *services):
    return {it.id for name in services or [None] for it in world.containers(name, running=True)}


def published(world, name="db"):
    return [port for it in world.containers(name, running=True) for port in it.host_ports]


def remote_names(world, name):
    containers = (it for it in world.machines[1].engine.containers.values() if it.service == name)
    hosts = (line for it in containers for line in it.host_config.get("ExtraHosts") or ())
    return sorted(line.partition(":")[0] for line in hosts)


def test_the_first_deploy_connects_an_indirect_dependent_and_no_command_undoes_that(world, ann):
    ann.write(**shop(), other=service("tcp=80", scale=2))

    assert "does not resolve" not in succeed(ann, "deploy").output

    assert published(world) == [(world.machines[0].address, "5432", "tcp")]
    assert (remote_names(world, "api"), remote_names(world, "other")) == (["db", "shop-db-1"], [])
    before = ids(world)
    for words in (["deploy"], ["deploy", "other"], ["scale", "api=2"]):
        succeed(ann, *words)
        assert ids(world) == before, words
    world.lose_ledger()
    succeed(ann, "deploy")
    assert ids(world) == before


def test_a_caller_that_spreads_to_another_host_does_not_restart_the_database(world, ann):
    ann.write(db=database(), api=on("host1", service("tcp=80", depends_on=["db"])))
    succeed(ann, "deploy")
    assert published(world) == []

    ann.write(db=database(environment={"V": "2"}), api=service("tcp=80", depends_on=["db"]))
    succeed(ann, "deploy")
    before = ids(world, "db")
    for words in (["deploy"], ["scale", "api=2"]):
        succeed(ann, *words)

    assert (ids(world, "db"), remote_names(world, "api")) == (before, ["db", "shop-db-1"])
    succeed(ann, "rollback")
    assert ids(world, "db") == before


def test_an_upgrade_leaves_a_database_alone_while_its_callers_run_beside_it(world, ann):
    # The API starts beside the database, and stays there once it may run anywhere.
    ann.write(db=database(), api=on("host1", service("tcp=80", depends_on=["db"])))
    deploy_as_an_earlier_release(ann)
    ann.write(db=database(), api=service("tcp=80", depends_on=["db"]))
    deploy_as_an_earlier_release(ann)
    before = ids(world)

    succeed(ann, "deploy")
    assert (ids(world), published(world)) == (before, [])


def test_a_revision_that_records_no_ports_is_connected_too(world, ann):
    ann.write(**shop(), other=service("tcp=80", scale=2))
    deploy_as_an_earlier_release(ann)
    bystanders = ids(world, "other")

    succeed(ann, "scale", "api=2")

    assert remote_names(world, "api") == ["db", "shop-db-1"]
    assert ids(world, "other") == bystanders
    before = ids(world)
    for verb in ("rollback", "deploy"):
        succeed(ann, verb)
        assert ids(world) == before, verb


def test_a_clash_is_a_warning_and_the_service_that_has_the_port_keeps_it(world, ann):
    ann.write(**shop())
    succeed(ann, "deploy")
    before = ids(world)
    ann.write(
        **shop(),
        archive=database(),
        reports=service("tcp=80", environment={"DB": "archive"}, scale=2),
    )

    output = succeed(ann, "deploy").output

    assert "reports runs on a host without archive" in output
    assert "db uses port 5432/tcp on host1" in output
    assert before < ids(world)
    assert published(world, "archive") == remote_names(world, "reports") == []


def test_a_renamed_service_takes_over_its_port(world, ann):
    for name in ("db", "store"):
        ann.write(**{name: database()}, api=service("tcp=80", depends_on=[name], scale=2))
        succeed(ann, "deploy")

    assert remote_names(world, "api") == ["shop-store-1", "store"]
