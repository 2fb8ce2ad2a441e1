"""An in-memory container engine, and commands that run against it one step at a time.

The planner, the observer, the dispatcher and the executor are the real ones. A test decides when an
action takes effect, when a probe returns, and whether each event is delivered.
"""

import itertools
import queue
import threading
from dataclasses import dataclass, replace
from types import SimpleNamespace

from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.replica import Mount, Replica, RestartPolicy
from readyup.supervisor.planner.observation import Evidence
from readyup.supervisor.reconcile.dispatcher import Dispatcher
from readyup.supervisor.reconcile.executor import Executor
from readyup.supervisor.reconcile.observer import Observer
from readyup.supervisor.util.masking import Masker


@dataclass
class Container:
    """A container of the in-memory engine."""

    replica: Replica
    # What its next run will do: good, crashes, hangs or refused.
    behaviour: str
    job: bool
    # Whether its current run would pass a probe.
    ready: bool = False


class Engine:
    """An in-memory engine, which asserts that it never receives an invalid request."""

    def __init__(self):
        self.containers = {}
        self.events = []
        self.now = 0.0
        self.behaviours = {}
        self.ready_runs = set()
        self.on_start = self.on_remove = lambda replica: None
        self._numbers = itertools.count(1)

    @property
    def replicas(self):
        return [container.replica for container in self.containers.values()]

    def change(self, id_, **fields):
        container = self.containers[id_]
        container.replica = replace(container.replica, **fields)
        self.events.append(id_)

    def end(self, id_, code):
        self.containers[id_].ready = False
        self.change(id_, state="exited", exit_code=code)

    def run_program(self, id_):
        container = self.containers[id_]
        if not container.replica.running or container.ready or container.behaviour == "hangs":
            return
        if container.behaviour == "good" and not container.job:
            container.ready = True
            self.ready_runs.add(container.replica.run)
        else:
            self.end(id_, int(container.behaviour != "good"))

    # What the observer and the executor call

    def find(self, labels):
        return list(self.containers)

    def inspect(self, id_):
        return self.containers[id_].replica if id_ in self.containers else None

    def create(self, launch):
        service, id_ = launch.service, f"c{next(self._numbers):03}"
        volumes = launch.spec.model["volumes"]
        mounts = (Mount(volumes[m["source"]]["name"], m["target"]) for m in service.writable_mounts)
        replica = Replica(
            id_,
            id_,
            service.name,
            launch.slot,
            service.digest,
            container_name=id_,
            joined=frozenset(launch.owner_containers.values()),
            host_ports=service.host_ports,
            writable=tuple(mounts),
            labels=launch.labels,
        )
        self.containers[id_] = Container(replica, self.behaviours[service.digest], service.is_job)
        self.events.append(id_)
        return id_

    def start(self, spec, service, replica, *, announced, addresses):
        container = self.containers[replica.id]
        alive = [other for other in self.replicas if other.alive]
        if container.behaviour == "refused" or not replica.joined <= {other.id for other in alive}:
            raise RefusedError("it cannot be started")
        for other in alive:
            assert other.id != replica.id, "started twice"
            assert not other.host_ports & replica.host_ports, "the port is taken"
            if set(other.writable) & set(replica.writable):
                assert other.service == replica.service, "two services on one volume"
                assert other.slot != replica.slot, "two replicas of a slot on one volume"
        self.now += 0.001
        first = container.replica.state == "created"
        self.change(
            replica.id,
            state="running",
            exit_code=None,
            run=f"run{next(self._numbers)}",
            started=self.now,
            announced=announced if first else container.replica.announced,
        )
        self.on_start(container.replica)

    def ending(self, replica):
        return Ending("itself")

    def sockets(self, replica):
        return []

    def add_alias(self, spec, service, replica):
        container = self.containers[replica.id]
        assert container.ready or not container.replica.running, "announced before it is ready"
        self.change(replica.id, announced=True)
        return False

    def remove_alias(self, replica):
        # A sidecar has no alias. Slot 2 stands for a replica that would lose its address.
        if not (replica.joined or replica.slot == 2):
            self.change(replica.id, announced=False)
        return not self.containers[replica.id].replica.announced

    def stop(self, replica, grace):
        if self.containers[replica.id].replica.alive:
            self.end(replica.id, 143 if self.containers[replica.id].job else 0)

    def rename(self, replica, name):
        assert all(other.container_name != name for other in self.replicas), "the name is taken"
        self.change(replica.id, container_name=name)

    def set_policy(self, replica, policy):
        self.change(replica.id, policy=policy)

    def policy_of(self, service):
        return RestartPolicy(service.restart or "no")

    def remove(self, replica):
        self.on_remove(self.containers.pop(replica.id).replica)
        self.events.append(replica.id)


class Process:
    """The state of one command: its view of the engine, and its pending actions."""

    def __init__(self, engine, save_report):
        self.engine = engine
        # A probe result stays until the next one, so it can outlive the run that it is about.
        self.evidence = {}
        self.pending = []
        self.observer = Observer(engine, {})
        self.observer.resync = 1e9
        self.observer.probes = SimpleNamespace(
            evidence=lambda: dict(self.evidence), sync=lambda *_: None
        )
        self.observer.store = SimpleNamespace(locate=lambda _: None)
        self.executor = Executor(engine, None, Masker(), save_report, lambda _: None)
        self._requests = queue.SimpleQueue()
        self.dispatcher = Dispatcher(self.observer, self, lambda action, error: None)

    def observe(self, *, fresh=False):
        return self.dispatcher.observe(fresh=fresh)

    def dispatch(self, actions, spec, seen):
        """Start the actions, and return those that the dispatcher's limits held back."""
        held_back = []
        # One by one, so that their order does not depend on thread scheduling.
        for action in actions:
            if self.dispatcher.dispatch([action], spec, seen):
                held_back.append(action)
            else:
                self.pending.append(self._requests.get(timeout=60))
        return held_back

    def execute(self, *arguments):
        """Queue an action and wait for `complete`. This runs on the dispatcher's thread."""
        answer = queue.SimpleQueue()
        self._requests.put((arguments, answer, threading.current_thread()))
        if isinstance(outcome := answer.get(), Exception):
            raise outcome
        return outcome

    def complete(self, index, *, happens=True):
        arguments, answer, thread = self.pending.pop(index)
        outcome = RefusedError("it was never sent")
        try:
            if happens:
                outcome = self.executor.execute(*arguments)
        except RefusedError as error:
            outcome = error
        finally:
            answer.put(outcome)
            thread.join(60)

    def probe(self, id_):
        container, now = self.engine.containers[id_], self.engine.now
        run, last = container.replica.run, self.evidence.get(id_)
        if not container.replica.running:
            return
        if last is None or last.run != run:
            last = Evidence(run, failing_since=now)
        if container.ready and not last.passing:
            last = replace(last, passing=True, ready_at=now)
            # When a probe first passes, the container is inspected again, as in the real prober.
            self.observer.mark_stale(id_)
        self.evidence[id_] = last
