"""Mixes the tests so that a parallel run keeps every core busy to its end.

Long ones with hosts of their own come early. The cluster, which costs processor time even when
idle, starts late, and quick tests fill its waits.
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
    tiers, places = defaultdict(list), {}
    for item in items:
        tiers[tier_of(item)].append(item)
    for tier, members in tiers.items():
        first, last = _SPANS[tier]
        places |= {it: first + (last - first) * n / len(members) for n, it in enumerate(members)}
    items.sort(key=places.get)
