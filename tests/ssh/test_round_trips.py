"""Tests what keeps commands fast on a slow link. They count, and bench/ssh.py measures."""

import re
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import paramiko
import pytest

from readyup.providers.ssh.connection.destination import destination
from readyup.providers.ssh.connection.transport import connect
from readyup.providers.ssh.containers import MultiHostContainers
from readyup.providers.ssh.hosts import read_ahead
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.providers.ssh.shared_calls import SharedCalls
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.model.replica import Replica
from support import wait_for

# With nothing expiring, a slow machine makes the same calls as a fast one.
WITHOUT_EXPIRY = """\
from readyup.cli import main
from readyup.providers.ssh.connection import spare_channels
from readyup.providers.ssh.hosts import host_set, read_ahead
host_set._REFRESH_INTERVAL = read_ahead._MAX_AGE = spare_channels._MAX_IDLE = 3600
main()
"""


def calls(project, host, command):
    """Count a command's calls to the host, except those that depend on how long it waits."""
    words = command, "--target", "remote", "--debug"
    result = project.spawn(sys.executable, "-c", WITHOUT_EXPIRY, *words).wait()
    result.expect(0)
    on_host = re.escape(host.address)
    found = Counter(
        re.findall(rf"(script|connection|session) (?:channel )?(?:on|to) {on_host}", result.stderr)
    )
    for method, kind in re.findall(rf"([A-Z]+) /(\w+)\S* on {on_host}", result.stderr):
        if (method, kind) != ("GET", "containers"):
            found[f"{method} {'version' if kind == '_ping' else kind}"] += 1
    return found


def test_deploy_and_status_make_no_more_calls_than_they_need(project, first):
    project.target["hosts"] = [first.login]
    project.compose(
        web=project.service(
            ["httpd", "-f", "-p", "80"], ready={"http": {"port": 80, "path": "/etc/passwd"}}
        )
    )

    deploy, unchanged, status = (calls(project, first, it) for it in ("deploy", "deploy", "status"))

    always = Counter({"connection": 1, "session": 2, "GET version": 1, "GET info": 1})
    deploying = always + Counter({"GET events": 1})
    print(deploy, unchanged, status)
    assert (deploy["script"], unchanged["script"], status["script"]) == (10, 4, 2)
    # A network is asked for once more if a container's inspection overtakes the list of networks.
    assert status <= always + Counter({"script": 2, "GET networks": 2})
    reads = {"script": 4, "GET networks": 4, "GET volumes": 2, "GET images": 1}
    assert unchanged <= deploying + Counter(reads)
    reads = {"script": 10, "GET networks": 8, "GET volumes": 3, "GET images": 4}
    writes = {"POST networks": 1, "POST containers": 3, "POST images": 1}
    assert deploy <= deploying + Counter(reads) + Counter(writes)


@pytest.fixture
def open_host(client, tmp_path, monkeypatch):
    """Returns a function that connects as a new command would. The project has a ledger."""
    monkeypatch.setattr(read_ahead, "_MAX_AGE", 3600)
    with ExitStack() as stack:

        def open_host():
            host = client.rig.call(Host, destination("box"), tmp_path.name)
            return stack.enter_context(closing(host))

        files = open_host().files
        for name in ("ledger.json", "revision-1.json", "daemon.json", "hosts.json"):
            files.write(name, b"old")
        yield open_host


def test_what_was_read_ahead_is_never_older_than_the_state_or_the_lock(open_host):
    ours, theirs = open_host(), open_host()
    names = ["ledger.json", "revision-1.json", "daemon.json", "hosts.json"]

    def they_write(data):
        for name in names:
            theirs.files.write(name, data)

    assert [*map(ours.files.read, names)] == [b"old"] * 4
    they_write(b"newer")
    assert [*map(ours.files.read, names)] == [b"newer"] * 4

    for data in (b"", b"\0'%\n", b"too large to read ahead" * 50_000):
        they_write(data)
        lock = ours.locks.take("lock", "us", "token", again=False)
        assert lock.taken
        assert [*map(ours.files.read, names)] == [data] * 4
        # This does not wait for the host, and yet the same process must find the lock free.
        lock.release()
        assert ours.locks.holder("lock") is None


def test_a_command_reads_its_own_writes_and_sees_the_daemon_come_and_go(open_host):
    ours, daemon = open_host(), open_host()
    leadership = daemon.locks.take("daemon.lock", "a daemon", "token", again=False)
    ours.locks.take("lock", "us", "token", again=False)
    assert ours.files.is_known_to_hold("hosts.json", b"old")

    ours.files.write("hosts.json", b"new")
    ours.files.delete("revision-1.json")

    assert not ours.files.is_known_to_hold("hosts.json", b"old")
    assert (ours.files.read("hosts.json"), ours.files.read("revision-1.json")) == (b"new", None)
    assert ours.locks.holder("daemon.lock") == "a daemon"
    leadership.release()
    wait_for(lambda: ours.locks.holder("daemon.lock") is None)


def test_channels_that_fail_together_each_get_their_own_error(client):
    client.host.configure_sshd("PermitOpen 127.0.0.1:1")
    with closing(client.rig.call(connect, destination("box"))) as connection:

        def error_code(port):
            with pytest.raises(paramiko.ChannelException) as error:
                connection.open_channel("direct-tcpip", ("127.0.0.1", port), ("127.0.0.1", 0))
            return error.value.code

        with ThreadPoolExecutor(20) as pool:
            codes = list(pool.map(error_code, [1, 2] * 20))

    refused, prohibited = 2, 1
    assert codes == [refused, prohibited] * 20


def test_a_listing_that_ends_later_does_not_hide_that_an_inspection_failed():
    replica, has_failed = Replica("id", "web-1", "web", 1, host="box"), threading.Event()

    def fail(container):
        has_failed.set()
        raise UnavailableError("no answer")

    class FakeHost:
        """A host whose engine has one container."""

        name, link = "box", SimpleNamespace(wait=lambda: True)
        engine = SimpleNamespace(find=lambda labels, running: ["id"], inspect=lambda _: replica)

    host = FakeHost()
    host_set = SimpleNamespace(hosts={"box": host}, members=[host], forgotten=set())
    host_set.reachable_hosts = lambda include_forgotten: [host]
    host_set.each = lambda work, hosts: HostSet.each(host_set, work, hosts)
    containers = MultiHostContainers(host_set)
    containers.inspect(*containers.find({}))
    host.engine.inspect = fail
    host.engine.find = lambda labels, running: ["id"] if has_failed.wait(30) else []

    assert containers.find_and_inspect({}, ["id"]) == (["id"], {"id": replica})
    assert containers.unreachable_hosts() == {"box": "no answer"}


@pytest.mark.parametrize("fails", [False, True])
def test_a_call_under_way_is_shared_unless_it_fails(fails):
    shared, began, joined = SharedCalls(), threading.Event(), threading.Event()

    def slow():
        began.set()
        joined.wait(30)
        if fails:
            raise UnavailableError("no answer")
        return "shared"

    with ThreadPoolExecutor(1) as pool:
        pool.submit(shared.run, "key", slow)
        assert began.wait(30)
        ended = shared._calls["key"].ended
        ended.wait = lambda wait=ended.wait: joined.set() or wait(30)
        assert shared.run("other key", lambda: "own") == "own"
        assert shared.run("key", lambda: "own") == ("own" if fails else "shared")
    assert shared.run("key", lambda: "later") == "later"
