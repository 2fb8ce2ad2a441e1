"""Tests how `depends_on` orders the starts of a deploy."""

from support import NEVER, wait_for


def test_each_replica_starts_as_soon_as_its_own_dependencies_allow(project):
    def depending_on(service, condition):
        return project.agent("print=up", ready={"log": "up"}, depends_on={service: condition})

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
    wait_for(lambda: running_count("db") == 2)
    assert (running_count("healthy"), running_count("completed")) == (0, 0)

    project.open_gate("migrate")
    deploy.wait_for_event("replica", service="completed", state="ready")
    assert running_count("healthy") == 0

    project.open_gate("db")
    assert deploy.wait().expect(0).states("migrate")[-1] == "completed"


def test_a_job_that_fails_keeps_its_dependents_from_starting(project):
    project.compose(
        migrate=project.shell("echo no such table; exit 7"),
        api=project.agent(depends_on={"migrate": {"condition": "service_completed_successfully"}}),
    )

    with project.watching() as events:
        failure = project.deploy_failure("--timeout", NEVER)

    assert (failure["service"], failure["exit_code"]) == ("migrate", 7)
    assert failure["log"] == ["no such table"]
    assert ("start", "migrate") in events
    assert ("start", "api") not in events


def test_a_replica_with_a_restart_policy_is_retried_once_its_dependency_is_ready(project):
    project.compose(
        db=project.agent("gate=db", "http=8000", ready={"tcp": 8000}),
        api=project.agent(
            "fetch=http://db:8000/",
            ready={"log": "^fetched"},
            depends_on=["db"],
            restart="unless-stopped",
        ),
    )

    deploy = project.start("deploy")
    wait_for(lambda: any(c.status == "exited" for c in project.containers("api")), 60)
    project.open_gate("db")

    deploy.wait().expect(0)
    assert project.container("api").attrs["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
