"""Selects the pods that belong to a revision, and works out whether each is ready."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from readyup.providers.kubernetes.objects.probes import kubelet_probe
from readyup.providers.kubernetes.pods.cache import PodCache
from readyup.providers.kubernetes.pods.condition import condition_of
from readyup.providers.kubernetes.pods.own_probes import (
    DIAGNOSTIC_INTERVAL,
    confirming_probe,
    diagnostic_probe,
    with_readyup_probes,
)
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.condition import Condition, SlotState, has_completed
from readyup.supervisor.planner.observation import Observation

NO_POD_YET = Condition("starting", detail="the cluster has not created its pod yet")


def _with_cluster_restart_policy(service: Service) -> Service:
    """Return the service with `restart: always`, unless it is a job.

    A Deployment's pods are restarted whatever the file says, and never complete.
    """
    if service.is_job:
        return service
    deploy = (service.config.get("deploy") or {}) | {"restart_policy": None}
    return replace(service, config=service.config | {"restart": "always", "deploy": deploy})


class PodReadiness:
    """Works out the state of a revision's slots from the cached pods and readyup's own probes."""

    def __init__(
        self,
        pod_cache: PodCache,
        spec: Revision,
        completed: Collection[str] = (),
        *,
        confirms: bool = False,
    ) -> None:
        """With `confirms`, readyup also runs the command that the kubelet has found to pass."""
        self._pod_cache, self._completed = pod_cache, completed
        self.spec = replace(
            spec, services={n: _with_cluster_restart_policy(s) for n, s in spec.services.items()}
        )
        self._with_own_probes = {
            name: with_readyup_probes(service, self._kubelet_passes)
            for name, service in self.spec.services.items()
        }
        services = self.spec.services.items() if confirms else ()
        self._confirming = {name: it for name, s in services if (it := confirming_probe(s))}
        # By service: the only pod template that counts. For a service that is not listed, all
        # count.
        self.templates: dict[str, str] = {}
        # The ids of the pods to ignore.
        self.ignored: set[str] = set()
        # By service: the pod on which readyup repeats the kubelet's probe.
        self._diagnosed_pods: dict[str, str] = {}

    def counts(self, pod: Pod) -> bool:
        name = pod.replica.service
        chosen = self.templates.get(name, pod.template) == pod.template
        return chosen and self.spec.wants(pod.replica) and pod.id not in self.ignored

    def pods(self) -> dict[str, list[Pod]]:
        """Return the cached pods that count, by service. This sends no request."""
        found = defaultdict(list)
        for pod in filter(self.counts, self._pod_cache.known()):
            found[pod.replica.service].append(pod)
        return found

    def probed_as(self, replica: Replica) -> Service | None:
        """Return the service with the probes that readyup itself runs on the replica, if any."""
        pod = self._pod_cache.last_seen(replica.id)
        if pod is None or not self.counts(pod):
            return None
        service, own = self.spec.services[replica.service], self._with_own_probes[replica.service]
        probe = kubelet_probe(service)
        if probe and probe.get("early", True) and not pod.ready and self._should_diagnose(pod):
            ready = [*own.probes, {"kind": "paced", "object": diagnostic_probe(service, probe)}]
            return replace(service, settings=service.settings.updated(ready=ready))
        if pod.ready and (confirming := self._confirming.get(service.name)):
            ready = [*own.probes, {"kind": "confirming", "object": confirming}]
            return replace(service, settings=service.settings.updated(ready=ready))
        return own if own.probes else None

    def _kubelet_passes(self, replica: Replica) -> bool:
        pod = self._pod_cache.last_seen(replica.id)
        return pod is not None and pod.ready and pod.replica.run == replica.run

    def _should_diagnose(self, pod: Pod) -> bool:
        """Return whether to repeat the kubelet's probe on this pod, choosing a pod if needed."""

        def is_candidate(it: Pod | None) -> bool:
            if it is None or it.ready or not (it.replica.running and self.counts(it)):
                return False
            return time.monotonic() - it.replica.started > DIAGNOSTIC_INTERVAL

        name = pod.replica.service
        if is_candidate(pod) and not is_candidate(
            self._pod_cache.last_seen(self._diagnosed_pods.get(name, ""))
        ):
            self._diagnosed_pods[name] = pod.id
        return self._diagnosed_pods.get(name) == pod.id and is_candidate(pod)

    def slot_state_of(
        self, pod: Pod, seen: Observation, now: float, warning: str = ""
    ) -> SlotState:
        replica = pod.replica
        probed, confirms = seen.evidence_for(replica), replica.service in self._confirming
        condition = condition_of(self.spec, pod, probed, now, warning, confirms=confirms)
        return SlotState(self.spec.services[replica.service], replica.place, replica, condition)

    def slots(
        self, seen: Observation, now: float, sizes: Mapping[str, int] = {}
    ) -> list[SlotState]:
        """Return the state of every slot.

        Unless `sizes` gives its size, an autoscaled service has as many slots as pods, within its
        limits.
        """
        pods, found = self.pods(), []
        for service in (it for it in self.spec.ordered if not it.is_scheduled_job):
            # An evicted pod stays listed, although the cluster has already created its replacement.
            own = [pod for pod in pods[service.name] if service.is_job or not pod.finished]
            size = service.scaling.bounded(len(own)) if service.scaling else service.replicas
            pod_states = (self.slot_state_of(pod, seen, now) for pod in own)
            found += self.fill_slots(service, sizes.get(service.name, size), pod_states)
        return found

    def fill_slots(
        self, service: Service, size: int, pod_states: Iterable[SlotState]
    ) -> list[SlotState]:
        """Return exactly `size` slots, adding empty ones if there are too few pods.

        If there are too many, the least healthy are left out, because the cluster deletes those
        first.
        """

        def health_rank(it: SlotState) -> tuple[bool, bool, int]:
            return not it.condition.good, bool(it.condition.reason), it.slot.number

        best = sorted(pod_states, key=health_rank)[:size]
        taken = {it.slot.number for it in best}
        free = (Slot(service.name, n) for n in itertools.count(1) if n not in taken)
        for slot in itertools.islice(free, size - len(best)):
            done = has_completed(service, slot, self._completed)
            best.append(
                SlotState(service, slot, None, Condition("completed") if done else NO_POD_YET)
            )
        return sorted(best, key=lambda it: it.slot)
