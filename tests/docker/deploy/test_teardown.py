"""Tests what `down`, a failed deploy and an interrupted deploy remove, and what they keep."""

import signal
import tempfile

import pytest

from support import NEVER
from support.relay import Relay


def volume_names(container):
    return {mount["Name"] for mount in container.attrs["Mounts"] if mount["Type"] == "volume"}


def existing_volumes(engine, names):
    return names & {volume.name for volume in engine.volumes.list()}


def test_down_deletes_anonymous_and_named_volumes_only_when_asked(project, engine):
    image = project.image("VOLUME /declared")
    project.compose(
        {"volumes": {"data": None}},
        db=project.agent("tcp=80", image=image, expose=["80"], volumes=["data:/data", "/cache"]),
    )
    project.deploy()
    names = volume_names(project.container("db"))
    assert len(names) == 3

    kept = project.down().stderr.partition("kept the volumes")[2]
    assert existing_volumes(engine, names) == names
    assert all(name in kept for name in names)

    assert f"3 volumes ({', '.join(sorted(names))})" in project.down("--volumes").stderr
    assert existing_volumes(engine, names) == set()
    project.assert_nothing_left()
    project.down()


@pytest.mark.parametrize("mode", ["ro", "rw"])
def test_a_failed_deploy_removes_the_volumes_that_it_created_and_no_others(project, engine, mode):
    older = engine.volumes.create(f"{project.name}_older", labels={"readyup.project": project.name})
    project.compose(
        {"volumes": {"older": None, "newer": None}},
        db=project.agent(
            "print=up",
            "gate=crash",
            "exit=1",
            image=project.image("VOLUME /declared"),
            expose=["80"],
            volumes=[f"older:/older:{mode}", "newer:/newer"],
        ),
    )
    deploy = project.start("deploy", "-v")
    deploy.wait_for_line(r"\| up$")
    names = volume_names(project.container("db"))

    project.open_gate("crash")

    deploy.wait().expect(1)
    assert len(names) == 3
    # A replica that can write to the older volume may have moved its data to the new ones.
    assert existing_volumes(engine, names) == ({older.name} if mode == "ro" else names)


def test_down_gives_a_program_its_grace_period(project):
    marker = project.write("out/state", "running")
    slow_to_stop = (
        "trap 'sleep 2; echo -n saved > /out/state; exit' TERM; echo up; sleep 3600 & wait"
    )
    project.compose(db=project.shell(slow_to_stop, volumes=["./out:/out"], ready={"log": "up"}))
    project.deploy()

    project.down()

    assert marker.read_text() == "saved"


def test_a_container_that_vanishes_between_listing_and_inspection_is_no_error(project, engine):
    to_remove = []

    def remove_before_inspection(request):
        if to_remove and f"/containers/{to_remove[0].id}/json".encode() in request:
            to_remove.pop().remove(force=True)

    project.compose(api=project.agent("tcp=80", expose=["80"], replicas=2))
    upstream = engine.api._custom_adapter.socket_path
    with (
        tempfile.TemporaryDirectory() as folder,
        Relay(upstream, remove_before_inspection, path=f"{folder}/docker.sock"),
    ):
        project.env["DOCKER_HOST"] = f"unix://{folder}/docker.sock"
        project.deploy()

        to_remove.append(project.containers()[0])
        assert project.status(code=1)["services"][0]["ready"] == 1
        assert not to_remove

        to_remove.append(project.container("api"))
        project.down()

    project.assert_nothing_left()


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [(signal.SIGINT, signal.SIGINT, 130), (signal.SIGTERM, None, 143)],
    ids=["SIGINT twice", "SIGTERM"],
)
def test_an_interrupt_leaves_nothing_and_does_not_affect_a_parallel_deploy(
    project, new_project, first, second, code
):
    neighbour = new_project()
    neighbour.compose(api=neighbour.agent("gate=go", "tcp=80", expose=["80"]))
    parallel = neighbour.start("deploy")
    ignores_sigterm = "trap 'echo refusing' TERM; echo up; while :; do sleep 3600 & wait; done"
    project.compose(
        {"volumes": {"data": None}},
        api=project.shell(ignores_sigterm, expose=["80"], volumes=["data:/data"]),
    )
    deploy = project.start("deploy", "-v", "--timeout", NEVER)
    deploy.wait_for_line(r"\| up$")

    deploy.signal(first)
    if second:
        deploy.wait_for_line("refusing$")
        deploy.signal(second)

    assert "nothing is left" in deploy.wait().expect(code).stderr
    project.assert_nothing_left()
    neighbour.open_gate("go")
    parallel.wait().expect(0)


def test_a_resource_that_cannot_be_removed_gives_exit_4_and_the_next_down_removes_it(
    project, engine, python_image
):
    project.compose(api=project.agent("print=up", "gate=crash", "exit=1", expose=["80"]))
    deploy = project.start("deploy", "-v", "--json")
    deploy.wait_for_event("log", service="api")
    network = f"{project.name}_default"
    other_container = engine.containers.run(
        python_image, ["sleep", "300"], network=network, detach=True
    )
    try:
        project.open_gate("crash")
        teardown = deploy.wait().expect(4).verdict["teardown"]
        other_container.reload()
        assert other_container.status == "running"
    finally:
        other_container.remove(force=True)

    assert teardown["complete"] is False
    assert network in str(teardown["left"])
    project.down()
    project.assert_nothing_left()
