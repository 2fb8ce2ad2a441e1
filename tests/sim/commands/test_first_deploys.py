"""Tests the order of a deploy's starts, and which exits fail it."""

import signal

import pytest

from support import NEVER


def test_each_replica_starts_as_soon_as_its_own_dependencies_allow(project):
    def depending_on(service, condition):
        return project.agent("tcp=80", ready={"tcp": 80}, depends_on={service: condition})

    project.compose(
        db=project.agent("gate=db", "tcp=5432", ready={"tcp": 5432}, replicas=2),
        migrate=project.agent("gate=migrate", "exit=0"),
        started=depending_on("db", {"condition": "service_started"}),
        healthy=depending_on("db", {"condition": "service_healthy"}),
        completed=depending_on("migrate", {"condition": "service_completed_successfully"}),
    )

    def running_count(service):
        return sum(c.status == "running" for c in project.containers(service))

    deploy = project.start("deploy", "--json")
    deploy.wait_for_event("replica", service="started", state="ready")
    project.until(lambda: running_count("db") == 2)
    assert (running_count("healthy"), running_count("completed")) == (0, 0)

    project.open_gate("migrate")
    deploy.wait_for_event("replica", service="completed", state="ready")
    assert running_count("healthy") == 0

    project.open_gate("db")
    assert deploy.wait().expect(0).states("migrate")[-1] == "completed"


def test_a_job_that_fails_keeps_its_dependents_from_starting(project):
    project.compose(
        migrate=project.agent("print=no such table", "exit=7"),
        api=project.agent(depends_on={"migrate": {"condition": "service_completed_successfully"}}),
    )

    with project.watching() as events:
        failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["service"], failure["exit_code"]) == ("migrate", 7)
    assert failure["log"] == ["no such table"]
    assert ("start", "migrate") in events
    assert ("start", "api") not in events


def test_jobs_complete_and_a_second_deploy_does_not_rerun_them(project):
    project.compose(
        seed=project.agent("exit=0"),
        job=project.agent("exit=0", job=True),
        api=project.agent("tcp=8000", expose=["8000"]),
    )
    project.deploy()

    with project.watching() as events:
        project.deploy()

    assert not {action for action, _ in events} & {"create", "start", "kill", "destroy"}
    states = {s["name"]: s["replicas"][0]["state"] for s in project.status()["services"]}
    assert states == {"seed": "completed", "job": "completed", "api": "ready"}


@pytest.mark.parametrize(
    "server", [{"ready": {"tcp": 8000}}, {"expose": ["8000"]}, {"restart": "always"}], ids=str
)
def test_a_server_that_exits_0_fails(project, server):
    project.compose(api=project.agent("exit=0", **server))

    failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["reason"], failure["exit_code"]) == ("exited", 0)


def test_a_replica_that_dies_after_it_was_ready_fails_the_deploy(project):
    project.compose(
        early=project.agent("tcp=80", "gate=die", "exit=5", ready={"tcp": 80}),
        slow=project.agent(ready={"tcp": 8000}),
    )
    deploy = project.start("deploy", "--json", "--timeout", NEVER)
    deploy.wait_for_event("replica", service="early", state="ready")

    project.open_gate("die")

    failure = deploy.wait().expect(1).failure
    assert (failure["service"], failure["exit_code"]) == ("early", 5)


@pytest.mark.parametrize("probe", [{}, {"ready": {"http": {"port": 8000}}}], ids=["none", "http"])
def test_a_restart_policy_does_not_hide_a_crash(project, probe):
    crash = "print=about to crash", "sleep=1", "exit=1"
    project.compose(api=project.agent(*crash, restart="unless-stopped", **probe))

    failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["reason"], failure["exit_code"]) == ("exited", 1)
    assert failure["log"] == ["about to crash"]


@pytest.mark.parametrize(("retries", "code"), [(2, 0), (1, 1)])
def test_start_retries_allows_that_many_further_starts(project, retries, code):
    steps = "if=broken:sleep=1", "if=broken:exit=1", "tcp=80"
    project.compose(api=project.agent(*steps, ready={"tcp": 80}, start_retries=retries))
    project.open_gate("broken")

    with project.watching() as events:
        deploy = project.start("deploy", "--timeout", NEVER)
        project.until(lambda: events.count(("die", "api")) == 2)
        project.close_gate("broken")
        deploy.wait().expect(code)

    assert events.count(("start", "api")) == retries + 1


def test_keep_failed_leaves_the_containers_and_a_fixed_deploy_takes_over(project):
    db = project.agent("tcp=80", expose=["80"])
    needs_db = {"depends_on": {"db": {"condition": "service_healthy"}}, "expose": ["80"]}
    project.compose(db=db, api=project.agent("raise=no model", **needs_db))

    result = project.deploy("--keep-failed", code=1)

    assert "no model" in result.critical
    assert "nothing is left" not in result.stderr
    assert [container.status for container in project.containers()] == ["exited", "running"]
    assert project.replicas("api", code=1)[0]["state"] == "failed"
    assert "no model" in project.run("logs", "api").stdout

    project.compose(db=db, api=project.agent("tcp=80", **needs_db))
    project.deploy()
    assert [c.status for c in project.containers()] == ["running", "running"]


def test_the_store_runs_only_while_an_agent_needs_it(project):
    project.compose(api=project.agent("tcp=80", ready={"tcp": 80}))
    project.deploy()
    assert project.containers("readyup-store") == []
    assert project.volumes() == []
    assert project.container("api").state.variable("READYUP_STORE_URL") is None

    project.compose(api=project.agent("kit", "ready", ready="status"))
    project.deploy()
    assert project.container("readyup-store").status == "running"

    project.down()
    assert project.containers() == []
    assert len(project.volumes()) == 1
    project.down("--volumes")
    project.assert_nothing_left()


def test_a_service_is_restarted_until_its_server_is_up_but_a_broken_import_is_not(project):
    db = project.agent("gate=db", "http=8000", expose=[8000], timeout=NEVER)
    keys = {"expose": [8000], "restart": "always", "timeout": NEVER}
    project.compose(db=db, app=project.agent("import=faiss", **keys))
    assert "No module named 'faiss'" in project.deploy_failure()["cause"]

    project.compose(db=db, app=project.agent("connect=db", "http=8000", **keys))
    deploy = project.start("deploy", "--json")
    assert "app has exited" in deploy.wait_for_event("note", level="warning")["text"]
    project.open_gate("db")

    deploy.wait().expect(0)
    assert project.container("app").attrs["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_without_verbose_only_the_log_of_the_broken_replica_is_shown(project):
    cause = "ModuleNotFoundError: No module named 'faiss'"
    keys = {"ready": {"tcp": 80}, "timeout": NEVER}
    after = {"index": {"condition": "service_healthy"}}
    project.compose(
        index=project.agent("print=hello from index", "tcp=80", replicas=9, **keys),
        api=project.agent("import=faiss", depends_on=after, **keys),
    )

    result = project.deploy(code=1)

    assert result.critical.startswith(f"CRITICAL: deploy failed: api is 0/1 ready: {cause}")
    [(replica, log)] = result.quotes.items()
    assert replica.startswith(f"{project.name}-api-1-")
    assert log == ["Traceback (most recent call last):", cause]
    assert f"{replica} status=exited code=1 ---" in result.stderr
    assert result.stderr.index("--- end container log") < result.stderr.index("Removed 10 cont")
    assert "hello from index" not in result.output
    project.assert_nothing_left()


def test_one_interrupt_is_enough_to_leave_nothing(project):
    api = project.agent(expose=["80"], volumes=["data:/data"], ready={"tcp": 80})
    project.compose({"volumes": {"data": None}}, api=api)
    deploy = project.start("deploy", "--timeout", NEVER)
    project.until(lambda: [it.status for it in project.containers()] == ["running"])

    deploy.signal(signal.SIGINT)

    assert "nothing is left" in deploy.wait().expect(130).stderr
    project.assert_nothing_left()
