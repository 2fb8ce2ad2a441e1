"""Tests of the rewriting of command lines, with the options that the commands really have."""

import re
import shlex
import subprocess

import pytest
import typer.main

from readyup.cli import arguments, habits
from readyup.cli.arguments import UsageError
from readyup.cli.commands import app
from readyup.cli.group import file_kind, selects

COMMANDS = typer.main.get_command(app)
FILES = {"stack": "compose", "mykey": "key"}


def options_of(name):
    # `run` is given here, so that its own options do not decide what these tests show.
    if name == "run":
        return COMMANDS.options_of("exec")
    return COMMANDS.options_of(name)


def rewritten(line, note=lambda text: None):
    known = {("--file", "stack"), ("--project-name", "shop")}
    around = arguments.Surroundings(lambda it: FILES.get(it, ""), lambda *it: it in known, note)
    return shlex.join(arguments.rewrite(shlex.split(line), options_of, around))


@pytest.mark.parametrize(
    "line",
    [
        "logs -f compose.yaml api",
        "logs -f missing.yml",
        "logs -f stack",
        "logs -f -",
        "logs -f /dev/fd/63 --follow --tail 3",
        "exec db --slot 2 -- psql -c x",
        "exec db -T -- sh -it",
        "exec -- db sh",
        "exec -i keys/deploy --host a@b db -- sh",
        "exec -i mykey --target prod db -- sh",
        "exec db whoami --slot 2",
        "exec db whoami --target prod -p shop",
        "exec db whoami --host a@b",
        "deploy -v --timeout 10 -p -d api",
        "test -f x.yaml -- pytest -d --dry-run",
        "task submit index -1 --wait",
        "task -p shop list",
        "--version",
        "--bogus deploy",
        "deploy --bogus",
        "restart -h",
        "restart api",
        "-f",
        "",
    ],
)
def test_a_line_of_an_earlier_release_is_left_as_it_is(line):
    assert rewritten(line) == line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("logs -f api", "logs --follow api"),
        ("logs api -f", "logs api --follow"),
        ("logs -f --file=a/b.yaml", "logs --follow --file a/b.yaml"),
        ("logs -f x.yaml -f api", "logs -f x.yaml --follow api"),
        ("logs -fx.yaml", "logs -f x.yaml"),
        ("logs -ftn10 api", "logs --follow -t -n 10 api"),
        ("logs -tf api", "logs -t --follow api"),
        ("logs --tail=all -n=5 --index 2", "logs -n 5 --slot=2"),
        ("-f api logs -f api", "logs --file api --follow api"),
        ("exec -it db sh", "exec db -- sh"),
        ("exec -ti db sh", "exec db -- sh"),
        ("exec -i -t db sh -i", "exec db -- sh -i"),
        ("exec -iT db cat", "exec -T db -- cat"),
        ("exec -i mykey cat", "exec mykey -- cat"),
        ("exec --target p -i db sh", "exec --target p db -- sh"),
        ("exec -itu root db sh", "exec -u root db -- sh"),
        ("exec db psql -h x -p 5432 -f a.sql", "exec db -- psql -h x -p 5432 -f a.sql"),
        ("exec db psql --host db", "exec db -- psql --host db"),
        ("exec db npm test -- --watch", "exec db -- npm test -- --watch"),
        ("exec db pip install -U --target x", "exec db -- pip install -U --target x"),
        ("exec -eA=b -w /x --index=2 db env", "exec -e A=b -w /x --slot=2 db -- env"),
        ("run -it api sh -c x", "run api -- sh -c x"),
        ("run -T api -- sh", "run -T api -- sh"),
        ("run api -l --target x", "run api -- -l --target x"),
        ("-p shop run api", "run --project-name shop api"),
        ("-f x.yaml -py up -d", "deploy --file x.yaml --project-name y"),
        ("up --wait --build --remove-orphans --wait-timeout 30", "deploy --timeout=30"),
        ("up --pull policy --timeout 30s --wait=true", "deploy --timeout 30s"),
        ("--ansi never --progress=plain --parallel 2 up", "deploy --no-color"),
        ("ps -aq --format table api", "status -a -q api"),
        ("ps --format json", "status --json"),
        ("down -v --remove-orphans", "down -v"),
        ("--debug -p shop task list --limit 2", "task list --debug --project-name shop --limit 2"),
        ("version -f json", "version --json"),
        ("help up", "deploy --help"),
    ],
)
def test_a_habit_from_compose_is_translated(line, expected):
    assert rewritten(line) == expected


@pytest.mark.parametrize(
    ("line", "pointer"),
    [
        ("kill api", "readyup stop"),
        ("-p shop rm -f", "readyup down"),
        ("up --scale api=3", "readyup scale"),
        ("up --no-deps api", "readyup plan"),
        ("up --timeout 5", "stop_grace_period"),
        ("--dry-run up", "readyup plan"),
        ("down --dry-run -v", "readyup plan"),
        ("restart -p shop", "readyup stop"),
        ("down -v api", "whole project"),
        ("ps --format {{.Name}}", "--json"),
        ("up --wait-timeout", "needs a value"),
        ("up --build=false", "no value"),
    ],
)
def test_what_readyup_does_otherwise_gets_a_pointer(line, pointer):
    with pytest.raises(UsageError, match=re.escape(pointer)):
        rewritten(line)


@pytest.mark.parametrize(
    "words",
    [
        "whoami -p shop",
        "whoami -pshop -T",
        "whoami -f stack -u root",
        "whoami --file=stack -p shop",
        "psql -p shop -- -c x",
    ],
)
def test_exec_keeps_a_later_option_that_names_a_project_or_its_file_and_says_so(words):
    notes = []

    assert rewritten(f"exec db {words}", notes.append) == f"exec db {words}"

    [note] = notes
    assert f"`--` before `{words.split()[0]}`" in note


@pytest.mark.parametrize(
    "words",
    [
        "psql -p 5432",
        "mkdir -p x",
        "tail -f log",
        "ls -p",
        "tool -f stack -p 5432",
        "mkdir -m 700 -p shop",
        "tool -p shop -e x",
        "tool -- -p shop",
    ],
)
def test_exec_gives_the_command_any_other_later_option(words):
    assert rewritten(f"exec db {words}", pytest.fail) == f"exec db -- {words}"


@pytest.mark.parametrize(
    ("content", "is_compose"),
    [
        ("x-a: 1\nservices:\n  db: {ports: !reset []}\n---\n", True),
        ('{"name": "api", "level": 30}\n', False),
        ('{"name": "api"}\n{"name": "api"}\n', False),
        ("kind: Pod\nmetadata:\n  name: x\n", False),
        ("- name: x\n", False),
    ],
)
def test_another_programs_file_selects_no_project(tmp_path, content, is_compose):
    (tmp_path / "file").write_text(content)

    assert selects("--file", str(tmp_path / "file")) == is_compose


def test_a_file_is_known_by_its_content(tmp_path):
    contents = {
        "compose": [b"# A project\nservices:\n", b'{"services": {}}'],
        "key": [b"-----BEGIN OPENSSH PRIVATE KEY-----\n"],
        "": [b"\x7fELF\0\nname: x", b"#!/bin/sh\n"],
    }
    for kind, samples in contents.items():
        for sample in samples:
            (tmp_path / "api").write_bytes(sample)
            assert file_kind(str(tmp_path / "api")) == kind
    assert file_kind(str(tmp_path)) == file_kind("a\0b") == ""


def test_every_command_and_option_of_compose_is_known(compose_binary):
    def help_of(*words):
        return subprocess.check_output([compose_binary, *words, "--help"], text=True)

    def flags_in(text):
        return set(" ".join(re.findall(r"^ {2,6}((?:-\w, )?--[\w-]+)", text, re.M)).split())

    top = help_of()
    commands = re.findall(r"^  ([a-z]+)  ", top, re.M)
    unknown = []
    for typed in sorted({*commands} - habits.COMMAND_POINTERS.keys()):
        name = habits.ALIASES.get(typed, typed)
        known = {*(COMMANDS.options_of(name) or COMMANDS.options_of("ls")), *habits.habits_of(name)}
        # A command that is not registered has only its habits to check.
        if COMMANDS.options_of(name) is not None:
            flags = {it.rstrip(",") for it in flags_in(top) | flags_in(help_of(typed))}
            unknown += [f"{typed} {it}" for it in sorted(flags - known)]
        elif known == {*COMMANDS.options_of("ls"), *habits.GLOBAL_HABITS}:
            unknown.append(typed)

    assert len(commands) > 30
    assert unknown == []


def test_no_habit_is_hidden_by_a_commands_own_option():
    hidden = [
        f"{name} {flag}"
        for name in habits._BY_COMMAND
        for flag in habits.habits_of(name).keys() - habits.GLOBAL_HABITS.keys()
        if flag in COMMANDS.options_of(name)
    ]

    assert hidden == []
