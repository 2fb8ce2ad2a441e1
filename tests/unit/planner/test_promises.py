"""Deploys, failures, interrupts and kills in any order, with events late, repeated and lost."""

import itertools
import os
import random
import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from readyup.supervisor.model.intent import DownIntent, FinishIntent
from readyup.supervisor.model.owner import origin_labels
from readyup.supervisor.model.replica import NO_RESTART
from readyup.supervisor.model.revision import resolve
from readyup.supervisor.model.spec import Image, Service, Spec
from readyup.supervisor.operations.requests import Aim, goal_for
from readyup.supervisor.planner.actions import Create, Remove, Start
from readyup.supervisor.planner.condition import job_mark
from readyup.supervisor.planner.container_removal import sweep
from readyup.supervisor.planner.rollout import plan
from readyup.supervisor.planner.undo_containers import intent_before, undo_goal
from support.stepped_engine import Engine, Process

TIMEOUT = 120
MOST_ROUNDS = 200
# Each of these can be held by one service at a time, and passes between services in an update.
EXCLUSIVE = {
    "port": {"ports": [{"target": 80, "published": "8080"}]},
    "name": {"container_name": "fixed"},
    "volume": {"volumes": [{"type": "volume", "source": "data", "target": "/data"}]},
}


def random_spec(rng, last, bad):
    """A project that differs from `last` in some services. Only with `bad` can one fail."""
    services, free = {}, set(EXCLUSIVE)
    for name in [name for name in "abcd" if rng.random() < 0.85]:
        old = last.services.get(name) if last else None
        fits = old and old.config["kind"] in {*free, "plain", "job", "guest"}
        fits = fits and all(d.service in services for d in old.dependencies)
        fits = fits and all(can_lend(services[host]) for host in old.hosts)
        fits = fits and all(d.condition == awaiting(services[d.service]) for d in old.dependencies)
        if fits and old.config["fate"] == "good" and rng.random() < 0.6:
            config = old.config | {"version": old.config["version"] + rng.randrange(2)}
            config["fate"] = random_fate(rng, bad)
        else:
            config = random_config(rng, services, free) | {"fate": random_fate(rng, bad)}
        free.discard(config["kind"])
        how = {"job": True} if config["kind"] == "job" else {"ready": [{"kind": "tcp", "port": 80}]}
        services[name] = Service(name, config, how)
    return resolved(services)


def resolved(services):
    spec = Spec("shop", services, {"volumes": {"data": {"name": "shop_data"}}})
    return resolve(spec, dict.fromkeys(services, Image("sha256:1")))


def random_fate(rng, bad):
    return rng.choice(["crashes", "hangs", "refused"]) if bad and rng.random() < 0.35 else "good"


def can_lend(service):
    return service.replicas == 1 and not service.is_job


def awaiting(service):
    return "service_completed_successfully" if service.is_job else "service_healthy"


def random_config(rng, earlier, free):
    lenders = [name for name, service in earlier.items() if can_lend(service)]
    kind = rng.choice(["plain"] * 3 + ["job", *sorted(free)] + ["guest"] * bool(lenders))
    config = {
        "kind": kind,
        "version": 1,
        "restart": rng.choice(["no", "always"]),
        "scale": 1 if kind in ("port", "name") else rng.choice([0, 1, 1, 2, 3, 3]),
        "deploy": {"update_config": {"parallelism": rng.randrange(3)}},
        "depends_on": {
            name: {"condition": awaiting(service), "restart": rng.random() < 0.4}
            for name, service in earlier.items()
            if rng.random() < 0.4
        },
        **EXCLUSIVE.get(kind, {}),
    }
    if kind == "guest":
        host = rng.choice(lenders)
        config["network_mode"] = f"service:{host}"
        config["depends_on"][host] = {"condition": "service_healthy", "restart": rng.random() < 0.5}
    return config


def picture(engine):
    """What an undo must put back. Jobs that were running may have ended."""
    return {
        r.id: (r.running, r.running and (r.policy, r.container_name, r.announced))
        for r in engine.replicas
        if not engine.containers[r.id].job
    }


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.engine = Engine()
        self.engine.on_remove, self.engine.on_start = self.check_removal, self.check_start
        self.process = self.command = self.goal = None
        # The ledger.
        self.current = self.intent = None
        self.completed = frozenset()
        self.quoted, self.numbers = set(), itertools.count(1)
        # What ran before the deploy, unless something outside has harmed a container since.
        self.before = {}
        self.harmed = self.interrupted = False

    # Rules

    @rule(seed=st.integers(0, 2**32), bad=st.booleans(), steps=st.integers(0, 250))
    def deploy(self, seed, bad, steps):
        rng = random.Random(seed)
        self.run_to_the_end(rng)
        spec = random_spec(rng, self.current, bad)
        self.engine.fates |= {s.digest: s.config["fate"] for s in spec.services.values()}
        self.begin(self.deploying(spec))
        self.work(seed, steps)

    @precondition(lambda self: self.current)
    @rule(seed=st.integers(0, 2**32), bad=st.booleans(), stranded=st.booleans())
    def update_that_fails(self, seed, bad, stranded):
        """All changes, and it fails midway or last. With `stranded`, not all can be put back."""
        rng = random.Random(seed)
        self.run_to_the_end(rng)
        services = {
            name: replace(s, config=s.config | {"version": seed, "fate": random_fate(rng, bad)})
            for name, s in self.current.services.items()
        }
        needs = {name: {"condition": awaiting(s)} for name, s in services.items()}
        last = {"fate": "crashes", "depends_on": needs}
        spec = resolved(services | {"last": Service("last", last, {"job": True})})
        self.engine.fates |= {s.digest: s.config["fate"] for s in spec.services.values()}
        for container in self.engine.containers.values():
            if stranded and container.ready and container.replica.slot == 1:
                container.fate, self.harmed = "crashes", True
        self.begin(self.deploying(spec))
        self.run_to_the_end(rng)

    @precondition(lambda self: self.intent and not self.command)
    @rule(seed=st.integers(0, 2**32), back=st.booleans(), steps=st.integers(0, 250))
    def recover(self, seed, back, steps):
        self.begin(self.deploying(self.current) if back and self.current else self.recovering())
        self.work(seed, steps)

    @precondition(lambda self: self.command)
    @rule(seed=st.integers(0, 2**32), steps=st.integers(1, 100))
    def work(self, seed, steps):
        rng = random.Random(seed)
        for _ in range(steps):
            if self.command:
                self.take_any_step(rng)

    @precondition(lambda self: self.command)
    @rule(seed=st.integers(0, 2**32))
    def kill(self, seed):
        rng = random.Random(seed)
        while self.process.pending:
            self.process.complete(0, happens=rng.random() < 0.5)
        self.command = None

    @precondition(lambda self: self.command)
    @rule()
    def interrupt(self):
        self.interrupted = True

    @precondition(lambda self: any(r.running for r in self.engine.replicas))
    @rule(index=st.integers(0, 20), at_once=st.booleans())
    def harm(self, index, at_once):
        """A container crashes now, or will if it is started again."""
        running = [replica.id for replica in self.engine.replicas if replica.running]
        victim, self.harmed = running[index % len(running)], True
        if at_once:
            self.engine.end(victim, 1)
        else:
            self.engine.containers[victim].fate = "crashes"

    @precondition(lambda self: self.current and not self.command and not self.intent)
    @rule()
    def lose_the_ledger(self):
        self.current, self.completed = None, frozenset()

    def teardown(self):
        """From any state, a good deploy succeeds, a second does nothing, and `down` clears all."""
        rng = random.Random(0)
        try:
            if sys.exception():
                return
            self.run_to_the_end(rng)
            spec = random_spec(rng, self.current, bad=False)
            self.engine.fates |= {s.digest: "good" for s in spec.services.values()}
            for container in self.engine.containers.values():
                container.fate = self.engine.fates[container.replica.digest]
            self.harmed = False
            for _ in range(2):
                before = self.engine.replicas
                self.begin(self.deploying(spec))
                self.run_to_the_end(rng)
                assert (self.current, self.intent) == (spec, None)
            assert self.engine.replicas == before
            self.intent = DownIntent()
            self.begin(self.sweeping((), {}))
            self.run_to_the_end(rng)
            assert self.engine.replicas == []
        finally:
            while self.process and self.process.pending:
                self.process.complete(0, happens=False)

    # The passing of time

    def begin(self, command):
        self.process = Process(self.engine, lambda _, dead: self.quoted.add(dead.replica.id))
        self.command, self.interrupted = command, False

    def take_any_step(self, rng):
        engine, process = self.engine, self.process
        what = rng.choice(["plan", "plan", "act", "act", "run", "probe", "event"])
        if what == "act" and process.pending:
            process.complete(rng.randrange(len(process.pending)))
        elif what in ("run", "probe"):
            for id_ in [id_ for id_ in engine.containers if rng.random() < 0.5]:
                (engine.run_program if what == "run" else process.probe)(id_)
        elif what == "event" and engine.events:
            index, fate = rng.randrange(len(engine.events)), rng.choice(["once", "again", "lost"])
            id_ = engine.events[index] if fate == "again" else engine.events.pop(index)
            if fate != "lost":
                process.observer.hint(id_)
        elif what == "plan" and next(self.command, "ended") == "ended":
            self.command = None

    def run_to_the_end(self, rng):
        """Every command ends, even if no further event arrives."""
        engine, process = self.engine, self.process
        for _ in range(MOST_ROUNDS):
            if self.command is None:
                return
            idle = not process.pending
            while process.pending:
                process.complete(rng.randrange(len(process.pending)))
            for id_ in list(engine.containers):
                engine.run_program(id_)
                process.probe(id_)
            if idle:
                process.observer.hint(None)
                engine.now += TIMEOUT / 2
            if next(self.command, "ended") == "ended":
                self.command = None
        raise AssertionError(f"The command does not end: {self.last}")

    # The commands, which yield wherever the real ones wait

    def deploying(self, spec):
        if self.intent and self.intent.phase == "finish":
            yield from self.recovering()
        if self.intent is None:
            self.before = picture(self.engine)
        seen, inherited = self.process.look(fresh=True), set(self.engine.containers)
        goal = goal_for(
            Aim(spec, frozenset(spec.services), ""), None, seen, self.completed, self.intent
        )
        deploy = f"deploy{next(self.numbers)}"
        self.intent = intent_before(goal, 1, deploy, seen, [], [], self.intent)
        self.process.executor.origin = origin_labels(deploy, 1, None)
        outcome = yield from self.converging(goal)
        if not outcome.done:
            doomed = any(service.config["fate"] != "good" for service in spec.services.values())
            assert doomed or self.harmed or self.interrupted, outcome.failures
            self.quoted |= {p.replica.id for p in outcome.failures if p.replica}
            yield from self.undoing()
            return
        self.check_ready(spec, outcome, inherited)
        policies = {
            p.replica.id: NO_RESTART if p.service.is_job else self.engine.policy_of(p.service)
            for p in outcome.positions
            if p.replica
        }
        jobs = (p for p in outcome.positions if p.condition.state == "completed")
        self.completed = frozenset(job_mark(p.service, p.slot) for p in jobs)
        self.current, self.intent = spec, FinishIntent(1, [*policies], policies)
        yield from self.recovering()

    def recovering(self):
        if self.intent.phase != "finish":
            yield from self.undoing()
            return
        yield from self.sweeping(self.intent.keep, self.intent.policies)
        assert {r.id: r.policy for r in self.engine.replicas} == self.intent.policies
        self.intent = None
        containers = self.engine.containers.values()
        self.harmed = not all(c.fate == "good" and (c.job or c.ready) for c in containers)

    def undoing(self):
        intent, dispatcher = self.intent, self.process.dispatcher
        self.process.executor.origin = origin_labels(intent.deploys[-1], 1, None)
        while self.process.pending:
            yield
        dispatcher.collect()
        dispatcher.forgive()
        seen = self.process.look(fresh=True)
        goal = undo_goal("shop", intent, self.current, seen, set(seen.starts))
        dispatcher.starts.clear()
        outcome = yield from self.converging(goal)
        assert self.harmed or not outcome.failures
        yield from self.sweeping(intent.containers, {it.id: it.policy for it in intent.serving})
        # Promise 5.
        assert set(self.engine.containers) == set(intent.containers)
        if not self.harmed:
            assert picture(self.engine) == self.before
            self.check_namespaces()
        self.intent = None

    def converging(self, goal):
        self.goal, fresh, terminal, done = goal, False, set(), Counter()
        while True:
            seen = self.process.look(fresh=fresh)
            self.last = step = plan(goal, seen, self.engine.now)
            self.check_step(goal, seen, step, terminal, done)
            if not goal.undoing and (step.failures or self.interrupted):
                return replace(step, done=False)
            if step.done and fresh:
                return step
            fresh = step.done
            self.process.act(step.actions, goal.spec, seen)
            yield

    def sweeping(self, keep, policies):
        while self.process.pending:
            yield
        self.process.dispatcher.collect()
        self.process.dispatcher.forgive()
        fresh = False
        while True:
            seen = self.process.look(fresh=fresh)
            self.last = actions = sweep(seen, keep=keep, policies=policies)
            if not actions and not seen.busy and fresh:
                return
            fresh = not actions and not seen.busy
            self.process.act(actions, Spec("shop"), seen)
            yield

    # The promises

    def check_step(self, goal, seen, step, terminal, done):
        for p in filter(lambda p: p.replica and p.slot not in seen.busy, step.positions):
            run = p.replica.id, p.replica.run
            # Promise 1.
            if p.condition.state == "ready" and p.replica.id not in goal.unawaited:
                assert p.replica.run in self.engine.ready_runs
            # Promise 3. A timeout is final because it ends the wait.
            assert not (p.condition.good and run in terminal)
            if p.replica.exit_code and self.may_retry(p.service):
                done.pop(p.replica.id, None)
            elif p.replica.exit_code and seen.starts.get(p.replica.id):
                terminal.add(run)
                # Promise 2.
                assert p.slot in {failure.slot for failure in step.failures}
        if not goal.undoing:
            for p in filter(lambda p: p.replica, step.failures):
                assert p.replica.digest == p.service.digest
                assert p.slot in goal.slots
            # Promise 4: the terminal ones, or else all that have started and are not ready.
            timeouts = {p.slot for p in step.failures if p.condition.reason == "timeout"}
            assert len(timeouts) in (0, len(step.failures))
            if timeouts:
                late = (p for p in step.positions if p.replica and not p.condition.good)
                assert timeouts >= {p.slot for p in late if seen.starts.get(p.replica.id)}
        for action in step.actions:
            assert not isinstance(action, Remove)
            # Promise 9: nothing is done twice, whatever became of its event.
            if isinstance(action, Create | Start):
                done[key := action.slot if isinstance(action, Create) else action.replica.id] += 1
                assert done[key] == 1, action

    def may_retry(self, service):
        """Only harm can leave a dependency unready once its dependent has started."""
        return self.harmed and service.restart == "always" and service.dependencies

    def check_ready(self, spec, outcome, inherited):
        """Promise 1, judged by the engine and not by the picture of it."""
        slots = [slot for service in spec.services.values() for slot in service.slots]
        assert sorted(p.slot for p in outcome.positions) == sorted(slots)
        for p in outcome.positions:
            if p.replica is None:
                assert job_mark(p.service, p.slot) in self.completed
                continue
            container = self.engine.containers[p.replica.id]
            assert container.replica.digest == p.service.digest
            if container.job:
                assert container.replica.exit_code == 0
            else:
                assert container.ready
                assert container.replica.announced
            # Promise 4: one that was found dead in the slot has had its report.
            dead = {
                r.id
                for r in self.engine.replicas
                if (r.place, r.digest, r.exit_code) == (p.slot, p.service.digest, 1)
            }
            if dead and p.replica.id not in inherited and not self.harmed:
                assert dead & self.quoted
        self.check_namespaces({p.replica.id for p in outcome.positions if p.replica})

    def check_namespaces(self, among=None):
        for guest in self.engine.replicas:
            if guest.running and (among is None or guest.id in among):
                for host in map(self.engine.inspect, guest.joined):
                    assert host.running
                    assert host.started < guest.started

    def check_start(self, replica):
        if self.goal.undoing or self.harmed:
            return
        service, containers = self.goal.spec.services[replica.service], self.engine.containers
        for needed in self.goal.spec.needs(service):
            dependency = self.goal.spec.services[needed.service]
            good = {
                c.replica.place
                for c in containers.values()
                if c.replica.digest == dependency.digest
                if (c.replica.exit_code == 0 if c.job else c.ready and c.replica.announced)
            }
            for slot in dependency.slots:
                assert slot in good or job_mark(dependency, slot) in self.completed
        own = [r for r in self.engine.replicas if r.service == service.name and r.running]
        if any(r.digest != service.digest for r in own) and not service.stop_first:
            lends = any(service.name in s.anchors for s in self.goal.spec.services.values())
            assert lends or not replica.announced or replica.id in self.goal.inherited

    def check_removal(self, replica):
        """Promises 5 and 7: what was there before goes only after the commit is on record."""
        assert self.intent.phase != "rollout" or replica.id not in self.intent.containers


TestPromises = pytest.mark.slow(Promises.TestCase)
TestPromises.settings = settings(
    max_examples=int(os.environ.get("PROMISES_EXAMPLES", 60)),
    stateful_step_count=15,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
