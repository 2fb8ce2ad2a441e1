"""Tests of `doctor --report` with no engine, and with files that are valid or broken."""

import json
import sys
import threading

import pytest

from readyup.cli.output import bug_report
from readyup.project import Project, Selection
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Failure
from readyup.supervisor.model.records import HistoryEntry
from readyup.supervisor.state.reports import FailureReport
from support.command import Command

FILE = """\
name: shop
x-shared: &shared {ANCHORED: planted-anchored}
x-readyup:
  notify: {url: "https://planted-host.example.com/planted-path", headers: {X-Team: planted-team}}
  store: {url: "redis://:${STORE}@127.0.0.1:1"}
  variables:
    STORE: %(reference)s
    FETCHED: %(reference)s
    PLAIN: planted-variable
services:
  web:
    image: shop/web:${TAG}
    build: {context: ., args: {FLAVOUR: planted-argument}}
    command: [serve, --requirepass, planted-command]
    env_file: web.env
    configs: [mounted]
    labels: {owner: planted-label}
    environment:
      <<: *shared
      COLOUR: planted-colour
      FROM_SHELL: ${FROM_SHELL}
      FETCHED: ${FETCHED}
    x-readyup:
      ready: [status, {mcp: {path: '/mcp?v=planted-query', headers: {X-Tenant: planted-header}}}]
configs:
  settings:
    content: |
      planted_key: planted-content
  mounted: {file: web.conf}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    reference = json.dumps({"command": ["touch", "fetched"]})
    (tmp_path / "compose.yaml").write_text(FILE % {"reference": reference})
    (tmp_path / ".env").write_text("TAG=planted-tag\nUNUSED='planted-unused'\n")
    (tmp_path / "Dockerfile").write_text("FROM scratch")
    (tmp_path / "web.env").write_text("SIZE=planted-size\n")
    (tmp_path / "web.conf").write_text("planted line\npassword: planted-setting\n")
    monkeypatch.setenv("FROM_SHELL", "planted-shell")
    monkeypatch.setenv("READYUP_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("DOCKER_HOST", "unix:///no/such/engine")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def collect():
    return bug_report.collect(Project(Selection()))


def test_with_the_engine_down_it_is_private_masked_and_fetches_nothing(folder):
    def doctor(*args):
        command = [sys.executable, "-m", "readyup.cli", "doctor", *args]
        return Command(command, cwd=folder, env=None, logs=folder / "log").wait()

    report = folder / doctor("--report", "--json").expect(0).json()["report"]

    text = report.read_text()
    assert report.stat().st_mode & 0o777 == 0o600
    assert "planted" not in text
    assert not (folder / "fetched").exists()
    for part in [
        "\nreadyup 0.",
        "\npydantic 2.",
        "image: shop/web:***",
        "COLOUR: '***'",
        "X-Tenant",
    ]:
        assert part in text
    assert "== Status ==\nNot available: " in text
    assert "shop, with 1 service" in text

    assert "exists" in doctor(f"--report={report.name}").expect(2).stderr
    assert report.read_text() == text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("COLOUR: planted-colour", "COLOUR: [planted-colour"),
        ("[status,", "[planted-probe,"),
        ("env_file: web.env", "ports: ['${FROM_SHELL}', '${UNUSED}', planted-port]"),
        ("https://planted-host", "htps://planted-host"),
    ],
)
def test_of_a_broken_file_it_shows_the_error_and_the_keys(folder, old, new):
    file = folder / "compose.yaml"
    file.write_text(file.read_text().replace(old, new))

    text = collect()

    assert "planted" not in text
    assert "compose.yaml:" in text.partition("== File ==")[0]
    assert "\n  12     image: ***\n" in text


def fail_with(monkeypatch, text):
    """Put a failed deploy on record, whose log and cause are this text."""
    failure = Failure("web", "shop-web-1", "exited", 7, text, text, [text], "exited", [text])
    report = FailureReport("2030-01-01T00:00:00Z", "deploy", 1, text, [failure])
    entry = HistoryEntry(1, report.time, "deploy", "failed", cause=text)
    monkeypatch.setattr(Project, "why", lambda self: [report])
    monkeypatch.setattr(Project, "history", lambda self: (None, [entry]))


def test_queries_and_the_files_of_configs_are_masked_in_a_log(folder, monkeypatch):
    fail_with(monkeypatch, "GET /a?b=planted-old planted-query, planted line, planted-setting end")

    text = collect()

    assert "planted" not in text
    assert "  | GET /a?*** ***, ***, *** end" in text


@pytest.mark.parametrize("content", [None, "services: ["])
def test_with_no_valid_file_a_failed_deploys_text_is_left_out(folder, monkeypatch, content):
    fail_with(monkeypatch, "planted-colour")
    file = folder / "compose.yaml"
    file.write_text(content) if content else file.unlink()

    text = bug_report.collect(Project(Selection(name="shop")))

    assert "planted" not in text
    assert "shop-web-1: exited, code 7" in text


def test_a_part_that_hangs_or_is_huge_is_cut_off(folder, monkeypatch):
    release = threading.Event()

    def status(self):
        monkeypatch.setattr(bug_report, "SECTION_TIMEOUT", 0.01)
        raise ConfigError(f"first {'planted-colour ' * 50_000}last")

    monkeypatch.setattr(Project, "status", status)
    monkeypatch.setattr(Project, "history", lambda self: release.wait(100))
    try:
        text = collect()
    finally:
        release.set()

    assert len(text) < 2 * bug_report.MAX_SECTION_BYTES
    assert "planted" not in text
    assert "*** last\n\n== History ==\nTimed out after" in text
    assert "== Last failure ==\nLeft out" in text


def test_no_file_is_left_or_written_through_a_link(folder):
    def interrupted():
        raise KeyboardInterrupt

    (folder / "link").symlink_to("elsewhere")
    with pytest.raises(ConfigError, match="link already exists"):
        bug_report.write("link", str)
    with pytest.raises(ConfigError, match="cannot be written: No such file"):
        bug_report.write("no/folder", str)
    with pytest.raises(KeyboardInterrupt):
        bug_report.write("report", interrupted)

    assert not (folder / "elsewhere").exists()
    assert not (folder / "report").exists()
