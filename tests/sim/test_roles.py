"""Tests that a one-off container fills no slot, and that only `down` removes it."""

from unittest import mock

import pytest

from readyup.supervisor.model.replica import ONE_OFF_LABEL
from support.simulator.world import service


def by_hand(engine, *request):
    """Make a request as a user would, whom readyup's promises do not bind."""
    with mock.patch.object(engine, "before_change", []):
        return engine.request(*request)


@pytest.fixture
def one_off(world, ann):
    """A running copy of the replica of `api`, which differs only in its role."""
    ann.write(api=service("tcp=80"))
    ann.run("deploy")
    [replica], engine = world.containers(), world.machines[0].engine
    body = replica.config | {"Labels": replica.labels | {ONE_OFF_LABEL: "1"}}
    made = by_hand(engine, "POST", "/containers/create", body, {"name": "shop-api-run"})["Id"]
    by_hand(engine, "POST", f"/containers/{made}/start")
    world.promises.note_outside_container(engine.containers[made])
    return engine.containers[made]


def test_updates_and_undos_leave_it_running_until_down(world, ann, one_off):
    run = one_off.run
    assert "nothing to change" in ann.run("deploy").output
    ann.write(api=service("tcp=80", environment={"V": "2"}))
    assert ann.run("deploy").code == 0
    ann.write(api=service("exit=1"))
    assert ann.run("deploy").code == 1

    assert (one_off.running, one_off.run) == (True, run)
    assert len(world.containers(running=True)) == 2
    assert ann.run("down").code == 0
    assert world.containers() == []


def test_the_daemon_leaves_it_alone_and_does_not_count_it(world, ann, one_off):
    [replica] = (it for it in world.containers() if it is not one_off)
    world.promises.note_outside_change()
    by_hand(world.machines[0].engine, "DELETE", f"/containers/{replica.id}", None, {"force": True})
    assert ann.run("status").code == 1

    ann.start("daemon")
    world.pass_time(30)

    assert one_off.running
    assert len(world.containers(running=True)) == 2
    assert ann.run("status").code == 0
