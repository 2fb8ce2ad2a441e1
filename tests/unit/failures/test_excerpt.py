"""Tests how a container's log is split into lines, cleaned and cut to an excerpt."""

import pytest

from readyup.supervisor.failures.excerpt import MAX_EXCERPT_BYTES, log_excerpt
from readyup.supervisor.util.text import MAX_LINE_LENGTH, Lines, clean, read_lines


def numbered(count):
    return [f"line {number}" for number in range(count)]


def lines_of(*chunks):
    return [line for batch in read_lines(chunks) for line in batch]


def test_the_last_forty_lines_are_quoted():
    assert log_excerpt(numbered(100)) == numbered(100)[60:]
    assert log_excerpt(numbered(3)) == numbered(3)
    assert log_excerpt([]) == []


def test_the_quote_reaches_back_to_the_start_of_the_last_traceback():
    frames = [f'  File "a.py", line {number}' for number in range(90)]
    traceback = ["Traceback (most recent call last):", *frames, "ValueError: no"]

    assert log_excerpt(traceback + numbered(5) + traceback) == traceback


def test_a_line_larger_than_the_quote_keeps_its_end():
    (line,) = log_excerpt(["é" * MAX_EXCERPT_BYTES + "the end"])

    assert line.startswith("…é")
    assert line.endswith("the end")
    assert MAX_EXCERPT_BYTES - 10 < len(line.encode()) <= MAX_EXCERPT_BYTES


def test_each_stream_has_its_own_unfinished_line():
    assert lines_of((1, b"ab"), (2, b"err\n"), (1, b"c\nlast")) == ["err", "abc", "last"]


def test_terminal_line_endings_and_progress_bars_add_no_empty_lines():
    assert lines_of((1, b"a\r"), (1, b"\n\r\n\r10%\r50%"), (1, b"\r99%\r\n")) == [
        "a",
        "",
        "10%",
        "50%",
        "99%",
    ]


def test_a_line_that_never_ends_is_not_buffered_without_limit():
    reader = Lines()

    pieces = [piece for _ in range(100) for piece in reader.feed(b"x" * 16_384)]

    assert len(reader.partial_output) <= MAX_LINE_LENGTH
    assert sum(map(len, pieces + reader.finish())) == 100 * 16_384


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("a\tb\x00\x07", "a\tb"),
        ("naïve 日本語 🙂", "naïve 日本語 🙂"),
    ],
)
def test_control_sequences_are_removed_and_text_is_kept(printed, shown):
    assert clean(printed) == shown
