"""Tests `exec`, `ls`, `doctor` and shell completion."""

import os
import pty
import select
import socket
import subprocess
import termios
from contextlib import closing

import pytest

from support import Project, free_port, wait_for
from support.command import COMMAND_TIMEOUT
from support.project import READYUP
from support.versions import server


@pytest.fixture(scope="module")
def deployed(engine, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"), engine)
    project.port = free_port()
    try:
        project.compose(
            api=server(project, 1, ports=[f"127.0.0.1:{project.port}:8000"]),
            agent=server(project, 1, replicas=2),
            extra=server(project, 1, profiles=["extra"]),
        )
        project.deploy()
        yield project
    finally:
        project.clean_up()


def test_exec_passes_input_output_and_the_exit_code(deployed):
    data = bytes(range(256)) * 8192
    done = subprocess.run(
        [READYUP, "exec", "agent", "--slot", "2", "--", "sh", "-c", "cat; hostname >&2; exit 42"],
        cwd=deployed.dir,
        env=deployed.env,
        input=data,
        capture_output=True,
        timeout=COMMAND_TIMEOUT,
    )

    assert (done.returncode, done.stdout == data) == (42, True)
    assert done.stderr.decode().strip() == deployed.containers("agent")[1].id[:12]
    missing = deployed.start("exec", "api", "--", "nosuch").wait()
    # The code is the engine's, and newer ones give 127.
    assert missing.code in (126, 127)
    assert "nosuch" in missing.output
    assert "no running replica" in deployed.run("exec", "api", "--slot", "5", "true", code=1).stderr


def test_exec_on_a_terminal_allocates_a_tty_and_restores_the_terminal_settings(deployed):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (31, 97))
    settings, shown = termios.tcgetattr(slave), bytearray()
    script = "until [ \"$(stty size)\" = '31 97' ]; do sleep 0.1; done; echo sized; exec cat"
    process = subprocess.Popen(
        [READYUP, "exec", "api", "--", "sh", "-c", script],
        cwd=deployed.dir,
        env=deployed.env,
        stdin=slave,
        stdout=slave,
        stderr=slave,
    )

    def shows(text):
        while select.select([master], [], [], 0)[0]:
            shown.extend(os.read(master, 4096))
        return text in shown

    try:
        wait_for(lambda: shows(b"sized"), 60)
        os.write(master, b"hello\r")
        wait_for(lambda: shows(b"hello\r\nhello\r\n"))
        os.write(master, b"\x03")
        assert process.wait(COMMAND_TIMEOUT) == 130
        assert termios.tcgetattr(slave) == settings
    finally:
        process.kill()
        process.wait(COMMAND_TIMEOUT)
        os.close(master)
        os.close(slave)


def test_ls_lists_projects_with_or_without_their_ledger(deployed, tmp_path):
    def entry(**env):
        listed = deployed.run("ls", "--json", cwd=tmp_path, env=env).json()["projects"]
        (found,) = [it for it in listed if it["project"] == deployed.name]
        return found["target"], found["revision"], found["running"], found["note"]

    assert entry() == ("local", 1, 3, "")
    assert entry(READYUP_STATE_DIR=str(tmp_path)) == ("local", None, 3, "no ledger")
    assert deployed.name in deployed.run("ls").stdout


def test_doctor_names_each_problem_and_its_fix(deployed, project, tmp_path):
    assert deployed.run("doctor", "--json").json()["ok"]

    with closing(socket.create_server(("127.0.0.1", port := free_port()))):
        project.compose(
            api=server(project, 1, ports=[f"127.0.0.1:{p}:8000" for p in (port, deployed.port)]),
            absent=server(project, 1, image=f"{project.name}-absent", pull_policy="never"),
        )
        findings = project.run("doctor", "--json", code=1).json()["findings"]

    problems = {it["subject"]: it for it in findings if it["level"] == "problem"}
    holder = deployed.container("api").name
    assert {subject: it["text"] for subject, it in problems.items()} == {
        f"port {port}/tcp": "it is in use by another program",
        f"port {deployed.port}/tcp": f"it is in use by the container {holder}",
        f"image {project.name}-absent": "it is not on the engine",
    }
    assert all(it["remedy"] for it in problems.values())
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    assert "Start Docker" in project.run("doctor", code=3, env=no_engine).stdout


def test_bash_completes_commands_options_and_services(deployed, tmp_path):
    path = {"PATH": f"{READYUP.parent}:{os.environ['PATH']}"}

    def complete(line, cwd=deployed.dir):
        script = """
            eval "$(readyup --show-completion)"
            read -ra COMP_WORDS <<<"$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _readyup_completion readyup; echo "${COMPREPLY[@]}"
        """
        done = deployed.spawn("bash", "-c", script, "bash", line, env=path, cwd=cwd).wait()
        assert done.expect(0).stderr == ""
        return done.stdout.split()

    assert complete("readyup roll") == ["rollback"]
    assert complete("readyup deploy --keep") == ["--keep-failed"]
    assert complete("readyup restart a") == ["agent", "api"]
    assert complete(f"readyup logs -f {deployed.dir}/compose.yaml e", cwd=tmp_path) == ["extra"]
    assert complete("readyup logs a", cwd=tmp_path) == []
