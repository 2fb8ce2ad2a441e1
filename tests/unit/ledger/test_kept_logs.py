"""Tests of the limits on kept logs, and of keeping them when something is wrong."""

import threading
from types import SimpleNamespace

import pytest

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import NotWrittenError, RefusedError
from readyup.supervisor.model.log_query import LogQuery, Moment
from readyup.supervisor.model.replica import REVISION_LABEL, Replica
from readyup.supervisor.operations.logs.queries import Windows
from readyup.supervisor.reconcile import log_keeper
from readyup.supervisor.state import kept_logs
from readyup.supervisor.state.kept_logs import KeptLog
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.storage import LocalStorage
from readyup.supervisor.util.log_lines import LogLine, stamp_of

REPLICA = Replica("id", "api-1", "api", 1, labels={REVISION_LABEL: "3"})


@pytest.fixture
def storage(tmp_path):
    return LocalStorage(tmp_path)


def log_of(name, texts, slot=1, start=0):
    lines = [LogLine(stamp_of(at), "stdout", it) for at, it in enumerate(texts, start)]
    return KeptLog("api", name, slot, "local", 1, "now", lines)


def stored(storage):
    names = sorted(storage.names())
    return [it for name in names for it in kept_logs.load(storage, name, pytest.fail)]


def test_one_file_is_shared_fairly_and_keeps_each_logs_end(storage):
    loud = [log_of(f"loud-{n}", [*["é\\" * 100] * 300, "last"], n) for n in range(1, 30)]
    kept_logs.save(storage, "", [*loud, log_of("quiet", "abc"), log_of("wide", ["x" * 10**6])])

    found = {it.replica: it for it in stored(storage)}
    assert len(storage.read(*storage.names())) <= kept_logs.MAX_FILE_BYTES
    assert found.pop("quiet") == log_of("quiet", "abc")
    assert found.pop("wide").lines[0].text.endswith("x […]")
    assert {(it.is_cut, it.lines[-1].text) for it in found.values()} == {(True, "last")}
    assert len(found) == 29


@pytest.mark.parametrize(("width", "times"), [(1, 60), (50_000, 20)])
def test_a_crash_loop_stays_within_the_limits_and_evicts_only_its_own_logs(storage, width, times):
    kept_logs.save(storage, "", [log_of("bad-release", ["why"])])

    for number in range(times):
        kept_logs.save(storage, "api", [log_of(f"crash-{number}", ["x" * width] * 5)])

    names = [it.replica for it in stored(storage)]
    assert (names[0], names[-1]) == ("bad-release", f"crash-{times - 1}")
    assert len(names) <= min(kept_logs.MAX_FILES, times - 1)
    assert sum(len(storage.read(it)) for it in storage.names()) <= kept_logs.MAX_PROJECT_BYTES


def test_two_readings_of_a_draining_replica_are_joined():
    [joined] = kept_logs.merged([log_of("a", "123"), log_of("a", "345", start=2)])

    assert [it.text for it in joined.lines] == [*"12345"]


def test_a_damaged_file_is_named_and_left_out(storage):
    kept_logs.save(storage, "", [log_of("a", "1")])
    [name], warnings = storage.names(), []
    storage.write(name, storage.read(name)[:-9])

    assert kept_logs.load(storage, name, warnings.append) == []
    assert name in warnings[0]


def keep(storage, logs):
    """Keep the log that `logs` opens, and return the events."""
    events = []
    context = Context("shop", SimpleNamespace(logs=logs), Ledger(storage), events.append)
    keeper = log_keeper.LogKeeper(context)
    keeper.keep(REPLICA)
    keeper.close()
    return events


def lines_from(texts):
    def logs(replica, *, tail, **_):
        return ((1, f"{stamp_of(1)} {it}\n".encode()) for it in texts[-tail:])

    return logs


@pytest.mark.parametrize("number", [1, 100, 1000, 5000])
def test_the_end_of_a_log_is_kept_with_its_revision(storage, monkeypatch, number):
    monkeypatch.setattr(log_keeper, "READ_TIMEOUT", 60)
    texts = [str(n) for n in range(number)]

    keep(storage, lines_from(texts))

    [found] = stored(storage)
    assert [it.text for it in found.lines] == texts[-kept_logs.MAX_LINES :]
    assert (found.revision, found.is_cut) == (3, number > kept_logs.MAX_LINES)


def test_a_log_that_cannot_be_read_or_never_answers_is_left_out(storage, monkeypatch):
    monkeypatch.setattr(log_keeper, "READ_TIMEOUT", 0.01)
    released = threading.Event()

    def refuse(*_, **__):
        raise RefusedError("configured logging driver does not support reading")

    try:
        assert keep(storage, refuse) == keep(storage, lambda *_, **__: released.wait()) == []
    finally:
        released.set()
    assert storage.names() == []


def test_a_full_disk_is_a_warning(storage, monkeypatch):
    def refuse(*_):
        raise NotWrittenError("The disk is full.")

    monkeypatch.setattr(log_keeper, "READ_TIMEOUT", 60)
    monkeypatch.setattr(storage, "write", refuse)

    [note] = keep(storage, lines_from(["a"]))

    assert (note.level, note.text.endswith("not kept. The disk is full.")) == ("warning", True)


def test_each_host_is_judged_by_its_own_clock(storage):
    clocks = {"a": 1000, "b": 9000}
    containers = SimpleNamespace(now=lambda replica: clocks[replica.host])
    replicas = [Replica(host, host, "api", 1, host=host) for host in clocks]
    query = LogQuery(Moment(100, is_relative=True))

    windows = Windows(Context("shop", containers, Ledger(storage)), query, replicas)

    assert [round(windows.on(host).since, -2) for host in ("a", "b", "gone")] == [900, 8900, 900]
