"""Tests `readyup run` on the local engine."""

import fcntl
import json
import signal
import struct
import sys
import termios

import pytest

from support import free_port, wait_for
from support.daemon import Daemon
from support.project import READYUP
from support.runs import COPY, check_signal, check_streams, one_offs, piped
from support.terminal import Terminal

DATA = {"volumes": {"data": {}}}
IDLE = ["sleep", "3600"]
FETCH = "import urllib.request as r; print(r.urlopen('http://db:8000').read().decode())"


def database(project, **keys):
    return project.agent("http=8000", ready={"tcp": 8000}, volumes=["data:/data"], **keys)


def client(project, **keys):
    return project.shell("echo up; sleep 3600", ready={"log": "up"}, **keys)


def names(found):
    return sorted(it.name for it in found)


def test_a_command_has_the_same_outcome_as_under_compose(project, compose_binary):
    tool = project.service(IDLE, profiles=["tools"], environment={"A": "file", "B": "file"})
    project.compose(DATA, db=database(project), tool=tool | {"depends_on": ["db"]})
    project.env["C"] = "shell"
    flags = ["--rm", "-T", "-e", "A=flag", "-e", "C", "-u", "1234", "-w", "/tmp"]
    script = 'echo "$A $B $C $(id -u) $PWD" "$@"; ' + COPY[2]
    words = ["run", *flags, "--entrypoint", "sh -c", "tool", script, "sh", "-x", "--help"]

    def outcome(program):
        result, output = piped(project, program, *words, data=b"\xff\0input")
        found = project.engine.containers.list(all=True, filters={"name": project.name})
        left = [(it.name.split("-")[1], it.status) for it in found]
        project.spawn(program, "down", "--volumes").wait().expect(0)
        return result.code, output, "no newline" in result.stderr, left

    ours = outcome(READYUP)

    assert ours == (
        7,
        b"flag file shell 1234 /tmp -x --help\n\xff\0input",
        True,
        [("db", "running")],
    )
    assert outcome(compose_binary) == ours
    project.assert_nothing_left()


def test_streams_signals_and_a_missing_program_leave_nothing_behind(project):
    image = project.image("VOLUME /scratch")
    project.compose(api=project.service(IDLE, image=image, init=None, ports=[f"{free_port()}:80"]))

    check_streams(project, "api")
    check_signal(project, "api", signal.SIGINT)
    missing = project.run("run", "api", "--", "no-such-program", code=127)

    assert "no-such-program" in missing.stderr
    assert project.containers() + project.volumes() == []


def test_a_service_that_crashes_gives_a_shell_and_a_failed_deploy_keeps_what_it_wrote(project):
    api = project.agent("import=faiss", volumes=["data:/data"], ready={"log": "never"})
    project.compose(DATA, api=api)

    first = project.run("run", "api", "sh", "-c", "echo precious >/data/file")
    project.deploy(code=1)

    assert f"Created the volume {project.name}_data." in first.stderr
    assert project.run("run", "api", "cat", "/data/file").stdout == "precious\n"
    project.down("--volumes")
    project.assert_nothing_left()


def test_a_running_dependency_is_never_replaced_or_started_twice(project):
    port = free_port()
    api = client(project, depends_on=["db"], ports=[f"{port}:80"])
    project.compose(DATA, db=database(project, environment={"VERSION": "1"}), api=api)
    project.deploy()
    project.compose(DATA, db=database(project, environment={"VERSION": "2"}), api=api)

    with project.watching() as events:
        result = project.run("run", "api", "python3", "-c", FETCH)
        refused = project.run("run", "db", code=2)
        beside = project.run("run", "db", "python3", "-c", FETCH)

    assert result.json()["version"] == beside.json()["version"] == "1"
    assert "The Compose file has changes for db" in result.stderr
    assert "readyup exec db" in refused.stderr
    assert [it for it in events if it[0] in ("create", "die")] == [
        (action, service) for service in ("api", "db") for action in ("create", "die")
    ]
    assert len(project.run("history", "--json").json()["revisions"]) == 1


def test_a_one_off_is_listed_and_left_alone_until_down(project):
    project.compose(api=client(project, environment={"V": "1"}))
    project.deploy()
    killed = project.start("run", "api", "sh", "-c", "echo waiting; sleep 3600")
    killed.wait_for_line("^waiting$")

    project.compose(api=client(project, environment={"V": "2"}))
    project.deploy()
    killed.kill()

    status = project.status()
    [container] = one_offs(project)
    assert [(it["name"], it["state"]) for it in status["one_offs"]] == [(container.name, "running")]
    assert [(it["desired"], len(it["replicas"])) for it in status["services"]] == [(1, 1)]
    measured = project.run("stats", "--no-stream", "--json").json()["containers"]
    assert [(it["one_off"], it["usage"]["memory"] > 0) for it in measured] == [
        (False, True),
        (True, True),
    ]
    project.down()
    project.assert_nothing_left()


def test_a_terminal_is_allocated_and_resized(project):
    project.compose(api=project.service(IDLE))

    with Terminal(project, "run", "api", "sh", columns=91, rows=31) as terminal:
        terminal.type("until [ \"$(stty size)\" = '31 91' ]; do sleep 0.1; done; echo A$((1+1))\n")
        terminal.wait_for_row("A2")
        fcntl.ioctl(terminal._master, termios.TIOCSWINSZ, struct.pack("HHHH", 20, 70, 0, 0))
        terminal.process.send_signal(signal.SIGWINCH)
        terminal.type("until [ \"$(stty size)\" = '20 70' ]; do sleep 0.1; done; exit 5\n")

        assert terminal.wait() == 5
    assert project.containers() == []


@pytest.mark.long
def test_rollback_prune_the_daemon_and_wait_leave_a_one_off_alone(project):
    project.compose(api=client(project, environment={"V": "1"}))
    project.deploy()
    project.compose(api=client(project, environment={"V": "2"}))
    project.deploy()
    name = project.run("run", "-d", "api", *IDLE).stdout.strip()
    failed = project.run("run", "-d", "--json", "api", "sh", "-c", "exit 3").json()["name"]
    project.run("run", "-d", "--rm", "api", "true")
    wait_for(lambda: [it.status for it in one_offs(project)].count("running") == 1)

    project.run("rollback")
    project.run("prune")
    Daemon(project).wait_for_passes()
    waiting = f"import readyup; readyup.attach({project.name!r}).wait(timeout=60)"

    project.spawn(sys.executable, "-c", waiting).wait().expect(0)
    assert {it.name: it.status for it in one_offs(project)} == {name: "running", failed: "exited"}
    assert f"One-off {failed}: exited with code 3" in project.run("status").stdout


@pytest.mark.long
def test_a_deploy_starts_no_replica_on_the_data_of_a_one_off(project):
    project.compose(DATA, db=database(project), api=client(project, depends_on=["db"]))
    name = project.run("run", "-d", "db").stdout.strip()

    for words in (["deploy"], ["run", "db"], ["run", "api", "true"]):
        assert name in project.run(*words, code=2).stderr

    assert names(project.containers()) == [name]


@pytest.mark.long
def test_a_crashed_database_is_not_run_while_a_daemon_may_restart_it(project):
    project.compose(DATA, db=database(project, restart="no"))
    project.deploy()
    project.container("db").kill()
    daemon = Daemon(project)

    assert "readyup exec db" in project.run("run", "-d", "db", code=2).stderr

    daemon.command.kill()
    assert one_offs(project) == []


@pytest.mark.long
def test_a_network_that_would_have_to_change_under_a_one_off_is_an_error(project):
    project.compose(api=client(project))
    name = project.run("run", "-d", "api", *IDLE).stdout.strip()
    project.compose({"networks": {"default": {"internal": True}}}, api=client(project))

    assert "`internal`" in project.deploy(code=2).stderr
    assert [(it.name, it.status) for it in project.containers()] == [(name, "running")]


@pytest.mark.long
def test_only_what_is_missing_is_started_and_a_completed_job_does_not_run_again(project):
    done = {"condition": "service_completed_successfully"}
    services = {
        "db": database(project),
        "migrate": project.shell("echo ran >>/data/log", volumes=["data:/data"], depends_on=["db"]),
        "cache": client(project),
        "other": client(project),
        "api": client(
            project, depends_on={"migrate": done, "cache": {"condition": "service_started"}}
        ),
    }
    services["api"]["volumes"] = ["data:/data:ro"]
    project.compose(DATA, **services)
    project.run("run", "--no-deps", "api", "true")
    assert project.containers() == []
    project.run("run", "api", "true")
    db = project.container("db")
    project.container("cache").kill()
    services["db"]["environment"] = {"VERSION": "2"}
    project.compose(DATA, **services)

    result = project.run("run", "api", "cat", "/data/log")

    assert result.stdout == "ran\n"
    assert "Starting cache, which api depends on." in result.stderr
    assert project.container("db").attrs["State"] == db.attrs["State"]
    assert project.container("cache").status == "running"
    assert project.containers("other") == []
    project.deploy()
    assert project.container("db").id != db.id


@pytest.mark.long
def test_a_dependency_that_fails_is_undone_and_the_command_does_not_run(project):
    db = project.agent("raise=no disk", ready={"tcp": 8000})
    project.compose(db=db, api=client(project, depends_on=["db"]))

    result = project.run("run", "api", "echo", "ran", code=1)

    assert result.stdout == ""
    assert "no disk" in result.critical
    project.assert_nothing_left()


@pytest.mark.long
def test_a_dependency_that_is_not_required_may_fail(project):
    needs = {"db": {"condition": "service_healthy"}}
    needs["extra"] = {"condition": "service_healthy", "required": False}
    extra = project.agent("raise=broken", ready={"tcp": 8000})
    project.compose(DATA, db=database(project), extra=extra, api=client(project, depends_on=needs))

    result = project.run("run", "api", "python3", "-c", FETCH)

    assert result.json()["ok"]
    assert "Continuing without extra" in result.stderr


@pytest.mark.long
def test_a_database_that_compose_runs_is_not_run_again(project, compose_binary):
    project.compose(DATA, db=database(project))
    project.spawn(compose_binary, "up", "--detach").wait().expect(0)

    assert f"{project.name}-db-1 is running" in project.run("run", "db", code=2).stderr
    assert one_offs(project) == []


@pytest.mark.long
def test_a_kept_failure_can_be_inspected(project):
    api = project.agent("raise=broken", depends_on=["db"], ready={"log": "never"})
    project.compose(DATA, db=database(project), api=api)
    project.deploy("--keep-failed", code=1)
    before = names(project.containers())

    assert project.run("run", "api", "python3", "-c", FETCH).json()["ok"]
    assert names(project.containers()) == before


@pytest.mark.long
def test_with_only_a_name_the_deployed_revision_is_used(project, tmp_path):
    api = client(project, environment={"V": "deployed"}, depends_on=["db"])
    project.compose(DATA, db=database(project), api=api)
    words = ["run", "-p", project.name, "api", "sh", "-c", "echo $V"]
    assert "no Compose file" in project.run(*words, cwd=tmp_path, code=2).stderr
    project.deploy()
    project.compose(DATA, db=database(project), api=api | {"environment": {"V": "edited"}})
    project.container("db").kill()

    assert project.run(*words, cwd=tmp_path).stdout == "deployed\n"
    assert project.container("db").status == "running"
    assert project.run(*words).stdout == "edited\n"


@pytest.mark.long
def test_a_handler_has_the_kit_and_the_store_and_takes_tasks_only_when_asked(project):
    worker = project.handler()
    project.compose(worker=worker, tool=project.service(IDLE, depends_on=["worker"]))
    check = "import os, readyup_agent.resp as it; "
    check += "print(it.Client(it.StoreAddress.parse(os.environ['READYUP_STORE_URL']), 30)"
    check += ".call('PING'))"
    assert "PONG" in project.run("run", "worker", "python3", "-c", check).stdout
    task = project.submit("worker", echo=1)

    project.run("run", "worker", "python3", "-c", "import handlers")
    assert project.task(task)["state"] == "queued"

    name = project.run("run", "-d", "worker").stdout.strip()
    wait_for(lambda: project.task(task)["state"] == "succeeded", 60)
    assert project.task(task)["result"]["replica"] == name
    call = (
        "import json, readyup_agent; print(json.dumps(readyup_agent.call('worker', {'echo': 2})))"
    )
    assert json.loads(project.run("run", "tool", "python3", "-c", call).stdout)["echo"] == 2
    project.down("--volumes")
    project.assert_nothing_left()


@pytest.mark.long
def test_a_scheduled_job_runs_at_once_on_the_data_of_its_runs(project):
    job = project.shell(
        "echo ran >>/kept/log; cat /kept/log", volumes=["/kept"], schedule="0 3 * * *"
    )
    project.compose(backup=job)
    project.deploy()

    project.run("run", "backup")

    assert project.run("run", "backup").stdout == "ran\nran\n"
    assert project.containers() == []


@pytest.mark.long
def test_anonymous_volumes_of_replicas_and_of_other_containers_stay(project):
    db = project.shell("echo kept >/kept/file; echo up; sleep 3600", ready={"log": "up"})
    tool = project.service(IDLE, volumes_from=["db"], volumes=["/own"], profiles=["tools"])
    project.compose(db=db | {"volumes": ["/kept"]}, tool=tool)
    project.deploy()
    before = names(project.volumes())

    assert project.run("run", "db", "ls", "/kept").stdout == ""
    assert project.run("run", "tool", "cat", "/kept/file").stdout == "kept\n"
    assert names(project.volumes()) == before


@pytest.mark.long
def test_a_program_that_ignores_signals_is_killed_in_the_end(project):
    project.compose(api=project.service(IDLE, init=None, stop_grace_period="1s"))
    command = project.start("run", "api", "sh", "-c", "echo waiting; exec sleep 3600")
    command.wait_for_line("^waiting$")

    command.signal(signal.SIGTERM)

    command.wait().expect(137)
    assert project.containers() == []


@pytest.mark.long
def test_several_runs_at_once_share_one_database(project):
    project.compose(DATA, db=database(project), api=client(project, depends_on=["db"]))

    commands = [project.start("run", "api", "python3", "-c", FETCH) for _ in range(3)]

    assert len({it.wait().expect(0).json()["host"] for it in commands}) == 1
    assert len(project.containers()) == 1


@pytest.mark.long
def test_a_closed_stdin_and_a_reader_that_leaves_are_handled(project):
    project.compose(api=project.service(IDLE))
    script = '"$0" run api sh -c "cat; echo done" <&-; "$0" run api yes | head -1'

    result = project.spawn("sh", "-c", script, READYUP).wait()

    assert (result.stdout, result.stderr) == ("done\ny\n", "")
    assert project.containers() == []


@pytest.mark.long
def test_down_ends_an_attached_run(project):
    project.compose(api=project.service(IDLE))
    command = project.start("run", "api", "sh", "-c", "echo waiting; exec sleep 3600")
    command.wait_for_line("^waiting$")

    project.down()

    assert command.wait().expect(143).stderr == ""
    project.assert_nothing_left()


def test_a_dependency_that_was_stopped_starts_only_if_it_was_not_named(project):
    def running():
        return names(it for it in project.containers() if it.status == "running")

    tool = client(project, depends_on=["db"], profiles=["tools"])
    project.compose(DATA, db=database(project), tool=tool, other=client(project))
    project.deploy()
    [db] = project.containers("db")

    assert "left alone" not in project.run("stop", "-t", "0").stderr
    project.run("run", "tool", "python3", "-c", FETCH)
    assert running() == [db.name]

    project.run("stop", "-t", "0", "db")
    assert "readyup start" in project.run("run", "tool", "true", code=2).stderr
    assert running() == []
