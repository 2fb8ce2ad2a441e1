"""The daemon on a cluster, which restarts and moves pods by itself.

What is left to do: scale on backlog, keep each failure's log, raise the alarm, replace a pod that
fails a probe which the kubelet cannot run, and finish what a killed command began.
"""

from __future__ import annotations

import math
import time
from dataclasses import replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.pods.pod import Pod, as_ended
from readyup.providers.kubernetes.pods.readiness import Survey
from readyup.providers.kubernetes.rollout import teardown
from readyup.providers.kubernetes.rollout.live_objects import inventory
from readyup.providers.kubernetes.rollout.removal import forget
from readyup.providers.kubernetes.rollout.session import breathe, cluster_of
from readyup.supervisor.daemon.loop import Daemon, Vitals
from readyup.supervisor.events import Refilled
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Slot, Spec
from readyup.supervisor.planner.backoff import Backoff
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.planner.heal import Casualty, Duty, Remedy
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.session import Context

_TICK = 0.5
# Each of these is a request, and the loop comes round at every change of a pod.
_LEDGER_EVERY = _INQUEST_EVERY = 1.0
_INVENTORY_EVERY = 15.0


class ClusterDaemon(Daemon):
    ways = teardown.ON_CLUSTERS
    _survey: Survey

    def __init__(self, context: Context, backoff: Backoff, vitals: Vitals) -> None:
        super().__init__(context, backoff, vitals)
        self.casebook.restarter = "The cluster"
        self._cluster = cluster_of(self.session)
        self._read_at = self._asked_at = 0.0
        self._workloads: list[Replica] = []
        self._listed_at = -math.inf
        # The size that each service that scales has been given.
        self._sizes: dict[str, int] = {}
        # By pod: how many of its runs need no report.
        self._noted: dict[str, int] = {}
        # By service: when a log of it was last read.
        self._examined: dict[str, float] = {}
        self._known: dict[str, Replica] = {}

    def _reread(self) -> State:
        if self.state and not self.holding and time.monotonic() < self._read_at + _LEDGER_EVERY:
            return self.state
        self._read_at = time.monotonic()
        return super()._reread()

    def _hold(self) -> bool:
        if not self.holding and time.monotonic() < self._asked_at + _LEDGER_EVERY:
            return False
        held = super()._hold()
        self._asked_at = 0.0 if held else time.monotonic()
        return held

    def _sparing_refills(self, state: State) -> State:
        return state

    def _duty(self, state: State, spec: Spec) -> Duty:
        duty, api = super()._duty(state, spec), self._cluster.api
        self._listed_at = -math.inf
        self._survey = Survey(self._cluster.mirror, spec, duty.completed)
        scaling = [name for name, service in spec.services.items() if service.scaling]
        found = {name: api.get("Deployment", names.stem(spec.name, name)) for name in scaling}
        self._sizes = {name: it["spec"]["replicas"] for name, it in found.items() if it}
        self.steward.turn_to(spec, self._sizes)
        # A pod that is down now is reported. What it went through before that is history.
        past = {pod.id: pod.replica.restarts for pod in self._cluster.mirror.known()}
        self._noted = past | self._noted
        return duty

    def _tend(self, state: State, duty: Duty) -> float:
        began = time.thread_time()
        seen, now = self.session.observe(self._survey.judge), time.monotonic()
        self.vitals.engine_up, self.vitals.loads = True, self.steward.loads
        if now > self._listed_at + _INVENTORY_EVERY:
            self._workloads, self._listed_at = inventory(self.session), now
        if self._gives_way(state, self._workloads):
            return _TICK
        self._say(f"Watching {self.context.project}: revision {state.current}.")
        self.steward.saw(seen.replicas)
        positions = self._survey.positions(seen, now, self._sizes)
        present = {replica.id for replica in seen.replicas}
        self.session.narrator.forget_all_but(present)
        self.session.narrator.positions(positions, self.inherited)
        self._noted = {uid: runs for uid, runs in self._noted.items() if uid in present}
        for pods in self._survey.pods().values():
            for casualty in filter(None, (self._casualty(pod, seen, now) for pod in pods)):
                self._examine(casualty, now)
        doomed = [position for position in positions if self._is_doomed(position, now)]
        sizes = {n: size for n, size in self.steward.sizes.items() if size != self._sizes.get(n)}
        # If the ledger is unchanged, what was seen was no command's work in progress.
        if (doomed or sizes) and self._hold():
            if self._reread() is not state:
                return 0
            self._workloads = inventory(self.session)
            if self._gives_way(state, self._workloads):
                return _TICK
            self._act(doomed, sizes)
        self._remember(duty, Remedy(positions, [], [], self._recovered(positions, now), {}))
        self._forget_the_gone(seen)
        breathe(began)
        return _TICK

    def _casualty(self, pod: Pod, seen: Observation, now: float) -> Casualty | None:
        noted, runs = self._noted.get(pod.id, 0), pod.replica.restarts + 1
        if pod.exits > noted:
            ended = self._survey.position(replace(pod, replica=as_ended(pod)), seen, now)
            casualty = Casualty(ended, f"{pod.id}/{pod.exits}", overtaken=not pod.over)
        elif runs > noted:
            casualty = Casualty(self._survey.position(pod, seen, now), f"{pod.id}/{runs}")
        else:
            return None
        return casualty if casualty.position.condition.reason else None

    def _examine(self, casualty: Casualty, now: float) -> None:
        """One that must wait its turn is named again by a later pass."""
        service, context = casualty.position.slot.service, self.context
        if now < self._examined.get(service, 0) + _INQUEST_EVERY:
            return
        self._examined[service] = now
        uid, _, runs = casualty.token.partition("/")
        self._noted[uid] = int(runs)
        failure = self.session.inquest.one(self._survey.spec, casualty.position)
        summary = f"{failure.replica} failed: {failure.cause}"
        context.save_report("daemon", self.vitals.revision, summary, [failure])
        replica = casualty.position.replica
        if replica and replica.state == "created":
            # Another pod would wait for the same node or image.
            context.emit(failure)
            context.warn(f"{summary}. The cluster keeps trying.")
        else:
            self.casebook.enter(casualty, failure)

    def _is_doomed(self, position: Position, now: float) -> bool:
        streak, replica = self.casebook.streaks.get(position.slot), position.replica
        if not (streak and replica and replica.running and position.condition.reason):
            return False
        return streak.condemned == replica.id and now >= streak.retry_at

    def _act(self, doomed: list[Position], sizes: dict[str, int]) -> None:
        self.latch.check()
        for name, size in sizes.items():
            deployment = names.stem(self.context.project, name)
            self._cluster.api.patch("Deployment", deployment, {"spec": {"replicas": size}})
            self._sizes[name] = size
        for position in doomed:
            assert position.replica is not None
            self._cluster.kill(position.replica)
            self._survey.dismissed.add(position.replica.id)
            self.context.emit(Refilled(*position.slot))

    def _recovered(self, positions: list[Position], now: float) -> list[Slot]:
        def stable(position: Position) -> bool:
            streak, evidence = self.casebook.streaks.get(position.slot), position.condition.evidence
            if not (streak and (streak.failures or streak.alarm) and position.condition.good):
                return False
            return bool(evidence and now - (evidence.ready_at or now) >= self.backoff.stable)

        return [position.slot for position in positions if stable(position)]

    def _forget_the_gone(self, seen: Observation) -> None:
        present = {replica.id: replica for replica in seen.replicas}
        for uid in self._known.keys() - present.keys():
            self._survey.dismissed.discard(uid)
            forget(self.session, self._known[uid])
        self._known = present
