"""Tests the promises in docs/architecture.md with random sequences of commands.

Deploys, failures, interrupts and kills come in any order. Events are delayed, repeated and lost.
"""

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

from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.intent import DownIntent, FinishIntent
from readyup.supervisor.model.owner import origin_labels
from readyup.supervisor.model.replica import NO_RESTART
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Image, Service
from readyup.supervisor.planner.actions import Create, Remove, Start
from readyup.supervisor.planner.cleanup.container_removal import plan_removals
from readyup.supervisor.planner.condition import job_key
from readyup.supervisor.planner.deploy.deploy_goal import goal_for
from readyup.supervisor.planner.deploy.rollout import plan
from readyup.supervisor.planner.deploy.undo_containers import intent_before, undo_goal
from support.stepped_engine import Engine, Process

TIMEOUT = 120
MAX_ROUNDS = 200
# Each of these can be held by one service at a time, and passes between services in an update.
EXCLUSIVE = {
    "port": {"ports": [{"target": 80, "published": "8080"}]},
    "name": {"container_name": "fixed"},
    "volume": {"volumes": [{"type": "volume", "source": "data", "target": "/data"}]},
}


def random_spec(rng, last, bad):
    """Return a project that differs from `last` in some services. They can fail only if `bad`."""
    services, free = {}, set(EXCLUSIVE)
    for name in [name for name in "abcd" if rng.random() < 0.85]:
        old = last.services.get(name) if last else None
        fits = old and old.config["kind"] in {*free, "plain", "job", "sidecar"}
        fits = fits and all(d.service in services for d in old.dependencies)
        fits = fits and all(can_own_namespace(services[owner]) for owner in old.namespace_owners)
        fits = fits and all(
            d.condition == condition_for(services[d.service]) for d in old.dependencies
        )
        if fits and old.config["behaviour"] == "good" and rng.random() < 0.6:
            config = old.config | {"version": old.config["version"] + rng.randrange(2)}
            config["behaviour"] = random_behaviour(rng, bad)
        else:
            config = random_config(rng, services, free) | {"behaviour": random_behaviour(rng, bad)}
        free.discard(config["kind"])
        how = {"job": True} if config["kind"] == "job" else {"ready": [{"kind": "tcp", "port": 80}]}
        services[name] = Service(name, config, ServiceSettings(how))
    return resolved(services)


def resolved(services):
    spec = Revision("shop", services, {"volumes": {"data": {"name": "shop_data"}}})
    return resolve(spec, dict.fromkeys(services, Image("sha256:1")))


def random_behaviour(rng, bad):
    return rng.choice(["crashes", "hangs", "refused"]) if bad and rng.random() < 0.35 else "good"


def can_own_namespace(service):
    return service.replicas == 1 and not service.is_job


def condition_for(service):
    return "service_completed_successfully" if service.is_job else "service_healthy"


def random_config(rng, earlier, free):
    owners = [name for name, service in earlier.items() if can_own_namespace(service)]
    kinds = ["plain"] * 3 + ["job", *sorted(free)]
    if owners:
        kinds.append("sidecar")
    kind = rng.choice(kinds)
    config = {
        "kind": kind,
        "version": 1,
        "restart": rng.choice(["no", "always"]),
        "scale": 1 if kind in ("port", "name") else rng.choice([0, 1, 1, 2, 3, 3]),
        "deploy": {"update_config": {"parallelism": rng.randrange(3)}},
        "depends_on": {
            name: {"condition": condition_for(service), "restart": rng.random() < 0.4}
            for name, service in earlier.items()
            if rng.random() < 0.4
        },
        **EXCLUSIVE.get(kind, {}),
    }
    if kind == "sidecar":
        owner = rng.choice(owners)
        config["network_mode"] = f"service:{owner}"
        config["depends_on"][owner] = {
            "condition": "service_healthy",
            "restart": rng.random() < 0.5,
        }
    return config


def restorable_state(engine):
    """Return the state that an undo must restore. Jobs are left out, as they may have ended."""
    return {
        r.id: (r.running, r.running and (r.policy, r.container_name, r.announced))
        for r in engine.replicas
        if not engine.containers[r.id].job
    }


class Promises(RuleBasedStateMachine):
    """A state machine that runs commands on the in-memory engine and checks the promises."""

    def __init__(self):
        super().__init__()
        self.engine = Engine()
        self.engine.on_remove, self.engine.on_start = self.check_removal, self.check_start
        self.process = self.command = self.goal = None
        # The ledger.
        self.current = self.intent = None
        self.completed = frozenset()
        self.reported, self.numbers = set(), itertools.count(1)
        # What ran before the deploy. An undo must restore it, unless a fault was injected since.
        self.before = {}
        self.has_fault = self.interrupted = False

    # Rules

    @rule(seed=st.integers(0, 2**32), bad=st.booleans(), steps=st.integers(0, 250))
    def deploy(self, seed, bad, steps):
        rng = random.Random(seed)
        self.run_to_the_end(rng)
        spec = random_spec(rng, self.current, bad)
        self.engine.behaviours |= {s.digest: s.config["behaviour"] for s in spec.services.values()}
        self.begin(self.deploying(spec))
        self.work(seed, steps)

    @precondition(lambda self: self.current)
    @rule(seed=st.integers(0, 2**32), bad=st.booleans(), break_old=st.booleans())
    def update_that_fails(self, seed, bad, break_old):
        """Change every service, and fail midway or at the end.

        With `break_old`, some old containers crash when the undo starts them again.
        """
        rng = random.Random(seed)
        self.run_to_the_end(rng)
        services = {
            name: replace(
                s, config=s.config | {"version": seed, "behaviour": random_behaviour(rng, bad)}
            )
            for name, s in self.current.services.items()
        }
        needs = {name: {"condition": condition_for(s)} for name, s in services.items()}
        last = {"behaviour": "crashes", "depends_on": needs}
        spec = resolved(services | {"last": Service("last", last, ServiceSettings({"job": True}))})
        self.engine.behaviours |= {s.digest: s.config["behaviour"] for s in spec.services.values()}
        for container in self.engine.containers.values():
            if break_old and container.ready and container.replica.slot == 1:
                container.behaviour, self.has_fault = "crashes", True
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
    def inject_fault(self, index, at_once):
        """Make a container crash now, or when it is next started."""
        running = [replica.id for replica in self.engine.replicas if replica.running]
        target, self.has_fault = running[index % len(running)], True
        if at_once:
            self.engine.end(target, 1)
        else:
            self.engine.containers[target].behaviour = "crashes"

    @precondition(lambda self: self.current and not self.command and not self.intent)
    @rule()
    def lose_the_ledger(self):
        self.current, self.completed = None, frozenset()

    def teardown(self):
        """Check that a good deploy succeeds, a second does nothing, and `down` removes all."""
        rng = random.Random(0)
        try:
            if sys.exception():
                return
            self.run_to_the_end(rng)
            spec = random_spec(rng, self.current, bad=False)
            self.engine.behaviours |= {s.digest: "good" for s in spec.services.values()}
            for container in self.engine.containers.values():
                container.behaviour = self.engine.behaviours[container.replica.digest]
            self.has_fault = False
            for _ in range(2):
                before = self.engine.replicas
                self.begin(self.deploying(spec))
                self.run_to_the_end(rng)
                assert (self.current, self.intent) == (spec, None)
            assert self.engine.replicas == before
            self.intent = DownIntent()
            self.begin(self.removing((), {}))
            self.run_to_the_end(rng)
            assert self.engine.replicas == []
        finally:
            while self.process and self.process.pending:
                self.process.complete(0, happens=False)

    # Advancing the simulation

    def begin(self, command):
        self.process = Process(self.engine, lambda _, dead: self.reported.add(dead.replica.id))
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
            index, delivery = (
                rng.randrange(len(engine.events)),
                rng.choice(["once", "again", "lost"]),
            )
            id_ = engine.events[index] if delivery == "again" else engine.events.pop(index)
            if delivery != "lost":
                process.observer.mark_stale(id_)
        elif what == "plan" and next(self.command, "ended") == "ended":
            self.command = None

    def run_to_the_end(self, rng):
        """Run the command until it ends, which it must do even if no more events arrive."""
        engine, process = self.engine, self.process
        for _ in range(MAX_ROUNDS):
            if self.command is None:
                return
            idle = not process.pending
            while process.pending:
                process.complete(rng.randrange(len(process.pending)))
            for id_ in list(engine.containers):
                engine.run_program(id_)
                process.probe(id_)
            if idle:
                process.observer.mark_stale(None)
                engine.now += TIMEOUT / 2
            if next(self.command, "ended") == "ended":
                self.command = None
        raise AssertionError(f"The command does not end: {self.last}")

    # The commands, which yield wherever the real ones wait

    def deploying(self, spec):
        if self.intent and self.intent.phase == "finish":
            yield from self.recovering()
        if self.intent is None:
            self.before = restorable_state(self.engine)
        seen, inherited = self.process.observe(fresh=True), set(self.engine.containers)
        goal = goal_for(
            ResolvedRequest(spec, frozenset(spec.services), ""),
            self.current,
            seen,
            self.completed,
            self.intent,
        )
        deploy = f"deploy{next(self.numbers)}"
        self.intent = intent_before(goal, 1, deploy, seen, [], [], self.intent)
        self.process.executor.origin = origin_labels(deploy, 1, None)
        outcome = yield from self.converging(goal)
        if not outcome.done:
            must_fail = any(
                service.config["behaviour"] != "good" for service in spec.services.values()
            )
            assert must_fail or self.has_fault or self.interrupted, outcome.failures
            self.reported |= {it.replica.id for it in outcome.failures if it.replica}
            yield from self.undoing()
            return
        self.check_ready(spec, outcome, inherited)
        policies = {
            it.replica.id: NO_RESTART if it.service.is_job else self.engine.policy_of(it.service)
            for it in outcome.slots
            if it.replica
        }
        jobs = (it for it in outcome.slots if it.condition.state == "completed")
        self.completed = frozenset(job_key(it.service, it.slot) for it in jobs)
        self.current, self.intent = spec, FinishIntent(1, [*policies], policies)
        yield from self.recovering()

    def recovering(self):
        if self.intent.phase != "finish":
            yield from self.undoing()
            return
        yield from self.removing(self.intent.keep, self.intent.policies)
        assert {r.id: r.policy for r in self.engine.replicas} == self.intent.policies
        self.intent = None
        containers = self.engine.containers.values()
        self.has_fault = not all(c.behaviour == "good" and (c.job or c.ready) for c in containers)

    def undoing(self):
        intent, dispatcher = self.intent, self.process.dispatcher
        self.process.executor.origin = origin_labels(intent.deploys[-1], 1, None)
        while self.process.pending:
            yield
        dispatcher.collect()
        dispatcher.clear_failures()
        seen = self.process.observe(fresh=True)
        goal = undo_goal("shop", intent, self.current, seen, set(seen.starts))
        dispatcher.starts.clear()
        outcome = yield from self.converging(goal)
        assert self.has_fault or not outcome.failures
        yield from self.removing(intent.containers, {it.id: it.policy for it in intent.serving})
        # Promise 5.
        assert set(self.engine.containers) == set(intent.containers)
        if not self.has_fault:
            assert restorable_state(self.engine) == self.before
            self.check_namespaces()
        self.intent = None

    def converging(self, goal):
        self.goal, fresh, terminal, done = goal, False, set(), Counter()
        while True:
            seen = self.process.observe(fresh=fresh)
            self.last = step = plan(goal, seen, self.engine.now)
            self.check_step(goal, seen, step, terminal, done)
            if not goal.undoing and (step.failures or self.interrupted):
                return replace(step, done=False)
            if step.done and fresh:
                return step
            fresh = step.done
            # An action that was held back may be planned again.
            for action in self.process.dispatch(step.actions, goal.spec, seen):
                if isinstance(action, Create | Start):
                    done[action.slot if isinstance(action, Create) else action.replica.id] -= 1
            yield

    def removing(self, keep, policies):
        while self.process.pending:
            yield
        self.process.dispatcher.collect()
        self.process.dispatcher.clear_failures()
        fresh = False
        while True:
            seen = self.process.observe(fresh=fresh)
            self.last = actions = plan_removals(seen, keep=keep, policies=policies)
            if not actions and not seen.busy and fresh:
                return
            fresh = not actions and not seen.busy
            self.process.dispatch(actions, Revision("shop"), seen)
            yield

    # The promises

    def check_step(self, goal, seen, step, terminal, done):
        for it in filter(lambda it: it.replica and it.slot not in seen.busy, step.slots):
            run = it.replica.id, it.replica.run
            # Promise 1.
            if it.condition.state == "ready" and it.replica.id not in goal.skip_wait:
                assert it.replica.run in self.engine.ready_runs
            # Promise 3. A timeout is final because it ends the wait.
            assert not (it.condition.good and run in terminal)
            if it.replica.exit_code and self.may_retry(it.service):
                done.pop(it.replica.id, None)
            elif it.replica.exit_code and seen.starts.get(it.replica.id):
                terminal.add(run)
                # Promise 2.
                assert it.slot in {failure.slot for failure in step.failures}
        if not goal.undoing:
            for it in filter(lambda it: it.replica, step.failures):
                assert it.replica.digest == it.service.digest
                assert it.slot in goal.slots
            # Promise 4: the terminal ones, or else all that have started and are not ready.
            timeouts = {it.slot for it in step.failures if it.condition.reason == "timeout"}
            assert len(timeouts) in (0, len(step.failures))
            if timeouts:
                late = (it for it in step.slots if it.replica and not it.condition.good)
                assert timeouts >= {it.slot for it in late if seen.starts.get(it.replica.id)}
        for action in step.actions:
            assert not isinstance(action, Remove)
            # Promise 9: nothing is done twice, even if its event was lost or repeated.
            if isinstance(action, Create | Start):
                done[key := action.slot if isinstance(action, Create) else action.replica.id] += 1
                assert done[key] == 1, action

    def may_retry(self, service):
        """Whether it may be restarted because an injected fault made a dependency unready."""
        return self.has_fault and service.restart == "always" and service.dependencies

    def check_ready(self, spec, outcome, inherited):
        """Check promise 1 against the engine itself, not against the command's view of it."""
        slots = [slot for service in spec.services.values() for slot in service.slots]
        assert sorted(it.slot for it in outcome.slots) == sorted(slots)
        for it in outcome.slots:
            if it.replica is None:
                assert job_key(it.service, it.slot) in self.completed
                continue
            container = self.engine.containers[it.replica.id]
            assert container.replica.digest == it.service.digest
            if container.job:
                assert container.replica.exit_code == 0
            else:
                assert container.ready
                assert container.replica.announced
            # Promise 4: a failed replica that was found in the slot has been reported.
            dead = {
                r.id
                for r in self.engine.replicas
                if (r.place, r.digest, r.exit_code) == (it.slot, it.service.digest, 1)
            }
            if dead and it.replica.id not in inherited and not self.has_fault:
                assert dead & self.reported
        self.check_namespaces({it.replica.id for it in outcome.slots if it.replica})

    def check_namespaces(self, among=None):
        for sidecar in self.engine.replicas:
            if sidecar.running and (among is None or sidecar.id in among):
                for owner in map(self.engine.inspect, sidecar.joined):
                    assert owner.running
                    assert owner.started < sidecar.started

    def check_start(self, replica):
        if self.goal.undoing or self.has_fault:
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
                assert slot in good or job_key(dependency, slot) in self.completed
        own = [r for r in self.engine.replicas if r.service == service.name and r.running]
        if any(r.digest != service.digest for r in own) and not service.stop_first:
            is_anchor = any(
                service.name in s.namespace_and_volume_owners
                for s in self.goal.spec.services.values()
            )
            assert is_anchor or not replica.announced or replica.id in self.goal.preexisting

    def check_removal(self, replica):
        """Check promises 5 and 7: old containers are removed only after the commit is saved."""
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
