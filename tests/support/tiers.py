"""A pytest plugin that marks each test with one tier, and reports skipped tests by tier.

A tier says what a test needs in order to run. The first of these that applies decides it: a tier's
marker on the test, the value "simulated" of a parameter `site` or `backend`, another value of those
parameters, the folder tests/sim, and the test's fixtures.
"""

from collections import Counter
from pathlib import Path

import pytest

TIERS = ("unit", "sim", "programs", "docker", "ssh", "ec2", "kubernetes")
"""A test that needs what several tiers provide belongs to the last of them."""

PYTHON_ONLY = ("unit", "sim")

FIXTURES = {
    "actionlint_binary": "programs",
    "buildx_binary": "programs",
    "compose_binary": "programs",
    "curl": "programs",
    "git_checkout": "programs",
    "mount_namespaces": "programs",
    "openssl": "programs",
    "redis_binary": "programs",
    "sops_binary": "programs",
    "ssh_binary": "programs",
    "systemd_analyze": "programs",
    "valkey_binary": "programs",
    "vault_binary": "programs",
    "engine": "docker",
    "ssh_hosts": "ssh",
    "cloud": "ec2",
    "cloud_init": "ec2",
    "ec2_project": "ec2",
    "cluster": "kubernetes",
}
"""Fixtures that are built on these need no entry."""

_SITES = {
    "simulated": "sim",
    "local": "docker",
    "docker": "docker",
    "ssh": "ssh",
    "ec2": "ec2",
    "kubernetes": "kubernetes",
}
_TIER = pytest.StashKey[str]()


def tier_of(item):
    return item.stash[_TIER]


def _derive_tier(item):
    marked = sorted({mark.name for mark in item.iter_markers()} & set(TIERS))
    if len(marked) > 1:
        raise pytest.UsageError(f"{item.nodeid} is marked with several tiers: {', '.join(marked)}")
    if marked:
        return marked[0]
    params = item.callspec.params if hasattr(item, "callspec") else {}
    values = [params.get("site"), params.get("backend")]
    sites = [tier for value, tier in _SITES.items() if value in values]
    in_sim = item.path.is_relative_to(Path(item.config.rootpath, "tests/sim"))
    if "sim" in sites or (in_sim and not sites):
        return "sim"
    needs = [FIXTURES[name] for name in item.fixturenames if name in FIXTURES]
    return max(["unit", *sites, *needs], key=TIERS.index)


# First, so that `-m` sees the markers.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        item.stash[_TIER] = _derive_tier(item)
        item.add_marker(tier_of(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # The process that prints the summary gets its workers' reports, and has no items.
    report.tier = tier_of(item)
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = Counter(
        (getattr(report, "tier", "whole files"), report.longrepr[2].removeprefix("Skipped: "))
        for report in terminalreporter.stats.get("skipped", ())
    )
    if skipped:
        terminalreporter.section("skipped tests, by tier", yellow=True)
    for tier in (*TIERS, "whole files"):
        for (its_tier, reason), count in skipped.most_common():
            if its_tier == tier:
                terminalreporter.line(f"{tier}: {count} skipped. {reason}")
