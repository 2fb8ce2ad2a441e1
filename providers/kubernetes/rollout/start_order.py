"""Decides when a service may start, and first points its dependencies' names at their new pods."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from readyup.providers.kubernetes.objects.networking import ports_of
from readyup.providers.kubernetes.planner.deploy import dependencies_to_await
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.providers.kubernetes.rollout.progress import PodTracker, ServiceProgress
from readyup.providers.kubernetes.rollout.router import Router
from readyup.providers.kubernetes.rollout.traffic import switch_to_new_pods
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Dependency
from readyup.supervisor.model.system import is_system

# The nodes take about this long to route a Service to a pod that has become ready. No event says
# when they have.
_ROUTING_DELAY = 1.0


@dataclass
class StartOrder:
    """The dependencies between the services of one rollout."""

    spec: Revision
    services: Mapping[str, ServiceProgress]
    objects: LiveObjects
    tracker: PodTracker
    router: Router
    before_acting: Callable[[], None]
    undoing: bool

    def goes_on_without(self, progress: ServiceProgress) -> bool:
        """Return whether the service has failed, and the others do not wait for it."""
        return progress.is_given_up or (self.undoing and bool(progress.failures))

    def can_start(self, progress: ServiceProgress, now: float) -> bool:
        """Return whether the service's dependencies are ready.

        An unchanged service waits too, because it may be failing for lack of a dependency that this
        deploy fixes.
        """
        needs = [
            *dependencies_to_await(self.spec, progress.service),
            *self._needs_of_verify(progress),
        ]
        present = (d for d in needs if d.service in self.services)
        return all(self._satisfies(self.services[d.service], d, now) for d in present)

    def _needs_of_verify(self, progress: ServiceProgress) -> list[Dependency]:
        """Return what a `verify` job waits for, whatever it depends on: every other service."""
        others = (name for name, it in self.services.items() if not it.service.settings.verify)
        return [Dependency(name, "service_healthy", False) for name in others if progress.verifies]

    def _satisfies(self, progress: ServiceProgress, dependency: Dependency, now: float) -> bool:
        if self.goes_on_without(progress):
            return True
        # A Service routes only to ready pods, so a dependency that has one must be ready and not
        # just started.
        has_cluster_service = ports_of(progress.service) and not progress.service.is_job
        if dependency.condition == "service_started" and not has_cluster_service and progress.slots:
            return all(
                it.condition.good or (it.replica and it.replica.run) for it in progress.slots
            )
        # The store needs no routing delay, because the agent kit retries until it connects.
        needs_routing = (
            has_cluster_service
            and progress.step.applies_workload
            and not is_system(dependency.service)
        )
        return progress.ready_at is not None and now - progress.ready_at >= (
            _ROUTING_DELAY if needs_routing else 0
        )

    def switch_dependencies(self, progress: ServiceProgress, now: float) -> bool:
        """Keep the service's new pods from old versions of its dependencies. Return if they are."""
        if self.undoing or not self.tracker.starts_pods(progress):
            return True
        needs = map(self.services.get, self.services_called_by(progress))
        switched = [self.switch_traffic(it, now) for it in needs if it]
        return all(switched)

    def services_called_by(self, progress: ServiceProgress) -> list[str]:
        """Return the services whose new version the service's new pods should reach."""
        return [
            d.service for d in (*progress.service.dependencies, *self._needs_of_verify(progress))
        ]

    def switch_traffic(self, progress: ServiceProgress, now: float) -> bool:
        """Switch the service to its new pods once they are ready. Return if that is in effect."""
        service, has_old_pods = progress.service, bool(self.tracker.old_pods(progress))
        if progress.is_given_up or service.is_job or self.router.is_blocked(progress):
            return True
        if progress.switched_at is None:
            if not has_old_pods or progress.ready_at is None:
                return not has_old_pods
            self.before_acting()
            switch_to_new_pods(self.objects, progress.step)
            progress.switched_at = time.monotonic()
        is_overdue = now - progress.switched_at > self.spec.timeout_for(service)
        if service.takes_tasks and has_old_pods and not is_overdue:
            progress.had_old_workers_at = now
        return now - max(progress.switched_at, progress.had_old_workers_at) >= _ROUTING_DELAY
