"""Diagnoses the replicas that exit under a restart policy, so that the planner can judge them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from readyup.supervisor.failures.collect import FailureCollector
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.deploy.retries import has_exited_under_policy
from readyup.supervisor.planner.observation import ExitRecord
from readyup.supervisor.util import clock


class ExitTracker:
    """Keeps an `ExitRecord` for each container that has exited during one rollout."""

    def __init__(self, collector: FailureCollector, warn: Callable[[str], None]) -> None:
        self._collector, self._warn = collector, warn
        self.records: dict[str, ExitRecord] = {}
        self._announced: set[str] = set()

    def update(self, spec: Revision, slots: Iterable[SlotState]) -> None:
        """Record each exit that is new. `slots` hold the replicas that this rollout started."""
        for it in slots:
            replica, evidence = it.replica, it.condition.evidence
            if replica is None or not has_exited_under_policy(it.service, it.condition):
                continue
            earlier = self.records.get(replica.id)
            if earlier and earlier.run == replica.run:
                continue
            kind, cause = self._collector.classify_exit(spec, it)
            now = clock.monotonic()
            lasted = now - replica.started if replica.running else replica.duration
            was_ready = evidence is not None and evidence.ready_at is not None
            self.records[replica.id] = ExitRecord(
                replica.run,
                kind,
                cause,
                now,
                earlier.first_started if earlier else replica.started,
                max(lasted, earlier.longest if earlier else 0),
                was_ready or bool(earlier and earlier.was_ready),
            )

    def announce_retries(self, slots: Iterable[SlotState]) -> None:
        """Warn, once for each service, that a replica has exited and is started again."""
        for it in slots:
            record = self.records.get(it.replica.id) if it.replica else None
            if record and not it.condition.reason and it.slot.service not in self._announced:
                self._announced.add(it.slot.service)
                self._warn(
                    f"{it.slot.service} has exited: {record.cause.rstrip('.')}. It has a restart "
                    "policy and may only be waiting for another service, so it is started again."
                )
