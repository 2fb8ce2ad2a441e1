"""Which services get a canary, what happens to their old replicas, and how requests are summed."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.owner import Owner
from readyup.supervisor.model.proxies import LISTENERS_LABEL, proxy_name
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.routes import ProxyState, Traffic
from readyup.supervisor.planner.actions import Drain, RemoveAlias, Start
from readyup.supervisor.planner.canary.counts import RequestCounter
from readyup.supervisor.planner.canary.plan import impossible_canaries, plan_canaries
from readyup.supervisor.planner.canary.verdict import Counts
from readyup.supervisor.planner.deploy.rollout import plan
from readyup.supervisor.planner.observation import Observation
from support.plans import DATA, NOW, ONE_BY_ONE, TCP, ended, goal, replica, seen, service, spec

STORE = {"READYUP_STORE_URL": "redis://store", "READYUP_TASKS": "{}"}
PROXIED = {LISTENERS_LABEL: "80/http"}
AFTER_INDEX = {"depends_on": {"index": {"condition": "service_healthy"}}}
SMOKE = service("smoke", "v1", {"verify": True, "job": True, "calls_handlers": True}, **AFTER_INDEX)
GATEWAY = service("gateway", "v1", {"handler": "a:b"}, environment=STORE, **AFTER_INDEX)


def handler(digest, settings=None, **config):
    settings = {"handler": "a:b", **({"canary": {}} if settings is None else settings)}
    return service("index", digest, settings, environment=STORE, **config)


def api(digest, **config):
    return service("api", digest, TCP | {"proxy": {}, "canary": {}}, labels=PROXIED, **config)


def worker(id_="old", digest="v1", slot=1, **fields):
    return replica(id_, handler(digest), slot, environment=STORE, **fields)


def request(*services, **fields):
    wanted = spec(*services)
    return ResolvedRequest(wanted, frozenset(wanted.services), "", **{"owner": Owner(), **fields})


def planned(asked, *old, **fields):
    return plan_canaries(asked, replace(goal(asked.spec, *old), **fields), seen(*old))


def test_a_changed_service_has_a_canary_for_each_kind_of_traffic():
    old = replace(replica("a", api("v1")), labels=PROXIED)

    found = planned(request(api("v2"), handler("v2")), old, worker())

    assert {it[:2] for it in found.canaries} == {("api", "request"), ("index", "task")}
    assert found.splits == {"index": (10, [])}
    assert found.notes("index") == ["canary: the new replicas get 10%, for 50 tasks or 10m"]


def test_a_first_deploy_an_unchanged_service_and_a_rollback_have_none():
    plans = [
        planned(request(handler("v2"))),
        planned(request(handler("v1")), worker()),
        planned(request(handler("v2"), owner=None, is_rollback=True), worker()),
    ]
    assert [(it.services, it.skipped) for it in plans] == [(set(), {})] * 3


@pytest.mark.parametrize(("recreate", "services"), [({}, {"index"}), ({"index": "forced"}, set())])
def test_changed_files_are_a_change_and_force_recreate_is_not(recreate, services):
    asked = request(handler("v1"), recreate=recreate)
    assert planned(asked, worker(), superseded=frozenset(["old"])).services == services


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (handler("v2"), ended(worker(), 1)),
        (handler("v2"), replace(worker(), environment=STORE | {"READYUP_STORE_URL": "redis://a"})),
        (api("v2"), replica("a", api("v1"))),
    ],
    ids=["dead", "another store", "not proxied"],
)
def test_a_canary_with_nothing_to_compare_with_is_skipped_and_says_so(new, old):
    found = planned(request(new), old)
    assert (found.services, list(found.skipped)) == (set(), [new.name])


@pytest.mark.parametrize(
    ("settings", "others", "splits"),
    [
        ({"canary": {}}, [GATEWAY], {"index": (10, ["smoke"])}),
        ({}, [], {"index": (0, ["smoke"])}),
        ({}, [GATEWAY], {}),
        ({"tasks": {"ephemeral": True}}, [], {}),
    ],
)
def test_a_verify_job_gets_the_new_replicas_by_a_split_where_that_is_enough(
    settings, others, splits
):
    assert planned(request(handler("v2", settings), SMOKE, *others), worker()).splits == splits


def test_a_stop_first_service_is_refused_with_the_remedy():
    [error] = impossible_canaries(request(api("v2", **DATA), handler("v2")))
    assert "those of api are replaced stop-first (a writable mount)" in error
    assert "order: start-first" in error


@pytest.mark.parametrize("config", [{}, ONE_BY_ONE, {"expose": ["80"]}], ids=str)
def test_old_replicas_of_a_split_handler_keep_their_tasks_while_dependents_start(config):
    index = handler("v2", **config)
    slots = range(1, index.replicas + 1)
    old = [worker(f"old{it}", slot=it) for it in slots]
    new = [worker(f"new{it}", "v2", it) for it in slots]
    dependent = replica("g", GATEWAY, state="created")
    held = replace(goal(spec(index, GATEWAY), *old), shares={"index": 0})

    def next_actions(aim):
        observed = seen(*old, *new, dependent, ready=[*old, *new], started=new)
        return {type(action) for action in plan(aim, observed, NOW).actions}

    assert next_actions(held) == {RemoveAlias if "expose" in config else Start}
    old = [replace(it, announced=False) for it in old]
    assert next_actions(held) == {Start}
    assert next_actions(replace(held, shares={})) == {Drain}


def proxies(**states):
    """An observation of proxies by host. Each has a worker's id, and the traffic by server."""
    return Observation(
        tuple(Replica(it, it, proxy_name("proxy", "api", it), 1, state="running") for it in states),
        proxies={
            it: ProxyState(None, traffic, worker=pid) for it, (pid, traffic) in states.items()
        },
    )


def answered(number, errors=0, unfinished=0):
    return Traffic(number, errors, unfinished, begun=number + unfinished, ended=number)


def test_requests_are_summed_over_hosts_and_reloads_from_the_canarys_start():
    before = proxies(a=("1", {"old": answered(1000, 500)}), b=("1", {}))
    counter = RequestCounter("api", before)
    readings = [
        before,
        proxies(a=("2", {"old": answered(9), "new": answered(1)}), b=("2", {"new2": answered(2)})),
        proxies(a=("3", {"old": answered(5, 1)}), b=("2", {"new2": answered(4, 3, unfinished=2)})),
    ]

    counts = [counter.count(it, {"new", "new2"}, {"old"}) for it in readings]

    assert counts == [
        (Counts(), Counts()),
        (Counts(3), Counts(9)),
        (Counts(2, 3, 2), Counts(13, 1)),
    ]


def test_an_open_stream_is_unfinished_and_a_request_with_no_answer_has_failed():
    counter = RequestCounter("api", Observation())
    streaming, dropped = Traffic(3, 0, 3, begun=3), Traffic(6, 0, open=7, begun=10, ended=10)

    counts = counter.count(proxies(a=("1", {"new": streaming, "old": dropped})), {"new"}, {"old"})

    assert counts == (Counts(0, 0, 3), Counts(6, 4, 0))
