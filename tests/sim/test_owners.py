"""Tests of ownership: a deployment belongs to one target and one folder.

Also tests that a host is identified by the name that it stores, and not by its address.
"""

import json
from dataclasses import replace

import pytest

from support.simulator.faults import Fault
from support.simulator.world import service

DB = service("tcp=80", volumes=["data:/data"])


def ids(world):
    return [it.id for it in world.containers(running=True)]


@pytest.fixture
def prod(one_host):
    operator = one_host.operator(target="prod")
    operator.write(db=DB)
    operator.run("deploy")
    one_host.use()
    return operator


@pytest.mark.parametrize("ledger", ["shared", "lost", "of another login"])
@pytest.mark.parametrize("words", [["deploy"], ["plan"], ["down", "--volumes"], ["restart", "db"]])
def test_another_target_is_refused(one_host, prod, ledger, words):
    staging = replace(prod, target="staging", user="bob" if "login" in ledger else prod.user)
    if ledger == "lost":
        one_host.lose_ledger()

    refused = staging.run(*words)

    assert (refused.code, "belongs to the target prod" in refused.error) == (2, True)


@pytest.mark.parametrize("lost", [False, True])
def test_volumes_still_belong_to_their_target_after_a_down(one_host, prod, lost):
    prod.run("down")
    if lost:
        one_host.lose_ledger()
    staging = replace(prod, target="staging")

    assert staging.run("down", "--volumes").code == staging.run("deploy").code == 2
    assert prod.run("down", "--volumes").code == staging.run("deploy").code == 0


def test_a_down_does_not_clear_a_host_that_was_unreachable_during_the_ownership_check(
    one_host, prod
):
    one_host.lose_ledger()
    staging = replace(prod, target="staging")

    codes = {
        staging.run("down", "--volumes", faults=[Fault("hangs", "call", number)]).code
        for number in range(1, 12)
    }

    assert codes <= {2, 3, 4}
    assert len(ids(one_host)) == 1


def test_the_daemon_of_another_target_heals_nothing(one_host, prod):
    daemon = replace(prod, target="staging").start("daemon")
    one_host.machines[0].engine.end(one_host.containers()[0], 1)
    one_host.pass_time(10)

    assert ids(one_host) == []
    assert "belongs to the target prod" in daemon.output


def test_replace_moves_the_project_to_another_target_and_keeps_its_replicas(one_host, prod):
    before, live = ids(one_host), replace(prod, target="live")

    assert live.run("deploy", "--replace").code == live.run("deploy").code == 0
    assert ids(one_host) == before
    assert "belongs to the target live" in prod.run("deploy").error


def test_a_target_adopts_a_deploy_by_address_and_the_address_can_still_operate_it(one_host):
    by_address = one_host.operator()
    by_address.write(db=DB)
    by_address.run("deploy")

    assert replace(by_address, target="prod").run("deploy").code == 0
    assert by_address.run("deploy").code == 2
    assert by_address.run("restart", "db").code == by_address.run("down").code == 0


@pytest.mark.parametrize("lost", [False, True])
@pytest.mark.parametrize("words", [["deploy"], ["down", "--volumes"]])
def test_an_unrelated_file_of_the_same_name_is_refused(world, ann, words, lost):
    ann.write(db=DB)
    ann.run("deploy")
    blog = replace(ann, folder="/work/blog/shop")
    blog.write(bot=service("tcp=80"))
    if lost:
        world.lose_ledger()

    refused = blog.run(*words)

    assert (refused.code, "deployed from /work/shop, and has db" in refused.error) == (2, True)
    assert blog.run("deploy", "--replace").code == 0
    assert [it.service for it in world.containers()] == ["bot"]


def test_an_unrelated_file_deletes_no_volume_of_a_project_that_is_down(world, ann):
    ann.write(db=DB)
    ann.run("deploy")
    ann.run("down")
    world.lose_ledger()
    blog = replace(ann, folder="/work/blog/shop")
    blog.write(bot=service("tcp=80"))

    assert blog.run("down", "--volumes").code == 2
    assert replace(ann, folder="/builds/17/shop").run("down", "--volumes").code == 0


def test_another_checkout_and_a_rename_of_every_service_are_allowed(world, ann):
    ann.write(db=DB)
    ann.run("deploy")
    checkout = replace(ann, folder="/builds/17/shop")

    assert checkout.run("deploy").code == 0
    checkout.write(database=DB)
    assert checkout.run("deploy").code == 0


def downgrade_hosts_file(world):
    for machine in world.machines:
        files = machine.folders["deploy"].files
        stored = json.loads(files["hosts.json"])
        files["hosts.json"] = json.dumps({key: stored[key] for key in ("hosts", "forgotten")})


@pytest.fixture
def on_both_hosts(two_hosts):
    operator = two_hosts.operator()
    operator.write(db=service("tcp=80", volumes=["/data"], scale=2))
    operator.run("deploy")
    two_hosts.use()
    return operator


@pytest.mark.parametrize("released", [False, True], ids=["with its name", "format 1"])
@pytest.mark.parametrize("old_address", ["answers", "is gone", "is listed too"])
def test_a_host_with_a_new_address_keeps_its_replicas(
    two_hosts, on_both_hosts, old_address, released
):
    world, before = two_hosts, ids(two_hosts)
    if released:
        downgrade_hosts_file(world)
    world.addresses["new"] = world.addresses["host2"]
    if old_address == "is gone":
        del world.addresses["host2"]
    on_both_hosts.hosts = ["host1", "new", *(["host2"] if old_address == "is listed too" else [])]

    assert "nothing to change" in on_both_hosts.run("deploy").output
    assert ids(world) == before

    # An operator who lists only the other host is led to the new address.
    assert replace(on_both_hosts, hosts=["host1"]).run("status").code == 0


@pytest.mark.parametrize("old_address", ["answers", "is gone"])
@pytest.mark.parametrize("refusals", [[1], [2], [1, 2], range(1, 9)], ids=str)
def test_a_host_whose_name_cannot_be_read_is_not_treated_as_new(
    two_hosts, on_both_hosts, old_address, refusals
):
    world, before = two_hosts, ids(two_hosts)
    world.addresses["new"] = world.addresses["host2"]
    if old_address == "is gone":
        del world.addresses["host2"]
    on_both_hosts.hosts = ["host1", "new"]

    first = on_both_hosts.run("deploy", faults=[Fault("refused", "call", it) for it in refusals])

    assert first.code in (0, 3)
    assert "nothing to change" in on_both_hosts.run("deploy").output
    assert ids(world) == before


def test_hosts_that_swap_addresses_keep_their_replicas(two_hosts, on_both_hosts):
    before = ids(two_hosts)
    two_hosts.addresses = dict(zip(["host2", "host1"], two_hosts.machines, strict=True))

    assert "nothing to change" in on_both_hosts.run("deploy").output
    assert ids(two_hosts) == before


def test_a_host_whose_address_now_leads_to_another_is_not_treated_as_dead(two_hosts, on_both_hosts):
    two_hosts.addresses["host2"] = two_hosts.machines[0]

    assert replace(on_both_hosts, hosts=["host1"]).run("deploy").code == 3


def test_a_new_machine_at_an_old_address_is_another_host(two_hosts):
    world, ann = two_hosts, two_hosts.operator()
    ann.hosts = ["host1"]
    ann.write(db=DB)
    ann.run("deploy")
    before = ids(world)
    world.addresses = {"moved": world.machines[0], "host1": world.machines[1]}
    ann.hosts = ["host1", "moved"]

    assert ann.run("deploy").code == ann.run("deploy").code == 0
    assert ids(world) == before


def test_a_copy_of_a_hosts_disk_is_refused_beside_the_original(two_hosts, on_both_hosts):
    first, second = (machine.folders["deploy"] for machine in two_hosts.machines)
    second.files = dict(first.files)

    refused = on_both_hosts.run("deploy")

    assert (refused.code, "one disk is a copy of the other" in refused.error) == (2, True)
