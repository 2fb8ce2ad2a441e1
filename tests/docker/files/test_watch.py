"""`readyup watch` on the local engine."""

import io
import os
import shutil
import signal
import tarfile
from contextlib import suppress

import docker.errors
import pytest

from support.project import NEVER
from support.waiting import wait_for
from support.watching import (
    DOCKERFILE,
    SERVER,
    Watch,
    built_server,
    handler_code,
    mounted_handler,
)

SYNC = {"path": "./src", "action": "sync", "target": "/app/src"}
SYNC_RESTART = SYNC | {"action": "sync+restart"}
REBUILD = {"path": "./version", "action": "rebuild"}


def files_in(container, path="/app"):
    """Return the content of each file, or None if there is nothing at the path."""
    try:
        data = b"".join(container.get_archive(path)[0])
    except docker.errors.NotFound:
        return None
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {it.name: archive.extractfile(it).read().decode() for it in archive if it.isfile()}


def answer(project):
    return project.submit("bot", "--wait")


def history(project):
    entries = project.run("history", "--json").json()["revisions"]
    return sorted((it["revision"], it["command"], it["outcome"]) for it in entries)


def reports(project):
    return list(project.state_dir.rglob("report-*"))


def test_a_handler_restarts_in_place_and_recovers_from_a_broken_edit(project):
    code = project.write("code/agent.py", handler_code("v1"))
    project.compose(bot=mounted_handler(project))
    watch = Watch(project)
    container, written = project.container("bot").id, code.stat().st_mtime
    assert list(code.parent.glob("__pycache__/agent.*"))

    with watch.expecting("done", "restart"):
        # The same size and the same second, so Python would trust its cached copy.
        saved = project.write("saved", handler_code("v2"))
        os.utime(saved, (written, written))
        saved.replace(code)
    assert answer(project) == "v2"

    watch.edit("code/agent.py", "def handle(:\n", "restart", "failed")
    [failure] = watch.events("failure")
    assert "SyntaxError" in failure["cause"]
    assert any("def handle(:" in line for line in failure["log"])
    waiting = project.run("task", "submit", "bot", "{}")
    assert "stays queued until an update succeeds" in waiting.stderr
    watch.edit("code/agent.py", handler_code("v3"), "restart")
    assert answer(project) == "v3"

    watch.end()
    assert project.container("bot").id == container
    assert len(watch.events(state="working", action="restart")) == 3
    assert (history(project), reports(project)) == ([(1, "watch", "deployed")], [])
    assert "nothing to change" in project.deploy().stderr


def test_watch_has_the_same_outcome_as_composes(project, compose_binary):
    command = {"command": "cp /app/conf/a.conf /app/loaded"}
    reload = {"path": "./conf", "action": "sync+exec", "target": "/app/conf", "exec": command}
    single = {"path": "./one.ini", "action": "sync+restart", "target": "/app/one.ini"}
    rules = SYNC | {"ignore": ["*.tmp", "cache/"]}, reload | {"include": ["*.conf"]}, single
    project.compose(api=built_server(project, *rules, REBUILD))
    project.write(".dockerignore", "**/*.secret\n")
    for name in ("src/old/gone.txt", "src/moved/a.txt", "conf/a.conf", "one.ini"):
        project.write(name, "0")
    other = f"{project.name}-compose"
    compose = [compose_binary, "-p", other]

    def containers():
        label = {"label": f"com.docker.compose.project={other}"}
        return project.engine.containers.list(filters=label, ignore_removed=True)

    def both(condition):
        def holds():
            found = [*project.containers(), *containers()]
            # A container may be removed at any moment.
            with suppress(docker.errors.APIError):
                return len(found) == 2 and all(condition(it, files_in(it)) for it in found)

        wait_for(holds, 100)

    theirs = project.spawn(*compose, "watch")
    try:
        watch = Watch(project)
        theirs.wait_for_line("Watch enabled")
        for name in ("a.tmp", "cache/x", "key.secret", ".note.txt.swp", "note.txt~", "new/b.txt"):
            project.write(f"src/{name}", "1")
        (project.dir / "src/old/gone.txt").unlink()
        (project.dir / "src/moved/a.txt").rename(project.dir / "src/moved/b.txt")
        project.write("conf/skipped.txt", "1")
        project.write("conf/a.conf", "1")
        project.write("saved", "1").replace(project.dir / "one.ini")
        expected = {
            "app/version": f"v1-{project.name}",
            "app/src/server.py": SERVER,
            "app/src/note.txt": "one",
            "app/src/new/b.txt": "1",
            "app/src/moved/b.txt": "0",
            "app/conf/a.conf": "1",
            "app/loaded": "1",
            "app/one.ini": "1",
        }
        both(lambda it, files: files == expected and it.logs().count(b"started") == 2)

        project.write("version", f"v2-{project.name}")
        both(lambda it, files: f"started with one v2-{project.name}".encode() in it.logs())
        watch.command.wait_for_event("watch", state="done", action="rebuild")
        watch.end()
    finally:
        theirs.kill()
        project.spawn(*compose, "down", "--timeout", "0").wait()


@pytest.mark.long
def test_rebuilds_share_one_entry_and_leave_the_revisions_of_a_rollback(project):
    api = built_server(project, REBUILD)
    project.compose({"x-readyup": {"keep_revisions": 2}}, api=api)
    project.deploy()
    project.write("version", f"v2-{project.name}")
    project.deploy()
    watch, images = Watch(project), []

    for number in (3, 4):
        watch.edit("version", f"v{number}-{project.name}", "rebuild")
        images.append(project.container("api").attrs["Image"])
    watch.edit("Dockerfile", DOCKERFILE + "RUN echo it broke && false\n", "deploy", "failed")
    assert any("it broke" in line for line in watch.events("failure")[-1]["log"])
    assert project.container("api").status == "running"
    project.write("src/server.py", "import absent_module")
    watch.edit("Dockerfile", DOCKERFILE, "deploy", "failed")
    assert "absent_module" in watch.events("failure")[-1]["cause"]
    # No rule has this file, but the failure has the whole build context watched.
    watch.edit("src/server.py", SERVER + "# fixed", "deploy")
    watch.end()

    good = [(1, "deploy", "deployed"), (2, "deploy", "deployed")]
    assert history(project)[:2] == good
    assert [it[1:] for it in history(project)[2:]] == [("watch", "deployed")]
    assert reports(project) == []
    assert {it["Id"] for it in project.engine.api.images()}.isdisjoint(images)
    project.run("rollback", "1")
    assert files_in(project.container("api"))["app/version"] == f"v1-{project.name}"


@pytest.mark.long
def test_synced_files_are_the_users_and_the_next_deploy_replaces_them(project):
    project.write("src/a.txt", "private").chmod(0o600)
    develop = {"watch": [SYNC | {"initial_sync": True}]}
    project.compose(api=project.shell("exec sleep 600", user="nobody", replicas=2, develop=develop))
    watch = Watch(project)

    with watch.expecting("done", "sync"):
        shutil.rmtree(project.dir / "src")
    assert files_in(project.containers()[0]) == {}
    project.write("made/deep/b.txt", "again")
    with watch.expecting("done", "sync"):
        (project.dir / "made").rename(project.dir / "src")
    for number in range(300):
        project.write(f"src/many/{number % 7}/{number}", "x").chmod(0o600)
    wait_for(lambda: all(len(files_in(it)) == 301 for it in project.containers()), 100)
    script = "cat /app/src/many/*/* > /dev/null && echo new >> /app/src/deep/b.txt"
    project.run("exec", "api", "--", "sh", "-c", script)

    with watch.expecting("done", "sync"):
        project.run("scale", "api=3")
    assert [len(files_in(it)) for it in project.containers()] == [301] * 3
    watch.end()

    assert "files that `readyup watch` synced" in project.status()["notes"][0]
    assert "has synced files into it" in project.run("plan").stdout
    project.deploy()
    assert [files_in(it) for it in project.containers()] == [None] * 2
    assert project.status()["notes"] == []
    assert "nothing to change" in project.deploy().stderr


@pytest.mark.long
def test_an_edit_works_after_a_failed_start_a_crash_and_a_removal(project):
    project.compose(api=built_server(project, SYNC_RESTART))
    project.write("src/server.py", "raise SystemExit('first start')")
    watch = Watch(project)
    assert "first start" in watch.events("failure")[0]["log"]

    watch.edit("src/server.py", SERVER, "deploy")
    watch.edit("src/http.py", "raise SystemExit('shadowed')", "restart", "failed")
    with watch.expecting("done", "rebuild"):
        (project.dir / "src/http.py").unlink()
    with watch.expecting("failed", ""):
        project.container("api").exec_run(["sh", "-c", "kill -SEGV $(pidof python3)"])
    assert watch.events("failure")[-1]["exit_code"] == 139
    watch.edit("src/note.txt", "two", "restart")
    project.container("api").remove(force=True)
    watch.edit("src/note.txt", "three", "deploy")

    watch.command.wait_for_event("log", line=f"started with three v1-{project.name}")
    watch.edit("src/server.py", "raise SystemExit('left broken')", "restart", "failed")
    watch.end()
    assert not project.status(code=1)["ready"]
    assert "left broken" in project.run("why").output
    project.run("rollback")
    assert files_in(project.container("api"))["app/src/server.py"] == SERVER


@pytest.mark.long
def test_the_projects_files_redeploy_and_a_bad_one_waits(project):
    project.write("code/agent.py", "import os\nhandle = lambda payload: os.environ['WORD']\n")
    project.compose(bot=mounted_handler(project, environment={"WORD": "${WORD:-unset}"}))
    watch, text = Watch(project), (project.dir / "compose.yaml").read_text()

    watch.edit(".env", "WORD=new\n", "deploy")
    assert answer(project) == "new"
    watch.edit("compose.yaml", text + "  oops: [\n", "deploy", "failed")
    assert "compose.yaml:" in watch.events(state="failed")[-1]["summary"]
    watch.edit("code/agent.py", "import os\nhandle = lambda _: os.environ['WORD'] * 2\n", "restart")
    assert answer(project) == "newnew"
    watch.edit("compose.yaml", text + "include: [more.yaml]\n", "deploy", "failed")
    watch.edit("more.yaml", "volumes: {spare: {}}\n", "deploy")
    watch.edit("compose.yaml", text + "name: another\n", "deploy", "failed")
    watch.edit("compose.yaml", text.replace("${WORD:-unset}", "x"), "deploy")
    assert answer(project) == "xx"
    watch.end()
    assert len(history(project)) == 1


@pytest.mark.long
def test_no_task_and_no_edit_is_lost_in_a_restart_beside_a_daemon(project):
    slow = (
        "import os, time\n"
        "def handle(payload):\n"
        "    print('began')\n"
        "    while not os.path.exists('/code/gate.txt'): time.sleep(0.02)\n"
        "    return 'finished'\n"
    )
    project.write("code/agent.py", slow)
    project.compose(bot=mounted_handler(project, restart="always", stop_grace_period="5m"))
    project.deploy()
    daemon, container = project.start("daemon", "--json"), project.container("bot").id
    wait_for(lambda: project.status()["daemon"])
    watch = Watch(project, "--no-up")
    task = project.submit("bot")
    watch.command.wait_for_event("log", line="began")

    project.write("code/agent.py", handler_code("v2"))
    watch.command.wait_for_event("watch", state="working")
    project.write("code/agent.py", handler_code("v3"))
    project.write("code/gate.txt", "")
    wait_for(lambda: len(watch.events(state="done", action="restart")) == 2, 100)

    assert (project.task(task)["result"], answer(project)) == ("finished", "v3")
    watch.edit("code/agent.py", "import absent_module", "restart", "failed")
    watch.edit("code/agent.py", handler_code("v4"), "restart")
    watch.end()
    assert (project.container("bot").id, reports(project)) == (container, [])
    assert project.container("bot").attrs["HostConfig"]["RestartPolicy"]["Name"] == "always"
    assert daemon.so_far().events("refilled") == []


@pytest.mark.long
def test_a_file_that_the_container_writes_at_each_start_causes_no_loop(project):
    writer = "import time\nopen('/code/state.yaml', 'w').write(str(time.time()))\n"
    project.write("code/agent.py", writer + handler_code("v1"))
    project.compose(bot=mounted_handler(project))
    watch = project.start("watch", "--quiet")

    watch.wait_for_line("state.yaml changes at every start")
    project.write("code/agent.py", writer + "print('hidden')\n" + handler_code("v2"))
    wait_for(lambda: answer(project) == "v2", 100)
    watch.signal(signal.SIGINT)

    result = watch.wait().expect(0)
    assert result.stderr.count("Restarting bot: code/state.yaml changed.") == 4
    assert result.stdout == ""


@pytest.mark.long
def test_a_start_that_hangs_yields_to_the_next_edit_and_to_an_interrupt(project):
    hang = "import time\nprint('{}')\ntime.sleep(3600)\n"
    project.compose(api=built_server(project, SYNC_RESTART | {"include": ["server.py"]}, REBUILD))
    watch = Watch(project, "--timeout", NEVER)

    project.write("src/server.py", hang.format("restart hangs"))
    watch.command.wait_for_event("log", line="restart hangs")
    watch.edit("src/server.py", SERVER, "restart")
    serving = project.container("api").id
    project.write("src/socketserver.py", hang.format("rebuild hangs"))
    project.write("version", f"v2-{project.name}")
    watch.command.wait_for_event("log", line="rebuild hangs")
    watch.end()

    assert watch.events(state="failed") == []
    assert (project.status()["ready"], project.container("api").id) == (True, serving)


def test_watch_refuses_what_it_cannot_do_and_touches_nothing(project):
    project.compose(api=project.shell("sleep 600"))
    assert "action: sync+restart" in project.run("watch", code=2).stderr

    project.compose(api=project.shell("sleep 600", develop={"watch": [REBUILD]}))
    assert "watch[0]: rebuild needs" in project.run("watch", code=2).stderr

    api = project.shell("sleep 600", develop={"watch": [SYNC]})
    project.compose(api=api)
    assert "is not deployed" in project.run("watch", "--no-up", code=2).stderr
    prod = {"provider": "kubernetes", "protected": True}
    project.compose({"x-readyup": {"targets": {"prod": prod}}}, api=api)
    assert "is protected" in project.run("watch", "--target", "prod", code=2).stderr
    project.assert_nothing_left()
