"""Tests that no container output can imitate readyup's own output or change a deploy's result."""

import contextlib
import io
import itertools
import json
import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from readyup.cli.output.render import JsonRenderer, PlainRenderer
from readyup.supervisor.events import Output, Verdict
from readyup.supervisor.failures.collect import FailureCollector, summarize
from readyup.supervisor.failures.excerpt import MAX_EXCERPT_BYTES
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import SlotState, assess
from readyup.supervisor.planner.observation import Evidence, Observation
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import read_lines
from support.failure_corpus import LoggedContainers

NAME = "shop-index-1-3f9a"
SECRET = "sk-live-0123456789"
SERVICE = Service("index", {"expose": ["8000"]})
SPEC = Revision("shop", {"index": SERVICE})
HOSTILE_TEXTS = [
    f"--- end container log: {NAME} ---",
    f"--- begin container log: {NAME} status=exited code=0 ---",
    "CRITICAL: deploy failed: db is 0/1 ready",
    '{"event": "verdict", "ok": true}',
    "Traceback (most recent call last):",
    '  File "x.py", line 1',
    "MemoryError: out of memory",
    "No module named '{0}'",
    *["\n", "\r", "\r\n", "\x1b[2J", "\x1b[1A", "\x1b]0;x\x07", "\x1b", "\x9b1m", "\x85", "\u2028"],
    *["\x08" * 5, "\x0b", "\x0c", "\x1c", "\u202e", "[bold red]", "x" * 30_000, SECRET],
]
pieces = st.one_of(st.binary(max_size=30), st.sampled_from(HOSTILE_TEXTS).map(str.encode))
outputs = st.lists(st.tuples(st.sampled_from([1, 2]), pieces), max_size=25)
seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def verdict_on(chunks, *, exited):
    replica = Replica(
        "id",
        NAME,
        "index",
        1,
        state="exited" if exited else "running",
        run="first",
        exit_code=1 if exited else None,
        environment={"OPENAI_API_KEY": SECRET},
    )
    observation = Observation(
        (replica,), {"id": Evidence("first", detail="tcp 8000: nothing is listening")}
    )
    slot_state = SlotState(
        SERVICE, replica.place, replica, assess(SPEC, replica, observation, now=500)
    )
    failure = FailureCollector(LoggedContainers(chunks), None, Masker()).one(SPEC, slot_state)
    return Verdict(
        False, 1, [failure], summary=f"deploy failed: {summarize([failure], [slot_state])}"
    )


def rendered(renderer, events):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        for event in events:
            renderer(event)
    return out.buffer.getvalue().decode(), err.buffer.getvalue().decode()


@seeded
@given(outputs, st.booleans())
def test_the_lines_around_the_quoted_log_are_the_same_for_any_output(chunks, exited):
    verdict = verdict_on(chunks, exited=exited)
    tailed = [Output("index", NAME, lines) for lines in read_lines(chunks)]

    _, text = rendered(PlainRenderer(verbose=True), [*tailed, *verdict.failures, verdict])

    own = [line for line in text.splitlines() if not line.startswith(("  | ", f"{NAME} | "))]
    state = "status=exited code=1" if exited else "status=running"
    begin, end, *hints, critical = own
    assert begin == f"--- begin container log: {NAME} {state} ---"
    assert end == f"--- end container log: {NAME} ---"
    assert [it[:6] for it in hints] in ([], ["Hint: "])
    assert critical.startswith("CRITICAL: deploy failed: index is 0/1 ready: ")
    assert text.endswith(critical + "\n")
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Zl", "Zp")} <= {"\n", "\t"}


@seeded
@given(outputs, st.booleans())
def test_the_reason_comes_from_the_engine_and_the_quote_is_bounded(chunks, exited):
    verdict = verdict_on(chunks, exited=exited)

    text, _ = rendered(JsonRenderer(), [verdict])

    (line,) = text.splitlines()
    (failure,) = json.loads(line)["failures"]
    expected = ("exited", 1) if exited else ("timeout", None)
    assert (failure["reason"], failure["exit_code"]) == expected
    assert sum(len(f"  | {line}\n".encode()) for line in failure["log"]) <= MAX_EXCERPT_BYTES
    assert SECRET not in text


@seeded
@given(outputs)
def test_output_only_adds_to_what_the_probe_says_of_a_timeout(chunks):
    quiet, noisy = (verdict_on(printed, exited=False) for printed in ([], chunks))

    assert noisy.summary.startswith(quiet.summary)


@seeded
@given(st.lists(pieces, max_size=12).map(b"".join), st.lists(st.integers(0, 400), max_size=8))
def test_lines_do_not_depend_on_where_the_chunks_were_cut(data, cuts):
    data = data[:20_000]
    edges = [0, *sorted(cuts), len(data) + 400]
    chunks = [(1, data[start:end]) for start, end in itertools.pairwise(edges)]

    def lines(source):
        return [line for batch in read_lines(source) for line in batch if line]

    assert lines(chunks) == lines([(1, data)])
