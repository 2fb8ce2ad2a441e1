"""Fixtures that run a test on every provider.

To add a provider, write a fixture `NAME_project` and add NAME to `SITES`. The fixture must return a
`Project` whose commands use that provider, and whose `containers`, `networks`, `volumes` and
`assert_nothing_left` inspect it.
"""

import pytest

from support.cluster.project import kubernetes_project  # noqa: F401
from support.ec2 import ec2_project  # noqa: F401
from support.simulated_project import simulated_project  # noqa: F401

# The simulator needs no engine, but its store is a real redis-server.
SIMULATED = pytest.param("simulated", marks=pytest.mark.programs)
SITES = ["local", "ssh", "ec2", "kubernetes", SIMULATED]


@pytest.fixture
def local_project(project):
    return project


@pytest.fixture(params=SITES)
def site(request):
    return request.getfixturevalue(f"{request.param}_project")
