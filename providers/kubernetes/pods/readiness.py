"""Finds the pods that count for a revision, and what is to be said of each."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.objects.probes import native, ours, runnable
from readyup.providers.kubernetes.pods.cache import Mirror
from readyup.providers.kubernetes.pods.condition import condition_of
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.condition import Condition, Position, has_completed
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.probes import Probe, Result, Target, probes_of

# The kubelet does not say why a probe fails. So readyup tries it too, this often, on one pod of
# each service that has run this long and is not ready.
_SECOND_OPINION = 2.0
VACANT = Condition("starting", detail="the cluster has not made its pod yet")


@dataclass(frozen=True)
class _Paced(Probe):
    inner: Probe

    def check(self, target: Target) -> Result | bool:
        tries = target.memory(self, list[tuple[float, Result | bool]])
        if not tries or time.monotonic() - tries[0][0] > _SECOND_OPINION:
            tries[:] = [(time.monotonic(), self.inner.check(target))]
        return tries[0][1]

    def __str__(self) -> str:
        return str(self.inner)


def _as_it_runs(service: Service) -> Service:
    """A Deployment's pods are restarted whatever the file says, and never complete."""
    if service.is_job:
        return service
    deploy = (service.config.get("deploy") or {}) | {"restart_policy": None}
    return replace(service, config=service.config | {"restart": "always", "deploy": deploy})


class Survey:
    def __init__(self, mirror: Mirror, spec: Spec, completed: Collection[str] = ()) -> None:
        self._mirror, self._completed = mirror, completed
        self.spec = replace(spec, services={n: _as_it_runs(s) for n, s in spec.services.items()})
        self._own = {name: ours(service) for name, service in self.spec.services.items()}
        # For a service that is here, only the pods of that template count.
        self.templates: dict[str, str] = {}
        # Pods that count for nothing.
        self.dismissed: set[str] = set()
        # By service: the pod that gets a second opinion.
        self._witnesses: dict[str, str] = {}

    def counts(self, pod: Pod) -> bool:
        name = pod.replica.service
        chosen = self.templates.get(name, pod.template) == pod.template
        return chosen and self.spec.wants(pod.replica) and pod.id not in self.dismissed

    def pods(self) -> dict[str, list[Pod]]:
        """By service, with no request."""
        found = defaultdict(list)
        for pod in filter(self.counts, self._mirror.known()):
            found[pod.replica.service].append(pod)
        return found

    def judge(self, replica: Replica) -> Service | None:
        """Say which probes readyup itself is to run on a replica."""
        pod = self._mirror.last_seen(replica.id)
        if pod is None or not self.counts(pod):
            return None
        service, own = self.spec.services[replica.service], self._own[replica.service]
        if not pod.ready and (probe := native(service)) and self._is_witness(pod):
            [made] = probes_of(replace(service, settings={"ready": [runnable(service, probe)]}))
            ready = [*own.probes, {"kind": "paced", "object": _Paced(made)}]
            return replace(service, settings=service.settings | {"ready": ready})
        return own if own.probes else None

    def _is_witness(self, pod: Pod) -> bool:
        def suits(it: Pod | None) -> bool:
            if it is None or it.ready or not (it.replica.running and self.counts(it)):
                return False
            return time.monotonic() - it.replica.started > _SECOND_OPINION

        name = pod.replica.service
        if suits(pod) and not suits(self._mirror.last_seen(self._witnesses.get(name, ""))):
            self._witnesses[name] = pod.id
        return self._witnesses.get(name) == pod.id and suits(pod)

    def position(self, pod: Pod, seen: Observation, now: float, complaint: str = "") -> Position:
        replica = pod.replica
        condition = condition_of(self.spec, pod, seen.evidence_for(replica), now, complaint)
        return Position(self.spec.services[replica.service], replica.place, replica, condition)

    def positions(
        self, seen: Observation, now: float, sizes: Mapping[str, int] = {}
    ) -> list[Position]:
        """Return every service as it is now. One that scales has the size that it was found at."""
        pods, found = self.pods(), []
        for service in self.spec.ordered:
            # The cluster keeps a pod that it has evicted, and has made another.
            own = [pod for pod in pods[service.name] if service.is_job or not pod.over]
            size = service.scaling.bounded(len(own)) if service.scaling else service.replicas
            judged = (self.position(pod, seen, now) for pod in own)
            found += self.filled(service, sizes.get(service.name, size), judged)
        return found

    def filled(self, service: Service, size: int, judged: Iterable[Position]) -> list[Position]:
        """Return `size` positions. Of a surplus the cluster removes the worst."""

        def merit(it: Position) -> tuple[bool, bool, int]:
            return not it.condition.good, bool(it.condition.reason), it.slot.number

        best = sorted(judged, key=merit)[:size]
        taken = {position.slot.number for position in best}
        free = (Slot(service.name, n) for n in itertools.count(1) if n not in taken)
        for slot in itertools.islice(free, size - len(best)):
            done = has_completed(service, slot, self._completed)
            best.append(Position(service, slot, None, Condition("completed") if done else VACANT))
        return sorted(best, key=lambda position: position.slot)
