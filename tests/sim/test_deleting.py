"""Tests of which commands may delete a volume. The `World` fails any test that loses data."""

import pytest

from support.simulator.faults import Fault
from support.simulator.world import IMAGE_WITH_VOLUME, service

DONE = {"condition": "service_completed_successfully"}


def db(*steps, volumes=("data:/data",), **keys):
    return service(*steps, "tcp=80", volumes=list(volumes), **keys)


def kill_when(command, condition):
    assert command.world.pass_time(30, condition)
    command.kill()
    command.world.pass_time(2)


def migration(*steps):
    move = service("move=/old:/new", "exit=0", job=True, volumes=["data:/old", "new:/new"])
    return {"move": move, "db": db(*steps, volumes=["new:/data"], depends_on={"move": DONE})}


def test_a_failed_first_deploy_deletes_only_the_volumes_that_it_created(world, ann):
    [machine] = world.machines
    ann.write(old=db(volumes=["older:/data"]))
    ann.run("deploy")
    world.use()
    ann.run("down")
    ann.write(db=db("raise=no", volumes=["data:/data", "/scratch", "./folder:/folder"]))

    teardown = ann.run("deploy").result.teardown

    assert list(machine.engine.volumes) == ["shop_older"]
    assert machine.folders["deploy"].copies == {}
    assert any(name.startswith("shop_data") for name in teardown.removed_volumes)


def test_a_failed_deploy_keeps_a_volume_that_someone_else_created_meanwhile(world, ann):
    engine = world.machines[0].engine
    ann.write(db=db("raise=no"))
    deploy = ann.start("deploy")
    assert world.pass_time(5, lambda: engine.networks)
    hooks, engine.before_change = engine.before_change, []
    engine.request(
        "POST", "/volumes/create", {"Name": "shop_data", "Labels": {"readyup.project": "shop"}}
    )
    engine.before_change = hooks

    assert deploy.wait().code == 1
    assert list(engine.volumes) == ["shop_data"]


@pytest.mark.parametrize("between", [None, "down", "lost ledger"])
def test_a_failed_deploy_keeps_and_names_the_volume_that_data_was_moved_to(world, ann, between):
    ann.write(db=db())
    ann.run("deploy")
    world.use()
    if between == "down":
        ann.run("down")
    elif between:
        world.lose_ledger()
    ann.write(**migration("raise=no"))

    failed = ann.run("deploy")

    assert failed.code == 1
    assert world.volumes()["shop_new"].files
    assert [it.split()[0] for it in failed.result.teardown.kept_volumes] == ["shop_new"]
    assert "kept the volume shop_new" in failed.output


@pytest.mark.parametrize("words", [["restart", "db"], ["scale", "db=1"], ["rollback"]])
def test_a_command_that_is_refused_does_not_undo_a_killed_first_deploy(world, ann, words):
    ann.write(db=db(), slow=service("sleep=1", "tcp=80"))
    kill_when(ann.start("deploy"), lambda: len(world.containers(running=True)) == 2)
    world.use()

    assert ann.run(*words).code == 2
    assert len(world.containers(running=True)) == 2


@pytest.mark.parametrize("then", ["daemon", "a deploy that fails", "a deploy with no image"])
def test_the_recovery_of_a_killed_first_deploy_keeps_its_volume(world, ann, then):
    ann.write(db=db(), slow=service("sleep=1", "tcp=80"))
    kill_when(ann.start("deploy"), lambda: len(world.containers(running=True)) == 2)
    world.use()

    if then == "daemon":
        command = ann.start("daemon")
        world.pass_time(5)
    else:
        ann.write(db=db("raise=no", image="absent" if "image" in then else "agent"))
        command = ann.run("deploy")

    assert world.containers() == []
    assert "kept the volume shop_data" in command.output


def test_a_bad_request_is_refused_before_a_killed_update_is_undone(world, ann):
    ann.write(db=db())
    ann.run("deploy")
    ann.write(db=db("sleep=1"))
    kill_when(ann.start("deploy"), lambda: len(world.containers()) == 2)

    assert ann.run("restart", "absent").code == 2
    assert len(world.containers()) == 2
    assert "Undoing" in ann.run("restart", "db").output


def test_an_error_after_a_recovery_does_not_say_that_nothing_was_touched(world, ann):
    def restart(faults):
        ann.write(db=db(f"print={len(world.commands)}", "sleep=1"))
        kill_when(ann.start("deploy"), lambda: len(world.containers()) == 2)
        return ann.run("restart", "db", faults=faults)

    ann.write(db=db())
    ann.run("deploy")

    failed = restart([Fault("refused", "write", 2)])

    assert (failed.code, failed.error[:18]) == (1, "After the recovery")


def test_down_keeps_every_kind_of_volume_and_a_later_deploy_finds_the_data(world, ann):
    ann.write(
        db=db(volumes=["data:/data", "/scratch", "./folder:/folder"], image=IMAGE_WITH_VOLUME)
    )
    ann.run("deploy")
    world.use()

    kept = ann.run("down").result.kept_volumes
    ann.run("deploy")

    assert len(kept) == (3 if world.is_local else 4)
    assert [len(it.files) for it in world.containers("db")[0].writable.values()] == [1] * 4
    assert sorted(ann.run("down", "--volumes").result.removed_volumes) == kept
    assert world.machines[0].engine.volumes == {}
    assert world.ledger() is None


def test_the_command_that_finishes_a_killed_down_deletes_no_volume(world, ann):
    ann.write(db=db())
    ann.run("deploy")
    world.use()
    kill_when(ann.start("down", "--volumes"), lambda: not world.containers(running=True))

    deploy = ann.run("deploy")

    assert (deploy.code, "kept the volume shop_data" in deploy.output) == (0, True)
    assert world.volumes()["shop_data"].files


def test_an_anonymous_volume_that_the_engine_created_is_kept_after_its_container(world, ann):
    # With `volumes_from` a container outside the project, the engine creates the image's volumes.
    ann.write(db=service("tcp=80", image=IMAGE_WITH_VOLUME, volumes_from=["container:other"]))
    ann.run("deploy")
    world.use()

    down = ann.run("down")

    [volume] = world.machines[0].engine.volumes.values()
    assert volume.anonymous
    assert volume.name in down.output


def writes_of_an_update(world, ann):
    for version in 1, 2:
        ann.write(db=db(f"print={version}"))
        writes = ann.run("deploy").counts["write"]
    world.use()
    ann.write(db=db("print=3"))
    return writes


@pytest.mark.parametrize("kind", ["refused", "dropped", "dropped after", "hangs", "hangs after"])
@pytest.mark.parametrize("back", [0, 1], ids=["last write", "commit"])
def test_a_good_update_is_kept_when_a_write_at_or_after_its_commit_fails(world, ann, kind, back):
    writes = writes_of_an_update(world, ann)

    update = ann.run("deploy", faults=[Fault(kind, "write", writes - back)])

    assert update.suffered
    assert update.code in (0, 4)
    assert [it.config["Cmd"][2] for it in world.containers(running=True)] == ["print=3"]


def test_a_commit_that_cannot_be_confirmed_leaves_the_new_revision_running(one_host):
    ann = one_host.operator()
    writes = writes_of_an_update(one_host, ann)

    update = ann.run("deploy", faults=[Fault("dropped after", "write", writes - 1, 40)])

    assert (update.code, "is ready and is left running" in update.error) == (4, True)
    [new] = one_host.containers(running=True)
    one_host.pass_time(60)
    assert ann.run("deploy").code == 0
    assert one_host.containers() == [new]


def test_a_commit_that_is_certainly_not_written_is_undone(world, ann):
    writes = writes_of_an_update(world, ann)
    before = world.containers()

    update = ann.run("deploy", faults=[Fault("disk full", "write", writes - 1, 40)])

    assert update.code == 1
    assert world.containers(running=True) == before


def test_a_failed_move_leaves_alone_the_forgotten_host_that_has_come_back(two_hosts):
    world, ann = two_hosts, two_hosts.operator()
    ann.write(db=db(restart="always"))
    ann.run("deploy")
    world.use()
    [old] = world.containers()
    original, other = sorted(world.machines, key=lambda it: not it.engine.containers)
    original.power_off()
    world.promises.note_outside_change()

    move = ann.start("forget", original.name)
    assert world.pass_time(5, lambda: any(it.running for it in other.engine.containers.values()))
    [new] = other.engine.containers.values()
    original.power_on()
    other.engine.end(new, 1)

    assert move.wait().code == 1
    assert world.containers() == [old]
    assert original.engine.volumes["shop_data"].files


def test_a_host_that_is_no_longer_listed_keeps_its_anonymous_volume(two_hosts):
    world, ann = two_hosts, two_hosts.operator()
    ann.write(api=db(volumes=["/cache"], scale=2))
    ann.run("deploy")
    world.use()
    [unlisted] = (m for m in world.machines if "-2-" in next(iter(m.engine.volumes)))
    ann.hosts.remove(unlisted.name)
    ann.write(api=db(volumes=["/cache"]))

    outputs = [ann.run("deploy").output for _ in range(2)]

    assert len(unlisted.engine.volumes) == 1
    assert all(
        "stays a host of the project because it has data in shop_api-2-" in it for it in outputs
    )


def test_a_volume_backed_by_a_host_folder_counts_as_existing_data(world, ann):
    ann.write(**migration("raise=no"))
    ann.file["volumes"]["data"] = {"driver_opts": {"type": "none", "o": "bind", "device": "/srv"}}

    teardown = ann.run("deploy").result.teardown

    assert (len(teardown.kept_volumes), teardown.removed_volumes) == (2, [])


def test_a_volume_that_was_declared_external_survives_every_down(world, ann):
    ann.write(db=db())
    ann.run("deploy")
    ann.file = ann.file | {"volumes": {"data": {"external": True, "name": "shop_data"}}}
    ann.run("deploy")
    ann.write(db=db(volumes=[]))

    for words in [], ["--volumes"], ["--volumes"]:
        assert "which the file declares as external" in ann.run("down", *words).output

    assert "shop_data" in world.volumes()


@pytest.mark.parametrize("mount", ["new:/new", "/new", "./new:/new"])
@pytest.mark.parametrize("still_used", [True, False])
def test_a_deploy_names_an_unused_volume_that_a_killed_deploy_created(one_host, mount, still_used):
    world, ann = one_host, one_host.operator()
    ann.write(db=db())
    ann.run("deploy")
    ann.write(db=db(), slow=db("sleep=1", volumes=[mount]))
    kill_when(ann.start("deploy"), lambda: len(world.containers(running=True)) == 2)
    world.use()
    if not still_used:
        ann.write(db=db())

    deploy = ann.run("deploy")

    assert deploy.code == 0
    assert deploy.output.count("Kept the volume") == (0 if still_used else 1)
    assert "shop_data" not in deploy.output


@pytest.mark.parametrize("is_back", [True, False])
def test_down_says_that_it_did_not_reach_a_forgotten_host(two_hosts, is_back):
    world, ann = two_hosts, two_hosts.operator()
    ann.write(db=db())
    ann.run("deploy")
    [original] = [it for it in world.machines if it.engine.containers]
    original.power_off()
    assert ann.run("forget", original.name).code == 0
    if is_back:
        original.power_on()

    down = ann.run("down", "--volumes")

    assert down.code == 0
    assert bool(original.engine.volumes) != is_back
    assert ("nothing is left" in down.output) == is_back
    assert (f"kept everything on {original.name}" in down.output) != is_back


def test_a_down_that_may_have_been_recorded_does_not_say_that_nothing_was_touched(one_host):
    ann = one_host.operator()
    ann.write(db=db())
    ann.run("deploy")

    down = ann.run("down", faults=[Fault("dropped after", "write", 1, 40)])

    assert (down.code, "may have recorded the teardown" in down.error) == (4, True)
