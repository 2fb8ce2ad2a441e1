"""Tests how the Python API and `readyup test` check their arguments and pass them on."""

import json
from dataclasses import fields
from pathlib import Path
from unittest import mock

import pytest

import readyup
from readyup.cli import app as frame
from readyup.cli.commands import app as commands
from readyup.exec_command import run_command
from readyup.isolation import run
from readyup.lookup import port_number
from readyup.project import Project, Selection


def test_readyup_test_passes_every_common_option_on(monkeypatch):
    def deploy(source, **options):
        given.update(options, files=source)
        raise readyup.ConfigError("This is far enough.")

    given = {}
    monkeypatch.setattr("readyup.deploying.deploy", deploy)
    monkeypatch.setattr(frame.Invocation, "catch_signals", lambda *_, **__: None)
    options = "-f f -p p --project-directory d --env-file e --profile r --target t --host h -i i"

    assert frame.run(commands, ["test", *options.split(), "--", "true"]) == 2

    passed = {it.name: given[it.name] for it in fields(Selection)}
    assert Selection(**passed) == Selection(["f"], "p", ["e"], ["r"], "t", ["h"], "i", "d")


def test_readyup_test_says_how_to_run_a_quoted_command(monkeypatch, capsys):
    monkeypatch.setattr(frame.Invocation, "catch_signals", lambda *_, **__: None)

    assert frame.run(commands, ["test", "npm test"]) == 2
    assert "put `sh -c` before it" in capsys.readouterr().err


def test_the_reaper_gets_the_project_directory_and_an_earlier_release_does_not(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("READYUP_STATE_DIR", str(tmp_path))
    selection = Selection(["/f"], "shop", [], [], "far", [], project_directory="/d")
    copy = run.IsolatedRun.acquire("shop")
    copy.register(Project(selection), kept=True)
    copy.release()

    assert Selection(**run._read_record(copy.folder)["selection"]) == selection
    stored = json.loads((copy.folder / run._RECORD).read_text())
    assert "project_directory" not in stored["selection"]


def test_a_mapping_has_no_project_directory():
    with pytest.raises(readyup.ConfigError, match="pass directory"):
        readyup.deploy({"services": {"api": {"image": "api"}}}, project_directory="d")


@pytest.mark.parametrize("method", ["logs", "restart", "stop", "start"])
def test_a_list_in_place_of_a_service_is_refused(method):
    app = readyup.App(Project(Selection(name="shop")), owned=False)

    with pytest.raises(readyup.ConfigError, match="service's name, not this list"):
        getattr(app, method)(["api"])


def test_a_port_is_a_number_or_its_digits():
    assert port_number(8000) == port_number("8000") == 8000
    for wrong in (0, 65536, "http", 1.5):
        with pytest.raises(readyup.ConfigError, match="is not a port; use 1 to 65535"):
            port_number(wrong)


def test_the_words_of_a_command_are_strings_or_paths():
    def words(command):
        containers = mock.Mock()
        run_command(containers, None, command, "", None, 1, None, "")
        return containers.exec.call_args.args[1]

    assert words(("cat", Path("/a b"))) == ["cat", "/a b"]
    with pytest.raises(readyup.ConfigError, match="not this int"):
        words(["sleep", 1])
    with pytest.raises(readyup.ConfigError, match="at least one word"):
        words([])
