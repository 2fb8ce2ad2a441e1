"""Tests what exit code 0 means for a service with no probe, by what the engine remembers."""

import pytest

from support.simulator.world import plain


@pytest.fixture
def sim_engine(world):
    return world.machines[0].engine


def deploy_worker(world, ann, *steps, **keys):
    ann.write(worker=plain("tcp=80", *steps, expose=[], **keys))
    assert ann.run("deploy").code == 0
    [worker] = world.containers()
    return worker


def state(ann):
    return ann.run("status").result.services[0].replicas[0].state


def is_running_after_deploy(world, ann):
    assert ann.run("deploy").code == 0
    return any(it.running for it in world.containers())


@pytest.mark.parametrize("restart", [{}, {"restart": "no"}, {"restart": "on-failure"}])
def test_a_stopped_worker_has_not_completed(world, ann, sim_engine, restart):
    worker = deploy_worker(world, ann, **restart)

    sim_engine.stop_from_outside(worker)

    assert state(ann) == "stopped"
    assert is_running_after_deploy(world, ann)


def test_one_that_ends_by_itself_stays_completed_once_that_is_recorded(world, ann, sim_engine):
    worker = deploy_worker(world, ann, "sleep=10", "exit=0")
    assert world.pass_time(60, lambda: not worker.running)

    assert state(ann) == "completed"
    assert not is_running_after_deploy(world, ann)
    sim_engine.past_events.clear()
    assert state(ann) == "completed"
    assert not is_running_after_deploy(world, ann)


@pytest.mark.parametrize(("keys", "expected"), [({}, "unknown"), ({"restart": "no"}, "completed")])
def test_a_deploy_starts_it_again_if_nothing_records_why_it_ended(
    world, ann, sim_engine, keys, expected
):
    worker = deploy_worker(world, ann, **keys)
    sim_engine.stop_from_outside(worker)

    sim_engine.past_events.clear()

    assert state(ann) == expected
    assert is_running_after_deploy(world, ann)
