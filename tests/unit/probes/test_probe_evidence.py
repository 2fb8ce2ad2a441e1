"""Tests what probes read from a socket table, an engine's events and a response."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from readyup.providers.docker.api.endings import ending_of
from readyup.providers.docker.network_access import parse_table
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.replica import PortAddress, Replica
from readyup.supervisor.probes import Http, Result, Target
from readyup.supervisor.probes.network import MAX_BODY_BYTES
from readyup.supervisor.probes.output import MAX_OUTPUT_LENGTH
from readyup.supervisor.util.masking import Masker

SECRET = "correct horse battery staple"


def row(state, queue=0, inode=0):
    return f"0: 00000000:1F40 00000000:0000 {state} 00000000:{queue:08X} 00:0 0 0 0 {inode} 1\n"


@pytest.mark.parametrize(
    ("queue", "other", "waiting", "accepted"),
    [
        (0, "", False, False),
        (1, "", True, False),
        (0, row("03"), True, False),
        (1, row("08"), True, False),
        (0, row("08", inode=8), False, True),
        (1, row("01", inode=8), True, True),
        (0, row("06"), False, False),
    ],
)
def test_a_listening_socket_shows_whether_connections_wait_or_were_accepted(
    queue, other, waiting, accepted
):
    listener = parse_table(row("0A", queue, inode=7) + other)[0]

    assert (listener.port, listener.waiting, listener.accepted) == (8000, waiting, accepted)


@pytest.mark.parametrize(
    ("signals", "ending"),
    [
        ({}, Ending("itself")),
        ({90: 15, 100: 9}, Ending("signal", 15)),
        ({5: 15}, Ending("signal", 15)),
        ({5: 1}, Ending("itself")),
        ({99: 28}, Ending("signal", 28)),
    ],
)
def test_a_signal_ended_a_run_if_it_means_stop_or_came_just_before_the_exit(signals, ending):
    events = [
        {"Action": "kill", "timeNano": at * 1e9, "Actor": {"Attributes": {"signal": str(number)}}}
        for at, number in signals.items()
    ]

    assert ending_of([*events, {"Action": "die"}], finished=100, grace=10) == ending


@pytest.fixture
def masker():
    masker = Masker()
    masker.learn([SECRET])
    return masker


@pytest.mark.parametrize("padding", range(0, len(SECRET), 4))
def test_a_long_output_keeps_both_ends_and_no_word_of_a_secret(masker, padding):
    text = f"first{'.' * padding}{SECRET * 5000}{'.' * padding}last"

    output = Result(False, output=text).output

    assert len(output) <= MAX_OUTPUT_LENGTH
    assert set(output.removeprefix("first").removesuffix("last")) <= set(".*…\n")


def output_of_503(*chunks):
    class Handler(BaseHTTPRequestHandler):
        """Answers in pieces, with no length."""

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 503 No\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(it), it) for it in chunks))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        containers = SimpleNamespace(address=lambda *_: PortAddress(*server.server_address))
        result = Http(80).check(Target(Replica("id", "api-1", "api", 1), containers, None))
        thread.join()
    assert result.detail.endswith("answered 503")
    return result.output


def test_an_error_body_is_kept_even_if_it_comes_in_pieces_and_breaks_off():
    assert output_of_503(b"the database ", b"is down") == "the database is down"


def test_a_body_that_is_cut_at_its_limit_ends_with_no_part_of_a_secret(masker):
    output = output_of_503(b"." * (MAX_BODY_BYTES - 15), SECRET.encode())

    assert set(output) == set(".*[…]\n")
