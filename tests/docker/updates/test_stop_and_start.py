"""`stop` and `start` on a real engine, and Compose's on the same project."""

import sys
from contextlib import closing

import pytest

from support import NEVER, wait_for
from support.ports import free_port, is_listening
from support.standins import PYTHON_IMAGE, ROOT
from support.traffic import EventStream
from support.versions import ids, policy_of, server
from support.web_app import WebApp

SERVICES = ("db", "api", "other")


def outcomes(project, tool, label):
    """Run the same commands with a tool, and return what has become of the containers."""
    port, found = free_port(), []
    hook = {"command": ["touch", "/scratch/pre_stop"]}
    project.compose(
        db=project.agent(
            "tcp=80", volumes=["/scratch"], container_name=f"{project.name}-own", pre_stop=[hook]
        ),
        api=project.agent("tcp=80", ports=[f"127.0.0.1:{port}:80"], depends_on=["db"]),
        other=project.shell("sleep 600", init=None, stop_grace_period="1h", restart="always"),
    )

    def containers():
        every = project.engine.containers.list(
            all=True, filters={"label": f"{label}.project={project.name}"}
        )
        return {it.labels[f"{label}.service"]: it for it in every}

    tool("up")
    first = containers()
    first["db"].exec_run(["touch", "/scratch/row", "/file"])
    for words in ("stop db", "stop api", "start api", "stop -t 0", "start db", "start"):
        tool(*words.split())
        now = containers()
        state = {name: (it.status, it.id == first[name].id) for name, it in now.items()}
        found.append((words, state, is_listening(port), now["db"].name == f"{project.name}-own"))
    files = first["db"].exec_run(["ls", "/scratch/row", "/scratch/pre_stop", "/file"]).exit_code
    return found, files, policy_of(containers()["other"])


@pytest.mark.long
def test_each_command_has_the_outcome_of_composes(new_project, compose_binary):
    ours, theirs = new_project(), new_project()

    def readyup(verb, *words):
        ours.run("deploy" if verb == "up" else verb, *words)

    def compose(verb, *words):
        theirs.spawn(compose_binary, verb, *(["-d"] if verb == "up" else words)).wait().expect(0)

    expected = outcomes(theirs, compose, "com.docker.compose")
    compose("down", "--volumes", "-t", "0")

    assert outcomes(ours, readyup, "readyup") == expected
    assert expected[1:] == (0, "always")


def test_a_failed_start_quotes_the_log_and_keeps_the_containers_and_their_addresses(project):
    project.compose(
        db=server(project, 1),
        api=project.shell(
            "test -e /agent/broken.open && exec python3 -c 'import faiss'; "
            "exec python3 /agent/program.py tcp=80",
            volumes=["./agent:/agent:ro"],
            ready={"tcp": 80},
            depends_on={"db": {"condition": "service_healthy"}},
        ),
    )

    def addresses():
        networks = (it.attrs["NetworkSettings"]["Networks"] for it in project.containers())
        return [endpoint["IPAddress"] for it in networks for endpoint in it.values()]

    project.deploy()
    before = ids(project), addresses()
    project.run("stop")
    project.open_gate("broken")

    result = project.run("start", code=1)

    assert "No module named 'faiss'" in result.critical
    assert "No module named 'faiss'" in "".join(*result.quotes.values())
    assert [it.status for it in project.containers()] == ["exited", "exited"]
    (project.dir / "agent/broken.open").unlink()
    project.run("start")
    assert (ids(project), addresses()) == before


@pytest.mark.long
def test_the_next_stop_finishes_a_killed_one_with_its_own_timeout(project):
    project.compose(
        db=server(project, 1, restart="always"),
        api=project.shell("trap 'echo TERM' TERM; while :; do sleep 0.1; done", depends_on=["db"]),
    )
    project.deploy()
    killed = project.start("stop", "-t", NEVER)
    wait_for(lambda: b"TERM" in project.container("api").logs())
    killed.kill()

    assert "A stop did not finish" in project.run("status", code=1).stdout
    assert (project.container("db").status, policy_of(project.container("db"))) == ("running", "no")
    assert "Finishing an interrupted stop" in project.run("stop", "-t", "0").stderr
    assert [it.status for it in project.containers()] == ["exited", "exited"]


@pytest.mark.long
def test_an_open_stream_ends_and_then_the_proxys_port_is_free(project, proxy_image):
    app = WebApp(project)
    project.compose(api=app.api(1, replicas=2))
    project.deploy()
    before = ids(project)

    with closing(EventStream(app.endpoint, "stream")) as stream:
        stop = project.start("stop", "api", "-t", NEVER)
        wait_for(lambda: [it.status for it in project.containers("api")].count("exited") == 1)
        project.open_gate("stream")

        assert stream.read_to_end()["replica"] == stream.first["replica"]
    stop.wait().expect(0)
    assert not is_listening(app.port)
    project.run("start")
    assert '"version": 1' in project.get(app.port)
    assert ids(project) == before


@pytest.mark.long
def test_an_installed_daemon_is_upgraded_first_and_a_reboot_starts_nothing(project, private_engine):
    private_engine.load(PYTHON_IMAGE)
    project.use(private_engine)
    project.compose(api=server(project, 1, restart="always"), other=server(project, 1))
    project.deploy()
    old_release = sys.executable, ROOT / "tests/support/other_release.py", "0.0.1-old"
    project.spawn(*old_release, "daemon", "--install").wait().expect(0)
    api, other = ids(project, "api"), ids(project, "other")

    assert "Replaced the daemon" in project.run("stop", "api").stderr

    private_engine.stop()
    private_engine.start()
    wait_for(lambda: ids(project, "other") - other, 90, "the daemon to heal the other service")
    assert (ids(project, "api"), project.container("api").status) == (api, "exited")
    project.down()
    project.assert_nothing_left()
