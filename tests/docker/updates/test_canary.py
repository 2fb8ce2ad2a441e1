"""Tests canaries of requests, with a real proxy."""

import signal

import pytest

from support import NEVER
from support.canaries import client, last_counts, web
from support.terminal import Terminal
from support.versions import ids, outcomes, started

CANARY = {"weight": 20, "requests": 20, "timeout": NEVER}


def test_a_bad_release_is_undone_after_a_few_requests_and_a_good_one_is_promoted(project):
    def write(version, mode="good"):
        api = web(project, version, mode, canary=CANARY)
        project.compose(api=api, client=client(project, "api"))

    write(1)
    assert project.deploy("--json").events("canary") == []
    before = ids(project, "api")

    write(2, "fails")
    assert "canary: the new replicas get 20%, for 20 requests or 1h" in project.run("plan").stdout
    bad = project.deploy("--json", code=1)

    counts, failure = last_counts(bad, "api"), bad.failure
    assert (counts["outcome"], counts["old_failed"]) == ("worse", 0)
    assert counts["new_failed"] == counts["new_finished"] >= 3
    assert (failure["reason"], failure["code"]) == ("unhealthy", "canary_failed")
    assert "api failed its canary" in bad.critical
    assert "KeyError: 'PRICE_LIST'" in failure["cause"]
    assert "KeyError: 'PRICE_LIST'" in project.run("why").output
    assert ids(project, "api") == before

    write(3)
    good = project.deploy("--json")

    counts = last_counts(good, "api")
    assert (counts["outcome"], counts["new_failed"]) == ("passed", 0)
    assert 20 <= counts["new_finished"] < counts["old_finished"] / 2
    assert outcomes(project)[1] == ["deployed", "failed", "deployed"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("mode", "timeout", "code"),
    [("breaks", NEVER, "canary_failed"), ("hangs", "10s", "canary_hung")],
)
def test_an_answer_that_breaks_off_or_never_comes_is_a_failure(project, mode, timeout, code):
    project.compose(api=web(project, 1, canary=CANARY), client=client(project, "api"))
    project.deploy()

    api = web(project, 2, mode, canary=CANARY | {"timeout": timeout})
    project.compose(api=api, client=client(project, "api"))
    result = project.deploy("--json", code=1)

    counts = last_counts(result, "api")
    assert (result.failure["code"], counts["old_failed"]) == (code, 0)
    assert counts["new_failed"] == counts["new_finished"]


@pytest.mark.long
def test_canaries_run_at_once_and_a_death_or_an_interrupt_undoes_the_deploy(project):
    def write(version):
        canary = CANARY | {"requests": 100_000}
        api, search = (web(project, version, canary=canary, restart="always") for _ in range(2))
        project.compose(api=api, search=search, client=client(project, "api", "search"))

    write(1)
    project.deploy()
    before = ids(project, "api") | ids(project, "search")
    write(2)

    with Terminal(project, "deploy") as terminal:
        for name in ("api", "search"):
            terminal.wait_for_row(name, "/100000 requests", "0 of ")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait() == 130
    assert ids(project, "api") | ids(project, "search") == before

    deploy = project.start("deploy", "--json")
    deploy.wait_for_event("canary", service="api")
    started(project, "api", 2).kill()
    failure = deploy.wait().expect(1).failure
    assert (failure["service"], failure["reason"]) == ("api", "exited")
    assert ids(project, "api") | ids(project, "search") == before


@pytest.mark.long
def test_only_a_deploy_that_changes_the_service_has_a_canary(project):
    project.compose(api=web(project, 1, canary=None))
    project.deploy()
    project.compose(api=web(project, 2, canary={"timeout": "0.1s"}))
    assert project.deploy("--json").events("canary")

    for command in ("deploy --force-recreate", "scale api=2", "restart api", "rollback 2"):
        assert project.run(*command.split(), "--json").events("canary") == []
