"""Tests that running containers take precedence over a lost, restored or second ledger."""

from dataclasses import replace

import pytest

from support.simulator.world import service


def api(version=1, **keys):
    return service(f"print={version}", "tcp=80", **keys)


def db(version=1, **keys):
    return api(version, volumes=["data:/data"], environment={"EXCLUSIVE": "1"}, **keys)


def runs(world):
    return [(it.id, it.status, it.started_at) for it in world.containers()]


@pytest.fixture
def restored(world, ann):
    """The ledger is from before `db` was added and `api` was updated."""
    ann.write(api=api())
    ann.run("deploy")
    backup = world.back_up()
    ann.write(api=api(2), db=db())
    ann.run("deploy")
    world.restore(backup)
    world.promises.note_outside_change()
    return runs(world)


def test_the_daemon_pauses_and_says_why_until_a_deploy(world, ann, restored):
    daemon = ann.start("daemon")
    world.pass_time(20)

    assert runs(world) == restored
    assert "older than the running containers" in daemon.output
    assert "older than the running containers" in ann.run("status").result.notes[0]

    assert ann.run("deploy").code == 0
    assert runs(world) == restored
    [container] = world.containers("db")
    world.machines[0].engine.end(container, 1)
    assert world.pass_time(10, lambda: world.containers("db", running=True))


@pytest.mark.parametrize("words", [["restart", "api"], ["scale", "api=2"]])
def test_a_command_that_relies_on_an_outdated_ledger_is_refused(world, ann, restored, words):
    refused = ann.run(*words)

    assert (refused.code, "older than the running containers" in refused.error) == (3, True)


def test_a_deploy_keeps_a_service_that_the_ledger_does_not_know_unless_given_replace(
    world, ann, restored
):
    ann.write(api=api(3))

    assert "Leaving shop-db-1-" in ann.run("deploy").output
    assert ann.run("scale", "api=2").code == ann.run("rollback").code == 0
    daemon = ann.start("daemon")
    world.pass_time(5)
    assert "Watching" in daemon.stop().output
    assert len(world.containers("db", running=True)) == 1

    assert ann.run("deploy", "--replace").code == 0
    assert world.containers("db") == []


def test_the_daemon_does_not_restore_the_stale_revision_after_a_failed_deploy(world, ann, restored):
    ann.write(api=service("raise=no"), db=db())
    assert ann.run("deploy").code == 1

    ann.start("daemon")
    world.pass_time(20)

    assert [it[:2] for it in runs(world)] == [it[:2] for it in restored]


@pytest.mark.parametrize("restart", ["no", "always"])
def test_a_finished_update_is_not_undone_when_a_backup_shows_it_as_unfinished(world, ann, restart):
    ann.write(db=db(restart=restart))
    ann.run("deploy")
    ann.write(db=db(2, restart=restart))
    update = ann.start("deploy")
    world.pass_time(5, lambda: len(world.containers()) == 2)
    backup = world.back_up()
    update.wait()
    before = runs(world)
    world.restore(backup)

    daemon = ann.start("daemon")
    world.pass_time(40)

    assert runs(world) == before
    assert "it records a deploy as unfinished that has since finished" in daemon.output


def test_a_finished_teardown_is_not_repeated_when_a_backup_shows_it_as_unfinished(world, ann):
    ann.write(db=db())
    ann.run("deploy")
    down = ann.start("down", "--volumes")
    world.pass_time(5, lambda: not world.containers(running=True))
    backup = world.back_up()
    down.wait()
    ann.run("deploy")
    world.use()
    before = runs(world)
    world.restore(backup)

    ann.start("daemon")
    world.pass_time(10)

    assert ann.run("deploy").code == 0
    assert runs(world) == before


def test_the_daemon_of_one_ledger_leaves_the_deploy_of_another_alone(world, ann):
    ann.write(db=db(), api=api())
    ann.run("deploy")
    daemon, bob = ann.start("daemon"), replace(ann, user="bob")
    world.pass_time(2)
    bob.write(db=db(2), api=api(2))

    assert bob.run("deploy").code == 0
    before = runs(world)
    world.pass_time(30)

    assert runs(world) == before
    assert len(before) == 2
    assert "belongs to another operator" in daemon.output


@pytest.mark.parametrize("another_user", [False, True])
def test_with_a_lost_ledger_the_store_stays_for_a_worker_that_is_left_alone(
    world, ann, another_user
):
    def worker(**keys):
        return service("kit", "ready", ready="status", **keys)

    ann.write(first=worker() if another_user else api(), extra=worker(profiles=["extra"]))
    ann.run("deploy", "--profile")
    before = runs(world)
    world.lose_ledger()

    assert ann.run("deploy").code == ann.run("deploy").code == 0
    assert runs(world) == before

    # It is healed like any other service, too.
    ann.start("daemon")
    world.machines[0].engine.end(world.containers("readyup-store")[0], 1)
    world.pass_time(10)
    assert len(world.containers("readyup-store", running=True)) == 1


@pytest.mark.parametrize("how", ["lost ledger", "partial deploy"])
def test_a_renamed_database_does_not_start_beside_one_that_is_left_running(world, ann, how):
    ann.write(db=db())
    ann.run("deploy")
    ann.write(database=db())
    if how == "lost ledger":
        world.lose_ledger()

    refused = ann.run("deploy") if how == "lost ledger" else ann.run("deploy", "database")

    assert (refused.code, "would write to shop_data at the same time as" in refused.error) == (
        2,
        True,
    )
    assert ann.run("deploy", "--replace").code == 0


def test_a_partial_deploy_does_not_bring_back_a_database_that_was_renamed_since(world, ann):
    ann.write(db=db(), api=api())
    ann.run("deploy")
    backup = world.back_up()
    ann.write(redis=db(), api=api())
    ann.run("deploy")
    world.restore(backup)

    assert ann.run("deploy", "api").code == 0
    ann.start("daemon")
    world.pass_time(5)

    assert world.containers("db") == []
    assert "redis is not part of the current revision" in ann.run("restart", "redis").error
    assert "would write to shop_data at the same time as" in ann.run("rollback").error


def test_a_host_that_joins_with_nothing_to_change_gets_the_ledger(two_hosts):
    ann = two_hosts.operator()
    ann.write(db=db())
    replace(ann, hosts=["host1"]).run("deploy")
    assert "nothing to change" in ann.run("deploy").output
    two_hosts.machines[0].power_off()

    assert ann.run("forget", "host1").result.revision == 2


@pytest.mark.parametrize("name", ["db", "renamed"])
def test_a_failed_deploy_leaves_no_container_of_another_ledger_running(one_host, name):
    world, ann, bob = one_host, one_host.operator(), one_host.operator("bob")
    ann.write(db=db())
    ann.run("deploy")
    [old] = world.containers()
    bob.write(**{name: db(2)})
    killed = bob.start("deploy", "--replace")
    assert world.pass_time(5, lambda: len(world.containers()) == 2)
    killed.kill()
    world.pass_time(1)
    ann.write(**{name: db(2)}, late=service("sleep=0.5", "raise=no"))

    assert ann.run("deploy").code == 1
    assert world.containers(running=True) == [old]


@pytest.mark.parametrize("backup_taken", ["before", "during"])
def test_a_restored_ledger_does_not_move_a_service_back_to_older_data(two_hosts, backup_taken):
    world, ann = two_hosts, two_hosts.operator()
    first, second = world.machines
    ann.write(db=db())
    ann.run("deploy")
    backup, forget = world.back_up(), ann.start("forget", first.name)
    if backup_taken == "during":
        assert world.pass_time(5, lambda: second.engine.containers)
        backup = world.back_up()
    assert forget.wait().code == ann.run("deploy").code == 0
    before = runs(world)
    world.restore(backup)
    world.promises.note_outside_change()

    assert ann.run("deploy").code == 0
    assert (runs(world), first.engine.containers) == (before, {})


def test_what_another_ledger_deployed_after_a_down_stays_on_its_host(two_hosts):
    world, ann, bob = two_hosts, two_hosts.operator(), two_hosts.operator("bob")
    first, second = world.machines
    for operator in ann, bob:
        operator.write(db=db())
    ann.run("deploy")
    ann.run("down")
    assert replace(bob, hosts=[second.name]).run("deploy").code == 0

    assert ann.run("deploy").code == 0
    assert (len(first.engine.containers), len(second.engine.containers)) == (0, 1)
