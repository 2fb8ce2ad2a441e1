"""Tests the port probe on real sockets whose socket table is given, or cannot be read."""

import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from readyup.supervisor.model.replica import PortAddress, Replica, Socket
from readyup.supervisor.probes import Target, Tcp, ports
from readyup.supervisor.util import clock


def target_of(address, table, *, proven=False, age=0):
    containers = SimpleNamespace(address=lambda *_: address, sockets=lambda _: table)
    replica = Replica("id", "api-1", "api", 1, started=clock.monotonic() - age)
    return Target(replica, containers, None, proven=proven)


@pytest.mark.parametrize("holds_a_request", [True, False])
def test_a_full_queue_fails_a_ready_server_only_if_it_works_on_no_request(holds_a_request):
    def time_out():
        raise TimeoutError

    table = [Socket("0.0.0.0", 80, True, 7, waiting=True, accepted=holds_a_request)]
    target = target_of(PortAddress("api", 80, dial=time_out), table, proven=True)

    assert Tcp(80).check(target).ok is holds_a_request


@pytest.mark.parametrize(("age", "passes"), [(0, False), (60, True)])
def test_with_no_table_a_silent_port_passes_only_after_a_while(age, passes):
    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as stack:
        target = target_of(PortAddress(*server.getsockname()), None, age=age)
        stack.enter_context(target.cleanup)

        assert Tcp(80).check(target).ok is passes


def test_with_no_table_it_passes_once_the_program_closes_and_it_has_sent_nothing():
    with socket.create_server(("127.0.0.1", 0)) as server:
        probe, target = Tcp(80), target_of(PortAddress(*server.getsockname()), None)
        assert not probe.check(target).ok

        with server.accept()[0] as connection:
            assert connection.recv(1) == b""

        assert probe.check(target).ok


def test_a_socket_that_is_closed_with_a_connection_in_its_queue_does_not_pass():
    with socket.create_server(("127.0.0.1", 0)) as server:
        probe, target = Tcp(80), target_of(PortAddress(*server.getsockname()), None)
        assert not probe.check(target).ok

    assert not probe.check(target).ok


@pytest.mark.parametrize("holds_a_request", [True, False])
def test_a_ready_server_that_stops_accepting_fails_unless_it_works_on_a_request(
    holds_a_request, monkeypatch
):
    monkeypatch.setattr(ports, "_STUCK_TIMEOUT", 0.01)
    table = [Socket("0.0.0.0", 80, True, 7, waiting=True, accepted=holds_a_request)]
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = Tcp(80).check(target_of(PortAddress(*server.getsockname()), table, proven=True))

    assert result.ok is holds_a_request
    assert holds_a_request or "has not accepted" in result.detail
