"""Tests what a deploy does when mounted files have changed."""

import os

from support.versions import ids, runs, server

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
