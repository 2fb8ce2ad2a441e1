"""Tests of what all commands share: help, completion, start-up and errors as JSON."""

import inspect
import json
import os
import subprocess
import sys

import pytest
import typer.main

from readyup.cli import app as frame
from readyup.cli.commands import app
from readyup.cli.group import SECTIONS
from readyup.supervisor.errors import UnavailableError

FIELDS = {"schema", "event", "time", "error", "error_kind", "exit_code", "file", "line", "problems"}


def leaves(command, words=()):
    if not (inner := getattr(command, "commands", {})):
        yield words, command
    for word, it in inner.items():
        yield from leaves(it, (*words, word))


COMMANDS = dict(leaves(typer.main.get_command(app)))
WITH_JSON = [name for name, it in COMMANDS.items() if any("--json" in p.opts for p in it.params)]


@pytest.fixture
def readyup(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("READYUP_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setattr(frame.Invocation, "catch_signals", lambda *_, **__: None)

    def run(*args):
        return frame.run(app, args), *capsys.readouterr()

    return run


def error_of(result):
    code, stdout, stderr = result
    error = json.loads(stdout)
    assert error.keys() >= FIELDS
    assert (error["schema"], error["exit_code"]) == (1, code)
    assert error["error"].splitlines()[0] in stderr
    return error


def valid_line(name):
    needed = [it for it in COMMANDS[name].params if it.required]
    words = {"cp": ["api:/a", "b"], "scale": ["api=1"]}.get(name[0], ["1"] * len(needed))
    return [*name, "--json", *words]


@pytest.mark.parametrize("name", WITH_JSON, ids=" ".join)
def test_every_command_gives_a_wrong_option_as_json(readyup, name):
    error = error_of(readyup(*name, "--json", "--target"))

    assert (error["error_kind"], error["exit_code"]) == ("usage", 2)


@pytest.mark.parametrize("name", [it for it in WITH_JSON if it != ("version",)], ids=" ".join)
@pytest.mark.parametrize(
    ("raised", "kind", "code"),
    [(UnavailableError("no engine"), "unavailable", 3), (KeyError("x"), "internal", 1)],
)
def test_every_command_gives_a_later_error_as_json(readyup, monkeypatch, name, raised, kind, code):
    def fail(*_, **__):
        raise raised

    monkeypatch.setattr("readyup.project.Project.__init__", fail)

    error = error_of(readyup(*valid_line(name)))

    assert (error["error_kind"], error["exit_code"]) == (kind, code)


@pytest.mark.parametrize("name", ["deploy", "plan", "config"])
def test_a_bad_file_gives_each_problem_with_its_place(readyup, tmp_path, name):
    (tmp_path / "compose.yaml").write_text("services:\n  a:\n    imgae: x\n    prots: []\n")

    error = error_of(readyup(name, "--json"))

    assert (error["error_kind"], error["file"], error["line"]) == ("config", "compose.yaml", 3)
    assert [it["line"] for it in error["problems"]] == [3, 4]
    assert [it["message"] for it in error["problems"]] == error["error"].splitlines()


def test_an_error_is_part_of_the_event_that_the_command_has_always_ended_with(readyup):
    verdicts = [readyup("deploy", "--json"), readyup("--json", "up", "--scale", "a=2")]

    for error in map(error_of, verdicts):
        assert (error["event"], error["ok"], error["summary"]) == ("verdict", False, error["error"])
    assert error_of(readyup("down", "--json", "--lock-wait", "x"))["event"] == "note"
    assert error_of(readyup("bogus", "--json"))["event"] == "error"
    assert error_of(readyup("ps", "--format", "json", "--bogus"))["event"] == "error"
    assert readyup("status", "--bogus")[:2] == (2, "")


def test_the_project_directory_decides_the_name_the_paths_and_the_env_file(readyup, tmp_path):
    for folder in ("shop", "docker"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / ".env").write_text(f"TAG={folder}\n")
    text = "services: {a: {image: 'x:${TAG}', volumes: ['./data:/data']}}"
    (tmp_path / "docker/compose.yaml").write_text(text)

    def config(*args):
        model = json.loads(readyup(*args, "config", "--json")[1])
        service = model["services"]["a"]
        return model["name"], service["image"], service["volumes"][0]["source"]

    given = config("--project-directory", "shop", "-f", "docker/compose.yaml")
    assert given == ("shop", "x:shop", str(tmp_path / "shop/data"))
    found = config("--project-directory", "docker")
    assert found == ("docker", "x:docker", str(tmp_path / "docker/data"))
    assert "is not a folder" in readyup("--project-directory", "none", "config")[2]


def in_new_process(folder, *args, **variables):
    """Return the output and the modules that the command has loaded."""
    program = (
        "import atexit, sys; from readyup.cli import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    env = {"PATH": os.environ["PATH"], "COLUMNS": "80", **variables}
    command = [sys.executable, "-c", program, *args]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True)
    return done.stdout, set(done.stderr.split())


def test_the_help_groups_every_command_with_its_whole_description(tmp_path):
    text, modules = in_new_process(tmp_path, "--help")

    assert max(map(len, text.splitlines())) <= 80
    assert [f"{it}:" for it in SECTIONS] == [it for it in text.splitlines() if it[:-1] in SECTIONS]
    assert "Other commands" not in text
    for command in typer.main.get_command(app).commands.values():
        assert " ".join(command.help.split("\n\n")[0].split()) in " ".join(text.split())
    assert "rich" not in modules


@pytest.mark.parametrize("line", ["status", "-p shop ps"])
def test_status_loads_no_other_command(tmp_path, line):
    _, modules = in_new_process(tmp_path, *line.split(), "--help")

    commands = {it for it in modules if it.startswith("readyup.cli.commands.")}
    assert commands == {"readyup.cli.commands.status"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("u", ["up"]),
        ("logs -f other.yaml ", ["cache"]),
        ("-f other.yaml up -d ", ["cache"]),
        ("logs -f api d", ["db"]),
        ("exec -it ", ["api", "db"]),
        ("ps --serv", ["--services"]),
        ("kill --vers", ["--version"]),
    ],
)
def test_the_shell_completes_composes_forms_too(tmp_path, line, expected):
    (tmp_path / "compose.yaml").write_text("services: {api: {image: x}, db: {image: x}}")
    (tmp_path / "other.yaml").write_text("services: {cache: {image: x}}")
    words = {"COMP_WORDS": f"readyup {line}", "COMP_CWORD": str(line.count(" ") + 1)}

    text, _ = in_new_process(tmp_path, _READYUP_COMPLETE="complete_bash", **words)

    assert text.split() == expected


def test_a_command_loads_only_the_module_that_has_it():
    from readyup.cli import commands

    modules = {
        it.name: inspect.getclosurevars(it.callback).nonlocals["function"]
        for it in commands.app.registered_commands
    }

    assert {name: it.__module__.rpartition(".")[2] for name, it in modules.items()} == {
        **{name: name for name in commands._MODULES},
        **commands._SHARED_MODULES,
    }
