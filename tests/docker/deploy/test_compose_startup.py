"""Tests first deploys of projects that start under Compose only by its leniency."""

DONE = {"condition": "service_completed_successfully"}
# Like RabbitMQ's, this check breaks the server if it runs before the server has started.
COOKIE_CHECK = "test -e /tmp/started || touch /tmp/broken; test ! -e /tmp/broken"


def test_the_early_check_waits_for_a_declared_port_and_can_be_turned_off(project):
    steps = "sleep=2", "touch=/tmp/started", "tcp=8000"
    check = {"test": COOKIE_CHECK, "interval": "1h"}
    counting = {"test": "echo >>/tmp/checks", "interval": "3s"}
    project.compose(
        queue=project.agent(*steps, image=project.image("EXPOSE 8000"), healthcheck=check),
        late=project.agent(healthcheck=counting, **{"x-readyup": {"early_check": False}}),
    )

    project.deploy("--timeout", "60s")

    assert project.container("late").attrs["State"]["Health"]["Status"] == "healthy"


def test_a_one_shot_and_a_failed_optional_dependency_do_not_fail_the_deploy(project):
    image = project.image("HEALTHCHECK --interval=1h CMD false")
    optional = {"warmup": DONE | {"required": False}}
    project.compose(
        migrate=project.shell("echo migrated", image=image, restart="no"),
        warmup=project.shell("echo no cache today; exit 1"),
        app=project.agent("http=8000", expose=[8000], depends_on=optional),
    )

    assert "warmup has failed: it exited with code 1: no cache today" in project.deploy().stderr

    states = {it["name"]: it["replicas"][0]["state"] for it in project.status()["services"]}
    assert states == {"migrate": "completed", "warmup": "failed", "app": "ready"}
