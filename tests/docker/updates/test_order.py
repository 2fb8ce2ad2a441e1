"""Tests the order in which an update starts and stops replicas."""

import json

from support import NEVER, wait_for
from support.versions import (
    broken,
    database,
    ids,
    lifecycle,
    runs,
    server,
    versions,
)

HEALTHY = {"condition": "service_healthy"}
POLLER = """
    import json, time, urllib.request
    while True:
        try:
            print(json.load(urllib.request.urlopen("http://api:8000", timeout=10))["version"])
        except Exception as error:
            print("error", error)
        time.sleep(0.03)
"""


def test_a_client_sees_only_the_old_version_through_failed_updates(project):
    client = project.python(POLLER, ready={"log": "^1$"}, depends_on={"api": HEALTHY})
    project.compose(api=server(project, 1, replicas=2), client=client)
    project.deploy()
    before, poller = runs(project), project.container("client")

    def answers():
        return poller.logs().decode().splitlines()

    def wait_for_more_answers():
        enough = len(answers()) + 15
        wait_for(lambda: len(answers()) > enough)

    # It is never ready, but it answers, so the client's log would show any request to it.
    never_ready = server(project, 2, replicas=2) | {"x-readyup": {"ready": {"log": "no such line"}}}
    project.compose(api=never_ready, client=client)
    assert project.deploy("--json", "--timeout", "3s", code=1).verdict["failures"]
    assert runs(project) == before

    # One service is ready when another fails.
    late = broken(project, 3, "gate=late")
    project.compose(api=server(project, 3, replicas=2), client=client, late=late)
    update = project.start("deploy", "--json", "--timeout", NEVER)
    update.wait_for_event("replica", service="api", state="ready", adopted=False)
    wait_for_more_answers()
    project.open_gate("late")
    assert update.wait().expect(1).failure["service"] == "late"
    wait_for_more_answers()
    assert runs(project) == before
    assert set(answers()) == {"1"}

    project.compose(api=server(project, 4, replicas=2), client=client)
    assert "client kept running and may have cached" in project.deploy().stderr
    # A connection to an old replica that is being removed can hang until the client's timeout.
    wait_for(lambda: answers()[-10:] == ["4"] * 10, timeout=90)


def test_a_sidecar_always_shares_the_network_of_the_current_main_container(project):
    def write(main):
        steps = "fetch=http://127.0.0.1:8000", "http=9000"
        side = project.agent(
            *steps, network_mode="service:main", ready={"tcp": 9000}, depends_on={"main": HEALTHY}
        )
        project.compose(main=main, side=side)

    def version_that_the_sidecar_reaches():
        code, body = project.container("side").exec_run("wget -qO- http://127.0.0.1:8000")
        assert code == 0, body
        return json.loads(body)["version"]

    for version in "12":
        write(server(project, version))
        project.deploy()
        assert version_that_the_sidecar_reaches() == version
    before = ids(project)

    write(broken(project, 3))
    project.deploy(code=1)
    assert (version_that_the_sidecar_reaches(), ids(project)) == ("2", before)

    project.run("restart", "main")
    assert (version_that_the_sidecar_reaches(), ids(project)) == ("2", before)


def test_a_renamed_service_never_runs_together_with_its_old_version_on_one_volume(project):
    top, volumes = {"volumes": {"data": {}}}, ["data:/data"]
    project.compose(top, old=database(project, 1, volumes=volumes))
    project.deploy()

    last = broken(project, 2, depends_on={"new": HEALTHY})
    project.compose(top, new=database(project, 2, volumes=volumes), last=last)
    with project.watching() as events:
        project.deploy(code=1)

    order = [event for event in lifecycle(events) if event[1] != "last"]
    assert order == [("die", "old"), ("start", "new"), ("die", "new"), ("start", "old")]
    assert versions(project) == [("old", "1", "running")]
