"""Tests of the set-up scripts, with a fake sudo, apt-get and user."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

from support import standins

pytestmark = pytest.mark.programs

FAKES = {
    "id": 'echo "$USER_ID"',
    "sudo": 'echo "sudo $*" >>"$CALLS"; "$@"',
    "apt-get": 'echo "apt-get $*" >>"$CALLS"; [ -z "$APT_FAILS" ]',
    "dpkg-query": '[ "$3" != present ] || printf installed',
}
INSTALL = "scripts/install present absent"
# When a session has no controlling terminal, the first terminal that it opens becomes that.
ON_TERMINAL = "import os, sys; os.open(sys.argv[1], os.O_RDWR); os.execvp('sh', sys.argv[2:])"


class Machine:
    """A folder with a copy of the scripts, and fake system commands that record their calls."""

    def __init__(self, folder):
        self.dir = folder
        shutil.copytree(standins.ROOT / "scripts", folder / "scripts")
        self.write_script("scripts/install", '. "$(dirname "$0")/common.sh"; need apt_install "$@"')
        for name, script in FAKES.items():
            self.write_script(f"bin/{name}", script)
        for name in ("calls", "constraints.txt"):
            (folder / name).touch()
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "TMPDIR": str(folder)}
        self.env |= {"CALLS": str(folder / "calls"), "USER_ID": "1000"}
        self.screen = ""

    def write_script(self, name, script):
        path = self.dir / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/usr/bin/env bash\n{script}\n")
        path.chmod(0o755)

    def run(self, command, typed=None):
        """Run a shell command. With `typed`, it has a terminal on which that text is typed.

        As under a fixture, no standard stream is connected to the terminal.
        """
        options = {"cwd": self.dir, "env": self.env, "start_new_session": True, "timeout": 60}
        options |= {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        if typed is None:
            return subprocess.run(["sh", "-c", command], **options)
        master, slave = pty.openpty()
        with open(master, "r+b", buffering=0) as terminal, open(slave, "wb", buffering=0) as other:
            terminal.write(typed.encode())
            launcher = [sys.executable, "-Sc", ON_TERMINAL, os.ttyname(slave)]
            done = subprocess.run([*launcher, "sh", "-c", command], **options)
            other.write(b"<end>")
            self.screen = ""
            while not self.screen.endswith("<end>"):
                self.screen += terminal.read(4096).decode()
        return done

    def calls(self, program):
        lines = (self.dir / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(program)]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_sudo_runs_the_commands_that_were_shown_and_agreed_to(machine):
    assert machine.run(INSTALL, typed="y\n").returncode == 0

    shown = [line.strip() for line in machine.screen.splitlines() if "  sudo " in line]
    assert machine.calls("sudo") == shown
    assert shown[-1].endswith(" absent")
    assert "present" not in shown[-1]


@pytest.mark.parametrize("typed", ["n\n", "\n", "yesterday\n", "\x04"])
def test_any_answer_but_yes_declines_sudo(machine, typed):
    done = machine.run(INSTALL, typed=typed)

    assert done.returncode == 77
    assert "sudo was declined. As root, run: apt-get install absent" in done.stderr
    assert machine.calls("") == []


def test_a_declined_sudo_is_not_asked_again_until_the_next_run(machine):
    assert machine.run(f"{INSTALL}; {INSTALL}", typed="n\ny\n").returncode == 77
    assert machine.screen.count("Go ahead?") == 1
    assert machine.calls("") == []

    assert machine.run(INSTALL, typed="y\n").returncode == 0


def test_an_install_that_failed_is_not_offered_again_in_that_run(machine):
    machine.env["APT_FAILS"] = "1"

    done = machine.run(f"{INSTALL}; {INSTALL}; scripts/install other", typed="y\ny\ny\n")

    assert done.stderr.count("apt has failed") == 3
    assert machine.screen.count("Go ahead?") == 2
    assert [call.split()[-1] for call in machine.calls("apt-get install")] == ["absent", "other"]


def test_without_a_terminal_sudo_is_not_used_and_the_package_is_named(machine):
    done = machine.run(f"echo y | {INSTALL}")

    assert done.returncode == 77
    assert "no terminal to ask about sudo. As root, run: apt-get install absent" in done.stderr
    assert machine.calls("") == []


def test_root_is_not_asked(machine):
    machine.env["USER_ID"] = "0"

    assert machine.run(INSTALL, typed="").returncode == 0
    assert machine.screen == "<end>"
    assert machine.calls("sudo") == []
    assert machine.calls("apt-get install")[0].endswith(" absent")


def test_nothing_is_asked_when_nothing_is_missing(machine):
    assert machine.run("scripts/install present", typed="y\n").returncode == 0
    assert "sudo" not in machine.screen
    assert machine.calls("") == []


def test_system_packages_can_be_disabled_even_for_root(machine):
    machine.env |= {"USER_ID": "0", "NO_SYSTEM_PACKAGES": "1"}

    assert machine.run(INSTALL).returncode == 77
    assert machine.calls("") == []


def test_unpacking_asks_before_it_updates_the_package_lists(machine):
    machine.env["APT_FAILS"] = "1"

    done = machine.run("scripts/install-cloud-init", typed="n\n")

    assert done.returncode == 77
    assert "sudo apt-get update" in machine.screen
    assert "apt cannot fetch cloud-init, and sudo was declined" in done.stderr
    assert machine.calls("sudo") == []


def test_a_missing_prerequisite_skips_and_a_broken_script_fails(machine, monkeypatch):
    monkeypatch.setattr(standins, "ROOT", machine.dir)
    machine.write_script(
        "scripts/lacks", '. "$(dirname "$0")/common.sh"; say Trying; cannot No Docker.'
    )
    machine.write_script("scripts/breaks", '. "$(dirname "$0")/common.sh"; die a mistake')

    with pytest.raises(pytest.skip.Exception, match=r"^No Docker\.$"):
        standins.set_up("lacks")
    with pytest.raises(pytest.fail.Exception, match="a mistake"):
        standins.set_up("breaks")
