"""Fixtures for tests on the simulator: worlds with zero, one or two hosts, and an operator."""

import pytest

from support.simulator.world import World


@pytest.fixture(params=[0, 1], ids=["local", "ssh"])
def world(request):
    with World(hosts=request.param) as made:
        yield made


@pytest.fixture
def one_host():
    with World(hosts=1) as made:
        yield made


@pytest.fixture
def two_hosts():
    with World(hosts=2) as made:
        yield made


@pytest.fixture
def ann(world):
    return world.operator()
