"""Tests prompts on a terminal, failure reports and the Python API with an environment."""

import os
import signal

import pytest

import readyup
from support.secret_tools import OnePassword, python_command
from support.terminal import Terminal

ASKING = """
    import sys
    print("Master password: ", end="", file=sys.stderr, flush=True)
    print(input()[::-1])
"""


def write(project, api=None, **environment):
    api = api or project.agent("tcp=80", ready={"tcp": 80}, environment={"A": "${A:-}"})
    return project.compose({"x-readyup": {"targets": {"local": environment}}}, api=api)


def test_a_tool_and_down_ask_on_the_terminal(project):
    write(project, protected=True, variables={"A": python_command(ASKING)})

    with Terminal(project, "deploy") as terminal:
        terminal.wait_for_row("Master password:")
        assert not terminal.cursor_hidden
        terminal.type("desrever\n")
        assert terminal.wait() == 0
    assert "A=reversed" in project.container("api").attrs["Config"]["Env"]

    for answer, code in (("yes\n", 2), (None, 130), (f"{project.name}\n", 0)):
        assert project.containers()
        with Terminal(project, "down") as terminal:
            terminal.wait_for_row(f"{project.name} is protected. Type its name")
            terminal.type(answer) if answer else terminal.process.send_signal(signal.SIGINT)
            assert terminal.wait() == code
    project.assert_nothing_left()


def test_failure_reports_and_the_daemon_mask_a_fetched_value(project, tmp_path):
    op = OnePassword(tmp_path / "op")
    op.store("a/b/c", "an-ordinary-value")
    script = 'echo up; until [ -e /tmp/end ]; do sleep 0.1; done; echo "Error: bad $A"; exit 1'
    api = project.shell(script, environment=["A"], ready={"log": "up"})
    write(project, api, variables={"A": "op://a/b/c"})
    project.deploy(env=op.environ)

    daemon = project.start("daemon", "--json", "-p", project.name, cwd=tmp_path)
    project.container("api").exec_run(["touch", "/tmp/end"], detach=True)
    failure = daemon.wait_for_event("failure")

    assert "Error: bad ***" in failure["log"]
    why = project.run("why").output
    assert "Error: bad ***" in why
    assert "ordinary" not in why + str(failure)


def test_the_python_api(project, tmp_path, monkeypatch):
    op = OnePassword(tmp_path / "op")
    for name, value in (project.env | op.environ).items():
        if os.environ.get(name) != value:
            monkeypatch.setenv(name, value)
    file = write(project, protected=True, variables={"A": "op://a/b/c"})

    with pytest.raises(readyup.SecretError, match="no such item"):
        readyup.deploy(file)
    op.store("a/b/c", "a-fetched-value")
    op.take_calls()
    with readyup.deploy(file, isolate=True) as copy:
        assert copy.exec("api", "echo $A").output.strip() == "a-fetched-value"
    assert op.take_calls() == ["op://a/b/c"]
    assert not project.engine.containers.list(filters={"label": f"readyup.project={copy.name}"})

    with readyup.deploy(file, variables={"A": "an-argument"}) as app:
        assert app.exec("api", "echo $A").output.strip() == "an-argument"
    assert op.take_calls() == []
    with readyup.attach(project.name) as app:
        with pytest.raises(readyup.ProtectedError):
            app.down()
        app.down(yes=True)
    project.assert_nothing_left()


@pytest.mark.long
@pytest.mark.parametrize("is_removed", [False, True])
def test_a_local_name_that_is_changed_or_removed_is_noticed(project, is_removed):
    def write_named(**local):
        settings = {"name": f"{project.name}-default", "x-readyup": {"targets": {"local": local}}}
        project.compose(settings, api=project.agent("tcp=80", ready={"tcp": 80}))

    write_named(name=project.name)
    project.deploy()
    write_named() if is_removed else write_named(name=f"{project.name}-new")

    assert f"already deployed here as {project.name}." in project.run("plan", code=2).stderr
    assert f"already deployed here as {project.name}." in project.run("doctor", code=1).output
    assert f"pass -p {project.name}." in project.run("status", code=1).output
    assert f"pass -p {project.name}." in project.down().stderr
    project.down("-p", project.name)
    project.run("plan")
