"""`readyup watch` beside stopped services, and the data that an interrupt leaves."""

import fcntl
import signal

import pytest

from support.project import NEVER
from support.watching import Watch, built_server, handler_code, mounted_handler

SYNC_RESTART = {"path": "./src", "action": "sync+restart", "target": "/app/src"}
REBUILD = {"path": "./version", "action": "rebuild"}


def test_an_edit_to_a_stopped_service_waits_for_its_start(project):
    project.write("conf/a", "old")
    develop = {"watch": [{"path": "./conf", "action": "sync", "target": "/conf"}]}
    project.compose(api=project.shell("exec sleep 600", develop=develop, ready={"exec": ["true"]}))
    watch = Watch(project, "api")
    project.run("stop", "api")

    watch.edit("conf/a", "new", "", "waiting")
    assert "not applied until `readyup start`: api" in watch.command.so_far().output
    assert project.run("status", "--services").stdout == ""
    with watch.expecting("done", "sync"):
        project.run("start", "api")

    assert project.run("exec", "api", "cat", "/conf/a").stdout == "new"
    watch.end()


@pytest.mark.long
def test_a_container_that_is_removed_before_its_sync_is_named(project):
    project.write("conf/a", "old")
    develop = {"watch": [{"path": "./conf", "action": "sync", "target": "/conf"}]}
    project.compose(api=project.shell("exec sleep 600", develop=develop, ready={"exec": ["true"]}))
    watch, container = Watch(project, "api"), project.container("api")

    with watch.expecting("failed", "sync"), next(project.state_dir.rglob("lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        project.write("conf/a", "new")
        watch.command.wait_for_line("Waiting for the lock")
        container.remove(force=True)

    assert f"api was not synced: {container.name} has been removed." in watch.end().output


@pytest.mark.long
def test_a_broken_edit_does_not_prevent_a_stop_and_no_edit_undoes_a_down(project):
    project.write("code/agent.py", handler_code("v1"))
    project.compose(bot=mounted_handler(project))
    watch = Watch(project, "bot")
    watch.edit("code/agent.py", "import missing\n", "restart", "failed")

    assert "Undoing the failed update" in project.run("stop").stderr
    assert project.run("status", "--services").stdout == ""

    project.down()
    watch.edit("code/agent.py", handler_code("v2"), "", "waiting")
    assert "not applied until `readyup deploy`: bot" in watch.command.so_far().output
    assert project.run("status", "--services").stdout == ""
    project.deploy()
    assert project.submit("bot", "--wait") == "v2"
    watch.end()


@pytest.mark.long
def test_no_edit_starts_what_is_stopped_and_none_is_lost(project):
    project.write("code/agent.py", "import os\nhandle = lambda payload: os.environ['WORD']\n")
    bot = mounted_handler(project, environment={"WORD": "${WORD:-unset}"})
    project.compose(api=built_server(project, SYNC_RESTART, REBUILD), bot=bot)
    watch = Watch(project, "api", "bot")

    def running():
        return project.run("status", "--services").stdout.split()

    project.run("stop")
    watch.edit(".env", "WORD=new\n", "", "waiting")
    watch.edit("src/note.txt", "two", "", "waiting")
    assert running() == []
    with watch.expecting("done", "deploy"):
        project.run("start", "api")
    watch.command.wait_for_event("log", line=f"started with two v1-{project.name}")
    assert running() == ["api"]

    project.run("stop", "api")
    watch.edit("version", f"v2-{project.name}", "", "waiting")
    with watch.expecting("done", "deploy"):
        project.run("start", "bot")
    assert project.submit("bot", "--wait") == "new"
    assert "api" not in running()
    with watch.expecting("done", "rebuild"):
        project.run("start")
    watch.command.wait_for_event("log", line=f"started with two v2-{project.name}")

    project.run("stop", "bot")
    watch.edit("code/agent.py", handler_code("v2"), "", "waiting")
    project.run("start")
    assert project.submit("bot", "--wait") == "v2"
    watch.end()
    assert watch.events(state="failed") == []


@pytest.mark.parametrize("volume", ["data:/data", pytest.param("/data", marks=pytest.mark.long)])
def test_an_interrupt_of_the_first_start_keeps_what_was_written(project, volume):
    develop = {"watch": [{"path": "./conf", "action": "restart"}]}
    script = "echo row >> /data/rows; exec sleep 600"
    db = project.shell(script, volumes=[volume], ready={"exec": ["test", "-s", "/data/rows"]})
    api = project.shell("exec sleep 600", develop=develop, ready={"log": "never"})
    project.compose({"volumes": {"data": {}}}, db=db, api=api)
    watch = project.start("watch", "--timeout", NEVER)

    watch.wait_for_line("ready after")
    watch.signal(signal.SIGINT)

    assert "kept the volume" in watch.wait().expect(0).stderr
    project.deploy("db")
    assert project.run("exec", "db", "cat", "/data/rows").stdout == "row\nrow\n"
