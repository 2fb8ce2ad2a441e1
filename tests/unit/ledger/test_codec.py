"""Tests that the ledger's stored keys do not change, and those of a later release are kept."""

import json
import shutil
from dataclasses import fields, replace
from pathlib import Path

import pytest

from readyup.supervisor.model.intent import (
    DownIntent,
    FinishIntent,
    KeptIntent,
    PlannedResource,
    RolloutIntent,
    ServingReplica,
    StopIntent,
)
from readyup.supervisor.model.mounts import DataMount
from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.records import HistoryEntry, LedgerState
from readyup.supervisor.model.replica import RestartPolicy
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.state import codec, file_format
from readyup.supervisor.state.ledger import Ledger, NewerLedgerError
from readyup.supervisor.state.storage import LocalStorage

SERVING = ServingReplica(
    "c1",
    "api",
    1,
    "name",
    RestartPolicy("on-failure", 3),
    was_healthy=True,
    to_be_stopped=False,
    addresses={"net": "172.18.0.2"},
)
ROLLOUT = RolloutIntent(
    2, ["d2"], [SERVING], ["c1"], ["net"], [PlannedResource("h", "data")], ["job"]
)
STATE = LedgerState(
    counter=3,
    current=1,
    history=[HistoryEntry(1, "then", "deploy", "deployed", "ann", ["api"], "none")],
    intent=ROLLOUT,
    password="password",
    proven={"c1": "run"},
    completed=["job:1:digest"],
    owner=Owner("prod", "/shop", ("/shop/compose.yaml",), ("api",)),
    mounts=[DataMount(Slot("db", 1), "h", "/data", "shop_data", "pg")],
    external=["models"],
    deploy="d1",
    deploys=["d1", "d2"],
    adopted=["c0"],
    synced=["c1"],
    addresses={Slot("api", 1): {"net": "172.18.0.2"}},
    pending_jobs=["job"],
    daemon=["--listen=9464"],
    mounted_files={"api:/app": "metadata:content"},
    stopped=Stopped(frozenset(["db"]), frozenset(["api"])),
)
FORMAT_2 = {
    "counter": 3,
    "current": 1,
    "history": [
        {"revision": 1, "time": "then", "command": "deploy", "outcome": "deployed"}
        | {"by": "ann", "changed": ["api"], "cause": "none"}
    ],
    "intent": {
        "phase": "rollout",
        "revision": 2,
        "deploys": ["d2"],
        "serving": [
            {"id": "c1", "service": "api", "slot": 1, "container_name": "name"}
            | {"policy": ["on-failure", 3], "awaited": True, "leaving": False}
            | {"addresses": {"net": "172.18.0.2"}}
        ],
        "containers": ["c1"],
        "resources": ["net"],
        "makes": [{"host": "h", "name": "data"}],
        "keep": ["job"],
    },
    "password": "password",
    "proven": {"c1": "run"},
    "completed": ["job:1:digest"],
    "owner": {
        "target": "prod",
        "folder": "/shop",
        "files": ["/shop/compose.yaml"],
        "services": ["api"],
    },
    "mounts": [
        {"service": "db", "slot": 1, "host": "h"}
        | {"target": "/data", "source": "shop_data", "subpath": "pg"}
    ],
    "external": ["models"],
    "deploy": "d1",
    "deploys": ["d1", "d2"],
    "adopted": ["c0"],
    "synced": ["c1"],
    "addresses": {"api:1": {"net": "172.18.0.2"}},
    "pending_jobs": ["job"],
    "daemon": {"flags": ["--listen=9464"]},
    "mounted_files": {"api:/app": "metadata:content"},
    "stopped": {"by_name": ["db"], "with_project": ["api"]},
}


@pytest.fixture
def ledger(tmp_path):
    return Ledger(
        LocalStorage(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "shop"))
    )


def stored(ledger, name):
    return file_format.unpack(ledger.storage.read(name))


def test_every_field_of_the_state_is_stored_under_its_key():
    assert codec.encode_state(STATE) == FORMAT_2
    assert codec.decode_state(FORMAT_2) == STATE
    unset = [
        it.name
        for it in fields(LedgerState)
        if getattr(STATE, it.name) == getattr(LedgerState(), it.name)
    ]
    assert unset == ["stored"]


@pytest.mark.parametrize(
    "intent",
    [
        None,
        KeptIntent(ROLLOUT),
        KeptIntent(ROLLOUT, is_from_watch=True),
        FinishIntent(2, ["c"], {"c": RestartPolicy("always")}),
        DownIntent(),
        StopIntent(["api"], 0.5),
    ],
)
def test_each_kind_of_intent_is_read_back_as_its_own_type(ledger, intent):
    saved = ledger.save(replace(ledger.load(), intent=intent))

    assert ledger.load() == saved


def test_revisions_and_reports_are_written_with_the_keys_of_format_1(ledger):
    [name] = (it for it in ledger.storage.names() if it.startswith("report-"))

    assert codec.encode_revision(ledger.revision(2)) == stored(ledger, "revision-2.json")
    assert codec.encode_report(*ledger.reports(pytest.fail)) == stored(ledger, name)


def test_fields_of_a_later_release_are_read_and_kept(ledger):
    def extensible_objects(data):
        intent = data["intent"]
        return [
            data,
            data["history"][0],
            data["owner"],
            data["stopped"],
            intent,
            intent["serving"][0],
        ]

    later = json.loads(json.dumps(FORMAT_2))
    for stored_object in extensible_objects(later):
        stored_object["later"] = [1]
    ledger.storage.write("ledger.json", file_format.pack(later))

    assert ledger.load() == STATE
    ledger.save(ledger.load().with_entry(HistoryEntry(2, "now", "deploy", "failed")))

    assert [it["later"] for it in extensible_objects(stored(ledger, "ledger.json"))] == [[1]] * 6


def test_the_record_of_stopped_services_is_absent_until_it_is_needed_and_can_be_cleared(ledger):
    released = ledger.save(ledger.load())
    assert "stopped" not in stored(ledger, "ledger.json")
    ledger.save(replace(released, stopped=STATE.stopped))

    ledger.save(replace(ledger.load(), stopped=Stopped()))

    assert not ledger.load().stopped


def test_an_amended_revision_keeps_the_fields_of_a_later_release(ledger):
    def extensible_objects(data):
        return [data, data["services"]["api"], data["services"]["api"]["image"]]

    later = stored(ledger, "revision-2.json")
    for stored_object in extensible_objects(later):
        stored_object["later"] = [1]
    ledger.storage.write("revision-2.json", file_format.pack(later))

    ledger.amend_revision(2, replace(ledger.revision(2), timeout=5))

    assert ledger.revision(2).timeout == 5
    assert [it["later"] for it in extensible_objects(stored(ledger, "revision-2.json"))] == [
        [1]
    ] * 3


def test_an_intent_of_an_unknown_kind_is_refused_as_newer_and_not_as_damaged(ledger):
    ledger.storage.write(
        "ledger.json", file_format.pack(FORMAT_2 | {"intent": {"phase": "canary"}})
    )

    with pytest.raises(NewerLedgerError, match="upgrade readyup"):
        ledger.load()
