"""Tests the result of a command in a container."""

import dataclasses

import pytest

import readyup
from readyup.supervisor.backend.containers import completed


def test_bytes_are_whole_or_an_error_and_the_fields_are_text():
    done = completed(0, {1: bytearray(b"\xff\0"), 2: bytearray(b"end")}, 3)

    assert done.stdout_bytes == b"\xff\0"
    assert dataclasses.astuple(done) == (0, "\ufffd\0", "[…]end")
    with pytest.raises(readyup.ReadyupError, match="too large to keep in memory"):
        _ = done.stderr_bytes
