"""Tests of SSH access: keys, the user's ssh config, known_hosts, and restrictive servers."""

import shutil
import signal
from contextlib import closing
from dataclasses import replace

import pytest

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.link import Link
from support import wait_for
from support.hosts import USER, new_key, public_key


def run_logs(project, host, *args, code=0, **options):
    """Run `logs`, the cheapest command that needs the host, its shell and its engine."""
    return project.run("logs", "-p", project.name, "--host", host, *args, code=code, **options)


def test_keys_come_from_a_file_or_the_agent(project, first):
    plain, locked = project.home / "plain", project.home / "locked"
    first.authorize(new_key(plain, "rsa"), new_key(locked, passphrase="open sesame"))

    refusal = run_logs(project, first.login, code=3).stderr
    assert f"Cannot log in to {first.address}: " in refusal
    assert "ssh-add" in refusal
    run_logs(project, first.login, "-i", plain)
    assert "nowhere" in run_logs(project, first.login, "-i", "nowhere", code=2).stderr

    refusal = run_logs(project, first.login, "-i", locked, code=3).stderr
    assert "passphrase" in refusal
    assert f"ssh-add {locked}" in refusal

    socket = project.rig.dir / f"{project.name}.agent"
    project.spawn("ssh-agent", "-D", "-a", socket)
    wait_for(socket.exists)
    askpass = project.write("askpass", "#!/bin/sh\necho open sesame\n")
    askpass.chmod(0o700)
    agent = {"SSH_AUTH_SOCK": str(socket)}
    asking = {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force"}
    project.spawn("ssh-add", locked, env=agent | asking).wait().expect(0)
    run_logs(project, first.login, env=agent)
    run_logs(project, first.login, "-i", locked, env=agent)


def test_a_refused_key_does_not_replace_the_key_of_the_last_deploy(project, first):
    good, wrong = project.home / "good", project.home / "wrong"
    first.authorize(new_key(good))
    new_key(wrong)
    project.compose(api=project.shell("exec sleep 600", init=True))
    project.run("deploy", "--host", first.login, "-i", good)

    refusal = project.run("deploy", "--host", first.login, "-i", wrong, code=3).stderr

    assert f"Cannot log in to {first.address}: " in refusal
    run_logs(project, first.login)


def test_the_ssh_config_is_followed_through_an_include_and_a_jump(project, first, second):
    second.authorize(new_key(project.ssh_dir / "inner"))
    # Only the jump host may log in, and only on the other port.
    second.configure_sshd(
        f"AllowUsers {USER}@{first.address}", f"ListenAddress {second.address}:2222"
    )
    (project.ssh_dir / "config").write_text(f"Include conf.d/*\nHost *\n  User {USER}\n")
    (project.ssh_dir / "conf.d").mkdir()
    (project.ssh_dir / "conf.d/work").write_text(
        f"Host bastion\n  HostName {first.address}\n"
        f"Host inner\n  HostName {second.address}\n  Port 2222\n  ProxyJump bastion\n"
        "Match originalhost inner exec false\n  User nobody\n"
        "Match originalhost inner exec true\n  IdentityFile ~/.ssh/inner\n"
    )
    project.target["hosts"] = ["inner"]
    project.compose(api=project.agent("http=8000", ready={"http": {"port": 8000}}))

    project.deploy()

    assert project.container("api").host is second
    project.trust(second)
    assert first.address in project.run("status", code=3).stderr


def test_only_a_known_host_key_is_accepted(project, first, second):
    known_hosts = project.ssh_dir / "known_hosts"

    def refused(*lines):
        known_hosts.write_text("".join(f"{line}\n" for line in lines))
        before = known_hosts.read_text()
        stderr = run_logs(project, first.login, code=3).stderr
        assert known_hosts.read_text() == before
        assert first.address in stderr
        return stderr

    unknown = refused()
    assert "is unknown" in unknown
    assert f"ssh-keyscan -p 22 {first.address}" in unknown

    changed = refused(f"{first.address} {second.host_key}")
    assert "changed" in changed
    assert f"ssh-keygen -R '{first.address}'" in changed

    assert "revoked" in refused(f"{first.address} {first.host_key}", f"@revoked * {first.host_key}")

    project.trust(first)
    project.spawn("ssh-keygen", "-H", "-f", known_hosts).wait().expect(0)
    assert first.address not in known_hosts.read_text()
    with known_hosts.open("a") as file:
        file.write(f"a damaged line\n@cert-authority *.example {public_key(project.rig.key)}\n")
    run_logs(project, f"{first.login}:2222")
    assert not (first.home / ".local/state/readyup" / project.name).exists()


def test_a_deploy_works_where_sshd_forwards_nothing(project, first):
    first.configure_sshd("AllowTcpForwarding no", "AllowStreamLocalForwarding no")
    project.target["hosts"] = [first.login]
    project.compose(
        api=project.agent("print=up", "tcp=80", expose=["80"], replicas=4),
        talker=project.agent("print=hello", ready={"log": "hello"}, replicas=2),
    )

    result = project.deploy("-v")

    assert result.stderr.count("| up") + result.stdout.count("| up") == 4
    assert project.run("exec", "api", "--", "cat", "/agent/program.py").stdout
    project.down()
    project.assert_nothing_left()


@pytest.mark.parametrize("forwarding", ["yes", "no"])
def test_what_the_login_shell_prints_is_ignored(project, first, forwarding):
    # Its line on stderr comes late, and its last line on stdout has no newline.
    shell = f"/home/{USER}/noisy"
    script = "#!/bin/sh\necho @@@; (for n in $(seq 99); do echo noise >&2; sleep .002; done) &\n"
    script += 'printf Welcome; exec sh -c "$SSH_ORIGINAL_COMMAND"\n'
    first.run("sh", "-c", f"cat >{shell}; chmod 755 {shell}", input=script)
    first.configure_sshd(f"ForceCommand {shell}", f"AllowTcpForwarding {forwarding}")
    project.target["hosts"] = [first.login]
    project.write("files/name", "copied")
    project.compose(api=project.agent(ready="running", volumes=["./files:/files:ro"]))

    project.deploy()

    assert project.run("exec", "api", "cat", "/files/name").stdout == "copied"
    first.run("test", "-s", f"/home/{USER}/.local/state/readyup/{project.name}/ledger.json")
    found = Destination(first.address, first.address, USER, identities=(str(project.rig.key),))
    link = project.rig.call(Link, replace(found, pinned_keys=(first.host_key,)))
    with closing(link):
        with link.dial(first.address, 22) as stream:
            assert stream.recv(4) == b"SSH-"
        with pytest.raises(ConnectionRefusedError, match="Connection refused"):
            link.dial(first.address, 1)


def test_a_host_that_cannot_be_used_is_named_with_the_cause(project, first, second):
    project.compose(api=project.agent(ready="running"))
    second.stop_sshd()

    assert second.address in project.deploy(code=3).stderr
    project.assert_nothing_left()
    doctor = project.run("doctor", "--json", code=3).json()
    problems = [it for it in doctor["findings"] if it["level"] == "problem"]
    assert [second.address in it["text"] for it in problems] == [True]
    assert first.address not in str(problems)

    outsider = f"u{project.name}"
    first.add_user(outsider, public_key(project.rig.key), groups="users")
    assert "docker group" in run_logs(project, f"{outsider}@{first.address}", code=3).stderr

    shutil.rmtree(project.ssh_dir)
    assert "is not a host" in run_logs(project, "deploy@host:port", code=2).stderr


def test_a_deploy_goes_to_the_host_that_ssh_would_reach(project, first, second):
    (project.ssh_dir / "config").write_text(
        f"Match Host staging\n  HostName {second.address}\n"
        f"Host prod\n  HostName {first.address} # not staging\n  User {USER}\n"
        "Match final all\n  ServerAliveInterval 30\n"
    )
    project.target["hosts"] = ["prod"]
    project.compose(api=project.agent(ready="running"))

    project.deploy()

    assert project.container("api").host is first


def test_neither_a_command_nor_the_daemon_insists_on_a_refused_login(project, first):
    first.configure_sshd("LogLevel VERBOSE")
    first.authorize()
    project.target["hosts"] = [first.login]
    project.compose(api=project.agent(ready="running"))
    log = first.dir / "sshd.log"
    before = log.read_text().count("Connection from")

    assert "refused the 1 key(s)" in project.deploy(code=3).stderr

    assert log.read_text().count("Connection from") == before + 1

    # If it exited, its systemd unit would start it again every two seconds.
    daemon = project.start("daemon")
    daemon.wait_for_line("Standing by: .*refused")
    first.authorize(public_key(project.rig.key))
    (project.ssh_dir / "id_ed25519").touch()
    daemon.wait_for_line("waiting for a deploy")
    daemon.signal(signal.SIGTERM)
    daemon.wait().expect(0)
