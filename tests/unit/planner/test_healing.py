"""The daemon's decisions, on plain values."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from readyup.supervisor.model.replica import NO_RESTART, Policy, Replica
from readyup.supervisor.model.spec import STORE, Service, Slot, Spec
from readyup.supervisor.planner.actions import Create, Remove, SetPolicy, Start, Stop
from readyup.supervisor.planner.backoff import Backoff, Streak
from readyup.supervisor.planner.heal import Duty, counted, heal
from readyup.supervisor.planner.observation import Evidence, Observation, Refusal

ALWAYS = Policy("always")
SLOT = Slot("web", 1)
BACKOFF = Backoff(cap=8, stable=5)
NOW = 1000.0


def service(name="web", ready="tcp", **config):
    return Service(name, config, {"ready": [{"kind": ready, "port": 80}]}, digest="v1")


def duty(*services, **memory):
    services = services or [service()]
    return Duty(Spec("shop", {s.name: s for s in services}), backoff=BACKOFF, **memory)


def replica(state="running", id="a", service="web", slot=1, **fields):
    code = 1 if state in ("exited", "restarting") else None
    usual = {"digest": "v1", "run": "1", "started": NOW - 50, "exit_code": code}
    return Replica(id, id, service, slot, state=state, **usual | fields)


def seen(*replicas, passing=True, ready_at=NOW - 1, failing_since=0.0):
    evidence = {r.id: Evidence(r.run, passing, ready_at, failing_since) for r in replicas}
    return Observation(replicas, evidence)


def on_record(duty, observation, now=NOW):
    (casualty,) = (remedy := heal(duty, observation, now)).casualties
    assert remedy.actions == [], "evidence comes first"
    streak = counted(duty.streaks.get(SLOT, Streak()), casualty, "why", now, BACKOFF, 1)
    return replace(duty, streaks={SLOT: streak}, runs=remedy.runs)


def is_quiet(remedy):
    return not remedy.actions and not remedy.casualties


def test_pauses_begin_at_nothing_and_double_to_the_cap_with_jitter():
    assert [BACKOFF.delay(n, 1) for n in (1, 2, 3, 4, 5, 6, 10**6)] == [0, 1, 2, 4, 8, 8, 8]
    assert BACKOFF.delay(6, 0) == 4


def test_the_first_replacement_is_immediate_and_a_later_one_waits():
    dead = replica("exited")
    assert heal(on_record(duty(), seen(dead)), seen(dead), NOW).actions == [
        Remove(dead, 10, blamed=True)
    ]

    later = on_record(duty(streaks={SLOT: Streak(3)}), seen(dead))
    for observation, action in (seen(dead), Remove(dead, 10, blamed=True)), (seen(), Create(SLOT)):
        assert is_quiet(heal(later, observation, NOW + 3.9))
        assert heal(later, observation, NOW + 4).actions == [action]


@pytest.mark.parametrize(
    ("ready_at", "failing_for", "age", "reason"),
    [
        (NOW - 40, 14, 500, None),
        (NOW - 40, 16, 500, "unhealthy"),
        (None, 119, 119, None),
        (None, 121, 121, "timeout"),
    ],
)
def test_a_failing_probe_gets_its_whole_time(ready_at, failing_for, age, reason):
    running = replica(started=NOW - age)
    observation = seen(running, passing=False, ready_at=ready_at, failing_since=NOW - failing_for)
    casualties = heal(duty(), observation, NOW).casualties
    assert [c.position.condition.reason for c in casualties] == [reason] * bool(reason)


def test_a_verdict_stands_though_the_probe_passes_again():
    sick = replica()
    judged = on_record(duty(), seen(sick, passing=False))
    remedy = heal(judged, seen(sick, ready_at=0), NOW)
    assert (remedy.actions, remedy.recovered) == ([Remove(sick, 10, blamed=True)], [])


def test_taking_over_from_the_engine_counts_one_failure():
    restarting = replica("restarting", restarts=3, policy=ALWAYS)
    looping = on_record(duty(streaks={SLOT: Streak(2)}), seen(restarting))
    assert heal(looping, seen(restarting), NOW).actions == [Stop(restarting, 10, blamed=True)]

    # The engine can begin one more run before the stop reaches it.
    for stopped in replica("exited", restarts=3), replica("exited", restarts=3, run="2"):
        assert is_quiet(heal(looping, seen(stopped), NOW))
        assert heal(looping, seen(stopped), NOW + 2).actions == [Remove(stopped, 10, blamed=True)]


def test_the_engine_gets_the_first_restarts_unless_it_dawdles():
    restarting = replica("restarting", restarts=12)
    noted = on_record(duty(), seen(restarting))
    assert is_quiet(heal(noted, seen(restarting), NOW + 1))
    assert is_quiet(heal(noted, seen(replica(run="2", restarts=12)), NOW + 1))
    assert heal(noted, seen(restarting), NOW + 2).actions == [Remove(restarting, 10, blamed=True)]


def test_only_a_restart_by_the_engine_under_our_eyes_is_a_failure():
    again = replica(run="2", restarts=1)
    assert is_quiet(heal(duty(), seen(again), NOW))
    assert is_quiet(heal(duty(runs={"a": "1"}), seen(replica(run="2")), NOW))
    assert heal(duty(runs={"a": "1"}), seen(again), NOW).casualties[0].overtaken
    assert is_quiet(heal(on_record(duty(runs={"a": "1"}), seen(again)), seen(again), NOW))


def test_a_looping_slot_gets_its_policy_back_after_a_stable_run():
    looping = duty(streaks={SLOT: Streak(3)}, policies={"web": ALWAYS})
    restartable = replica(policy=ALWAYS)
    assert heal(looping, seen(restartable), NOW).actions == [SetPolicy(restartable, NO_RESTART)]
    assert heal(looping, seen(replica(), ready_at=NOW - 4), NOW).recovered == []
    assert heal(looping, seen(replica(), ready_at=NOW - 5), NOW).recovered == [SLOT]
    well = replace(looping, streaks={})
    assert heal(well, seen(replica()), NOW).actions == [SetPolicy(replica(), ALWAYS)]


def test_a_new_configuration_starts_afresh_and_still_ends_the_alarm():
    streak = Streak(9, NOW + 60, digest="v0", alarm=9).under("v1")
    fixed = duty(streaks={SLOT: streak}, policies={"web": ALWAYS})
    remedy = heal(fixed, seen(replica(policy=ALWAYS), ready_at=0), NOW)
    assert (streak.failures, streak.alarm, remedy.actions, remedy.recovered) == (0, 9, [], [SLOT])


def test_a_refused_launch_is_a_failure_and_is_tried_again():
    refused = Observation(refusals={SLOT: Refusal("no such image", NOW)})
    assert heal(on_record(duty(), refused), refused, NOW).actions == [Create(SLOT)]


def test_restart_no_is_reported_once_and_left_alone():
    dead = seen(replica("exited"))
    noted = on_record(duty(service(restart="no")), dead)
    assert is_quiet(heal(noted, dead, NOW + 999))
    assert is_quiet(heal(noted, seen(), NOW + 999))


def test_strays_go_before_their_slot_is_refilled_and_spared_services_stay():
    old, orphan = replica(digest="v0"), replica(id="b", service="other")
    assert heal(duty(), seen(old, orphan), NOW).actions == [Remove(old, 10), Remove(orphan, 10)]
    sparing = Duty(Spec("shop", spared=["other"]))
    assert is_quiet(heal(sparing, seen(orphan), NOW))


def test_an_unknown_slot_is_never_acted_on():
    looping = duty(streaks={SLOT: Streak(3)})
    hidden = replica(policy=ALWAYS, announced=False), replica(id="b")
    assert is_quiet(heal(looping, seen(*hidden, passing=None), NOW + 999))


def test_nothing_is_planned_for_a_silent_host():
    silent = {"local": "no answer"}
    stray = replica(id="b", service="other")
    for replicas in (), (replica("exited"), stray):
        assert is_quiet(heal(duty(), Observation(replicas, silent=silent), NOW))


def test_an_agent_starts_only_once_the_store_is_ready():
    agents = duty(service(ready="status"), service(STORE, ready="store"))
    new, store = replica("created", run=""), replica(id="s", service=STORE)
    assert is_quiet(heal(agents, seen(new, store, passing=False, failing_since=NOW), NOW))
    assert heal(agents, seen(new, store), NOW).actions == [Start(new)]


@pytest.mark.parametrize(("back_for", "blamed"), [(None, False), (14, False), (16, True)])
def test_a_missed_heartbeat_counts_only_once_the_store_has_been_back_for_a_timeout(
    back_for, blamed
):
    agents = duty(service(ready="status"), service(STORE, ready="store"))
    back = Evidence("1", bool(back_for), back_for and NOW - back_for, NOW)
    silent = Evidence("1", False, NOW - 50, NOW - 40)
    observation = Observation((replica(), replica(id="s", service=STORE)), {"a": silent, "s": back})
    assert bool(heal(agents, observation, NOW).casualties) == blamed


def test_a_sidecar_made_for_a_replaced_host_is_made_again_at_no_cost():
    pair = duty(service(), service("side", network_mode="service:web", depends_on={"web": {}}))
    side = replica("created", "b", "side", run="", joined=frozenset({"gone"}))
    remedy = heal(pair, seen(replica(), side), NOW)
    assert (remedy.actions, remedy.casualties) == ([Remove(side, 10)], [])


class World:
    """An engine in which actions, inquests and the engine's own restarts take random times."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        services = service(scale=2), service("api", scale=2, restart="always")
        self.duty = duty(*services, policies={"api": ALWAYS})
        self.replicas, self.passing, self.ready_at, self.pending = {}, {}, {}, {}
        self.now, self.serial = 0.0, 0
        self.harms, self.reports, self.dead = Counter(), Counter(), set()

    def fresh(self):
        self.serial += 1
        return str(self.serial)

    def put(self, it, **changes):
        it = self.replicas[it.id] = replace(it, **changes)
        if it.running and it.run not in self.ready_at:
            self.ready_at[it.run] = self.now

    def harm(self):
        running = [r for r in self.replicas.values() if r.running]
        if not running:
            return
        it = self.random.choice(running)
        kind = self.random.choice(["crash", "crash", "hang", "remove", "blind", "stray", "restart"])
        if kind in ("crash", "hang") and it.run not in self.dead:
            self.dead.add(it.run)
            self.harms[it.place] += 1
        if kind == "crash" and it.policy == ALWAYS:
            self.put(it, state="restarting", exit_code=1, restarts=it.restarts + 1)
        elif kind == "crash":
            self.put(it, state="exited", exit_code=1)
        elif kind == "hang":
            self.passing[it.run] = False
        elif kind == "blind":
            self.passing.setdefault(it.run, None)
        elif kind == "remove":
            del self.replicas[it.id]
        elif kind == "restart":
            self.put(it, run=self.fresh(), restarts=0)
        else:
            self.put(it, id=self.fresh(), run=self.fresh(), digest="v0")

    def step(self):
        self.now += 0.25
        for it in list(self.replicas.values()):
            if it.state == "restarting" and self.random.random() < 0.4:
                self.put(it, state="running", run=self.fresh(), exit_code=None)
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
        remedy = heal(self.duty, view, self.now)
        positions = {position.slot: position for position in remedy.positions}
        for action in remedy.actions:
            self.check(action, positions[action.slot], view)
            self.pending[action.slot] = action
        for casualty in remedy.casualties:
            self.pending.setdefault(casualty.position.slot, casualty)
        ended = {slot: self.duty.streaks[slot].ended() for slot in remedy.recovered}
        self.duty = replace(self.duty, runs=remedy.runs, streaks={**self.duty.streaks, **ended})

    def check(self, action, position, view):
        streak = self.duty.streaks.get(action.slot, Streak())
        assert action.slot not in self.pending
        assert position.condition.state != "unknown"
        if isinstance(action, Create):
            assert not view.at(action.slot), "a duplicate"
            assert self.now >= streak.retry_at
        elif isinstance(action, Stop | Remove) and action.replica.digest == "v1":
            assert streak.token.startswith(f"{action.replica.id}:"), "no report was saved"

    def finish(self, work):
        if isinstance(work, Create):
            new = replica("created", self.fresh(), *work.slot, run="", started=self.now)
            return self.put(new)
        if not hasattr(work, "replica"):
            return self.report(work)
        if (it := self.replicas.get(work.replica.id)) is None:
            return None
        if isinstance(work, Start):
            return self.put(it, state="running", run=self.fresh())
        if isinstance(work, Stop):
            return self.put(it, state="exited", exit_code=143, policy=NO_RESTART)
        if isinstance(work, SetPolicy):
            given_up = it.state == "restarting" and work.policy == NO_RESTART
            return self.put(it, policy=work.policy, state="exited" if given_up else it.state)
        return self.replicas.pop(it.id)

    def report(self, casualty):
        slot, run = casualty.position.slot, casualty.token.partition(":")[2]
        self.reports[slot] += 1
        assert self.reports[slot] <= self.harms[slot], f"run {run} was counted for no failure"
        before = self.duty.streaks.get(slot, Streak())
        streak = counted(before, casualty, "why", self.now, BACKOFF, self.random.random())
        assert streak.retry_at - self.now <= BACKOFF.cap
        self.duty = replace(self.duty, streaks={**self.duty.streaks, slot: streak})


@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in (0, 40, 80)], ids=str)
def test_any_run_of_harms_ends_converged_with_no_failure_counted_twice(seeds):
    reports = 0
    for seed in seeds:
        print("seed", seed)
        world = World(seed)
        for _ in range(150):
            if world.random.random() < 0.3:
                world.harm()
            world.step()
        for _ in range(200):
            world.step()

        final = sorted((r.place, r.state, r.digest, r.policy) for r in world.replicas.values())
        assert final == [
            (Slot(name, number), "running", "v1", policy)
            for name, policy in (("api", ALWAYS), ("web", NO_RESTART))
            for number in (1, 2)
        ]
        assert not world.dead & {r.run for r in world.replicas.values()}
        assert not any(streak.failures or streak.alarm for streak in world.duty.streaks.values())
        reports += world.reports.total()
    assert reports > 3 * len(seeds)
