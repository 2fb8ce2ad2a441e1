"""Tests of `deploy --adopt`, and of commands and the daemon beside Compose's containers.

The `World` fails a test in which readyup starts a second `EXCLUSIVE` container on a volume.
"""

import pytest

from support.simulator.compose import Compose
from support.simulator.faults import Fault
from support.simulator.world import IMAGE_WITH_VOLUME, World, service


def write(operator, *api_steps, version=1, volumes=("data:/data", "/scratch"), **others):
    db = service(
        "tcp=80",
        image=IMAGE_WITH_VOLUME,
        volumes=list(volumes),
        restart="always",
        container_name="the-db",
        environment={"EXCLUSIVE": "1", "VERSION": str(version)},
    )
    api = service(*api_steps, "tcp=80", depends_on=["db"], ports=["8080:80"])
    operator.write(db=db, api=api, **others)


def run_under_compose(operator, machine=0):
    """Return Compose, with the project running, and the storage of its database."""
    write(operator)
    compose = Compose(operator, machine)
    compose.up()
    data = compose.containers("db")[0].writable
    for storage in data.values():
        operator.world.promises.store_in(storage)
    return compose, data


def storage_of(world, name="db"):
    (container,) = world.containers(name, running=True)
    return container.writable


def running_databases(world):
    containers = (it for machine in world.machines for it in machine.engine.containers.values())
    return [it for it in containers if it.running and it.variable("EXCLUSIVE")]


@pytest.mark.parametrize("state", ["start", "stop"])
def test_an_adoption_keeps_named_and_anonymous_volumes(world, ann, state):
    compose, data = run_under_compose(ann)
    compose.each(state)
    before = compose.ps()

    refused, plan = ann.run("deploy"), ann.run("plan", "--adopt")
    assert (refused.code, compose.ps()) == (3, before)
    assert "deploy --adopt" in refused.error
    assert [(it.service, it.action) for it in plan.result] == [
        ("db", "replace"),
        ("api", "replace"),
    ]
    assert "slot 1 keeps the anonymous volume at /var/lib/db" in plan.result[0].reasons

    assert ann.run("deploy", "--adopt").code == 0
    assert (storage_of(world), compose.containers()) == (data, [])
    assert [(it.name, it.policy) for it in world.containers("db")] == [("the-db", "always")]
    order = [line.split()[2:4] for line in world.trace if " stop " in line]
    stopped = [name.partition("_")[2] for _, name in order]
    assert stopped == (["shop-api-1", "the-db"] if state == "start" else [])
    ledger = world.ledger()
    for flags in [], ["--adopt"]:
        assert (ann.run("deploy", *flags).code, world.ledger()) == (0, ledger)


@pytest.mark.parametrize("step", ["update", "rollback", "down", "lost ledger", "heal", "removed"])
def test_adopted_anonymous_volumes_stay_with_their_slot(world, ann, step):
    compose, data = run_under_compose(ann)
    assert ann.run("deploy", "--adopt").code == 0
    adopted = world.containers("db")

    if step == "heal":
        daemon = ann.start("daemon")
        compose.engine.stop_from_outside(adopted[0])
        world.pass_time(20)
        daemon.stop()
    else:
        if step == "removed":
            ann.write(other=service("tcp=80"))
            assert ann.run("deploy").code == 0
        if step in ("down", "removed"):
            assert ann.run("down").code == 0
        if step == "lost ledger":
            world.lose_ledger()
        write(ann, version=2)
        assert "empty volume" not in ann.run("deploy", "--replace").output
        if step == "rollback":
            assert ann.run("rollback").code == 0

    assert world.containers("db", running=True) != adopted
    assert storage_of(world) == data


def test_down_with_volumes_keeps_and_names_those_of_compose(world, ann):
    _, data = run_under_compose(ann)
    ann.run("deploy", "--adopt")

    kept = ann.run("down", "--volumes").result.kept_volumes

    assert {it.split()[0] for it in kept} == {it.name for it in data.values()}
    assert set(data.values()) <= set(world.volumes().values())


@pytest.mark.parametrize("flags", [[], ["--keep-failed"]])
@pytest.mark.parametrize("state", ["start", "stop"])
def test_a_failed_adoption_gives_the_containers_back(world, ann, state, flags):
    compose, _ = run_under_compose(ann)
    compose.each(state)
    before, networks = compose.ps(), dict(compose.engine.networks)
    write(ann, "raise=broken")

    failed = ann.run("deploy", "--adopt", *flags)

    assert failed.code == 1
    assert "Compose's containers are restored" in failed.output
    assert (compose.ps(), compose.engine.networks, world.containers()) == (before, networks, [])


def adopt_with_fault(hosts, faults, following, *api_steps):
    """Check that Compose has everything back or nothing left, once the next command has run."""
    with World(hosts) as world:
        ann = world.operator()
        compose, data = run_under_compose(ann)
        before = compose.ps()
        write(ann, *api_steps)
        command = ann.run("deploy", "--adopt", faults=faults)
        world.pass_time(30)
        is_committed = bool((world.ledger() or {}).get("current"))
        needs_recovery = bool((world.ledger() or {}).get("intent"))

        if following == "daemon":
            daemon = ann.start("daemon")
            world.pass_time(10)
            daemon.stop()
        elif needs_recovery:
            ann.run(following)

        assert compose.ps() == ({} if is_committed else before)
        assert is_committed or world.containers() == []
        write(ann)
        assert ann.run("deploy", "--adopt").code == 0
        assert (storage_of(world), compose.containers()) == (data, [])
        return command


def adopt_with_fault_at_every_change(hosts, kind, following, *api_steps):
    changes = adopt_with_fault(hosts, [], following, *api_steps).counts["change"]
    faults = (Fault(kind, "change", number + 1) for number in range(changes))
    hit = [adopt_with_fault(hosts, [it], following, *api_steps).suffered for it in faults]
    assert sum(map(bool, hit)) >= changes - 1 > 15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "following", "api_steps"),
    [
        ("killed", "deploy", []),
        ("killed after", "down", []),
        ("killed", "daemon", ["raise=broken"]),
        ("interrupted", "deploy", []),
    ],
)
def test_an_adoption_that_is_cut_short_at_any_change_is_recovered(kind, following, api_steps):
    adopt_with_fault_at_every_change(0, kind, following, *api_steps)


@pytest.mark.long
@pytest.mark.parametrize("api_steps", [[], ["raise=broken"]])
@pytest.mark.parametrize(
    "kind", ["killed", "refused", "refused after", "dropped", "dropped after", "hangs after"]
)
def test_an_adoption_over_ssh_is_recovered_after_a_fault_at_any_change(kind, api_steps):
    adopt_with_fault_at_every_change(1, kind, "daemon", *api_steps)


def test_a_killed_adoption_can_be_run_again(world, ann):
    compose, data = run_under_compose(ann)
    write(ann, "sleep=3")
    first = ann.start("deploy", "--adopt")
    world.pass_time(30, lambda: world.containers("api", running=True))
    first.kill()
    compose.each("start")

    assert len(running_databases(world)) == 1
    assert ann.run("deploy", "--adopt").code == 0
    assert (storage_of(world), compose.containers()) == (data, [])


@pytest.mark.parametrize("recovery", ["adoption", "daemon", "down"])
def test_anonymous_volumes_outlast_a_killed_adoption_and_its_containers(world, ann, recovery):
    compose, data = run_under_compose(ann)
    write(ann, "sleep=3")
    first = ann.start("deploy", "--adopt")
    world.pass_time(30, lambda: world.containers("api", running=True))
    first.kill()
    # `docker compose up` keeps one container of each service.
    compose.remove([*compose.containers("db"), *world.containers("api")])
    assert ann.run("status").code == 1

    if recovery == "daemon":
        daemon = ann.start("daemon")
        world.pass_time(10)
        daemon.stop()
    elif recovery == "down":
        ann.run("down")

    assert ann.run("deploy", "--adopt").code == 0
    assert storage_of(world) == data


@pytest.mark.parametrize("keeps", ["ours", "theirs"])
def test_a_new_anonymous_volume_does_not_displace_the_data_unasked(world, ann, keeps):
    write(ann)
    ann.run("deploy")
    compose, ours = Compose(ann), storage_of(world)
    compose.remove(world.containers())
    compose.up()
    theirs = compose.containers("db")[0].writable

    refused = ann.run("deploy", "--adopt")
    assert (refused.code, "which started out empty" in refused.error) == (2, True)

    if keeps == "ours":
        compose.remove(compose.containers("db"))
    assert ann.run("deploy", "--adopt", *["--replace"] * (keeps == "theirs")).code == 0
    assert storage_of(world) == (ours if keeps == "ours" else theirs)


def test_a_stopped_service_that_compose_runs_again_is_running_after_its_adoption(world, ann):
    write(ann)
    ann.run("deploy")
    data = storage_of(world)
    ann.run("stop", "db")
    Compose(ann).up("db")

    assert ann.run("deploy", "--adopt").code == 0
    assert (storage_of(world), ann.run("status").code) == (data, 0)


def test_commands_that_need_a_revision_point_to_the_adoption(ann):
    run_under_compose(ann)

    assert "deploy --adopt" in ann.run("status").result.notes[0]
    for words in ["stop"], ["start"], ["restart", "db"]:
        refused = ann.run(*words)
        assert (refused.code, "deploy --adopt" in refused.error) == (3, True)


def test_down_names_the_containers_that_it_leaves_to_compose(ann):
    compose, _ = run_under_compose(ann)
    before = compose.ps()

    down = ann.run("down")

    assert (down.code, compose.ps()) == (0, before)
    assert "nothing is left" not in down.output
    assert all(it in down.output for it in ("the-db", "shop-api-1", "`docker compose down`"))


def test_orphans_go_and_inactive_profiles_stay(world, ann):
    tool = service("tcp=80", profiles=["tools"])
    write(ann, tool=tool, old=service("tcp=80", volumes=["/kept"]))
    compose = Compose(ann)
    compose.up()
    [left], [volume] = compose.containers("tool"), compose.containers("old")[0].writable.values()
    write(ann, tool=tool)

    adopted = ann.run("deploy", "--adopt")

    assert f"not in the file. Its data stays in {volume.name}" in adopted.output
    assert (compose.containers(), left.running) == ([left], True)
    assert volume.name in world.volumes()
    assert ann.run("deploy").code == 0


def test_each_replica_keeps_its_own_volume_whatever_its_number(world, ann):
    ann.write(worker=service("tcp=80", volumes=["/state"], scale=2))
    compose = Compose(ann)
    compose.up(numbers=[2, 4, 5])
    two, four, five = (it.writable for it in compose.containers())

    adopted = ann.run("deploy", "--adopt")

    slots = {it.labels["readyup.slot"]: it.writable for it in world.containers()}
    assert slots == {"1": four, "2": two}
    assert "shop-worker-5 is removed and not replaced" in adopted.output
    assert ann.run("scale", "worker=5").code == 0
    assert five in [it.writable for it in world.containers()]


def test_a_slot_goes_to_the_host_where_compose_has_its_data(two_hosts):
    ann = two_hosts.operator()
    _, data = run_under_compose(ann, machine=1)

    assert ann.run("deploy", "--adopt").code == 0
    assert storage_of(two_hosts) == data


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ("./data:/data", "./data:/data", "would get a copy of this machine's files"),
        ("data:/data", "other:/data", "would get shop_other"),
        ("/data", "data:/data", "would get shop_data"),
    ],
)
def test_an_adoption_that_would_move_data_needs_replace(one_host, theirs, ours, message, tmp_path):
    (tmp_path / "data").mkdir()
    ann = one_host.operator(folder=str(tmp_path))
    write(ann, volumes=[theirs])
    Compose(ann).up()
    write(ann, volumes=[ours])

    for refused in ann.run("plan", "--adopt"), ann.run("deploy", "--adopt"):
        assert (refused.code, message in refused.error) == (2, True)
    forced = ann.run("deploy", "--adopt", "--replace")
    assert (forced.code, message in forced.output) == (0, True)


def test_another_project_of_the_same_name_and_single_services_are_refused(ann):
    run_under_compose(ann)
    assert "does not accept service names" in ann.run("deploy", "db", "--adopt").error
    ann.write(blog=service("tcp=80"))
    assert "no service in common" in ann.run("deploy", "--adopt").error


def test_only_a_one_off_container_that_runs_the_server_stops_a_deploy(ann):
    write(ann)
    compose = Compose(ann)
    ann.run("deploy")
    compose.up("api", one_off=True, start=False)
    assert (ann.run("deploy").code, ann.run("status").code) == (0, 0)

    compose.up("db", one_off=True)

    assert [ann.run("deploy", *flags).code for flags in ([], ["--adopt"])] == [3, 3]
    status = ann.run("status")
    assert (status.code, "shop-db-run" in status.result.notes[0]) == (1, True)


@pytest.mark.parametrize("state", ["running", "created", "stopped"])
def test_nothing_starts_a_database_that_compose_has_replaced(world, ann, state):
    for version in 1, 2:
        write(ann, version=version)
        ann.run("deploy")
    daemon, compose = ann.start("daemon"), Compose(ann)
    world.pass_time(5)
    compose.up("db", start=state != "created")
    if state == "stopped":
        compose.engine.stop_from_outside(compose.containers("db")[0])
    world.pass_time(30)

    assert daemon.output.count("Not starting db") == (2 if state == "stopped" else 1)
    for words in ["deploy"], ["rollback"], ["restart", "db"], ["scale", "api=0"]:
        refused = ann.run(*words, "--lock-wait")
        assert (refused.code, "deploy --adopt" in refused.error) == (3, True)
    assert "deploy --adopt" in ann.run("status").result.notes[-1]
    assert world.containers("db") == []

    data, api = compose.containers("db")[0].writable, world.containers("api")
    assert ann.run("deploy", "--adopt", "--lock-wait").code == 0
    assert (storage_of(world), world.containers("api")) == (data, api)


def kill_update_when(operator, condition):
    write(operator)
    operator.run("deploy")
    write(operator, "sleep=3", version=2)
    update = operator.start("deploy")
    assert operator.world.pass_time(30, condition)
    update.kill()


def test_a_recovery_does_not_restore_what_compose_has_replaced(world, ann):
    kill_update_when(ann, lambda: len(world.containers("db")) == 2)
    Compose(ann).up("db")

    daemon = ann.start("daemon")
    world.pass_time(30)

    assert "Compose has replaced db" in daemon.output
    assert (world.containers("db"), world.ledger()["intent"]) == ([], None)


@pytest.mark.parametrize("version", ["1", "2"])
def test_compose_cannot_start_both_databases_of_a_half_updated_project(world, ann, version):
    def is_held_beside_that_version():
        networks = sorted(len(it.networks) for it in world.containers("db"))
        running = [it.variable("VERSION") for it in running_databases(world)]
        return (networks, running) == ([1, 2], [version])

    kill_update_when(ann, is_held_beside_that_version)
    for verb in "stop", "start":
        Compose(ann).each(verb)

    assert [it.variable("VERSION") for it in running_databases(world)] == [version]
    assert ann.run("restart", "db").code == 0
    assert [it.variable("VERSION") for it in running_databases(world)] == ["1"]


def test_an_undo_lets_a_stopped_database_be_started_again(world, ann):
    write(ann)
    ann.run("deploy")
    Compose(ann).each("stop")
    write(ann, "raise=broken", version=2)
    assert ann.run("deploy").code == 1

    Compose(ann).each("start")

    assert [it.variable("VERSION") for it in running_databases(world)] == ["1"]
