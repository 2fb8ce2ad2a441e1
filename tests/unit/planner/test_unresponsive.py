"""Tests when the daemon treats a running replica whose probes do not pass as failed."""

from dataclasses import replace

import pytest

from readyup.providers.kubernetes.planner.heal import replacements
from readyup.providers.kubernetes.pods.dependency_checks import with_check
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.actions import Remove
from readyup.supervisor.planner.healing.backoff import Backoff, RestartState
from readyup.supervisor.planner.healing.heal import HealInput, heal
from readyup.supervisor.planner.healing.slot_failures import with_failure
from readyup.supervisor.planner.healing.store_polls import next_poll
from readyup.supervisor.planner.healing.unresponsive import (
    ProbeWatch,
    dependencies_of,
    still_justified,
)
from readyup.supervisor.planner.observation import Attempt, Evidence, Observation
from readyup.supervisor.reconcile.saved_restarts import decode_restarts, encode_restarts

# The defaults of `heartbeat_timeout` and `timeout`.
LIMIT, TIMEOUT = 15, 120
WEB = Slot("web", 1)


def service(name, *needs, ready="tcp", job=False, **config):
    config["depends_on"] = {it: {} for it in needs} | config.get("depends_on", {})
    settings = {"job": True} if job else {"ready": [{"kind": ready, "port": 80}]}
    return Service(name, config, ServiceSettings(settings), digest="v1")


def revision(*services):
    return Revision("shop", {it.name: it for it in services})


class Watcher:
    """Plans once a second, as a daemon does, and counts failures. It carries out no action.

    Each slot has a replica, named as in `web1`, that was ready before the watching began.
    """

    def __init__(self, *services):
        spec = revision(*services or [service("web")])
        self.input = HealInput(spec, watch=ProbeWatch(dependencies=dependencies_of(spec)))
        self.now, self.replicas, self.evidence = 1000.0, {}, {}
        for slot in (slot for it in spec.services.values() for slot in it.slots):
            name = f"{slot.service}{slot.number}"
            self.replicas[name] = Replica(name, name, *slot, digest="v1", state="running", run="1")
            attempt = Attempt(self.now, self.now, was_ready=True)
            self.evidence[name] = Evidence("1", True, self.now, attempt=attempt)
        self.plan()

    def answer(self, *names, passing, **fields):
        """Set what the probes of these replicas find from now on."""
        for name in names:
            last = self.evidence[name]
            ready_at = last.ready_at or (self.now if passing else None)
            self.evidence[name] = Evidence(
                last.run, passing, ready_at, self.now, attempt=last.attempt, **fields
            )

    def refill(self, name):
        """Give a slot a new replica, which is starting."""
        id_ = f"{name} at {self.now}"
        self.replicas[name] = replace(self.replicas[name], id=id_, started=self.now)
        self.evidence[name] = Evidence("1", False, None, self.now)

    def probe(self, name, seconds=0.0, **fields):
        attempt = Attempt(self.now - seconds, self.now, **fields)
        self.evidence[name] = replace(self.evidence[name], attempt=attempt)

    def plan(self, busy=()):
        """Plan once, and return the names of the replicas that have newly failed."""
        evidence = {self.replicas[name].id: it for name, it in self.evidence.items()}
        self.seen = Observation(tuple(self.replicas.values()), evidence, busy=frozenset(busy))
        self.last = plan = heal(self.input, self.seen, self.now)
        restarts = dict(self.input.restarts)
        for it in plan.review.ready_again:
            restarts[it.slot] = restarts[it.slot].ready_again(it.replica.id)
        for it in plan.unreported_failures:
            before = restarts.get(it.slot_state.slot, RestartState())
            restarts[it.slot_state.slot] = with_failure(before, it, "why", self.now, Backoff(), 1)
        self.input = replace(self.input, restarts=restarts, watch=plan.review.watch)
        return [it.slot_state.replica.name for it in plan.unreported_failures]

    def watch(self, seconds, but=()):
        """Probe and plan every second, and return the names of the replicas that failed."""
        failed = []
        for _ in range(seconds):
            self.now += 1
            for name in self.replicas.keys() - set(but):
                self.probe(name)
            failed += self.plan()
        return failed

    def stall(self, seconds):
        self.now += seconds
        self.input = replace(self.input, watch=replace(self.input.watch, since=self.now))

    @property
    def removed(self):
        return [it.replica.name for it in self.last.actions if isinstance(it, Remove)]


# Fresh evidence


def test_a_ready_replica_fails_once_it_has_been_seen_failing_for_its_limit():
    it = Watcher()
    it.answer("web1", passing=False)
    assert it.watch(LIMIT) == []
    assert it.watch(1) == ["web1"]
    assert it.last.slots[0].condition.reason == "unhealthy"
    it.watch(1)
    assert it.removed == ["web1"]


def test_time_alone_makes_no_miss_a_failure():
    it = Watcher()
    it.answer("web1", passing=False)
    assert it.watch(1) + it.watch(600, but=["web1"]) == []
    assert it.watch(1) == [], "nor does one more miss after a long gap"


def test_one_attempt_that_hangs_is_no_failure():
    it = Watcher()
    it.answer("web1", passing=False)
    it.now += 600
    it.probe("web1", seconds=600)
    assert it.plan() == []


def test_a_stall_adds_nothing_to_a_failure():
    it = Watcher()
    it.answer("web1", passing=False)
    it.watch(LIMIT - 2)
    it.stall(600)
    it.probe("web1", seconds=600)
    assert it.plan() + it.watch(2) == []
    assert it.watch(1) == ["web1"]


def test_a_silence_counts_only_from_the_end_of_a_stall():
    it = Watcher()
    began = it.now
    it.answer("web1", passing=False)
    it.stall(600)
    for seconds, failed in (1, []), (LIMIT - 2, []), (1, ["web1"]):
        it.now += seconds
        it.probe("web1", silent_since=began)
        assert it.plan() == failed


@pytest.mark.parametrize("between", [True, None], ids=["a pass", "an outage"])
def test_the_count_begins_again_after(between):
    it = Watcher()
    for _ in range(3):
        it.answer("web1", passing=False)
        assert it.watch(LIMIT - 1) == []
        it.answer("web1", passing=between)
        assert it.watch(1) == []


@pytest.mark.parametrize("has_stalled", [False, True])
def test_a_reported_replica_is_removed_only_after_a_recent_attempt(has_stalled):
    it = Watcher()
    it.answer("web1", passing=False)
    assert it.watch(LIMIT + 1) == ["web1"]
    if has_stalled:
        it.stall(2)
    else:
        it.now += 11

    it.plan()
    assert it.removed == replacements(it.last.slots, it.input.restarts, it.now) == []
    it.watch(1)
    assert it.removed == ["web1"]
    assert len(replacements(it.last.slots, it.input.restarts, it.now)) == 1


def test_a_reported_replica_that_passes_again_stays_and_can_fail_again():
    it = Watcher()
    for _ in range(2):
        it.answer("web1", passing=False)
        assert it.watch(LIMIT + 1) == ["web1"]
        it.answer("web1", passing=True)
        it.watch(1)
        assert it.removed == []
    assert it.input.restarts[WEB].failures == 2


def test_a_delayed_plan_loses_only_the_removals_that_rest_on_probes():
    it = Watcher(service("web"), service("quit"))
    it.answer("web1", passing=False)
    it.answer("quit1", passing=False, terminal="reported")
    it.watch(LIMIT + 2)

    def kept(age):
        return sorted(a.replica.name for a in still_justified(it.last.actions, it.seen, age))

    assert (kept(1), kept(11)) == (["quit1", "web1"], ["quit1"])


def test_the_engines_unhealthy_needs_no_further_wait_for_a_replica_that_was_ready():
    it = Watcher()
    it.answer("web1", passing=False, terminal="unhealthy")
    assert it.watch(1) == ["web1"]


# Starting


@pytest.mark.parametrize("terminal", [None, "unhealthy"])
def test_a_starting_replica_gets_its_whole_timeout_and_twice_that_after_each_kill(terminal):
    it = Watcher()
    for allowed in TIMEOUT, 2 * TIMEOUT, 4 * TIMEOUT:
        it.refill("web1")
        it.answer("web1", passing=False, terminal=terminal)
        assert it.watch(allowed) == []
        assert it.last.slots[0].condition.state == "starting"
        assert it.watch(1) == ["web1"]
        (failure,) = it.last.unreported_failures
        assert (failure.slot_state.condition.reason, failure.timeout or TIMEOUT) == (
            "timeout",
            allowed,
        )


def test_a_start_that_is_old_by_the_engines_clock_still_gets_its_timeout():
    it = Watcher()
    it.refill("web1")
    it.replicas["web1"] = replace(it.replicas["web1"], started=it.now - 3600)
    assert it.watch(TIMEOUT) == []


def test_the_longer_timeout_is_saved_and_ends_with_a_stable_run_or_a_new_configuration():
    state = RestartState(2, digest="v1", start_timeouts=2, was_unresponsive=True)
    saved = decode_restarts(encode_restarts({WEB: state}))[WEB]
    assert (saved.start_timeout(10), saved.was_unresponsive) == (40, True)
    assert state.reset().start_timeout(10) == state.for_digest("v2").start_timeout(10) == 10


# Dependencies


def test_dependencies_are_the_required_long_running_services_at_any_depth():
    spec = revision(
        service("db"),
        service("cache"),
        service(STORE, ready="store"),
        service("migrate", "db", job=True),
        service("api", "migrate", depends_on={"cache": {"required": False}}),
        service("agent", "api", ready="status"),
    )
    found = dependencies_of(spec)
    assert (found["db"], found["api"], found["agent"]) == (set(), {"db"}, {"api", "db", STORE})


@pytest.mark.parametrize("answer", [False, None], ids=["failing", "unknown"])
@pytest.mark.parametrize(
    "services",
    [
        (service("db"), service("web", "db")),
        (service(STORE, ready="store"), service("web", ready="status")),
    ],
    ids=["depends_on", "the store"],
)
def test_a_dependent_stays_while_its_dependency_is_down_and_for_its_limit_after(services, answer):
    it, needed = Watcher(*services), services[0].name
    it.answer("web1", passing=False)
    it.answer(f"{needed}1", passing=answer)
    assert "web1" not in it.watch(100)
    assert it.last.review.holds == {"web": f"the service depends on {needed}, which is not ready"}

    it.answer(f"{needed}1", passing=True)
    assert it.watch(LIMIT) == []
    assert it.watch(1) == ["web1"]


def test_a_one_shot_whose_exit_is_no_longer_on_record_holds_nothing_back():
    it = Watcher(Service("seed", digest="v1"), service("web", "seed"))
    ended = {"state": "exited", "exit_code": 0, "duration": 12, "ending": Ending("unrecorded")}
    it.replicas["seed1"] = replace(it.replicas["seed1"], **ended)
    it.answer("web1", passing=False)

    assert it.watch(LIMIT + 2) == ["web1"]
    assert it.last.slots[0].condition.state == "unknown"


def test_a_starting_dependent_gets_its_whole_timeout_after_its_dependency_is_back():
    it = Watcher(service("db"), service("web", "db"))
    it.refill("web1")
    it.answer("db1", passing=None)
    assert it.watch(2 * TIMEOUT) == []
    it.answer("db1", passing=True)
    assert it.watch(TIMEOUT) == []
    assert it.watch(1) == ["web1"]


def test_a_dependency_must_have_passed_since_its_dependent_began_to_fail():
    it = Watcher(service("db"), service("web", "db"))
    it.answer("web1", passing=False, terminal="unhealthy")
    assert it.watch(5, but=["db1"]) == []
    assert it.watch(1) == ["web1"]


def test_a_dependency_that_only_the_engine_calls_healthy_is_down():
    it = Watcher(service("db"), service("web", "db"))
    it.answer("web1", passing=False, terminal="unhealthy")
    it.watch(1, but=["db1"])
    it.probe("db1", is_doubtful=True)
    assert it.plan() == []
    assert "db, which is not ready" in it.last.review.holds["web"]


@pytest.mark.parametrize(
    ("check", "failed"),
    [
        (None, []),
        ((False, 30), []),
        ((None, 30), []),
        ((False, 601), ["web1"]),
        ((True, 0), ["web1"]),
    ],
    ids=["not checked yet", "fails", "unknown", "fails only for readyup", "passes"],
)
def test_a_pod_that_only_the_kubelet_calls_ready_is_no_proof_of_a_dependency(check, failed):
    it = Watcher(service("db"), service("web", "db"))
    it.answer("web1", passing=False, terminal="unhealthy")
    it.watch(1, but=["db1"])
    it.now += 1
    it.probe("db1")
    it.plan(busy=[WEB])

    it.now += 1
    result = check and Evidence(
        "1", check[0], 0, it.now - check[1], attempt=Attempt(it.now, it.now)
    )
    it.evidence["db1"] = with_check(it.last.slots[0], result, it.now).condition.evidence
    assert it.plan() == failed


def test_one_ready_replica_of_a_dependency_is_enough():
    it = Watcher(service("db", scale=2), service("web", "db"))
    it.answer("db1", passing=None)
    it.answer("web1", passing=False)
    assert it.watch(LIMIT + 1) == ["web1"]


def test_a_dependent_that_reports_its_failure_is_not_held_back():
    it = Watcher(service("db"), service("web", "db"))
    it.answer("db1", passing=None)
    it.answer("web1", passing=False, terminal="reported")
    assert it.watch(1) == ["web1"]


# A few at a time


def all_unresponsive(size, **config):
    it = Watcher(service("web", scale=size, **config))
    it.answer(*it.replicas, passing=False)
    return it


@pytest.mark.parametrize(("size", "batch"), [(2, 1), (7, 1), (8, 2), (20, 5)])
def test_a_quarter_of_the_replicas_is_replaced_at_a_time(size, batch):
    it, replaced = all_unresponsive(size), []
    failed = it.watch(LIMIT + 1)
    while failed:
        assert len(failed) == batch
        replaced += failed
        for name in failed:
            it.refill(name)
        assert it.watch(30) == []
        it.answer(*failed, passing=True)
        failed = it.watch(1)
    assert sorted(replaced) == sorted(it.replicas)


def test_a_slot_whose_report_is_under_way_counts_against_the_batch():
    it = all_unresponsive(2)
    it.watch(LIMIT)
    it.now += 1
    it.probe("web2")
    assert it.plan(busy=[WEB]) == []


def test_replacements_that_never_get_ready_let_one_more_batch_go_every_ten_minutes():
    it = all_unresponsive(3)
    assert it.watch(LIMIT + 1) == ["web1"]
    assert it.watch(600) == []
    assert it.watch(600) == ["web2"]
    assert it.watch(2) == ["web3"]


def test_a_long_outage_of_a_dependency_does_not_widen_the_batch():
    it = Watcher(service("db"), service("web", "db", scale=3))
    it.answer("web1", "web2", "web3", passing=False)
    it.answer("db1", passing=None)
    it.watch(1300)
    it.answer("db1", passing=True)
    assert it.watch(60) == ["web1"]


@pytest.mark.parametrize("has_ready", [False, True])
def test_a_crash_loop_holds_the_others_back_only_if_no_replica_is_ready(has_ready):
    it = all_unresponsive(3)
    it.input = replace(it.input, restarts={WEB: RestartState(3, was_unresponsive=True)})
    it.refill("web1")
    it.answer("web3", passing=has_ready)
    assert it.watch(LIMIT + 1) == ["web2"] * has_ready


def test_replicas_that_are_never_replaced_are_all_reported():
    assert len(all_unresponsive(3, restart="no").watch(LIMIT + 1)) == 3


# Leases


@pytest.mark.parametrize(
    ("now", "store_time"),
    [(1.0, 1101.0), (60.0, 560.0), (1.0, None)],
    ids=["a step of its clock", "a gap", "an outage"],
)
def test_the_stores_leases_are_trusted_again_three_seconds_after(now, store_time):
    poll = next_poll(next_poll(None, 0.0, 500.0), 0.5, 500.5)
    assert poll.is_trusted
    poll, trusted = next_poll(poll, now, store_time), []
    for seconds in range(1, 5):
        trusted.append(poll.is_trusted)
        poll = next_poll(poll, now + seconds, (store_time or 501.0) + seconds)
    assert (trusted[:3], poll.is_trusted) == ([False] * 3, True)
