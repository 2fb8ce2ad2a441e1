"""Tests the decoding of the engine's log streams: HTTP chunks, and the frames inside them."""

import struct
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from readyup.providers.docker.api.framing import batches, frames, joined, unchunked
from readyup.supervisor.errors import RefusedError

TRICKY_BYTES = st.lists(
    st.sampled_from([b"\r", b"\n", b"0", b"\r\n0\r\n\r\n", b"x" * 17]), min_size=1
)
MESSAGES = st.lists(st.tuples(st.sampled_from([1, 2]), TRICKY_BYTES.map(b"".join)), max_size=8)


def framed(stream, data):
    return struct.pack(">BxxxI", stream, len(data)) + data


def chunked(chunks):
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


def split_randomly(data, draw):
    places = draw(st.sets(st.integers(0, len(data))))
    return [data[start:end] for start, end in pairwise(sorted({0, len(data), *places}))]


@given(MESSAGES, st.data())
def test_messages_are_decoded_wherever_the_bytes_were_split(messages, data):
    chunks = split_randomly(b"".join(framed(*message) for message in messages), data.draw)
    assert list(frames(unchunked(split_randomly(chunked(chunks), data.draw)))) == messages


@given(MESSAGES, st.data())
def test_a_truncated_response_is_never_mistaken_for_a_complete_one(messages, data):
    # The line break after the last, empty chunk is not needed, so leave it out.
    wire = chunked(text for _, text in messages)[:-2]
    with pytest.raises(ConnectionError, match="was cut off"):
        list(unchunked([wire[: data.draw(st.integers(0, len(wire) - 1))]]))


@pytest.mark.parametrize("wire", [b"hello\r\n", b"-2\r\n", b"\r\n", b"1" * 2000])
def test_a_response_that_is_not_chunked_is_refused(wire):
    with pytest.raises(ConnectionError, match="not HTTP"):
        list(unchunked([wire]))


def test_lines_that_arrive_together_are_returned_together_and_in_order():
    messages = [(1, b"a\n"), (1, b"b\n"), (2, b"c\n"), (1, b"d\n")]
    [batch] = batches(unchunked([chunked(framed(*message) for message in messages)]))
    assert list(joined(batch)) == [(1, b"a\nb\n"), (2, b"c\n"), (1, b"d\n")]


def test_an_error_frame_is_raised_after_the_frames_before_it():
    found = frames([framed(1, b"kept\n") + framed(3, b"the log is damaged")])
    assert next(found) == (1, b"kept\n")
    with pytest.raises(RefusedError, match="the log is damaged"):
        next(found)
