"""Tests how `depends_on` orders the starts of a deploy."""

from support import wait_for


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
