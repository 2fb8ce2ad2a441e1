"""Tests exit code 2: nothing is changed, and the message says what to do."""

import pytest

from support.canaries import web
from support.versions import server

FILE_START = "services:\n  api:\n    image: readyup-standin/python\n"


@pytest.mark.parametrize(
    ("rest", "line", "words"),
    [
        ("    enviroment: {A: b}\n", 4, ["enviroment", "environment"]),
        ("    x-readyup:\n      redy: status\n", 5, ["redy", "ready"]),
        ("    x-readyup:\n      timeout: soon\n", 5, ["timeout", "90s"]),
        ("    x-readyup:\n      ready: {log: '('}\n", 5, ["log"]),
        ("    depends_on: [bd]\n  db:\n    build: .\n", 4, ["depends_on", "bd"]),
        ("    ports: [eighty]\n", 4, ["ports", "eighty"]),
        ("    image: again\n", 4, ["image"]),
        ("\tcommand: x\n", 4, []),
    ],
    ids=["key", "our key", "duration", "regex", "dependency", "port", "duplicate", "syntax"],
)
def test_a_bad_file_exits_2_with_the_line_and_the_fix(project, rest, line, words):
    project.write("compose.yaml", (FILE_START + rest).encode())

    with project.watching() as events:
        result = project.deploy(code=2)

    for word in [f"compose.yaml:{line}", *words]:
        assert word in result.stderr
    assert events == []
    project.assert_nothing_left()


@pytest.mark.parametrize(
    ("args", "word"),
    [
        (["--timeout", "soon"], "soon"),
        (["nobody"], "nobody"),
        (["-f", "missing.yaml"], "missing.yaml"),
        (["--pull", "sometimes"], "sometimes"),
    ],
)
def test_bad_arguments_exit_2(project, args, word):
    project.compose(api=project.agent())

    assert word in project.deploy(*args, code=2).stderr
    project.assert_nothing_left()


@pytest.mark.parametrize("text", ["services:\n", "services: {}\nvolumes: {data: {}}\n"])
def test_a_file_with_no_services_is_refused(project, text):
    project.write("compose.yaml", text)

    assert "compose.yaml has no services" in project.deploy(code=2).stderr


def test_a_service_that_must_stop_first_is_refused_before_anything_is_touched(project):
    project.compose(api=web(project, 1, canary=True, volumes=["/data"]))

    error = project.deploy(code=2).stderr

    assert "services.api.x-readyup.canary: old and new replicas must run side by side" in error
    assert "a writable mount" in error
    project.assert_nothing_left()


def test_a_protected_project_and_a_bad_timeout_are_refused(project):
    project.compose(
        {"x-readyup": {"targets": {"local": {"protected": True}}}}, api=server(project, 1)
    )
    project.deploy()

    assert "To stop it, pass --yes" in project.run("stop", "api", code=2).stderr
    assert "--timeout" in project.run("stop", "-y", "-t", "soon", code=2).stderr
    assert project.container("api").status == "running"
    assert project.run("stop", "--yes", "--json").verdict["stopped"] == ["api"]


@pytest.mark.parametrize("flags", [["--keep-failed"], ["api"]])
def test_flags_that_cannot_go_with_adopt_are_refused(project, flags):
    project.compose(api=project.agent())

    assert "--adopt" in project.deploy("--adopt", *flags, code=2).stderr


def test_a_pull_period_that_is_too_long_is_refused(project):
    project.compose(api=project.service(pull_policy="every_999999999w"))

    assert "services.api.pull_policy" in project.run("config", code=2).stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"job": True}, "never completes"),
        ({"scale": {"max": 2}, "ports": ["8080:80"]}, "cannot add replicas to a service with"),
        ({"scale": {}, "restart": "no"}, "needs the daemon to start replicas"),
    ],
)
def test_a_setting_that_conflicts_with_tasks_is_refused_with_its_line(project, keys, message):
    project.compose(index=project.handler(**keys))
    error = project.deploy(code=2).stderr
    assert message in error
    assert "compose.yaml:" in error


@pytest.mark.parametrize(
    ("flags", "pointer"),
    [
        (["--service-ports"], "cannot publish ports"),
        (["-p", "8080:80"], "cannot publish ports"),
        (["-v", "./x:/x"], "second file"),
        (["--name", "x"], "--detach prints"),
        (["--entrypoint", "'sh"], "no closing quotation"),
        (["-e", "=1"], "needs a name"),
        (["--json"], "needs --detach"),
    ],
)
def test_a_flag_of_run_that_is_refused_gets_a_pointer(project, flags, pointer):
    project.compose(api=project.agent())

    assert pointer in project.run("run", *flags, "api", "true", code=2).stderr
    project.assert_nothing_left()
