"""Tests the conversion of an intent that an earlier release left on a cluster."""

import pytest

from readyup.providers.kubernetes.state.migration import migrated
from readyup.supervisor.model.intent import FinishIntent, Workload, WorkloadSnapshot
from readyup.supervisor.state import codec, file_format

STATE = {"counter": 3, "current": 1, "history": [], "password": "", "proven": {}, "completed": []}
ROLLOUT = {
    "revision": 2,
    "deploys": ["d2"],
    "serving": [
        {"id": "Deployment/shop-api", "service": "api", "slot": 3, "container_name": ""}
        | {"policy": ["no", 0], "awaited": True, "leaving": False}
    ],
    "containers": ["template1"],
    "resources": ["Deployment/shop-api"],
    "makes": [],
    "keep": ["db"],
}


def opened(intent):
    return codec.decode_state(
        file_format.unpack(migrated(file_format.pack(STATE | {"intent": intent})))
    )


@pytest.mark.parametrize("phase", ["rollout", "kept"])
def test_a_rollout_keeps_its_workloads_with_their_sizes(phase):
    state = opened(ROLLOUT | {"phase": phase})

    api = Workload("Deployment/shop-api", "api", 3, was_ready=True, is_changed=False)
    assert state.intent.phase == phase
    assert state.unfinished.snapshot == WorkloadSnapshot([api], ["template1"])
    assert (state.unfinished.serving, state.unfinished.containers) == ([], [])


def test_a_finish_still_leaves_the_same_services_alone():
    state = opened({"phase": "finish", "revision": 2, "keep": ["db"], "policies": {}})

    assert state.intent == FinishIntent(2, untouched=["db"])


@pytest.mark.parametrize(
    "intent",
    [
        ROLLOUT | {"phase": "rollout"},
        {"phase": "finish", "revision": 2, "keep": ["db"], "policies": {}},
    ],
)
def test_it_is_written_back_in_a_phase_that_earlier_releases_refuse(intent):
    state = opened(intent)
    written = codec.encode_state(state)

    assert written["intent"]["phase"] == f"workload-{intent['phase']}"
    assert opened(written["intent"]) == state


@pytest.mark.parametrize(
    "raw", [b"{", b'{"format": 99}', file_format.pack(STATE | {"intent": None})]
)
def test_any_other_file_is_left_as_it_is(raw):
    assert migrated(raw) == raw
