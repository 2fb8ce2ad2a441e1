"""Tests when a replica may drain, and when it is removed."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.actions import Create, Drain, Remove, Stop
from readyup.supervisor.planner.cleanup.container_removal import plan_removals
from readyup.supervisor.planner.deploy.rollout import plan
from readyup.supervisor.planner.healing.heal import HealInput, heal
from support.plans import DATA, NOW, TCP, ended, goal, replica, seen, service, spec

WORKER = {**TCP, "handler": "m:f"}
OLD = replica("old", service("index", "v1", WORKER))
DRAINING = replace(OLD, container_name=OLD.name_to_drain_until(NOW + 60))


def removals(it, now=NOW, **working):
    return plan_removals(seen(it, working=working), keep=(), policies={}, now=now)


def test_a_replica_is_drained_once_and_kept_only_while_it_has_work_and_time():
    assert removals(OLD) == [Drain(OLD)]
    assert removals(DRAINING, old=True) == []
    assert removals(DRAINING, old=False) == [Remove(DRAINING, OLD.grace)]
    assert removals(DRAINING, NOW + 61, old=True) == [Remove(DRAINING, OLD.grace)]


def test_nothing_drains_in_a_teardown_or_if_the_service_cannot_drain():
    web = replica("web", service("web", "v1"))

    assert removals(DRAINING, None, old=True) == [Remove(DRAINING, OLD.grace)]
    assert removals(web) == [Remove(web, web.grace)]


@pytest.mark.parametrize(("code", "reported"), [(0, False), (1, True), (137, False)])
def test_a_crash_while_draining_is_reported(code, reported):
    [action] = removals(ended(DRAINING, code))

    assert (action.report is not None) == reported


def test_a_draining_replica_fills_no_slot_even_if_its_version_is_wanted_again():
    wanted, busy = spec(service("index", "v1", WORKER)), seen(DRAINING, working={"old": True})

    assert plan(goal(wanted, DRAINING), busy, NOW).actions == [Create(Slot("index", 1))]
    assert heal(HealInput(wanted), busy, NOW).actions == [Create(Slot("index", 1))]


@pytest.mark.parametrize("order", [None, "start-first"])
def test_a_draining_replica_shares_a_writable_mount_only_with_start_first(order):
    config = DATA | {"deploy": {"update_config": {"order": order}}}
    before, after = (service("index", version, WORKER, **config) for version in ("v1", "v2"))
    old, new = replica("old", before), replica("new", after, state="created")

    actions = plan(goal(spec(after), old), seen(old, new), NOW).actions

    assert (actions == [Stop(old, old.grace)]) == (order is None)


@pytest.mark.parametrize(
    ("handler", "code", "reason"),
    [
        ("m:f", 0, None),
        ("m:f", 1, "exited"),
        (None, 71, None),
        (None, 70, None),
        (None, 0, "exited"),
    ],
)
def test_an_ephemeral_program_that_merely_exits_has_run_no_task(handler, code, reason):
    once = service("index", "v1", {"handler": handler, "tasks": {"ephemeral": True}})
    gone = ended(replica("new", once), code)

    [slot_state] = plan(goal(spec(once)), seen(gone, started=[gone]), NOW).slots

    assert slot_state.condition.reason == reason
