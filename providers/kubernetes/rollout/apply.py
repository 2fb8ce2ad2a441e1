"""Applies the steps in dependency order, and waits for their pods."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.networking import ports_of
from readyup.providers.kubernetes.pods.condition import ROOM_HINT, refusal
from readyup.providers.kubernetes.pods.pod import Pod, as_ended
from readyup.providers.kubernetes.pods.readiness import VACANT, Survey
from readyup.providers.kubernetes.pods.warning_events import Complaints
from readyup.providers.kubernetes.rollout.changes import Step
from readyup.providers.kubernetes.rollout.live_objects import Estate, side_by_side
from readyup.providers.kubernetes.rollout.session import breathe, cluster_of
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.spec import STORE, Dependency, Service, Slot, Spec
from readyup.supervisor.operations.transaction import only_takes_tasks
from readyup.supervisor.planner.condition import Condition, Position
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.reconcile.dispatcher import PATIENCE
from readyup.supervisor.reconcile.session import TICK, Session
from readyup.supervisor.store import config as store
from readyup.supervisor.util.durations import format_duration

# Of one service. Each log is a request, and a thousand pods fail alike.
MOST_QUOTED = 5
# The nodes take about this long to route a name to a pod that has become ready. Nothing tells when.
_ROUTING = 1.0
# A controller whose pod was refused gets this long to succeed after all.
_SECOND_TRY = 3.0


def awaited(spec: Spec, service: Service) -> list[Dependency]:
    """What must be up before the service starts. A task can wait in its queue."""
    needs = [d for d in spec.needs(service) if not _patient(d, spec.services[d.service])]
    own_store = service.uses_store and STORE in spec.services
    return needs + [Dependency(STORE, "service_healthy", False)] * own_store


def _patient(dependency: Dependency, service: Service) -> bool:
    return dependency.condition == "service_started" and only_takes_tasks(service)


@dataclass
class _Front:
    """How far one service has come."""

    step: Step
    launched: bool = False
    positions: list[Position] = field(default_factory=list)
    # The most pods that it has had, and when it last gained one or had a reason not to.
    made: int = 0
    ready: int = 0
    moved: float = 0.0
    # Since when it has been ready.
    good: float | None = None
    refused: Condition | None = None
    explained: bool = False

    @property
    def service(self) -> Service:
        return self.step.unit.service

    @property
    def failures(self) -> list[Position]:
        return [position for position in self.positions if position.condition.reason]


class Rollout:
    """An undo goes on past failures and interrupts, and waits only for the services `heeded`."""

    def __init__(
        self,
        session: Session,
        estate: Estate,
        spec: Spec,
        steps: Mapping[str, Step],
        *,
        before_acting: Callable[[], None] = lambda: None,
        heeded: Collection[str] | None = None,
    ) -> None:
        self._session, self._estate, self._spec = session, estate, spec
        self._before_acting, self._heeded = before_acting, heeded
        self._undoing = heeded is not None
        self._mirror = cluster_of(session).mirror
        self._survey = Survey(self._mirror, spec)
        self._survey.dismissed = {pod.id for pod in self._mirror.known() if _is_debris(spec, pod)}
        self._survey.templates = dict.fromkeys(spec.services, "")
        self._fronts = {name: _Front(step) for name, step in steps.items()}
        # The pods that were there before their service's turn, with their exits until then.
        self._inherited: dict[str, int] = {}
        self._complaints = Complaints(estate.api)

    def close(self) -> None:
        self._complaints.close()

    def run(self) -> Plan:
        self._lay_out()
        fresh = False
        while True:
            began, seen = time.thread_time(), self._session.look(self._survey.judge)
            plan, sure = self._pass(seen, time.monotonic())
            if not self._undoing and self._session.context.cancel.is_set():
                return replace(plan, done=False)
            over = plan.done or (plan.failures and not self._undoing)
            if over and (sure or fresh):
                return plan
            # A watch can fall silent, so neither ready nor too late is said on its word alone.
            if fresh := bool(over):
                self._mirror.pods(fresh=True)
            else:
                breathe(began)
                self._session.observer.wait(TICK)

    def _lay_out(self) -> None:
        """Names and files come first, so that no pod asks for one in vain."""
        parts = {names.key_of(it): (f, it) for f in self._fronts.values() for it in f.step.parts}

        def put(key: str) -> None:
            front, part = parts[key]
            try:
                self._estate.put(part if self._undoing else self._estate.widened(part))
            except RefusedError as error:
                front.refused = refusal(f"the cluster refuses {key}: {error}")

        if parts:
            self._before_acting()
            side_by_side(put, parts)

    def _pass(self, seen: Observation, now: float) -> tuple[Plan, bool]:
        """Also say whether the plan has a failure that no later news could excuse."""
        pods, fronts = self._survey.pods(), self._fronts.values()
        for front in fronts:
            if front.launched or front.refused:
                self._assess(front, pods[front.service.name], seen, now)
        positions = [position for front in fronts for position in front.positions]
        self._session.narrator.positions(positions, self._inherited)
        failed = [position for position in positions if position.condition.reason]
        sure = not self._undoing and any(p.condition.reason != "timeout" for p in failed)
        if sure:
            failed = [position for position in failed if position.condition.reason != "timeout"]
        elif failed and not self._undoing:
            failed += [_late(p) for p in positions if _is_unready(p)]
        ended = all(
            front.good is not None or (self._undoing and front.failures) for front in fronts
        )
        if self._undoing or not (failed or self._session.context.cancel.is_set()):
            for front in fronts:
                if not (front.launched or front.refused) and self._is_due(front, now):
                    self._launch(front)
        return Plan(positions, [], _quoted(failed), ended), sure

    def _is_due(self, front: _Front, now: float) -> bool:
        """One that is unchanged waits too: it may be down for want of what this deploy mends."""
        needs = (d for d in awaited(self._spec, front.service) if d.service in self._fronts)
        return all(self._serves(self._fronts[d.service], d, now) for d in needs)

    def _serves(self, front: _Front, dependency: Dependency, now: float) -> bool:
        if self._undoing and front.failures:
            return True
        # A name leads only to pods that are ready, so to have started is not enough.
        named = ports_of(front.service) and not front.service.is_job
        if dependency.condition == "service_started" and not named and front.positions:
            return all(p.condition.good or (p.replica and p.replica.run) for p in front.positions)
        # The agent kit tries until it reaches the store.
        routed = named and front.step.applies and dependency.service != STORE
        return front.good is not None and now - front.good >= _ROUTING * bool(routed)

    def _launch(self, front: _Front) -> None:
        step, name = front.step, front.service.name
        front.launched, front.moved = True, time.monotonic()
        self._survey.templates[name] = step.unit.template
        own = (pod for pod in self._mirror.known() if pod.replica.service == name)
        self._inherited |= {pod.id: pod.exits for pod in own}
        self._session.observer.wake.set()
        try:
            if front.service.is_job and not step.done:
                self._clear_failed_job(front)
            if front.step.applies:
                self._before_acting()
                self._admit(front.service)
                self._estate.put(step.unit.sized(step.size, held=self._holds(step)))
        except RefusedError as error:
            key = names.key_of(step.unit.workload)
            front.refused = refusal(f"the cluster refuses {key}: {error}")

    def _holds(self, step: Step) -> bool:
        """Whether the service has old pods that are to stay until the whole deploy is ready."""
        own = (pod for pod in self._mirror.known() if pod.replica.service == step.unit.service.name)
        old = any(pod.template != step.unit.template and not pod.terminating for pod in own)
        return old and step.unit.surges and not self._undoing

    def _admit(self, service: Service) -> None:
        """The store reads its users from a Secret, but only when it starts."""
        if not service.uses_store or store.outside_url(self._spec):
            return None
        rights, deadline = self._session.executor.rights[service.name], time.monotonic() + PATIENCE
        while True:
            try:
                client = self._session.observer.store
                return client.admit(self._spec.name, service.name, rights, save=False)
            except UnavailableError:
                # An undo must apply the rest, and the store has known those users before.
                if self._undoing:
                    return None
                if time.monotonic() > deadline:
                    raise
                self._session.observer.wait(5 * TICK)
                self._session.look(self._survey.judge)

    def _clear_failed_job(self, front: _Front) -> None:
        """A Job that an earlier deploy left is not run again by applying it again."""
        own = self._survey.pods()[front.service.name]
        live = self._estate.live.get(names.key_of(front.step.unit.workload))
        if live and (live["status"].get("failed") or any(pod.replica.exit_code for pod in own)):
            self._before_acting()
            self._estate.drop(live)
            front.step = replace(front.step, applies=True)
        if front.step.applies:
            self._survey.dismissed |= {pod.id for pod in own}

    def _assess(self, front: _Front, pods: list[Pod], seen: Observation, now: float) -> None:
        service, size = self._survey.spec.services[front.service.name], front.step.size
        if front.refused:
            front.positions = [Position(service, Slot(service.name, 1), None, front.refused)]
            return
        if front.step.done or (self._heeded is not None and service.name not in self._heeded):
            done = Condition("completed")
            front.positions = [Position(service, s, None, done) for s in service.slots[:size]]
            front.good = front.good or now
            return
        judged = list(filter(None, (self._position(pod, seen, now) for pod in pods)))
        if service.is_job:
            judged = _within_retries(judged, service.start_retries * size)
        positions = self._survey.filled(service, size, judged)
        if service.is_job and (failed := [p for p in judged if p.condition.reason]):
            positions = (failed + [p for p in positions if not p.condition.reason])[:size]
        if any(position.condition is VACANT for position in positions):
            positions = self._vacancies(front, positions, now)
        else:
            front.moved = now
        self._explain(front, pods)
        front.positions = positions
        front.good = (front.good or now) if all(p.condition.good for p in positions) else None

    def _position(self, pod: Pod, seen: Observation, now: float) -> Position | None:
        service, before = self._spec.services[pod.replica.service], self._inherited.get(pod.id)
        exits = pod.exits - (before or 0)
        if exits > service.start_retries and not service.is_job:
            # The kubelet may have started it again, and it may even be ready.
            pod = replace(pod, replica=as_ended(pod))
        position = self._survey.position(pod, seen, now, self._complaints.about(pod.replica.name))
        condition = position.condition
        blind = condition.evidence if condition.state == "unknown" else None
        if blind and now - blind.failing_since > self._spec.timeout_for(service):
            condition = _late(position).condition
        elif condition.state == "backoff":
            condition = replace(condition, state="failed")
        if condition.reason and before is not None and not service.is_job:
            self._replace(pod, condition)
            return None
        if pod.replica.state == "restarting" and exits and condition.reason != "launch":
            condition = Condition("starting", detail=f"{condition.detail}, and is tried again")
        return replace(position, condition=condition)

    def _replace(self, pod: Pod, condition: Condition) -> None:
        """A pod that failed before this deploy gives way to one that is not in a back-off."""
        self._before_acting()
        self._session.check_lock()
        self._session.context.warn(f"Replacing {pod.replica.name}: {condition.detail}.")
        self._survey.dismissed.add(pod.id)
        self._session.context.provider.kill(pod.replica)

    def _vacancies(self, front: _Front, positions: list[Position], now: float) -> list[Position]:
        """Give up on pods that the cluster does not make."""
        name = front.step.unit.workload["metadata"]["name"]
        made, ready = (
            sum(bool(p.replica) for p in positions),
            sum(p.condition.good for p in positions),
        )
        if made > front.made:
            self._complaints.forget(name)
        # An old pod may hold the volume, the quota or the turn that a new one waits for.
        leaving = (
            p.replica for p in self._mirror.known() if p.replica.service == front.service.name
        )
        if (
            made > front.made
            or ready > front.ready
            or any((it.drains_until or 0) > now for it in leaving)
        ):
            front.made, front.ready, front.moved = (
                max(made, front.made),
                max(ready, front.ready),
                now,
            )
        complaint = self._complaints.about(name)
        timeout = self._spec.timeout_for(front.service)
        if complaint and now - front.moved > _SECOND_TRY:
            hint = ROOM_HINT if "exceeded quota" in complaint else ""
            condition = refusal(f"the cluster does not make its pod: {complaint}", hint)
        elif now - front.moved > timeout and not any(map(_is_unready, positions)):
            hint = f"`kubectl describe {names.key_of(front.step.unit.workload)}` may say why."
            condition = refusal(f"the cluster made no pod in {format_duration(timeout)}", hint)
        else:
            return positions
        first = next(p for p in positions if p.condition is VACANT)
        return [replace(p, condition=condition) if p is first else p for p in positions]

    def _explain(self, front: _Front, pods: list[Pod]) -> None:
        for pod in () if front.explained else pods:
            # A new claim is bound within moments, and until then its pod has no node.
            waited = time.monotonic() - pod.made > _SECOND_TRY * bool(pod.claims)
            if pod.waiting[0] == "Unschedulable" and waited:
                front.explained = True
                timeout = format_duration(self._spec.timeout_for(front.service))
                waiting = f"Waiting up to {timeout} for a node that can take {pod.replica.name}"
                self._session.context.warn(f"{waiting}: {pod.waiting[1]}")
                return


def _is_debris(spec: Spec, pod: Pod) -> bool:
    service = spec.services.get(pod.replica.service)
    return pod.over and not (service and service.is_job)


def _is_unready(position: Position) -> bool:
    condition = position.condition
    return bool(position.replica and position.replica.running) and not (
        condition.good or condition.reason
    )


def _late(position: Position) -> Position:
    return replace(
        position, condition=replace(position.condition, state="failed", reason="timeout")
    )


def _within_retries(judged: list[Position], retries: int) -> list[Position]:
    """A Job's controller makes another pod for each one that has failed."""
    ended = [p for p in judged if p.replica and p.replica.exit_code and p.replica.state == "exited"]
    return [p for p in judged if p not in ended] if len(ended) <= retries else judged


def _quoted(failed: list[Position]) -> list[Position]:
    """Of each service the first few, and before all the one whose probe has told why."""

    def silent(position: Position) -> bool:
        return position.condition.detail.startswith("the kubelet")

    counts, kept = Counter[str](), []
    for position in sorted(failed, key=silent):
        counts[position.slot.service] += 1
        kept += [position] * (counts[position.slot.service] <= MOST_QUOTED)
    return kept
