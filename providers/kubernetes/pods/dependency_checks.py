"""Repeats the kubelet's probe on the dependencies of a pod that is not ready, for the daemon.

The kubelet calls a pod ready until its probe has failed several times. The daemon could replace
its dependents meanwhile.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from readyup.providers.kubernetes.objects.probes import as_runnable, kubelet_probe
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.observation import Attempt, Evidence
from readyup.supervisor.probes.runner import ProbeRunner

# If the kubelet still disagrees after this long, the probe probably fails only for readyup.
_MAX_DOUBT = 600.0


class DependencyChecks:
    """Runs those probes. Their results can hold a replacement back, and never cause one."""

    def __init__(self, probes: ProbeRunner) -> None:
        self._probes = probes

    def close(self) -> None:
        self._probes.close()

    def stop(self) -> None:
        self._probes.stop_all()

    def applied_to(
        self, slots: Sequence[SlotState], dependencies: Mapping[str, Collection[str]], now: float
    ) -> list[SlotState]:
        """Start or end the checks, and return the slots with the results in their evidence."""
        unready = (
            it for it in slots if it.replica and it.replica.running and not it.condition.good
        )
        needed = {name for it in unready for name in dependencies.get(it.slot.service, ())}
        wanted = [
            (it.replica, service)
            for it in slots
            if it.replica and it.condition.state == "ready" and it.slot.service in needed
            if (service := _with_kubelet_probe(it.service))
        ]
        self._probes.sync(wanted, {replica.id: replica.run for replica, _ in wanted})
        results, checked = self._probes.evidence(), {replica.id for replica, _ in wanted}
        return [
            with_check(it, results.get(it.replica.id), now)
            if it.replica and it.replica.id in checked
            else it
            for it in slots
        ]


def _with_kubelet_probe(service: Service) -> Service | None:
    if (probe := kubelet_probe(service)) is None:
        return None
    return replace(service, settings=service.settings.updated(ready=[as_runnable(service, probe)]))


def with_check(slot_state: SlotState, check: Evidence | None, now: float) -> SlotState:
    """Return a ready slot whose last attempt is no newer than the check, and no more certain."""
    evidence = slot_state.condition.evidence
    if evidence is None:
        return slot_state
    own = evidence.attempt or Attempt(now, now)
    began = check.attempt.began if check and check.attempt else -math.inf
    patience = max(_MAX_DOUBT, slot_state.service.heartbeat_timeout)
    is_doubtful = check is not None and not check.passing and now - check.failing_since < patience
    attempt = replace(own, began=min(began, own.began), ended=now, is_doubtful=is_doubtful)
    condition = replace(slot_state.condition, evidence=replace(evidence, attempt=attempt))
    return replace(slot_state, condition=condition)
