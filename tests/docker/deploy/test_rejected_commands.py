"""Tests exit codes 2 and 3: nothing is changed, and the message says what to do."""

import pytest

from support import wait_for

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


@pytest.mark.parametrize("command", ["deploy", "status", "logs", "down"])
def test_an_unreachable_engine_exits_3_and_says_what_to_try(project, command):
    project.compose(api=project.agent())
    missing = project.dir / "no.sock"

    result = project.run(command, env={"DOCKER_HOST": f"unix://{missing}"}, code=3)

    assert str(missing) in result.stderr
    assert "DOCKER_HOST" in result.stderr


@pytest.mark.parametrize("text", ["services:\n", "services: {}\nvolumes: {data: {}}\n"])
def test_a_file_with_no_services_is_refused(project, text):
    project.write("compose.yaml", text)

    assert "compose.yaml has no services" in project.deploy(code=2).stderr


def test_a_concurrent_deploy_exits_3_and_names_the_first(project):
    project.compose(api=project.agent("gate=go", "tcp=80", expose=["80"]))
    first = project.start("deploy")
    wait_for(project.containers, 60)

    second = project.deploy(code=3)

    assert str(first.process.pid) in second.stderr
    project.open_gate("go")
    first.wait().expect(0)
