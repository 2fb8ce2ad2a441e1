"""Tests of the channels that share one SSH connection."""

import threading
from contextlib import closing

import pytest

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.link import Link
from readyup.providers.ssh.connection.transport import Connection
from support import wait_for
from support.hosts import USER


@pytest.mark.parametrize("late", ["data", "end of input"])
def test_what_a_slow_thread_sends_on_a_channel_that_has_closed_harms_no_other(
    project, first, monkeypatch, late
):
    keys = {"identities": (str(project.rig.key),), "pinned_keys": (first.host_key,)}
    to = Destination("first", first.address, USER, use_agent=False, **keys)
    held, overtaken, send = threading.Event(), threading.Event(), Connection._send_user_message

    def slowly(connection, message):
        if threading.current_thread() is sender:
            held.set()
            overtaken.wait(60)
        send(connection, message)

    with closing(project.rig.call(Link, to)) as link:
        old = link.run("cat")
        action = {"data": lambda: old.send(b"stray"), "end of input": old.shutdown_write}[late]
        sender = threading.Thread(target=action)
        monkeypatch.setattr(Connection, "_send_user_message", slowly)
        sender.start()
        assert held.wait(60)
        old.close()
        # sshd gives a closed channel's number to the next one.
        new = wait_for(lambda: opened_as(link, old.remote_chanid))
        overtaken.set()
        sender.join(60)

        new.settimeout(60)
        new.sendall(b"own")
        new.shutdown_write()
        assert new.makefile().read() == b"own"
        assert link.down_reason is None


def opened_as(link, number):
    channel = link.run("cat")
    return channel if channel.remote_chanid == number else channel.close()
