"""Tests the ledger's files: pruning, detection of damage, and removal."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from readyup.supervisor.errors import LedgerError
from readyup.supervisor.model.intent import RolloutIntent, ServingReplica
from readyup.supervisor.model.records import HistoryEntry, LedgerState
from readyup.supervisor.model.replica import RestartPolicy
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.storage import LocalStorage

SERVING = ServingReplica(
    "c1", "api", 1, "", RestartPolicy("on-failure", 3), was_healthy=True, to_be_stopped=False
)
STATE = LedgerState(
    current=1,
    history=[HistoryEntry(1, "2026-01-01T00:00:00Z", "deploy", "deployed")],
    intent=RolloutIntent(2, ["d1"], [SERVING], ["c1"]),
)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(LocalStorage(tmp_path))


def test_history_and_its_files_are_bounded_and_failures_never_evict_a_good_revision(ledger):
    state = LedgerState()
    for outcome in ["deployed"] * 12 + ["failed"] * 45:
        number = state.next_revision
        ledger.save_revision(number, Revision("shop"))
        state = state.with_entry(HistoryEntry(number, "", "deploy", outcome))
        if outcome == "failed":
            ledger.save_report("deploy", number, "it failed", [])
    ledger.prune(ledger.save(state))

    assert [entry.revision for entry in ledger.load().history] == [*range(3, 13), *range(18, 58)]
    revisions = {name for name in ledger.storage.names() if name.startswith("revision-")}
    assert revisions == {f"revision-{number}.json" for number in range(3, 13)}
    assert [report.revision for report in ledger.reports(pytest.fail)] == [*range(57, 37, -1)]


def test_damage_anywhere_is_noticed_or_changes_nothing(ledger, tmp_path):
    saved, path = ledger.save(STATE), tmp_path / "ledger.json"
    whole = path.read_bytes()
    assert ledger.load() == saved

    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(st.integers(0, len(whole)), st.integers(1, len(whole)), st.binary(max_size=3))
    def check(start, length, junk):
        path.write_bytes(whole[:start] + junk + whole[start + length :])
        assert load_or_refuse(ledger, path) in (saved, "refused")

    check()


@pytest.mark.parametrize("document", [None, [], {}, {"format": "1"}, {"format": 1, "data": 3}])
def test_json_that_is_not_a_ledger_is_refused(ledger, tmp_path, document):
    path = tmp_path / "ledger.json"
    path.write_text(json.dumps(document))

    assert load_or_refuse(ledger, path) == "refused"


def load_or_refuse(ledger, path):
    try:
        return ledger.load()
    except LedgerError as error:
        return "refused" if str(path) in str(error) else error


def test_clearing_leaves_no_file_with_secrets_not_even_a_half_written_one(ledger, tmp_path):
    ledger.save(STATE)
    ledger.save_revision(1, Revision("shop"))
    (tmp_path / ".partial-revision-2.json-x1y2").write_text("API_KEY")

    ledger.clear()

    assert ledger.storage.names() == []
