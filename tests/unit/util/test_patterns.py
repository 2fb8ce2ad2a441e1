"""Tests that a user's pattern means what it does in `re`, and cannot run without limit."""

import re
import warnings
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from readyup.supervisor.model.replica import Replica
from readyup.supervisor.probes import Log, Target, log
from readyup.supervisor.util.patterns import TimedPattern, check_pattern
from support import wait_for

SLOW_PATTERN, SLOW_LINE = r"^(a|aa)+$", "a" * 200 + "!"
PIECES = [*"aes1:,.*+?|()[]^${}\\", r"\d", r"\b", "{2}", "{e}", "{1,}", "[:alpha:]", "(?:"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("pattern", "line", "matches"),
    [
        ("worker{s} up", "worker{s} up", True),
        ("ready{e<=1}", "reads", False),
        ("[[:digit:]]", "7", False),
        (r"\[:ok\] \N{CHECK MARK}", "[:ok] ✓", True),
        (r'{"up": \d{1,3}}', '{"up": 12}', True),
        (re.compile("READY # a comment", re.I | re.X), "ready", True),
        (re.compile(r"\w", re.ASCII), "é", False),
        (".*ready.*", "x" * 65_000, False),
    ],
    ids=lambda it: str(it)[:30],
)
def test_a_pattern_means_what_it_does_in_re(pattern, line, matches):
    assert TimedPattern(pattern).is_in(line, 60) == matches


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(PIECES), max_size=6), st.text("aes1:,[]{} ", min_size=1, max_size=6)
)
def test_generated_patterns_match_as_in_re(pieces, line):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected = bool(re.search("".join(pieces), line))
        except re.error:
            assume(False)

        assert TimedPattern("".join(pieces)).is_in(line, 60) == expected


def test_a_pattern_that_would_take_long_to_compile_is_refused():
    check_pattern(r"(\d{4}-){3}\w{8}-\w{12} .{0,100000000} [(]{500}[)]{500}")

    with pytest.raises(ValueError, match="repetition counts are too large"):
        check_pattern("((x{1000}){1000}){1000}")


def target_printing(lines, unfinished=()):
    def logs(replica, **options):
        return ((1, f"{line}\n".encode()) for line in lines)

    containers = SimpleNamespace(logs=logs, partial_output=lambda replica: list(unfinished))
    return Target(Replica("id", "shop-api-1", "api", 1), containers, None)


@pytest.fixture
def _short_time_limit(monkeypatch):
    monkeypatch.setattr(log, "_LINE_TIMEOUT", 0.05)


@pytest.mark.usefixtures("_short_time_limit")
@pytest.mark.parametrize(("lines", "unfinished"), [([SLOW_LINE], []), ([], [SLOW_LINE])])
def test_the_log_probe_says_that_its_pattern_is_too_slow(lines, unfinished):
    probe, target = Log(SLOW_PATTERN), target_printing(lines, unfinished)

    with closing(target.cleanup):
        wait_for(lambda: probe.check(target).hint)
        result = probe.check(target)

    assert (result.ok, result.terminal) == (False, None)
    assert "is too slow: it was stopped on a line of 201 characters" in result.detail


@pytest.mark.usefixtures("_short_time_limit")
def test_a_line_after_a_slow_one_still_matches():
    probe, target = Log(SLOW_PATTERN), target_printing([SLOW_LINE, "aaa"])

    with closing(target.cleanup):
        wait_for(lambda: probe.check(target).ok)
