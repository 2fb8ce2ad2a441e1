"""Tests a canary whose replicas and requests are on two hosts."""

import pytest

from support import NEVER
from support.canaries import client, last_counts, web
from support.versions import ids


@pytest.mark.long
def test_a_canary_counts_the_requests_of_every_host(project, first, second):
    def write(version, mode="good"):
        api = web(project, version, mode, canary={"weight": 20, "timeout": NEVER}, replicas=2)
        caller = client(project, "api")
        caller["x-readyup"]["hosts"] = [first.login]
        project.compose(api=api, client=caller)

    write(1)
    project.deploy()
    before = ids(project, "api")
    assert {it.host for it in project.containers("api")} == {first, second}

    write(2, "fails")
    bad = project.deploy("--json", code=1)
    assert "KeyError: 'PRICE_LIST'" in bad.failure["cause"]
    assert ids(project, "api") == before

    write(3)
    counts = last_counts(project.deploy("--json"), "api")
    assert (counts["outcome"], counts["new_failed"], counts["old_failed"]) == ("passed", 0, 0)
    assert 0.1 < counts["new_finished"] / (counts["new_finished"] + counts["old_finished"]) < 0.3
