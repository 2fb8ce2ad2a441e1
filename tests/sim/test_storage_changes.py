"""Tests that a service never starts on different or empty storage without a warning."""

import pytest

from support.simulator.world import IMAGE_WITH_VOLUME, cut_power, service


def mounting(*volumes, **keys):
    return service("tcp=80", volumes=list(volumes), **keys)


def warnings(command):
    return [it.text for it in command.events if getattr(it, "level", "") == "warning"]


CHANGES = {
    "another volume": ({"db": mounting("one:/data")}, {"db": mounting("two:/data")}, "shop_one"),
    "anonymous to named": ({"db": mounting("/data")}, {"db": mounting("two:/data")}, "shop_db-1-"),
    "named to anonymous": ({"db": mounting("one:/data")}, {"db": mounting("/data")}, "shop_one"),
    "no volume": ({"db": mounting("one:/data")}, {"db": mounting()}, "shop_one"),
    "another path": ({"db": mounting("/data")}, {"db": mounting("/other")}, "shop_db-1-"),
    "another folder": ({"db": mounting("./a:/data")}, {"db": mounting("./b:/data")}, "shop/a"),
    "a longer path": (
        {"db": mounting("/srv/x:/data")},
        {"db": mounting("/mnt/srv/x:/data")},
        " /srv/x",
    ),
    "the image's volume in its place": (
        {"db": mounting("one:/var/lib/db", image=IMAGE_WITH_VOLUME)},
        {"db": mounting("one:/var/lib", image=IMAGE_WITH_VOLUME)},
        "shop_one",
    ),
    "one level up": ({"db": mounting("one:/pg/data")}, {"db": mounting("one:/pg")}, "shop_one"),
    "a volume inside it": (
        {"db": mounting("one:/data")},
        {"db": mounting("one:/data", "two:/data/pg")},
        "shop_one",
    ),
    "no longer borrowed": (
        {"lender": mounting("one:/data"), "db": mounting(volumes_from=["lender"])},
        {"lender": mounting("one:/data"), "db": mounting()},
        "shop_one",
    ),
    "a rename": ({"old": mounting("/data")}, {"db": mounting("/data")}, "shop_old-1-"),
    "a rename with the image's volume": (
        {"old": mounting(image=IMAGE_WITH_VOLUME)},
        {"db": mounting(image=IMAGE_WITH_VOLUME)},
        "shop_old-1-",
    ),
}


@pytest.mark.parametrize(("before", "after", "old"), CHANGES.values(), ids=CHANGES)
def test_plan_and_deploy_warn_of_a_storage_change_and_say_where_the_old_data_is(
    world, ann, before, after, old
):
    ann.write(**before)
    ann.run("deploy")
    world.use()
    ann.write(**after)

    [change] = (it for it in ann.run("plan").result if it.service == "db")
    [warning] = warnings(ann.run("deploy"))

    assert warning.startswith("db starts with ")
    assert old in warning.partition(" stays in ")[2]
    assert f"warning: {warning}" in change.reasons


@pytest.mark.parametrize("between", ["down", "scale db=0", "lost ledger"])
def test_the_warning_is_given_even_without_a_container_or_a_ledger(world, ann, between):
    ann.write(db=mounting("/data"))
    ann.run("deploy")
    if between == "lost ledger":
        world.lose_ledger()
    else:
        ann.run(*between.split())
    ann.write(db=mounting("two:/data"))

    [warning] = warnings(ann.run("deploy"))

    assert "shop_db-1-" in warning


@pytest.mark.parametrize(
    "after",
    [
        {"db": mounting("one:/data", "/more", scale=1, environment={"NEW": "1"})},
        {"db": mounting("one:/elsewhere")},
        {"renamed": mounting("one:/data")},
        {"db": mounting("one:/data"), "second": mounting("two:/data", "./c:/c")},
    ],
)
def test_there_is_no_warning_when_the_service_keeps_its_data(ann, after):
    ann.write(db=mounting("one:/data"))
    assert warnings(ann.run("deploy")) == []
    ann.write(**after)

    assert warnings(ann.run("deploy")) == []


@pytest.mark.parametrize("command", ["deploy", "daemon"])
def test_a_volume_that_someone_deleted_is_recreated_with_a_warning(world, ann, command):
    ann.write(db=mounting("one:/data"))
    ann.run("deploy")
    engine = world.machines[0].engine
    engine.containers.clear()
    engine.volumes.clear()
    world.promises.note_outside_change()

    running = ann.start(command)
    assert world.pass_time(5, lambda: world.containers(running=True))

    assert any("shop_one" in warning for warning in warnings(running))


def storage(world, name):
    [container] = world.containers(name)
    return container.writable


@pytest.mark.parametrize("lost", [False, True])
def test_on_a_host_a_folder_keeps_its_data_when_its_parent_is_mounted_too(one_host, lost):
    world, ann, db = one_host, one_host.operator(), mounting("./data/db:/data")
    ann.write(db=db)
    ann.run("deploy")
    [before] = world.containers()
    if lost:
        world.lose_ledger()
    ann.write(db=db, backup=mounting("./data:/all"))

    assert warnings(ann.run("deploy")) == []
    assert world.containers("db") == [before]
    # The parent's mount contains the folder that `db` uses, not a new copy of the local one.
    assert storage(world, "backup")["/all/db"] is before.writable["/data"]


@pytest.mark.parametrize("between", [None, "down"])
def test_on_a_host_a_folder_keeps_its_data_when_its_parent_is_no_longer_mounted(one_host, between):
    world, ann, db = one_host, one_host.operator(), mounting("./data/db:/data")
    ann.write(db=db, backup=mounting(".:/all"))
    ann.run("deploy")
    before = storage(world, "db")
    if between:
        ann.run(between)
    ann.write(db=db)

    assert warnings(ann.run("deploy")) == []
    assert storage(world, "db") == before


def test_volumes_that_swap_their_paths_are_both_named(ann):
    ann.write(db=mounting("one:/data", "two:/logs"))
    ann.run("deploy")
    ann.write(db=mounting("one:/logs", "two:/data"))

    assert len(warnings(ann.run("deploy"))) == 2


@pytest.mark.parametrize("before", ["one:/data", "./one:/data"])
def test_down_remembers_where_the_data_was_through_a_partial_deploy(ann, before):
    ann.write(db=mounting(before), web=mounting("cache:/data"))
    ann.run("deploy", "db")
    ann.run("down")

    assert warnings(ann.run("deploy", "web")) == []
    ann.write(db=mounting("./two:/data"), web=mounting("cache:/data"))
    [warning] = warnings(ann.run("deploy"))
    assert warning.startswith("db starts with ")


@pytest.mark.parametrize("mount", ["one:/data", "/data", "/srv/data:/data"])
def test_after_a_down_a_service_returns_to_the_host_that_has_its_latest_data(two_hosts, mount):
    world, ann = two_hosts, two_hosts.operator()
    first, second = world.machines
    ann.write(db=mounting(mount))
    ann.run("deploy")
    assert ann.run("forget", first.name).code == ann.run("deploy").code == 0
    ann.run("down")

    assert warnings(ann.run("deploy")) == []
    assert [it.service for it in second.engine.containers.values()] == ["db"]

    ann.run("down")
    world.lose_ledger()
    if mount != "/srv/data:/data":
        assert "there is a volume of that name on" in warnings(ann.run("deploy"))[0]


@pytest.mark.parametrize("between", [None, "down", "lost ledger"])
def test_on_a_host_a_folder_stays_in_use_when_only_its_parent_is_mounted(one_host, between):
    world, ann = one_host, one_host.operator()
    ann.write(db=mounting("./data/db:/data/db"))
    ann.run("deploy")
    [data] = storage(world, "db").values()
    if between == "down":
        ann.run("down")
    elif between:
        world.lose_ledger()
    wide = mounting("./data:/data")
    ann.write(db=wide)

    assert warnings(ann.run("deploy")) == []
    assert storage(world, "db")["/data/db"] is data

    before = world.containers("db")
    ann.write(db=wide, backup=mounting("./data/db:/db"))
    ann.run("deploy")
    assert (world.containers("db"), storage(world, "backup")["/db"]) == (before, data)


@pytest.mark.parametrize("words", [["web"], []], ids=["by name", "with no profile"])
def test_on_a_host_a_reader_keeps_the_live_folder_when_its_writer_is_left_out(one_host, words):
    ann = one_host.operator()
    ann.write(db=mounting("./data:/data", profiles=["extra"]), web=mounting("./data/www:/www:ro"))
    ann.run("deploy", "--profile")

    assert "nothing to change" in ann.run("deploy", *words).output


def test_a_deploy_by_another_login_warns_that_it_uses_other_copies_of_the_folders(one_host):
    ann, bob = one_host.operator(), one_host.operator("bob")
    for operator in ann, bob:
        operator.write(db=mounting("./data:/data"))
    ann.run("deploy")

    assert any("another user's copy" in it for it in warnings(bob.run("deploy")))


def test_a_forgotten_host_that_returns_after_a_down_does_not_bring_back_older_data(two_hosts):
    world, ann = two_hosts, two_hosts.operator()
    first, second = world.machines
    ann.write(db=mounting("one:/data", restart="always"))
    ann.run("deploy")
    cut_power(world, first, 100)
    assert ann.run("forget", first.name).code == ann.run("down").code == 0
    assert world.pass_time(200, lambda: world.containers(running=True))

    [warning] = warnings(ann.run("deploy"))

    assert f"on {second.name}. Its data stays in the volume shop_one on {first.name}" in warning
    assert (len(first.engine.containers), len(second.engine.containers)) == (0, 1)
