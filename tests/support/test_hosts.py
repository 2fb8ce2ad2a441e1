"""Tests of the SSH test hosts themselves."""

import socket
from contextlib import closing

import pytest

from support.hosts import RemoteProject, Rig


def test_hosts_are_isolated_from_this_machine_and_reach_each_other(engine, ssh_hosts, tmp_path):
    def greeting(host):
        with socket.create_connection((host.address, 22), timeout=1) as connection:
            connection.settimeout(30)
            return connection.recv(4)

    def ssh(host, command):
        options = ["-F/dev/null", f"-i{rig.key}", f"-oUserKnownHostsFile={known_hosts}"]
        return project.spawn("ssh", *options, host.login, command).wait().expect(0).stdout

    with closing(Rig(engine)) as rig:
        first, second = rig.add_host(), rig.add_host()
        project = RemoteProject(tmp_path, engine, rig)
        known_hosts = project.ssh_dir / "known_hosts"
        assert ssh(first, "docker info --format '{{.Name}}'") == f"{first.name}\n"
        assert ssh(first, f"ls -d {project.dir} {__file__} /etc 2>/dev/null; true") == "/etc\n"
        assert second.host_key in first.run("ssh-keyscan", "-t", "ed25519", second.address)

        second.disconnect()
        with pytest.raises(TimeoutError):
            rig.call(greeting, second)
        second.reconnect()
        assert rig.call(greeting, second) == b"SSH-"

        ssh(first, "echo kept >file")
        first.power_off()
        first.boot()
        assert ssh(first, "cat file") == "kept\n"
