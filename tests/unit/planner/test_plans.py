"""Tests single decisions of the planner."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.replica import PLACEMENT_LABEL, Resource, RestartPolicy
from readyup.supervisor.model.spec import Image, Slot
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.actions import AddAlias, Create, Remove, SetPolicy, Start, Stop
from readyup.supervisor.planner.cleanup.container_removal import plan_removals
from readyup.supervisor.planner.cleanup.resource_cleanup import Cleanup, Delete, after_undo
from readyup.supervisor.planner.deploy.changes import changes
from readyup.supervisor.planner.deploy.rollout import plan
from readyup.supervisor.planner.deploy.undo_containers import intent_before, undo_goal
from readyup.supervisor.planner.observation import Refusal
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


def test_a_replacement_starts_without_its_alias_and_gets_it_once_all_is_ready():
    api, web = service("api", "v2"), service("web", "v2")
    old = replica("old", service("api", "v1"))
    target, slow = goal(spec(api, web), old), replica("slow", web)
    made, new = replica("new", api, state="created"), replica("new", api, announced=False)

    assert plan(target, seen(old, slow), NOW).actions == [Create(Slot("api", 1))]
    assert plan(target, seen(old, slow, made), NOW).actions == [Start(made, announced=False)]
    assert plan(target, seen(old, slow, new, ready=[new]), NOW).actions == []
    assert plan(target, seen(old, slow, new, ready=[new, slow]), NOW).actions == [AddAlias(new)]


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
    ids=["port", "name", "mount", "image volume", "no probe", "stop-first", "start-first ignored"],
)
def test_a_predecessor_stops_first_where_two_might_not_run_together(api):
    old, new = replica("old", service("api", "v1")), replica("new", api, state="created")

    assert plan(goal(spec(api), old), seen(old, new), NOW).actions == [Stop(old, old.grace)]


@pytest.mark.parametrize(("config", "stops"), [({}, True), (DATA, False)], ids=["moved", "shared"])
def test_a_service_stops_before_its_volume_moves_to_another_service(config, stops):
    receiver, giver = service("receiver", "v2", **DATA), service("giver", "v2", **config)
    old, new = (
        replica("old", service("giver", "v1", **DATA)),
        replica("new", receiver, state="created"),
    )

    first = plan(goal(spec(receiver, giver), old), seen(old, new), NOW).actions[0]

    assert first == (Stop(old, old.grace) if stops else Start(new))


def placed(wanted, host):
    return replace(
        wanted, placement={Slot(name, 1).key: {"host": host} for name in wanted.services}
    )


@pytest.mark.parametrize(("name", "stops"), [("db", True), ("other", False)])
def test_on_another_host_only_its_own_predecessor_blocks_a_replica(name, stops):
    db = service("db", "v1", container_name="db", **DATA)
    wanted = placed(spec(db), "two")
    old = replica("old", replace(db, name=name), host="one", container_name="db")
    new = replica("new", db, state="created", host="two")
    new = replace(new, labels={PLACEMENT_LABEL: wanted.placement_digest(new.place)})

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
    assert step.failures[0].condition.detail == "the old replica could not be stopped: stuck"


def test_only_replicas_of_the_wanted_configuration_fill_a_slot_or_fail_a_deploy():
    api = service("api", "v2")
    old, surplus = replica("old", service("api", "v1")), ended(replica("surplus", api, 2), 1)

    step = plan(goal(spec(api), old, surplus), seen(old, surplus, ready=[old]), NOW)

    assert (step.failures, step.actions) == ([], [Create(Slot("api", 1))])


def test_a_replica_that_a_killed_deploy_left_without_its_alias_is_not_adopted():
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
    starting, target = replica("store", store), goal(spec(store, api))

    assert plan(target, seen(starting), NOW).actions == []
    assert plan(target, seen(starting, ready=[starting]), NOW).actions == [Create(Slot("api", 1))]


def test_a_rolling_undo_goes_on_past_a_replica_that_does_not_come_back():
    v1, v2 = service("api", "v1", **ONE_BY_ONE), service("api", "v2", **ONE_BY_ONE)
    olds, news = ([replica(f"{s.digest}-{n}", s, n) for n in (1, 2)] for s in (v1, v2))
    lost, stopped = ended(olds[0], 1), ended(olds[1], 0)
    undo = undo_goal("shop", intent(spec(v2), *olds), spec(v1), seen(lost, stopped, *news), ())

    step = plan(undo, seen(lost, stopped, *news, started=[lost]), NOW)

    assert [action.replica for action in step.actions] == [stopped]


def test_a_successor_that_will_not_stop_keeps_no_start_first_replica_from_coming_back():
    v1, v2 = service("api", "v1", **ONE_BY_ONE), service("api", "v2", **ONE_BY_ONE)
    old, new = replica("old", v1), replica("new", v2)
    now = seen(stopped := ended(old, 0), new, refusals={"new": Refusal("stuck", 0)})

    step = plan(undo_goal("shop", intent(spec(v2), old), spec(v1), now, ()), now, NOW)

    assert (step.failures, [action.replica for action in step.actions]) == ([], [stopped])


@pytest.mark.parametrize("has_revision", [True, False], ids=["revision", "labels"])
def test_an_undo_restarts_a_sidecar_with_the_container_whose_namespace_it_shares(has_revision):
    main, side = service("db", "v1"), service("side", "v1", network_mode="service:db", **AFTER_DB)
    owner, sidecar = replica("owner", main), replica("sidecar", side, joined=frozenset(["owner"]))
    before = intent(spec(replace(main, digest="v2")), owner, sidecar)
    previous = spec(main, side) if has_revision else None

    undo = undo_goal("shop", before, previous, seen(ended(owner, 0), sidecar), ())

    assert plan(undo, seen(owner, sidecar, ready=[owner], started=[owner]), NOW).actions == [
        Start(sidecar)
    ]


def test_an_undo_with_no_revision_on_record_keeps_two_databases_off_one_volume():
    v1, v2 = service("db", "v1", **DATA), service("db", "v2", **DATA)
    old, new = replica("old", v1), replica("new", v2)
    now = seen(ended(old, 0), new)

    undo = undo_goal("shop", intent(spec(v2), old), None, now, ())

    assert plan(undo, now, NOW).actions == [Stop(new, new.grace)]


def test_what_a_second_unfinished_deploy_stopped_is_not_taken_for_completed():
    worker = service("worker", "v1", {})
    old = replica("old", worker)
    first = intent(spec(worker, service("api", "v2")), old)
    second = intent(spec(replace(worker, digest="v3")), old, unfinished=first)
    now = seen(stopped := ended(old, 0))

    undo = undo_goal("shop", second, spec(worker), now, ())

    assert plan(undo, now, NOW).actions == [Start(stopped)]


def test_the_volumes_of_an_unfinished_deploy_outlast_the_next_ones_undo():
    made = [Resource("volume", "data", deploy="one"), Resource("network", "net", deploy="one")]
    first = intent_before(goal(spec()), 1, "one", seen(), [], made, None)
    second = intent_before(goal(spec()), 2, "two", seen(), made, [], first)

    assert after_undo(second, made, set, delete_volumes=False) == Cleanup(
        [Delete(made[1])], [made[0]]
    )


def test_removal_takes_dependents_first_and_continues_after_an_error():
    db = replica("db", service("db", "v1"))
    api = replica("api", service("api", "v1", **AFTER_DB))
    stuck = seen(db, api, refusals={"api": Refusal("stuck", 0)})

    assert plan_removals(seen(db, api), keep=(), policies={}) == [Remove(api, api.grace)]
    assert plan_removals(stuck, keep=(), policies={}) == [Remove(db, db.grace)]
    assert plan_removals(
        seen(db, api), keep=["db"], policies={"db": RestartPolicy("always")}, short_grace=["api"]
    ) == [
        SetPolicy(db, RestartPolicy("always")),
        Remove(api, 1.0),
    ]


def test_a_plan_names_a_leftover_and_a_changed_probe_without_its_secret():
    def probed(token):
        probe = {"kind": "http", "port": 80, "headers": {"Authorization": token}}
        return service("api", "v1", {"ready": [probe]})

    old, left = replica("old", probed("abc")), replica("left", service("api", "v2"))
    target = goal(spec(probed("xyz")), old, left)

    (change,) = changes(target, spec(probed("abc")), seen(old, left, ready=[old]), NOW, Masker())

    assert change.action == "update"
    assert change.reasons == ["x-readyup.ready: changed", "left is left over, and is removed"]


def test_a_new_sidecar_of_an_old_container_that_has_died_is_not_ready():
    owner, sidecar = service("db", "v1"), service("sidecar", "v2", network_mode="service:db")
    old, new = ended(replica("old", owner), 1), replica("new", owner)
    inside = replica("inside", sidecar, joined=frozenset({"old"}))
    now = seen(old, new, inside, ready=[new, inside], started=[new, inside])

    [failure] = plan(goal(spec(owner, sidecar), old), now, NOW).failures

    assert (failure.replica, failure.condition.reason) == (inside, "unhealthy")
