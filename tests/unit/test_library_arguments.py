"""Tests how the Python API and `readyup test` check their arguments and pass them on."""

import json
from dataclasses import fields

import pytest

import readyup
from readyup.cli import app as frame
from readyup.cli.commands import app as commands
from readyup.isolation import run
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
