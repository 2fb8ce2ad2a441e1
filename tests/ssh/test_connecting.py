"""What needs no host: the user's ssh config, and a port that is not sshd's."""

import socket

import pytest

from readyup.providers.ssh.connection import transport
from readyup.providers.ssh.connection.destination import Destination, destination
from readyup.providers.ssh.connection.link import Link
from readyup.supervisor.errors import ConfigError


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    return (tmp_path / ".ssh/config").write_text


def test_what_is_typed_beats_the_config_also_in_a_proxy_command(config):
    config("Host box\n HostName 10.0.0.5\n User ann\n Port 2200\n ProxyCommand relay %r %h %p\n")

    assert destination("box").proxy_command == "relay ann 10.0.0.5 2200"
    typed = destination("bob@box:2222")
    assert (typed.user, typed.port) == ("bob", 2222)
    assert typed.proxy_command == "relay bob 10.0.0.5 2222"


@pytest.mark.parametrize(
    "text", ['Include "open', "Port many", "nonsense", "ProxyJump box", 'UserKnownHostsFile a"b']
)
def test_a_config_that_cannot_be_used_is_named(config, text):
    config(text)
    with pytest.raises(ConfigError, match="ssh config"):
        destination("box")


def test_a_port_that_accepts_and_says_nothing_is_given_up(monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        link = Link(Destination("mute", "127.0.0.1", "nobody", mute.getsockname()[1]))
        try:
            assert link.wait(30) is False
            assert "greeting" in link.down_reason or "banner" in link.down_reason
        finally:
            link.close()


def test_no_error_leaves_a_command_waiting_for_its_link():
    link = Link(Destination("odd", "127.0.0.1", "nobody", proxy_command='an "open quote'))
    try:
        assert link.wait(30) is False
        assert "quotation" in link.down_reason
    finally:
        link.close()
