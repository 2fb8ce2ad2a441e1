"""Single decisions, from plain values."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.replica import BERTH_LABEL, Policy, Resource
from readyup.supervisor.model.spec import STORE, Image, Slot
from readyup.supervisor.planner.actions import Announce, Create, Remove, SetPolicy, Start, Stop
from readyup.supervisor.planner.changes import changes
from readyup.supervisor.planner.container_removal import sweep
from readyup.supervisor.planner.observation import Refusal
from readyup.supervisor.planner.resource_cleanup import Cleanup, Delete, after_undo
from readyup.supervisor.planner.rollout import plan
from readyup.supervisor.planner.undo_containers import intent_before, undo_goal
from readyup.supervisor.util.masking import Masker
from support.plans import (
    AFTER_DB,
    DATA,
    NOW,
    ONE_BY_ONE,
    TCP,
    ended,
    goal,
    intent,
    replica,
    seen,
    service,
    spec,
)


def test_a_successor_starts_under_no_name_and_gets_it_once_all_is_ready():
    api, web = service("api", "v2"), service("web", "v2")
    old = replica("old", service("api", "v1"))
    aim, slow = goal(spec(api, web), old), replica("slow", web)
    made, new = replica("new", api, state="created"), replica("new", api, announced=False)

    assert plan(aim, seen(old, slow), NOW).actions == [Create(Slot("api", 1))]
    assert plan(aim, seen(old, slow, made), NOW).actions == [Start(made, announced=False)]
    assert plan(aim, seen(old, slow, new, ready=[new]), NOW).actions == []
    assert plan(aim, seen(old, slow, new, ready=[new, slow]), NOW).actions == [Announce(new)]


@pytest.mark.parametrize(
    "api",
    [
        service("api", "v2", ports=[{"target": 80, "published": "8080"}]),
        service("api", "v2", container_name="api"),
        service("api", "v2", **DATA),
        replace(service("api", "v2"), image=Image("sha256:1", volumes=["/data"])),
        service("api", "v2", {}),
        service("api", "v2", deploy={"update_config": {"order": "stop-first"}}),
        service("api", "v2", deploy={"update_config": {"order": "start-first"}}, **DATA),
    ],
    ids=["port", "name", "mount", "image volume", "no probe", "asked", "asked in vain"],
)
def test_a_predecessor_stops_first_where_two_might_not_run_together(api):
    old, new = replica("old", service("api", "v1")), replica("new", api, state="created")

    assert plan(goal(spec(api), old), seen(old, new), NOW).actions == [Stop(old, old.grace)]


@pytest.mark.parametrize(("config", "stops"), [({}, True), (DATA, False)], ids=["moved", "shared"])
def test_a_service_lets_go_of_a_volume_that_it_passes_on(config, stops):
    heir, giver = service("heir", "v2", **DATA), service("giver", "v2", **config)
    old, new = replica("old", service("giver", "v1", **DATA)), replica("new", heir, state="created")

    first = plan(goal(spec(heir, giver), old), seen(old, new), NOW).actions[0]

    assert first == (Stop(old, old.grace) if stops else Start(new))


def placed(wanted, host):
    return replace(
        wanted, placement={Slot(name, 1).key: {"host": host} for name in wanted.services}
    )


@pytest.mark.parametrize(("name", "stops"), [("db", True), ("other", False)])
def test_on_another_host_only_its_own_predecessor_is_in_a_replicas_way(name, stops):
    db = service("db", "v1", container_name="db", **DATA)
    wanted = placed(spec(db), "two")
    old = replica("old", replace(db, name=name), host="one", container_name="db")
    new = replica("new", db, state="created", host="two")
    new = replace(new, labels={BERTH_LABEL: wanted.berth(new.place)})

    actions = plan(goal(wanted, old), seen(old, new), NOW).actions

    assert actions == [Stop(old, old.grace) if stops else Start(new)]


def test_a_plan_says_where_replicas_go():
    api = service("api", "v1")
    wanted, old = placed(spec(api, service("web", "v1")), "two"), replica("old", api, host="one")

    moved, made = changes(goal(wanted, old), spec(api), seen(old, ready=[old]), NOW, Masker())

    assert (moved.action, moved.reasons) == ("replace", ["old: it moves to two"])
    assert (made.action, made.reasons[-1]) == ("create", "slot 1 goes to two")


def test_a_predecessor_that_will_not_stop_fails_the_deploy():
    db = service("db", "v2", **DATA)
    old, new = replica("old", replace(db, digest="v1")), replica("new", db, state="created")

    step = plan(goal(spec(db), old), seen(old, new, refusals={"old": Refusal("stuck", 0)}), NOW)

    assert step.actions == []
    assert step.failures[0].condition.detail == "its predecessor could not be stopped: stuck"


def test_only_replicas_of_the_wanted_configuration_fill_a_slot_or_fail_a_deploy():
    api = service("api", "v2")
    old, surplus = replica("old", service("api", "v1")), ended(replica("surplus", api, 2), 1)

    step = plan(goal(spec(api), old, surplus), seen(old, surplus, ready=[old]), NOW)

    assert (step.failures, step.actions) == ([], [Create(Slot("api", 1))])


def test_a_replica_that_a_killed_deploy_left_unannounced_is_not_adopted():
    api = service("api", "v2")
    left = replica("left", api, announced=False)

    assert plan(goal(spec(api), left), seen(left), NOW).actions == [Create(Slot("api", 1))]


def test_start_retries_are_counted():
    api = service("api", "v1", TCP | {"start_retries": 1})
    dead = ended(replica("dead", api), 1)
    first = seen(dead, started=[dead])

    assert plan(goal(spec(api)), first, NOW).actions == [Start(dead)]
    assert plan(goal(spec(api)), replace(first, starts={"dead": 2}), NOW).failures


def test_nothing_is_launched_before_the_store_is_ready():
    store, api = service(STORE, "v1"), service("api", "v1")
    starting, aim = replica("store", store), goal(spec(store, api))

    assert plan(aim, seen(starting), NOW).actions == []
    assert plan(aim, seen(starting, ready=[starting]), NOW).actions == [Create(Slot("api", 1))]


def test_a_rolling_undo_goes_on_past_a_replica_that_does_not_come_back():
    v1, v2 = service("api", "v1", **ONE_BY_ONE), service("api", "v2", **ONE_BY_ONE)
    olds, news = ([replica(f"{s.digest}-{n}", s, n) for n in (1, 2)] for s in (v1, v2))
    lost, stopped = ended(olds[0], 1), ended(olds[1], 0)
    back = undo_goal("shop", intent(spec(v2), *olds), spec(v1), seen(lost, stopped, *news), ())

    step = plan(back, seen(lost, stopped, *news, started=[lost]), NOW)

    assert [action.replica for action in step.actions] == [stopped]


def test_a_successor_that_will_not_stop_keeps_no_start_first_replica_from_coming_back():
    v1, v2 = service("api", "v1", **ONE_BY_ONE), service("api", "v2", **ONE_BY_ONE)
    old, new = replica("old", v1), replica("new", v2)
    now = seen(stopped := ended(old, 0), new, refusals={"new": Refusal("stuck", 0)})

    step = plan(undo_goal("shop", intent(spec(v2), old), spec(v1), now, ()), now, NOW)

    assert (step.failures, [action.replica for action in step.actions]) == ([], [stopped])


@pytest.mark.parametrize("on_record", [True, False], ids=["revision", "labels"])
def test_an_undo_restarts_a_sidecar_with_the_container_whose_namespace_it_shares(on_record):
    main, side = service("db", "v1"), service("side", "v1", network_mode="service:db", **AFTER_DB)
    host, guest = replica("host", main), replica("guest", side, joined=frozenset(["host"]))
    before = intent(spec(replace(main, digest="v2")), host, guest)
    previous = spec(main, side) if on_record else None

    back = undo_goal("shop", before, previous, seen(ended(host, 0), guest), ())

    assert plan(back, seen(host, guest, ready=[host], started=[host]), NOW).actions == [
        Start(guest)
    ]


def test_an_undo_with_no_revision_on_record_keeps_two_databases_off_one_volume():
    v1, v2 = service("db", "v1", **DATA), service("db", "v2", **DATA)
    old, new = replica("old", v1), replica("new", v2)
    now = seen(ended(old, 0), new)

    back = undo_goal("shop", intent(spec(v2), old), None, now, ())

    assert plan(back, now, NOW).actions == [Stop(new, new.grace)]


def test_what_a_second_unfinished_deploy_stopped_is_not_taken_for_completed():
    worker = service("worker", "v1", {})
    old = replica("old", worker)
    first = intent(spec(worker, service("api", "v2")), old)
    second = intent(spec(replace(worker, digest="v3")), old, unfinished=first)
    now = seen(stopped := ended(old, 0))

    back = undo_goal("shop", second, spec(worker), now, ())

    assert plan(back, now, NOW).actions == [Start(stopped)]


def test_the_volumes_of_an_unfinished_deploy_outlast_the_next_ones_undo():
    made = [Resource("volume", "data", deploy="one"), Resource("network", "net", deploy="one")]
    first = intent_before(goal(spec()), 1, "one", seen(), [], made, None)
    second = intent_before(goal(spec()), 2, "two", seen(), made, [], first)

    assert after_undo(second, made, set, first=False) == Cleanup([Delete(made[1])], [made[0]])


def test_a_sweep_removes_dependents_first_and_goes_on_past_a_refusal():
    db = replica("db", service("db", "v1"))
    api = replica("api", service("api", "v1", **AFTER_DB))
    stuck = seen(db, api, refusals={"api": Refusal("stuck", 0)})

    assert sweep(seen(db, api), keep=(), policies={}) == [Remove(api, api.grace)]
    assert sweep(stuck, keep=(), policies={}) == [Remove(db, db.grace)]
    assert sweep(
        seen(db, api), keep=["db"], policies={"db": Policy("always")}, hurried=["api"]
    ) == [
        SetPolicy(db, Policy("always")),
        Remove(api, 1.0),
    ]


def test_a_plan_names_a_leftover_and_a_changed_probe_without_its_secret():
    def probed(token):
        probe = {"kind": "http", "port": 80, "headers": {"Authorization": token}}
        return service("api", "v1", {"ready": [probe]})

    old, left = replica("old", probed("abc")), replica("left", service("api", "v2"))
    aim = goal(spec(probed("xyz")), old, left)

    (change,) = changes(aim, spec(probed("abc")), seen(old, left, ready=[old]), NOW, Masker())

    assert change.action == "update"
    assert change.reasons == ["x-readyup.ready: changed", "left is left over, and is removed"]


def test_a_new_guest_of_an_old_container_that_has_died_is_not_ready():
    host, guest = service("db", "v1"), service("sidecar", "v2", network_mode="service:db")
    old, new = ended(replica("old", host), 1), replica("new", host)
    inside = replica("inside", guest, joined=frozenset({"old"}))
    now = seen(old, new, inside, ready=[new, inside], started=[new, inside])

    [failure] = plan(goal(spec(host, guest), old), now, NOW).failures

    assert (failure.replica, failure.condition.reason) == (inside, "unhealthy")
