"""Applies one service's Deployment or Job."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.pods.condition import refused_object
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.providers.kubernetes.rollout.progress import PodTracker, ServiceProgress
from readyup.providers.kubernetes.rollout.router import Router
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.reconcile.session import TICK
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT, retry

log = get_logger(__name__)


@dataclass
class WorkloadApplier:
    """Applies the workloads of one rollout, each after the steps that must come just before it."""

    session: ClusterSession
    spec: Revision
    objects: LiveObjects
    tracker: PodTracker
    router: Router
    before_acting: Callable[[], None]
    undoing: bool

    def apply(
        self, progress: ServiceProgress, calls: Collection[str], *, is_retry: bool = False
    ) -> None:
        """Apply the workload. A job reaches the new pods of the services that it `calls`."""
        step = progress.step
        self.tracker.begin(progress)
        self.session.observer.wake.set()
        try:
            if progress.service.is_job and not step.done:
                self._clear_failed_job(progress, is_retry=is_retry)
            if progress.step.applies_workload:
                self.before_acting()
                self._add_store_user(progress.service)
                # The old pods of an overlapping update keep running until the deploy is ready.
                held = progress.is_update and step.manifests.surges and not self.undoing
                workload = step.manifests.with_replicas(step.size, held=held)
                if progress.verifies:
                    self._delete_unfinished_jobs(progress)
                if progress.service.is_job:
                    workload = self.router.with_new_pods_in_reach(workload, calls)
                self.objects.apply(workload)
        except RefusedError as error:
            progress.refused = refused_object(names.key_of(step.manifests.workload), error)

    def _delete_unfinished_jobs(self, progress: ServiceProgress) -> None:
        """Delete the Job of an interrupted deploy, so that two runs of a test do not meet."""
        for item in self.objects.workloads(progress.service.name):
            if item["kind"] == "Job" and not item.get("status", {}).get("succeeded"):
                self.objects.delete(item)

    def _add_store_user(self, service: Service) -> None:
        """Add the service's user to the store, which reads its Secret of users only at start-up."""
        if not service.uses_store or self.spec.settings.store.url:
            return
        session, rights = self.session, self.session.revisions.rights[service.name]

        def add_user() -> None:
            try:
                session.store.update_user(self.spec.name, service.name, rights, save=False)
            except UnavailableError as error:
                # An undo must go on, and the store already had the previous revision's users.
                if self.undoing:
                    log.debug("the store was not told of %s: %s", service.name, error)
                    return
                # The store's pod may have been replaced.
                session.observe_with_retry(self.tracker.readiness.probed_as)
                raise

        retry(add_user, on=UnavailableError, timeout=UNAVAILABLE_TIMEOUT, pause=5 * TICK)

    def _clear_failed_job(self, progress: ServiceProgress, *, is_retry: bool) -> None:
        """Delete a failed Job, because applying it again would not rerun it."""
        own = self.tracker.readiness.pods()[progress.service.name]
        live = self.objects.live.get(names.key_of(progress.step.manifests.workload))
        has_failed = is_retry or any(pod.replica.exit_code for pod in own)
        if live and (has_failed or live["status"].get("failed")):
            self.before_acting()
            self.objects.delete(live)
            progress.step = replace(progress.step, applies_workload=True)
        if progress.step.applies_workload:
            self.tracker.readiness.ignored |= {pod.id for pod in own}
