"""Tests the decisions of a daemon that heals only its own host."""

import math
from dataclasses import replace

import pytest

from readyup.supervisor.daemon.remote_checks import next_reach
from readyup.supervisor.model.daemon import is_later_release
from readyup.supervisor.model.proxies import HEALTH_PORT, LISTENERS_LABEL, host_prefix, proxy_name
from readyup.supervisor.model.replica import PLACEMENT_LABEL
from readyup.supervisor.model.routes import Peer, ProxyState, Routes
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.actions import AddAlias, Create, SetRoutes, Start
from readyup.supervisor.planner.healing import other_hosts
from readyup.supervisor.planner.healing.backoff import Backoff, RestartState
from readyup.supervisor.planner.healing.heal import HealInput, heal
from readyup.supervisor.planner.healing.heal_in_place import AbandonedDeploy, heal_beside
from readyup.supervisor.planner.healing.slot_failures import with_failure
from readyup.supervisor.planner.healing.unresponsive import ProbeWatch, dependencies_of
from readyup.supervisor.planner.observation import Evidence, Observation, PeerReport, Reach
from readyup.supervisor.state.daemon_notes import merged_notes
from support.plans import AFTER_DB, DATA, NOW, TCP, ended, intent, replica, seen, service, spec

OTHER = {"b": "it is elsewhere"}
DOOR = {"address": "10.0.0.2", "ports": [[5432, 5432, "tcp"]]}


def placed(*services, **hosts):
    """`hosts` has a letter for each of a service's slots."""
    placement = {
        Slot(name, number).key: {"host": host}
        for name, letters in hosts.items()
        for number, host in enumerate(letters, 1)
    }
    return replace(spec(*services), placement=placement)


def here(revision, id_, name, slot=1, **fields):
    it = replica(id_, revision.services[name], slot, host="a", **fields)
    return replace(it, labels={**it.labels, PLACEMENT_LABEL: revision.placement_digest(it.place)})


def test_only_the_own_hosts_slots_are_filled():
    revision = placed(service("web", "v1", scale=3), web="aba")

    plan = heal(HealInput(revision, only_host="a"), seen(), NOW)

    assert [it.slot.number for it in plan.actions if isinstance(it, Create)] == [1, 3]
    assert [it.slot.number for it in plan.slots] == [1, 3]


def with_remote_database():
    revision = placed(service("db", "v1"), service("web", "v1", **AFTER_DB), db="b", web="a")
    revision.placement["db:1"]["door"] = DOOR
    return revision


def seconds_until_replaced(reach_at):
    """Return for how long a hung replica stays, given the result of its dependency's checks."""
    revision = with_remote_database()
    hung, watch = here(revision, "web", "web"), ProbeWatch(dependencies=dependencies_of(revision))
    for now in range(1, 700):
        watch = replace(watch, elsewhere=reach_at(now))
        evidence = {"web": Evidence("run", False, 0.0, 1.0)}
        observed = Observation((hung,), evidence, unreachable_hosts=OTHER)
        plan = heal(HealInput(revision, watch=watch, only_host="a"), observed, now)
        if plan.unreported_failures:
            return now
        watch = plan.review.watch
    return math.inf


def test_a_dependency_on_another_host_holds_a_replica_back_only_while_it_is_down():
    def back_at_100(now):
        return {"db": Reach(now, now - 100 if now >= 100 else None)}

    usual = seconds_until_replaced(lambda now: {})

    assert usual < 20
    assert seconds_until_replaced(lambda now: {"db": Reach(now, math.inf)}) == usual
    assert seconds_until_replaced(back_at_100) == 115
    assert 600 <= seconds_until_replaced(lambda now: {"db": Reach(now, None)}) < 610
    # A check from before the failure says nothing about its cause.
    assert seconds_until_replaced(lambda now: {"db": Reach(0, math.inf)}) >= 600


def test_an_ingress_is_checked_only_while_a_replica_that_needs_it_fails():
    revision = with_remote_database()
    web, checks = here(revision, "web", "web"), other_hosts.remote_checks(revision, "a", ())

    def due(observed):
        slots = heal(HealInput(revision, only_host="a"), observed, NOW).slots
        return other_hosts.due_checks(checks, slots, dependencies_of(revision))

    assert due(seen(web, ready=[web])) == set()
    assert [(it.address, it.ports) for it in due(seen(web))] == [("10.0.0.2", (5432,))]
    assert other_hosts.remote_checks(revision, "b", ()) == []
    assert other_hosts.remote_checks(revision, "a", ["db:1:v1"]) == []


def test_the_time_for_which_checks_have_passed_begins_again_after_a_failure():
    reach, times = None, []
    for now, is_up in enumerate([True, None, True, True, False]):
        reach = next_reach(reach, now, is_up)
        times.append((reach.up_for, reach.has_answered))

    assert times == [(math.inf, True), (None, False), (0, True), (1, True), (None, True)]


@pytest.mark.parametrize(
    ("last", "report", "weights"),
    [
        (None, 2, [2]),
        (0, 2, [2]),
        (1, 2, [1]),
        (1, 0, [0]),
        (1, None, [1]),
        (None, None, []),
    ],
)
def test_a_proxy_follows_what_its_peer_says_and_keeps_one_that_is_silent(last, report, weights):
    def proxy_on(host, address):
        settings = {**TCP, "peer_address": address, "peer_ports": {str(HEALTH_PORT): 9, "80": 8}}
        return service(proxy_name("proxy", "web", host), "v1", settings)

    own, other = proxy_on("a", "10.0.0.1"), proxy_on("b", "10.0.0.2")
    web = service("web", "v1", {**TCP, "proxy": {}}, labels={LISTENERS_LABEL: "80/http"}, scale=2)
    revision = placed(web, own, other, web="bb", **{own.name: "a", other.name: "b"})
    proxy = here(revision, "proxy", own.name)
    routes = None if last is None else Routes(peers=(Peer("10.0.0.2", 9, last, host_prefix("b")),))
    observed = seen(
        proxy,
        ready=[proxy],
        proxies={"proxy": ProxyState(routes)},
        peers={} if report is None else {other.name: PeerReport("b", report)},
        unreachable_hosts=OTHER,
    )

    [action] = heal(HealInput(revision, only_host="a"), observed, NOW).actions

    assert isinstance(action, SetRoutes)
    assert [peer.weight for peer in action.routes.peers] == weights


class Abandoned:
    """A deploy of `web` from v1 to v2 on two hosts, whose command has died."""

    def __init__(self, hosts="ab", **config):
        self.before = placed(service("web", "v1", scale=2, **config), web="ab")
        after = placed(service("web", "v2", scale=2, **config), web=hosts)
        self.old, self.new = here(self.before, "old", "web"), here(after, "new", "web")
        self.deploy = AbandonedDeploy(intent(after, self.old), after)
        self.restarts = {}

    def actions(self, *replicas):
        """Return the actions that follow once the failures have been reported."""
        observed = seen(*replicas, ready=replicas, unreachable_hosts=OTHER)
        while True:
            heal_input = HealInput(self.before, restarts=self.restarts, only_host="a")
            plan = heal_beside(heal_input, observed, NOW, self.deploy)
            if not plan.unreported_failures:
                return [(type(it), it.replica.id) for it in plan.actions]
            for it in plan.unreported_failures:
                state = self.restarts.get(it.slot_state.slot, RestartState())
                self.restarts[it.slot_state.slot] = with_failure(state, it, "", NOW, Backoff(), 1)


def test_beside_an_abandoned_deploy_no_container_is_created_or_removed():
    it = Abandoned()

    assert it.actions(it.old, it.new) == []
    assert it.actions(it.new) == []
    assert it.actions() == []
    assert it.actions(ended(it.old, 1), ended(it.new, 1)) == [(Start, "old")]


def test_an_old_replica_stays_stopped_while_its_successor_may_run():
    it, moved = Abandoned(**DATA), Abandoned("bb", **DATA)

    assert it.actions(ended(it.old, 0), it.new) == []
    assert it.actions(ended(it.old, 0), replace(it.new, slot=2)) == []
    assert moved.actions(ended(moved.old, 0)) == []
    assert it.actions(ended(it.old, 0)) == [(Start, "old")]


def test_an_old_replica_gets_its_name_back_once_its_successor_has_ended():
    it = Abandoned()
    nameless = replace(it.old, announced=False)

    assert it.actions(nameless, it.new) == []
    assert it.actions(nameless, ended(it.new, 1)) == [(AddAlias, "old")]


def test_a_restarted_replica_that_fails_again_is_counted_and_backs_off():
    it = Abandoned()
    it.restarts[it.old.place] = RestartState(1, failure_id="old:run", to_remove="old")

    assert it.actions(ended(replace(it.old, run="next"), 1)) == []
    assert it.restarts[it.old.place].failures == 2


def test_the_hosts_notes_are_merged_and_those_of_an_earlier_revision_are_left_out():
    def notes(host, revision, slot):
        return {"host": host, "revision": revision, "streaks": {slot: {}}, "completed": [slot, "x"]}

    by_hand = {"revision": 2, "streaks": {"web:4": {}}}
    copies = [notes("a", 2, "web:1"), notes("b", 2, "web:2"), notes("c", 1, "web:3"), by_hand]

    merged = merged_notes(copies)

    assert list(merged["streaks"]) == ["web:1", "web:2"]
    assert merged["completed"] == ["web:1", "x", "web:2"]
    assert merged_notes([by_hand, copies[2]]) == by_hand
    assert merged_notes([]) == {}


def test_versions_are_ordered_by_their_release_alone():
    assert is_later_release("0.10.0-aaa", "0.9.1-fff")
    assert not is_later_release("0.9.1-fff", "0.9.1-aaa")
    assert not is_later_release("", "0.1.0-aaa")
