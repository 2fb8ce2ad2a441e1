"""Tests jobs in updates and rollbacks, and what a deploy does when mounted files have changed."""

import os

from support.versions import ids, runs, server, version_of

DONE = {"condition": "service_completed_successfully"}
UNCHANGED = "with nothing to change"


def test_a_job_runs_again_for_new_files_and_for_a_new_dependent(project):
    def write(version):
        migrate = project.shell("echo $(ls /sql) >>/db/runs", volumes=["./sql:/sql:ro", "db:/db"])
        api = server(project, version, volumes=["db:/db:ro"], depends_on={"migrate": DONE})
        project.compose({"volumes": {"db": {}}}, migrate=migrate, api=api)

    def job_runs():
        return project.container("api").exec_run("cat /db/runs").output.decode().splitlines()

    first = project.write("sql/001", "")
    write(1)
    project.deploy()
    api = runs(project, "api")
    os.utime(first, (0, 0))
    assert UNCHANGED in project.deploy().stderr

    project.write("sql/002", "")
    assert "the files in ./sql (at /sql) changed" in project.run("plan").stdout
    project.deploy()
    assert (job_runs(), runs(project, "api")) == (["001", "001 002"], api)

    write(2)
    project.deploy()
    assert UNCHANGED in project.deploy().stderr
    assert job_runs() == ["001", "001 002", "001 002"]


def test_a_rollback_survives_a_job_that_refuses_the_newer_schema(project):
    def write(version, image, key):
        script = f"[ -e /db/{version + 1} ] && echo unknown revision && exit 1; touch /db/{version}"
        api = server(project, version, image=image, environment={"KEY": key})
        migrate = project.shell(script, volumes=["db:/db"])
        api["depends_on"] = {"migrate": DONE}
        project.compose({"volumes": {"db": {}}}, migrate=migrate, api=api)

    def api():
        container = project.container("api")
        return version_of(container), container.attrs["Config"]["Image"]

    old, new = project.image("LABEL v=1"), project.image("LABEL v=2")
    for version, image in ((1, old), (2, new)):
        write(version, image, f"key{version}")
        project.deploy()

    with project.watching() as events:
        project.run("rollback", "--images-only", "--skip-jobs")
    assert (api(), ("start", "migrate") in events) == (("2", old), False)

    rollback = project.run("rollback", "1")
    assert "migrate has failed: it exited with code 1: unknown revision" in rollback.stderr
    assert api() == ("1", old)
    assert project.status()["ready"]
    assert "unknown revision" in project.run("why").stdout


def test_changed_code_replaces_a_handler_and_is_named_for_another_service(project):
    web = server(project, 1, volumes=["./web.conf:/web.conf:ro"])
    worker = project.service(
        handler="app:handle", working_dir="/src", volumes=["./src:/src"], init=None
    )
    project.write("web.conf", "one")
    handler = "def handle(payload):\n    open('/src/out.json', 'w').close()\n    return {}\n"
    project.write("src/app.py", handler.format(1))
    project.compose(web=web, worker=worker)
    project.deploy()
    assert project.submit("worker", "--wait") == 1
    assert UNCHANGED in project.deploy().stderr
    before = runs(project, "web")

    project.write("src/app.py", handler.format(22))
    project.write("new", "two").rename(project.dir / "web.conf")
    warning = "The files in ./web.conf (at /web.conf) have changed since web started"
    assert warning in project.run("plan").stdout
    assert warning in project.deploy().stderr
    assert (project.submit("worker", "--wait"), runs(project, "web")) == (22, before)

    before = ids(project)
    again = project.deploy().stderr
    assert ("`readyup restart web`" in again, UNCHANGED in again) == (True, False)
    project.run("restart", "web")
    assert project.container("web").exec_run("cat /web.conf").output == b"two"
    assert UNCHANGED in project.deploy().stderr
    assert ids(project) == before
