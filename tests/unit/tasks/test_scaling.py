"""Tests the rules that compute a service's number of replicas from its backlog of tasks."""

import random
from itertools import pairwise

import pytest

from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.scaling import (
    ScaleState,
    next_scale_state,
    replicas_needed,
    starting_size,
)


def service(digest="v1", concurrency=1, **scale):
    settings = {"handler": "m:f", "scale": scale, "tasks": {"concurrency": concurrency}}
    return Service("index", {}, ServiceSettings(settings), digest=digest)


@pytest.mark.parametrize(
    ("queued", "running", "replicas"),
    [(0, 0, 0), (1, 0, 1), (3, 1, 1), (4, 1, 2), (0, 3, 3), (1000, 0, 8)],
)
def test_a_backlog_needs_a_replica_for_every_four_tasks_and_for_each_running_task(
    queued, running, replicas
):
    assert replicas_needed(service(), queued, running) == replicas


def test_a_deploy_keeps_the_size_in_bounds_and_starts_one_replica_of_a_changed_service():
    assert [starting_size(service(), old, 0) for old in (None, service("v0"), service())] == [
        1,
        1,
        0,
    ]
    assert starting_size(service(max=3), service("v0"), 5) == 3
    assert starting_size(service(min=2), service(), 0) == 2


def test_an_unreachable_store_does_not_count_as_idle_time():
    level = next_scale_state(service(idle=10), ScaleState(3), 0, now=0)
    level = next_scale_state(service(idle=10), level, None, now=9)
    assert next_scale_state(service(idle=10), level, 0, now=11).size == 3


@pytest.mark.parametrize("seed", range(20))
def test_a_service_grows_at_once_and_never_shrinks_below_a_recent_need(seed):
    rng, scaled, level = random.Random(seed), service(idle=20, min=1, max=6), ScaleState(1)
    needs = [replicas_needed(scaled, int(rng.expovariate(0.2)), 0) for _ in range(500)] + [1] * 42
    sizes = [
        (level := next_scale_state(scaled, level, need, now)).size for now, need in enumerate(needs)
    ]

    assert all(size >= max(needs[max(now - 20, 0) : now + 1]) for now, size in enumerate(sizes))
    shrinks = [now for now, (before, after) in enumerate(pairwise(sizes)) if after < before]
    assert all(later - earlier >= 20 for earlier, later in pairwise(shrinks))
    assert sizes[-1] == 1
