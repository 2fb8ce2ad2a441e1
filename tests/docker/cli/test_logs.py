"""Tests of `logs` that need only the local engine. tests/providers has those for every target."""

import sys

import pytest

from support import released, wait_for
from support.terminal import Terminal
from support.versions import ledger_folder, server

KEY = "sk-0123456789abcdefghij"


def test_a_tasks_lines_have_times_and_its_earlier_attempts_are_its_previous_log(project):
    project.compose(index=project.handler(environment={"API_KEY": KEY}, tasks={"backoff": "10ms"}))
    project.deploy()
    project.submit("index", "--id", "t", "--wait", fail=1, print=KEY)

    def lines(*flags):
        return project.run("logs", "--task", "t", "--json", *flags).events()

    everything = lines("--since", "1h", "-f")
    second = [it for it in everything if "began t" in it["line"]][1]
    assert KEY not in str(everything)
    assert lines("--previous") + lines("--since", second["time"]) == everything


@pytest.mark.long
@pytest.mark.parametrize("tty", [False, True])
def test_a_secret_stays_masked_where_the_engine_splits_a_long_line(project, tty):
    def deploy(version):
        source = f"import os; print(*[os.environ['API_KEY']] * 2000); print('end {version}')"
        project.compose(job=project.python(source, job=True, tty=tty, environment={"API_KEY": KEY}))
        project.deploy()

    deploy(1)
    deploy(2)

    for flags, last in ([], "end 2"), (["--previous"], "end 1"):
        lines = [it["line"] for it in project.run("logs", "--json", *flags).events()]
        assert lines == [" ".join(["***"] * 2000), last]


@pytest.mark.long
def test_a_huge_log_keeps_its_end_and_an_unreadable_one_does_no_harm(project):
    def deploy(version):
        source = f"print('\\n'.join(f'{version} {{n:0500}}' for n in range(100_000)))"
        project.compose(
            loud=project.python(source, job=True),
            silent=server(project, version, "print=a", "http=8000", logging={"driver": "none"}),
        )
        return project.deploy()

    deploy(1)
    assert "warning" not in deploy(2).stderr

    shown = project.run("logs", "--previous", "--no-log-prefix")
    assert shown.stdout.splitlines()[-1] == f"1 {99_999:0500}"
    assert "Only its last" in shown.stderr
    [file] = ledger_folder(project).glob("log-*")
    assert 200 << 10 < file.stat().st_size < 260 << 10


@pytest.mark.long
def test_following_takes_in_new_replicas_and_new_kept_logs_and_ends_at_until(project):
    def deploy(version):
        project.compose(api=server(project, version, f"print=v{version}", "http=8000"))
        project.deploy()

    deploy(1)
    live = project.start("logs", "-ft", "--json")
    kept = project.start("logs", "--previous", "-f", "--json")
    live.wait_for_event("log", line="v1")
    kept.wait_for_line("no kept log")

    deploy(2)

    second = live.wait_for_event("log", line="v2")
    assert kept.wait_for_event("log", line="v1")["revision"] == 1
    ended = project.run("logs", "-f", "--until", second["time"], "-n", "1", "--no-log-prefix")
    assert ended.stdout == "v2\n"


@pytest.mark.long
def test_the_released_version_works_beside_kept_logs(project, tmp_path):
    old = released.variables(tmp_path / "released", "a8ed14a")
    for version in (1, 2):
        project.compose(api=server(project, version, f"print=v{version}", "http=8000"))
        project.deploy()

    for words in (["status"], ["why"], ["rollback"], ["down"]):
        done = project.spawn(sys.executable, "-m", "readyup.cli", *words, env=old).wait()
        assert "warning" not in done.expect(0).stderr

    assert project.spawn(sys.executable, "-m", "readyup.cli", "ps", env=old).wait().code == 2
    assert "(revision 1) | v1" in project.run("logs", "--previous").stdout


@pytest.mark.long
def test_names_have_colours_on_a_terminal_unless_that_is_turned_off(project):
    project.compose(api=server(project, 1, "print=hello", "http=8000"))
    project.deploy()

    for flags, has_colour in ([], True), (["--no-color"], False):
        with Terminal(project, "logs", *flags) as terminal:
            assert terminal.wait() == 0
            wait_for(lambda: b"hello" in terminal.raw)
            assert (b"\x1b[" in terminal.raw) == has_colour


def test_an_engine_that_cannot_be_reached_is_an_error_in_json(project):
    nowhere = {"DOCKER_HOST": f"unix://{project.dir}/none.sock"}

    error = project.run("-p", project.name, "logs", "--json", code=3, env=nowhere).json()

    assert (error["error_kind"], error["exit_code"]) == ("unavailable", 3)
