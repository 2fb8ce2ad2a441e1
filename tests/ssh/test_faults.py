"""Injects faults into an update on a real host. No data may be lost, and one version must serve.

By default it covers every write and a seeded sample of the other calls. FAULT_STEPS=all covers all.
"""

import itertools
import os
import random
import sys
from pathlib import Path

import pytest

from support.versions import version_of

EVERY_STEP = os.environ.get("FAULT_STEPS") == "all"
pytestmark = pytest.mark.timeout(3600 if EVERY_STEP else 600)
FAULTY_LINK = Path(__file__).parents[1] / "support/faulty_link.py"


class Updates:
    """Deploys one new version of a database after another, each with a fault."""

    def __init__(self, project, host):
        self.project, self.versions = project, itertools.count(1)
        project.target["hosts"] = [host.login]
        self.run("dropped", "none")
        project.container("db").exec_run("touch /data/precious")

    def run(self, kind, due):
        """Deploy a new version with that fault. Return the result, and each call's kind."""
        project, self.version = self.project, str(next(self.versions))
        db = project.service(
            ["nc", "-ll", "-p", "80", "-e", "true"],
            ready={"tcp": 80},
            environment={"VERSION": self.version},
            volumes=["data:/data"],
            restart="always",
        )
        project.compose({"volumes": {"data": {}}}, db=db)
        call_log = project.write("tally", "")
        words = "deploy", "--target", "remote", "--lock-wait", "60s"
        result = project.spawn(sys.executable, FAULTY_LINK, call_log, kind, due, *words).wait()
        return result, [line.split() for line in call_log.read_text().splitlines()]

    def check_fault(self, kind, due):
        """Run an update with the fault and check it. Return whether it reached the fault."""
        before = [(it.id, it.status) for it in self.project.containers()]
        result, calls = self.run(kind, due)
        print(kind, due, "exits", result.code)
        result.expect(result.code)
        assert result.code in (0, 1, 3, 4), result
        if result.code in (1, 3):
            assert [(it.id, it.status) for it in self.project.containers()] == before, result
        if result.code == 4:
            self.project.deploy("--lock-wait", "60s")
        db = self.project.container("db")
        assert (version_of(db) == self.version) == (result.code in (0, 4)), result
        assert db.exec_run("ls /data").output == b"precious\n", result
        return any("hit" in call for call in calls)


@pytest.mark.parametrize("kind", [pytest.param("dropped", marks=pytest.mark.long), "dropped after"])
def test_an_update_survives_a_dropped_connection_at_any_write(project, first, kind):
    updates = Updates(project, first)

    writes = itertools.takewhile(lambda n: updates.check_fault(kind, f"write{n}"), range(1, 20))

    # The writes are the revision, the intent, the commit and the end of the deploy. A recovery adds
    # one, and so does the host list if a slow deploy no longer knows it to be unchanged.
    assert len(list(writes)) in (4, 5, 6)


@pytest.mark.long
def test_an_update_survives_a_fault_at_any_call(project, first):
    updates = Updates(project, first)
    numbers = range(1, len(updates.run("dropped", "none")[1]) + 1)
    faults = list(itertools.product(["refused", "dropped", "dropped after"], numbers))
    if not EVERY_STEP:
        faults = random.Random(os.environ.get("FAULT_SEED", 1)).sample(faults, 6)

    hits = [updates.check_fault(kind, number) for kind, number in faults]

    # The number of calls varies a little with the timing.
    assert sum(hits) > len(hits) / 2
