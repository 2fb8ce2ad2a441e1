"""Tests the daemon's healing decisions."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from readyup.supervisor.model.replica import NO_RESTART, Replica, RestartPolicy
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.actions import Create, Remove, SetPolicy, Start, Stop
from readyup.supervisor.planner.healing.backoff import Backoff, RestartState
from readyup.supervisor.planner.healing.heal import HealInput, heal
from readyup.supervisor.planner.healing.slot_failures import with_failure
from readyup.supervisor.planner.observation import Evidence, Observation, Refusal

ALWAYS = RestartPolicy("always")
SLOT = Slot("web", 1)
BACKOFF = Backoff(cap=8, stable=5)
NOW = 1000.0


def service(name="web", ready="tcp", **config):
    return Service(
        name, config, ServiceSettings({"ready": [{"kind": ready, "port": 80}]}), digest="v1"
    )


def heal_input(*services, **memory):
    services = services or [service()]
    return HealInput(Revision("shop", {s.name: s for s in services}), backoff=BACKOFF, **memory)


def replica(state="running", id="a", service="web", slot=1, **fields):
    code = 1 if state in ("exited", "restarting") else None
    usual = {"digest": "v1", "run": "1", "started": NOW - 50, "exit_code": code}
    return Replica(id, id, service, slot, state=state, **usual | fields)


def seen(*replicas, passing=True, ready_at=NOW - 1, failing_since=0.0):
    evidence = {r.id: Evidence(r.run, passing, ready_at, failing_since) for r in replicas}
    return Observation(replicas, evidence)


def after_report(before, observation, now=NOW):
    """Return the input for the next round, after its one failure has been reported."""
    (unreported,) = (plan := heal(before, observation, now)).unreported_failures
    assert plan.actions == [], "the failure is reported first"
    restart_state = with_failure(
        before.restarts.get(SLOT, RestartState()), unreported, "why", now, BACKOFF, 1
    )
    return replace(before, restarts={SLOT: restart_state}, runs=plan.runs)


def is_quiet(plan):
    return not plan.actions and not plan.unreported_failures


def test_delays_begin_at_zero_and_double_to_the_cap_with_jitter():
    assert [BACKOFF.delay(n, 1) for n in (1, 2, 3, 4, 5, 6, 10**6)] == [0, 1, 2, 4, 8, 8, 8]
    assert BACKOFF.delay(6, 0) == 4


def test_the_first_replacement_is_immediate_and_a_later_one_waits():
    dead = replica("exited")
    assert heal(after_report(heal_input(), seen(dead)), seen(dead), NOW).actions == [
        Remove(dead, 10, blamed=True)
    ]

    later = after_report(heal_input(restarts={SLOT: RestartState(3)}), seen(dead))
    for observation, action in (seen(dead), Remove(dead, 10, blamed=True)), (seen(), Create(SLOT)):
        assert is_quiet(heal(later, observation, NOW + 3.9))
        assert heal(later, observation, NOW + 4).actions == [action]


def test_taking_over_from_the_engine_counts_one_failure():
    restarting = replica("restarting", restarts=3, policy=ALWAYS)
    looping = after_report(heal_input(restarts={SLOT: RestartState(2)}), seen(restarting))
    assert heal(looping, seen(restarting), NOW).actions == [Stop(restarting, 10, blamed=True)]

    # The engine can begin one more run before the stop reaches it.
    for stopped in replica("exited", restarts=3), replica("exited", restarts=3, run="2"):
        assert is_quiet(heal(looping, seen(stopped), NOW))
        assert heal(looping, seen(stopped), NOW + 2).actions == [Remove(stopped, 10, blamed=True)]


def test_the_engine_does_the_first_restarts_unless_it_is_too_slow():
    restarting = replica("restarting", restarts=12)
    reported = after_report(heal_input(), seen(restarting))
    assert is_quiet(heal(reported, seen(restarting), NOW + 1))
    assert is_quiet(heal(reported, seen(replica(run="2", restarts=12)), NOW + 1))
    assert heal(reported, seen(restarting), NOW + 2).actions == [
        Remove(restarting, 10, blamed=True)
    ]


def test_only_an_observed_restart_by_the_engine_is_a_failure():
    again = replica(run="2", restarts=1)
    assert is_quiet(heal(heal_input(), seen(again), NOW))
    assert is_quiet(heal(heal_input(runs={"a": "1"}), seen(replica(run="2")), NOW))
    assert (
        heal(heal_input(runs={"a": "1"}), seen(again), NOW).unreported_failures[0].already_restarted
    )
    assert is_quiet(heal(after_report(heal_input(runs={"a": "1"}), seen(again)), seen(again), NOW))


def test_a_looping_slot_gets_its_policy_back_after_a_stable_run():
    looping = heal_input(restarts={SLOT: RestartState(3)}, policies={"web": ALWAYS})
    restartable = replica(policy=ALWAYS)
    assert heal(looping, seen(restartable), NOW).actions == [SetPolicy(restartable, NO_RESTART)]
    assert heal(looping, seen(replica(), ready_at=NOW - 4), NOW).recovered == []
    assert heal(looping, seen(replica(), ready_at=NOW - 5), NOW).recovered == [SLOT]
    recovered = replace(looping, restarts={})
    assert heal(recovered, seen(replica()), NOW).actions == [SetPolicy(replica(), ALWAYS)]


def test_a_new_configuration_resets_failures_and_still_reports_recovery():
    restart_state = RestartState(9, NOW + 60, digest="v0", crash_loop_length=9).for_digest("v1")
    fixed = heal_input(restarts={SLOT: restart_state}, policies={"web": ALWAYS})
    plan = heal(fixed, seen(replica(policy=ALWAYS), ready_at=0), NOW)
    assert (
        restart_state.failures,
        restart_state.crash_loop_length,
        plan.actions,
        plan.recovered,
    ) == (
        0,
        9,
        [],
        [SLOT],
    )


def test_a_refused_launch_is_a_failure_and_is_tried_again():
    refused = Observation(refusals={SLOT: Refusal("no such image", NOW)})
    assert heal(after_report(heal_input(), refused), refused, NOW).actions == [Create(SLOT)]


def test_restart_no_is_reported_once_and_left_alone():
    dead = seen(replica("exited"))
    reported = after_report(heal_input(service(restart="no")), dead)
    assert is_quiet(heal(reported, dead, NOW + 999))
    assert is_quiet(heal(reported, seen(), NOW + 999))


def test_extra_containers_are_removed_before_a_refill_and_spared_services_stay():
    old, orphan = replica(digest="v0"), replica(id="b", service="other")
    assert heal(heal_input(), seen(old, orphan), NOW).actions == [
        Remove(old, 10),
        Remove(orphan, 10),
    ]
    sparing = HealInput(Revision("shop", spared=["other"]))
    assert is_quiet(heal(sparing, seen(orphan), NOW))


def test_an_unknown_slot_is_never_acted_on():
    looping = heal_input(restarts={SLOT: RestartState(3)})
    hidden = replica(policy=ALWAYS, announced=False), replica(id="b")
    assert is_quiet(heal(looping, seen(*hidden, passing=None), NOW + 999))


def test_nothing_is_planned_for_an_unreachable_host():
    unreachable = {"local": "no answer"}
    extra = replica(id="b", service="other")
    for replicas in (), (replica("exited"), extra):
        assert is_quiet(
            heal(heal_input(), Observation(replicas, unreachable_hosts=unreachable), NOW)
        )


def test_an_agent_starts_only_once_the_store_is_ready():
    agents = heal_input(service(ready="status"), service(STORE, ready="store"))
    new, store = replica("created", run=""), replica(id="s", service=STORE)
    assert is_quiet(heal(agents, seen(new, store, passing=False, failing_since=NOW), NOW))
    assert heal(agents, seen(new, store), NOW).actions == [Start(new)]


def test_a_sidecar_of_a_replaced_namespace_owner_is_recreated_without_a_failure():
    pair = heal_input(
        service(), service("side", network_mode="service:web", depends_on={"web": {}})
    )
    side = replica("created", "b", "side", run="", joined=frozenset({"gone"}))
    plan = heal(pair, seen(replica(), side), NOW)
    assert (plan.actions, plan.unreported_failures) == ([Remove(side, 10)], [])


@pytest.mark.parametrize("is_owner_newer", [False, True])
def test_a_sidecar_and_its_owner_are_ordered_as_they_were_seen_to_start(is_owner_newer):
    pair = heal_input(
        service(), service("side", network_mode="service:web", depends_on={"web": {}})
    )
    owner, side = replica(), replica(id="b", service="side", joined=frozenset({"a"}))
    watching = replace(pair, watch=heal(pair, seen(owner, side), NOW).review.watch)

    # A clock has stepped, so the new run appears to be the oldest.
    restarted = {"run": "2", "started": NOW - 600}
    if is_owner_newer:
        owner = replace(owner, **restarted)
    else:
        side = replace(side, **restarted)

    plan = heal(watching, seen(owner, side), NOW + 1)
    assert [it.slot_state.replica for it in plan.unreported_failures] == [side] * is_owner_newer


class RandomEngine:
    """A fake engine in which actions, failure reports and restarts take random times."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        services = service(scale=2), service("api", scale=2, restart="always")
        self.heal_input = heal_input(*services, policies={"api": ALWAYS})
        self.replicas, self.passing, self.ready_at, self.pending = {}, {}, {}, {}
        self.now, self.serial = 0.0, 0
        self.faults, self.reports, self.dead = Counter(), Counter(), set()

    def next_id(self):
        self.serial += 1
        return str(self.serial)

    def put(self, it, **changes):
        it = self.replicas[it.id] = replace(it, **changes)
        if it.running and it.run not in self.ready_at:
            self.ready_at[it.run] = self.now

    def inject_fault(self):
        running = [r for r in self.replicas.values() if r.running]
        if not running:
            return
        it = self.random.choice(running)
        kind = self.random.choice(
            ["crash", "crash", "hang", "remove", "unknown", "extra", "restart"]
        )
        if kind in ("crash", "hang") and it.run not in self.dead:
            self.dead.add(it.run)
            self.faults[it.place] += 1
        if kind == "crash" and it.policy == ALWAYS:
            self.put(it, state="restarting", exit_code=1, restarts=it.restarts + 1)
        elif kind == "crash":
            self.put(it, state="exited", exit_code=1)
        elif kind == "hang":
            self.passing[it.run] = False
        elif kind == "unknown":
            self.passing.setdefault(it.run, None)
        elif kind == "remove":
            del self.replicas[it.id]
        elif kind == "restart":
            self.put(it, run=self.next_id(), restarts=0)
        else:
            self.put(it, id=self.next_id(), run=self.next_id(), digest="v0")

    def step(self):
        self.now += 0.25
        for it in list(self.replicas.values()):
            if it.state == "restarting" and self.random.random() < 0.4:
                self.put(it, state="running", run=self.next_id(), exit_code=None)
            if self.passing.get(it.run, True) is None and self.random.random() < 0.1:
                del self.passing[it.run]
        for slot in [slot for slot in self.pending if self.random.random() < 0.6]:
            self.finish(self.pending.pop(slot))
        if self.random.random() < 0.7:
            self.plan()

    def plan(self):
        evidence = {
            r.id: Evidence(r.run, self.passing.get(r.run, True), self.ready_at[r.run], -99)
            for r in self.replicas.values()
            if r.running
        }
        view = Observation(tuple(self.replicas.values()), evidence, busy=frozenset(self.pending))
        plan = heal(self.heal_input, view, self.now)
        slots = {slot_state.slot: slot_state for slot_state in plan.slots}
        for action in plan.actions:
            self.check(action, slots[action.slot], view)
            self.pending[action.slot] = action
        for unreported in plan.unreported_failures:
            self.pending.setdefault(unreported.slot_state.slot, unreported)
        ended = {slot: self.heal_input.restarts[slot].reset() for slot in plan.recovered}
        restarts = {**self.heal_input.restarts, **ended}
        for it in plan.review.ready_again:
            restarts[it.slot] = restarts[it.slot].ready_again(it.replica.id)
        self.heal_input = replace(
            self.heal_input, runs=plan.runs, restarts=restarts, watch=plan.review.watch
        )

    def check(self, action, slot_state, view):
        restart_state = self.heal_input.restarts.get(action.slot, RestartState())
        assert action.slot not in self.pending
        assert slot_state.condition.state != "unknown"
        if isinstance(action, Create):
            assert not view.at(action.slot), "a duplicate"
            assert self.now >= restart_state.retry_at
        elif isinstance(action, Stop | Remove) and action.replica.digest == "v1":
            assert restart_state.failure_id.startswith(f"{action.replica.id}:"), (
                "no report was saved"
            )

    def finish(self, work):
        if isinstance(work, Create):
            new = replica("created", self.next_id(), *work.slot, run="", started=self.now)
            return self.put(new)
        if not hasattr(work, "replica"):
            return self.report(work)
        if (it := self.replicas.get(work.replica.id)) is None:
            return None
        if isinstance(work, Start):
            return self.put(it, state="running", run=self.next_id())
        if isinstance(work, Stop):
            return self.put(it, state="exited", exit_code=143, policy=NO_RESTART)
        if isinstance(work, SetPolicy):
            given_up = it.state == "restarting" and work.policy == NO_RESTART
            return self.put(it, policy=work.policy, state="exited" if given_up else it.state)
        return self.replicas.pop(it.id)

    def report(self, unreported):
        slot, run = unreported.slot_state.slot, unreported.failure_id.partition(":")[2]
        self.reports[slot] += 1
        assert self.reports[slot] <= self.faults[slot], f"run {run} was counted for no failure"
        before = self.heal_input.restarts.get(slot, RestartState())
        restart_state = with_failure(
            before, unreported, "why", self.now, BACKOFF, self.random.random()
        )
        assert restart_state.retry_at - self.now <= BACKOFF.cap
        self.heal_input = replace(
            self.heal_input, restarts={**self.heal_input.restarts, slot: restart_state}
        )


@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in (0, 40, 80)], ids=str)
def test_any_series_of_faults_converges_with_no_failure_counted_twice(seeds):
    reports = 0
    for seed in seeds:
        print("seed", seed)
        engine = RandomEngine(seed)
        for _ in range(150):
            if engine.random.random() < 0.3:
                engine.inject_fault()
            engine.step()
        for _ in range(300):
            engine.step()

        final = sorted((r.place, r.state, r.digest, r.policy) for r in engine.replicas.values())
        assert final == [
            (Slot(name, number), "running", "v1", policy)
            for name, policy in (("api", ALWAYS), ("web", NO_RESTART))
            for number in (1, 2)
        ]
        assert not engine.dead & {r.run for r in engine.replicas.values()}
        assert not any(
            restart_state.failures or restart_state.crash_loop_length
            for restart_state in engine.heal_input.restarts.values()
        )
        reports += engine.reports.total()
    assert reports > 3 * len(seeds)
