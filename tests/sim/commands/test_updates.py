"""Tests what an update, a rollback, `plan`, `scale` and `restart` do, and what they print."""

import signal
import subprocess

import pytest

from support import NEVER
from support.standins import PYTHON_IMAGE
from support.versions import (
    broken,
    ids,
    lifecycle,
    outcomes,
    policy_of,
    runs,
    server,
    version_of,
    versions,
)

OLD_KEY, NEW_KEY = "sk-old-51f0c2", "sk-new-9d77ab"
HEALTHY = {"condition": "service_healthy"}
DONE = {"condition": "service_completed_successfully"}


def test_plan_says_what_would_change_and_why_and_changes_nothing(project):
    def server_with_secrets(version, key, password):
        url = f"postgres://app:{password}@db/app"
        return server(
            project, version, environment={"API_KEY": key, "PIN_SECRET": key[3:6], "DB": url}
        )

    project.compose(
        api=server_with_secrets(1, OLD_KEY, "hunter2"),
        **{n: server(project, 1) for n in ("same", "gone", "more")},
    )
    assert project.run("plan").stdout.count("create ") == 4
    project.assert_nothing_left()
    project.deploy()
    assert "No changes" in project.run("plan").stdout

    project.compose(
        api=server_with_secrets(2, NEW_KEY, "hunter3"),
        same=server(project, 1),
        more=server(project, 1, replicas=2),
        new=server(project, 1, volumes=["/data"]),
    )
    ledger = project.world.machines[0].folders["deploy"]
    files = dict(ledger.files)
    with project.watching() as events:
        text, plan = project.run("plan").output, project.run("plan", "--json")

    assert (events, project.volumes()) == ([], [])
    assert ledger.files == files
    assert not [s for s in (OLD_KEY, NEW_KEY, "hunter", '"old"') if s in text + plan.output]
    assert "replace api (1 replica, start-first)" in text
    assert plan.json()["unchanged"] == ["same"]
    changes = {change["service"]: change for change in plan.json()["changes"]}
    assert {name: change["action"] for name, change in changes.items()} == {
        "api": "replace",
        "more": "scale",
        "new": "create",
        "gone": "remove",
    }
    assert changes["api"]["reasons"] == [
        "environment.API_KEY: changed",
        "environment.DB: changed",
        "environment.PIN_SECRET: changed",
        'environment.VERSION: "1" -> "2"',
    ]


def test_scale_and_restart_wait_for_readiness_and_change_only_their_service(project):
    once = "if=broken:print=ran before", "if=broken:exit=3", "tcp=80"
    project.compose(api=server(project, 1), once=project.agent(*once, ready={"tcp": 80}))
    project.deploy()
    first, other = runs(project, "api"), runs(project, "once")

    project.run("scale", "api=3")
    assert [replica["state"] for replica in project.replicas("api")] == ["ready"] * 3
    assert runs(project, "api") > first

    project.run("rollback")
    assert runs(project, "api") == first

    project.run("restart", "api")
    assert ids(project, "api") == {run[0] for run in first}
    assert runs(project, "api") != first

    project.run("scale", "api=0")
    assert runs(project) == other
    assert outcomes(project) == (4, ["deployed"] * 4)
    assert "scale api=3" in project.run("history").stdout
    assert "Did you mean api?" in project.run("scale", "apo=1", code=2).stderr
    assert "is not SERVICE=N" in project.run("scale", "api", code=2).stderr

    project.open_gate("broken")
    failed = project.run("restart", "once", code=4)
    assert "ran before" in failed.critical

    project.close_gate("broken")
    project.deploy()
    assert versions(project) == [("api", "1", "running"), ("once", None, "running")]


def test_parallelism_bounds_how_many_replicas_are_replaced_at_once(project):
    def write(version, order):
        deploy = {"update_config": {"parallelism": 1, "order": order}}
        project.compose(api=server(project, version, replicas=2, deploy=deploy))

    write(1, "start-first")
    project.deploy()
    for version, order, expected in (
        (2, "start-first", ["start", "die"]),
        (3, "stop-first", ["die", "start"]),
    ):
        write(version, order)
        with project.watching() as events:
            project.deploy()
        assert [action for action, _ in lifecycle(events)] == expected * 2
        assert versions(project) == [("api", str(version), "running")] * 2

    before = ids(project)
    with project.watching() as events:
        project.run("restart", "api")
    assert [action for action, _ in lifecycle(events)] == ["die", "start"] * 2
    assert ids(project) == before


def test_a_dependent_with_restart_true_restarts_with_its_dependency(project):
    def write(version, **more):
        tied = {"db": {**HEALTHY, "restart": True}}
        app = server(project, 1, "connect=db", "http=8000", depends_on=tied)
        db = server(project, version, environment={"V": str(version)})
        project.compose(db=db, app=app, **more)

    def reached():
        lines = project.container("app").logs().decode().splitlines()
        return [line.split()[1] for line in lines]

    write(1)
    project.deploy()
    write(2)
    project.deploy()
    assert reached() == ["1", "2"]

    write(3, last=broken(project, 3, depends_on={"app": HEALTHY}))
    project.deploy(code=1)
    assert reached() == ["1", "2", "3", "2"]
    assert versions(project) == [("app", "1", "running"), ("db", "2", "running")]


def test_a_restart_policy_changes_in_place(project):
    project.compose(api=server(project, 1))
    project.deploy()
    before = runs(project)

    project.compose(api=server(project, 1, restart="always"))
    (change,) = project.run("plan", "--json").json()["changes"]
    project.deploy()

    assert (change["action"], change["reasons"]) == ("update", ['restart: unset -> "always"'])
    assert runs(project) == before
    assert policy_of(project.container("api")) == "always"


def test_services_that_a_deploy_leaves_out_are_left_alone(project):
    def write(version, *names):
        profiles = {"extra": ["extra"]}
        project.compose(**{n: server(project, version, profiles=profiles.get(n)) for n in names})

    write(1, "api", "web", "extra")
    project.deploy("--profile", "extra")
    extra, web = runs(project, "extra"), runs(project, "web")

    write(2, "api", "extra")
    project.deploy("api")
    assert (runs(project, "extra"), runs(project, "web")) == (extra, web)

    project.deploy()
    assert versions(project) == [("api", "2", "running"), ("extra", "1", "running")]
    assert runs(project, "extra") == extra
    assert [service["name"] for service in project.status()["services"]] == ["extra", "api"]


def test_an_old_version_that_cannot_be_restored_gives_exit_4(project):
    def write(version, *steps):
        service = project.agent(*steps, volumes=["data:/data"], ready={"tcp": 80})
        project.compose(
            {"volumes": {"data": {}}},
            db=service,
            api=server(project, version, deploy={"update_config": {"order": "stop-first"}}),
        )

    write(1, "if=migrated:print=schema too new", "if=migrated:exit=7", "tcp=80")
    project.deploy()
    old, api = project.container("db").name, ids(project, "api")

    write(2, "exit=1")
    project.open_gate("migrated")
    result = project.deploy(code=4)

    assert result.quotes[old][-1:] == ["schema too new"], result
    assert f"the cleanup is incomplete: {old} did not become ready again" in result.stderr
    assert "db is 0/1 ready" in result.critical
    assert ids(project, "api") == api
    assert project.replicas("api", code=1)[0]["state"] == "ready"
    assert outcomes(project) == (1, ["deployed", "failed"])

    write(3, "tcp=80")
    project.deploy()
    assert len(project.containers()) == 2


def test_an_interrupted_update_is_undone_and_a_kept_one_is_rolled_back(project):
    stop_first = {"deploy": {"update_config": {"order": "stop-first"}}}
    project.compose(api=server(project, 1, **stop_first))
    project.deploy()
    before = ids(project)

    project.compose(api=server(project, 2, "gate=never", **stop_first))
    update = project.start("deploy", "--timeout", NEVER)
    project.until(lambda: ("api", "2", "running") in versions(project))
    update.signal(signal.SIGTERM)
    update.wait().expect(143)
    assert (ids(project), versions(project)) == (before, [("api", "1", "running")])

    project.compose(api=broken(project, 3, **stop_first))
    project.deploy("--keep-failed", code=1)
    assert versions(project) == [("api", "1", "exited"), ("api", "3", "exited")]
    kept = runs(project)
    assert "was kept; run `readyup deploy`" in project.run("scale", "api=2", code=2).stderr
    assert runs(project) == kept

    project.run("rollback")
    assert (ids(project), versions(project)) == (before, [("api", "1", "running")])
    assert outcomes(project) == (1, ["deployed", "interrupted", "failed"])


def test_a_rollback_survives_a_job_that_refuses_the_newer_schema(project):
    def write(version, image, key):
        newer = f"if=schema{version + 1}"
        steps = f"{newer}:print=unknown revision", f"{newer}:exit=1", "exit=0"
        api = server(project, version, image=image, environment={"KEY": key})
        migrate = project.agent(*steps, volumes=["db:/db"])
        api["depends_on"] = {"migrate": DONE}
        project.compose({"volumes": {"db": {}}}, migrate=migrate, api=api)

    def api():
        container = project.container("api")
        return version_of(container), container.attrs["Config"]["Image"]

    old, new = project.image("LABEL v=1"), project.image("LABEL v=2")
    for version, image in ((1, old), (2, new)):
        write(version, image, f"key{version}")
        project.deploy()
        project.open_gate(f"schema{version}")

    with project.watching() as events:
        project.run("rollback", "--images-only", "--skip-jobs")
    assert (api(), ("start", "migrate") in events) == (("2", old), False)

    rollback = project.run("rollback", "1")
    assert "migrate has failed: it exited with code 1: unknown revision" in rollback.stderr
    assert api() == ("1", old)
    assert project.status()["ready"]
    assert "unknown revision" in project.run("why").stdout


def test_images_are_tagged_for_good_revisions_and_untagged_by_down(project):
    good, bad = project.image("LABEL kept=yes"), project.image("LABEL kept=no")

    def tags(image):
        found = project.world.machines[0].engine.request("GET", f"/images/{image}/json")
        return set(found["RepoTags"]) - {image}

    project.compose(api=server(project, 1, image=good))
    project.deploy()
    project.compose(api=broken(project, 2, image=bad))
    project.deploy(code=1)
    assert (len(tags(good)), tags(bad)) == (1, set())

    project.down()
    assert tags(good) == set()


@pytest.mark.programs
def test_history_shows_each_revisions_commit_and_images(project, git_checkout):
    def git(*arguments):
        identity = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, cwd=project.dir, text=True).strip()

    def deploy(version):
        project.compose(api=server(project, version))
        git("add", ".")
        git("commit", "-qm", version)
        if version == "2":
            project.write("notes", "not committed")
        project.deploy()
        return git("rev-parse", "HEAD")

    git("init", "-q")
    first, second = deploy("1"), deploy("2")
    project.run("rollback")

    revisions = project.run("history", "--json").json()["revisions"]
    commits = [(it["commit"], it["dirty"]) for it in revisions]
    assert commits == [(first, False), (second, True), (first, False)]
    image = {"name": PYTHON_IMAGE, "id": project.container("api").state.image}
    assert revisions[0]["images"] == {"api": image}
    row = project.run("history").stdout.splitlines()[2]
    assert f"{second[:10]}-dirty  {PYTHON_IMAGE} ({image['id'][7:15]})" in row


def test_exits_of_surplus_and_old_replicas_do_not_fail_a_deploy(project):
    def workers(replicas):
        return project.agent("tcp=80", ready={"tcp": 80}, replicas=replicas)

    def api(*steps):
        return project.agent(*steps, "tcp=8000", ready={"tcp": 8000})

    project.compose(worker=workers(2), api=api())
    project.deploy()
    unwanted = [project.containers("worker")[1], project.container("api")]
    project.compose(worker=workers(1), api=api("gate=go"))
    deploy = project.start("deploy", "--json", "--timeout", NEVER)
    project.until(lambda: len(project.containers("api")) == 2)

    for container in unwanted:
        container.kill()
    project.pass_time(30)
    assert deploy.so_far().code is None
    project.open_gate("go")

    assert deploy.wait().expect(0).verdict["failures"] == []
    assert [c.status for c in project.containers()] == ["running", "running"]


def test_a_canary_with_no_traffic_is_inconclusive_and_says_so(project):
    def write(version, **canary):
        keys = {"expose": ["8000"], "proxy": True, "canary": {"timeout": "0.5s", **canary}}
        project.compose(api=server(project, version, **keys))

    write(1)
    project.deploy()

    write(2, inconclusive="fail")
    refused = project.deploy(code=1)
    assert "too little traffic" in refused.critical
    assert "finished 0 of 50 requests" in refused.critical

    write(3)
    assert "warning: The canary of api is inconclusive" in project.deploy().stderr
    assert version_of(project.container("api")) == "3"
