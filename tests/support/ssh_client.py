"""An operator's ssh files for one test host, with which both readyup and the real ssh connect."""

import os
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest

from readyup.providers.ssh.connection import refusals
from readyup.providers.ssh.connection.config import syntax
from readyup.providers.ssh.connection.destination import destination
from readyup.providers.ssh.connection.errors import AccessError
from readyup.providers.ssh.connection.link import Link
from readyup.providers.ssh.connection.transport import connect
from support.hosts import USER, Rig, new_key, public_key
from support.waiting import wait_for


class Client:
    """The files of an operator who knows the host as `box`."""

    def __init__(self, rig, host, home, stack):
        self.rig, self.host, self.home, self._stack = rig, host, home, stack
        self.known_hosts = home / "known_hosts"
        self.trust(f"{host.address} {host.host_key}")
        (home / ".ssh").mkdir()
        self.configure()

    def configure(self, *lines):
        """Put these lines before the defaults. The rig's key is used unless they name another."""
        defaults = [
            f"HostName {self.host.address}",
            f"User {USER}",
            f"UserKnownHostsFile {self.known_hosts}",
            "GlobalKnownHostsFile none",
            "UpdateHostKeys no",
        ]
        if not any("IdentityFile" in line for line in lines):
            defaults.append(f"IdentityFile {self.rig.key}")
        config = self.home / ".ssh/config"
        config.write_text("\n".join([*lines, "Host *", *defaults, ""]))
        config.chmod(0o600)

    def trust(self, *lines):
        self.known_hosts.write_text("".join(f"{line}\n" for line in lines))

    def refusal(self):
        """Connect as a new command would. Return why that was refused, or an empty string."""
        refusals._records.clear()
        try:
            self.rig.call(connect, destination("box")).close()
        except AccessError as error:
            return str(error)
        return ""

    def ssh_connects(self):
        # With BatchMode, ssh refuses wherever it would ask.
        ssh = ["ssh", "-F", self.home / ".ssh/config", "-oBatchMode=yes", "box", "true"]
        done = subprocess.run([*self.rig.enter_network, *ssh], capture_output=True, timeout=60)
        return done.returncode == 0

    def judged(self):
        """Return `refusal`, after checking that ssh decides the same from the same files."""
        before = self.known_hosts.read_bytes()
        connects = self.ssh_connects()
        self.known_hosts.write_bytes(before)
        refusal = self.refusal()
        assert (not refusal) == connects, refusal or "only ssh refused"
        return refusal

    def link(self, name="box"):
        return self._stack.enter_context(closing(self.rig.call(Link, destination(name))))

    def keygen(self, *arguments):
        subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)

    def start_agent(self, *keys):
        path = self.rig.dir / f"{self.home.name[-20:]}.agent"
        agent = subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL)
        self._stack.callback(agent.wait, 30)
        self._stack.callback(agent.terminate)
        wait_for(lambda: _is_listening(path))
        self.add_to_agent(path, *keys)
        return path

    def add_to_agent(self, agent, *keys):
        environment = {**os.environ, "SSH_AUTH_SOCK": str(agent)}
        subprocess.run(["ssh-add", "-q", *keys], env=environment, check=True)

    def new_keys(self, count):
        paths = [self.home / f"key{number}" for number in range(count)]
        for path in paths:
            new_key(path)
        return paths

    def sshd_log(self):
        return (self.host.dir / "sshd.log").read_text()


@pytest.fixture(scope="session")
def bare_host(engine, ssh_hosts):
    """A rig, and its one host that runs sshd but no Docker."""
    with closing(Rig(engine)) as rig:
        host = rig.add_host(boot=False)
        host.power_on()
        host.add_user(USER, public_key(rig.key))
        host.new_host_key()
        host.start_sshd()
        yield rig, host


@pytest.fixture
def client(bare_host, tmp_path, monkeypatch):
    rig, host = bare_host
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("SSH_AUTH_SOCK", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(syntax, "SYSTEM_CONFIG", str(tmp_path / "no system config"))
    monkeypatch.setattr(refusals, "_records", {})
    with ExitStack() as stack:
        stack.callback(host.authorize, public_key(rig.key))
        stack.callback(host.configure_sshd)
        (host.dir / "sshd.log").write_text("")
        yield Client(rig, host, tmp_path, stack)


def _is_listening(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0
