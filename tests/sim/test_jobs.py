"""Tests when a job runs again, what a rollback does with jobs, and optional dependencies."""

import pytest

from support.simulator.world import IMAGE_WITH_VOLUME, plain, service

DONE = {"condition": "service_completed_successfully"}
OPTIONAL = {"required": False}


def job(*steps, **keys):
    return service(*steps or ["exit=0"], job=True, **keys)


def one_shot(*steps, **keys):
    """A service that completes, and that nothing marks as a job."""
    return plain(*steps or ["exit=0"], expose=[], **keys)


def started_by(world, operator, *words, code=0):
    """Run a command, and return the services whose containers it started, in that order."""
    started = []
    hooks = world.machines[0].engine.before_change
    hooks.append(lambda action, it: action == "start" and started.append(it.service))
    assert operator.run(*words).code == code
    hooks.pop()
    return started


def stack(**versions):
    services = {
        "db": plain("tcp=80"),
        "migrate": job(depends_on=["db"]),
        "seed": job(depends_on={"migrate": DONE}),
        "api": plain("tcp=80", depends_on={"seed": DONE}),
        "docs": plain("tcp=80"),
        "index": one_shot(depends_on=["docs"]),
    }
    return {
        name: it | {"environment": {"V": versions.get(name, 1)}} for name, it in services.items()
    }


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (None, []),
        ("api", ["migrate", "seed", "api"]),
        ("db", ["db", "migrate", "seed"]),
        ("migrate", ["migrate", "seed"]),
        ("docs", ["docs", "index"]),
    ],
)
def test_a_job_runs_again_when_a_neighbour_is_replaced(world, ann, changed, expected):
    ann.write(**stack())
    ann.run("deploy")
    ann.write(**stack(**{changed: 2} if changed else {}))

    planned = [it.service for it in ann.run("plan").result if it.action != "keep"]

    assert started_by(world, ann, "deploy") == expected == planned
    assert len(world.containers()) == len(stack())
    assert started_by(world, ann, "deploy") == []


def test_rerun_false_runs_a_job_only_when_it_changes(world, ann):
    for version in (1, 2):
        services = stack(api=version)
        services["seed"]["x-readyup"]["rerun"] = False
        ann.write(**services)
        started = started_by(world, ann, "deploy")

    assert started == ["api"]


def test_more_replicas_and_a_restart_run_no_job(world, ann):
    ann.write(**stack())
    ann.run("deploy")

    assert started_by(world, ann, "scale", "api=2") == ["api"]
    assert started_by(world, ann, "restart", "db") == ["db"]
    ann.write(**stack() | {"api": stack()["api"] | {"scale": 3}})
    assert started_by(world, ann, "deploy") == ["api"]


def test_a_job_that_ran_in_a_failed_update_leaves_the_project_ready(world, ann):
    ann.write(**stack())
    ann.run("deploy")
    before = world.containers()
    ann.write(**stack() | {"api": plain("import=faiss", depends_on={"seed": DONE})})

    assert started_by(world, ann, "deploy", code=1) == ["migrate", "seed", "api", "api"]
    assert world.containers() == before
    assert ann.run("status").code == 0


@pytest.fixture
def migrated(world, ann):
    """Two revisions. The first one's job would now fail, because it cannot reach `legacy`."""
    ann.write(
        legacy=plain("tcp=80"),
        migrate=job(
            "need=legacy", "exit=0", depends_on={"legacy": {"condition": "service_healthy"}}
        ),
        api=plain("tcp=80", environment={"V": "1"}, depends_on={"migrate": DONE}),
    )
    first = ann.file
    ann.run("deploy")
    api = plain("tcp=80", environment={"V": "2"}, depends_on={"migrate": DONE})
    ann.write(legacy=plain("tcp=80"), migrate=job(), api=api)
    ann.run("deploy")
    world.machines[0].engine.resolve = lambda name: []
    return first


def test_a_job_that_fails_in_a_rollback_is_a_warning(world, ann, migrated):
    rollback = ann.run("rollback")

    assert rollback.code == 0
    assert "migrate has failed: RuntimeError: startup failed" in rollback.output
    assert [it.variable("V") for it in world.containers("api")] == ["1"]
    assert "is 3/3 ready" in rollback.output
    assert "count as skipped: migrate." in rollback.output
    assert sum(it.ready for it in ann.run("status").result.services) == 3
    assert ann.run("status").code == 0
    ann.file = migrated
    assert "nothing to change" in ann.run("deploy").output


def test_the_same_failure_stops_a_deploy(ann, migrated):
    ann.file = migrated

    assert [it.service for it in ann.run("deploy").result.failures] == ["migrate"]


def test_skip_jobs_runs_none(world, ann, migrated):
    assert started_by(world, ann, "rollback", "--skip-jobs") == ["api"]
    assert ann.run("status").code == 0


def test_a_rollback_whose_service_fails_is_undone(world, ann):
    ann.write(legacy=plain("tcp=80"), api=plain("sleep=0.2", "need=legacy", "tcp=80"))
    ann.run("deploy")
    ann.write(legacy=plain("tcp=80"), api=plain("tcp=80"))
    ann.run("deploy")
    world.machines[0].engine.resolve = lambda name: []

    assert [it.service for it in ann.run("rollback").result.failures] == ["api"]
    assert ann.run("status").code == 0


def test_images_only_keeps_the_current_settings_and_services(world, ann):
    ann.write(api=plain("tcp=80", environment={"KEY": "old"}))
    ann.run("deploy")
    api = plain("tcp=80", image=IMAGE_WITH_VOLUME, environment={"KEY": "rotated"})
    ann.write(api=api, new=plain("tcp=80"))
    ann.run("deploy")

    assert started_by(world, ann, "rollback", "--images-only") == ["api"]

    [container] = world.containers("api")
    assert (container.config["Image"], container.variable("KEY")) == ("agent", "rotated")
    ann.write(api=api | {"image": "agent"}, new=plain("tcp=80"))
    assert "nothing to change" in ann.run("deploy").output


def test_images_only_is_refused_if_no_image_differs(ann):
    for key in ("old", "new"):
        ann.write(api=plain("tcp=80", environment={"KEY": key}))
        ann.run("deploy")

    rollback = ann.run("rollback", "--images-only")

    assert (rollback.code, "has the same images" in rollback.error) == (2, True)


@pytest.mark.parametrize(
    ("extra", "condition"),
    [
        (job("raise=no cache"), "service_completed_successfully"),
        (plain("raise=no cache"), "service_healthy"),
        (plain(), "service_healthy"),
    ],
    ids=["job", "crash", "never ready"],
)
def test_an_optional_dependency_that_fails_is_a_warning(world, ann, extra, condition):
    needs = {"extra": {"condition": condition, **OPTIONAL}}
    ann.write(extra=extra, app=plain("tcp=80", depends_on=needs))

    deploy = ann.run("deploy")

    assert deploy.code == 0
    assert "extra has failed" in deploy.output
    assert "shop is 1/2 ready" in deploy.output
    status = ann.run("status").result
    assert (status.ready, status.service("extra").ready) == (True, 0)
    assert "extra is not ready" in status.notes[0]
    assert ann.run("restart", "extra").code != 0


def test_a_dependency_is_required_if_any_dependent_says_so(ann):
    ann.write(
        extra=job("raise=no cache"),
        app=plain("tcp=80", depends_on={"extra": DONE | OPTIONAL}),
        report=plain("tcp=80", depends_on={"extra": DONE}),
    )

    assert [it.service for it in ann.run("deploy").result.failures] == ["extra"]


def test_an_update_that_breaks_a_working_optional_service_with_a_port_is_undone(ann):
    exporter = plain("tcp=80", depends_on={"web": {"condition": "service_started", **OPTIONAL}})

    for step, code in (("raise=bad", 0), ("tcp=80", 0), ("raise=bad", 1)):
        ann.write(web=plain(step, ports=["8080:80"]), exporter=exporter)
        assert ann.run("deploy").code == code

    assert ann.run("status").result.service("web").ready == 1


def test_the_jobs_that_a_deploy_of_one_service_leaves_out_run_in_the_next_full_one(world, ann):
    ann.write(**stack())
    ann.run("deploy")
    ann.write(**stack(db=2))

    assert "the next full deploy runs again: migrate and seed" in ann.run("deploy", "db").output
    assert started_by(world, ann, "restart", "docs") == ["docs"]
    assert started_by(world, ann, "deploy") == ["migrate", "seed"]
    assert started_by(world, ann, "deploy") == []
