"""A pytest plugin that orders the tests so that a parallel run keeps every core busy to the end.

Long tests with their own hosts come early. The cluster uses processor time even when idle, so its
tests start late, and quick tests run while they wait.

The modules take turns, so a fixture with the scope `module` is set up again for nearly every test.
"""

from collections import defaultdict

import pytest

from support.tiers import tier_of

# For each tier, the part of the run over which its tests are spread evenly.
_SPANS = {
    "ssh": (0, 0.75),
    "ec2": (0, 0.75),
    "docker": (0, 0.9),
    "kubernetes": (0.75, 0.96),
    "sim": (0.75, 0.95),
    "programs": (0.75, 1),
    "unit": (0.75, 1),
}


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    tiers, positions = defaultdict(list), {}
    for item in items:
        tiers[tier_of(item)].append(item)
    for tier, members in tiers.items():
        first, last = _SPANS[tier]
        positions |= {it: first + (last - first) * n / len(members) for n, it in enumerate(members)}
    items.sort(key=positions.get)
