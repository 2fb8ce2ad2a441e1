"""Injects every kind of fault at every call of an update, an undo and a teardown."""

import pytest

from support.simulator.faults import KINDS, Fault
from support.simulator.world import World, service

pytestmark = pytest.mark.slow


def write(operator, version, *api_steps):
    keys = {"restart": "always", "environment": {"EXCLUSIVE": "1", "VERSION": str(version)}}
    db = service("tcp=80", volumes=["data:/data", "/scratch"], **keys)
    api = service(f"print={version}", *api_steps, "tcp=80", depends_on=["db"])
    operator.write(db=db, api=api)


def run_with_faults(hosts, work, faults):
    """Run the operation with these faults, check the recovery, and return the faulted command.

    The `World` checks that no data is lost.
    """
    with World(hosts) as world:
        ann = world.operator()
        write(ann, 1)
        assert ann.run("deploy").code == 0
        world.use()
        write(ann, 2, *["raise=broken"] if work == "undo" else [])

        command = ann.run("down" if work == "down" else "deploy", faults=faults)

        world.pass_time(30)
        if work != "down":
            # Without any user action, a daemon must leave exactly one version serving.
            daemon = ann.start("daemon")
            world.pass_time(10)
            assert (daemon.stop().code, ann.run("status").code) == (0, 0)
            versions = {it.variable("VERSION") for it in world.containers("db")}
            if work == "undo":
                assert versions == {"1"}
            elif command.code in (0, 1, 3):
                assert versions == {"2" if command.code == 0 else "1"}
        write(ann, 3)
        assert ann.run("deploy").code == 0
        assert [len(it.files) for it in world.containers("db")[0].writable.values()] == [1, 1]
        return command


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("work", ["update", "undo", "down"])
def test_the_project_recovers_from_a_fault_at_any_change_on_a_host(work, kind):
    changes = run_with_faults(1, work, []).counts["change"]

    hit = [
        run_with_faults(1, work, [Fault(kind, "change", n + 1)]).suffered for n in range(changes)
    ]

    assert sum(map(bool, hit)) >= changes - 1 > 5


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("refused", marks=pytest.mark.long),
        "dropped",
        pytest.param("hangs", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("hosts", [0, 1], ids=["local", "ssh"])
def test_the_project_recovers_from_a_fault_at_any_call_of_an_update(hosts, kind):
    calls = run_with_faults(hosts, "update", []).counts["call"]

    hit = [
        run_with_faults(hosts, "update", [Fault(kind, "call", n + 1)]).suffered
        for n in range(calls)
    ]

    assert sum(map(bool, hit)) >= calls - 5 > 40
