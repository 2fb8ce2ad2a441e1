"""Keeps the clients of proxied services on the old pods until the whole deploy is ready."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.domains import INGRESS
from readyup.providers.kubernetes.objects.networking import selected_template, with_pods_of
from readyup.providers.kubernetes.objects.previews import preview_service, with_previews
from readyup.providers.kubernetes.planner.routes import serving_template
from readyup.providers.kubernetes.pods.cache import PodCache
from readyup.providers.kubernetes.pods.condition import refused_object
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout import traffic
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects
from readyup.providers.kubernetes.rollout.progress import ServiceProgress
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.model.spec import Json


class Router:
    """Sets the selectors of the Services of proxied services, and applies the Ingresses.

    `last_good` has the pod template of each service in the current revision.
    """

    def __init__(
        self,
        objects: LiveObjects,
        pod_cache: PodCache,
        services: Mapping[str, ServiceProgress],
        last_good: Mapping[str, str],
        before_acting: Callable[[], None],
    ) -> None:
        self._objects, self._pod_cache, self._last_good = objects, pod_cache, last_good
        self._before_acting = before_acting
        # The proxied services whose new pods start beside old ones.
        self._overlapping = {name: it for name, it in services.items() if self._overlaps(it)}
        self._ingresses = [
            (progress, it)
            for progress in services.values()
            for it in progress.step.supporting
            if it["kind"] == INGRESS
        ]
        self._verifies = any(it.verifies for it in services.values())
        self.has_switched = not (self._overlapping or self._ingresses)

    def is_blocked(self, progress: ServiceProgress) -> bool:
        """Return whether no client may reach the service's new pods yet, not even a dependent."""
        name = progress.service.name
        return self._verifies and not self.has_switched and name in self._overlapping

    def first_objects(self, progress: ServiceProgress) -> list[Json]:
        """Return the service's objects to apply before any pod starts."""
        found = [it for it in progress.step.supporting if it["kind"] != INGRESS]
        if progress.service.name in self._overlapping:
            found = [with_pods_of(it, self._serving(progress)) for it in found]
        return found + ([self._preview(progress)] if self.is_blocked(progress) else [])

    def keep_clients_on_old_pods(self) -> None:
        """Narrow the Services to the old pods, for as long as one of those is ready."""
        for name, progress in () if self.has_switched else self._overlapping.items():
            template = self._serving(progress)
            for item in traffic.services_of(self._objects, name):
                is_switched = progress.switched_at is not None and traffic.is_internal(item)
                if not is_switched and selected_template(item) != template:
                    self._before_acting()
                    traffic.route(self._objects, item, template)

    def with_new_pods_in_reach(self, job: Json, services: Collection[str]) -> Json:
        """Return the Job with these services' names leading to new pods that have no clients."""
        addresses = {}
        wanted = (it for name, it in self._overlapping.items() if name in services)
        for progress in filter(self.is_blocked, wanted):
            if preview := self._objects.live.get(names.key_of(self._preview(progress))):
                own = (it for it in progress.step.manifests.supporting if it["kind"] == "Service")
                addresses[preview["spec"]["clusterIP"]] = [it["metadata"]["name"] for it in own]
        return with_previews(job, self._objects.api.namespace, addresses) if addresses else job

    def switch(self) -> None:
        """Apply the Ingresses, and send all clients to the new pods."""
        self._before_acting()
        for progress, ingress in self._ingresses:
            try:
                self._objects.apply(ingress)
            except RefusedError as error:
                progress.refused = refused_object(names.key_of(ingress), error)
                if not progress.may_fail:
                    return
        for name, progress in self._overlapping.items():
            if not progress.is_given_up:
                for item in traffic.services_of(self._objects, name):
                    traffic.route(self._objects, item, progress.step.manifests.template)
                progress.monitored_until = time.monotonic() + progress.service.monitor
        self.has_switched = True

    def _overlaps(self, progress: ServiceProgress) -> bool:
        step = progress.step
        if not (progress.service.settings.proxy and step.manifests.surges and step.size):
            return False
        present = (pod for pod in self._pods(progress) if not (pod.terminating or pod.finished))
        return step.replaces or any(pod.template != step.manifests.template for pod in present)

    def _serving(self, progress: ServiceProgress) -> str | None:
        last_good = self._last_good.get(progress.service.name)
        return serving_template(self._pods(progress), progress.step.manifests.template, last_good)

    def _pods(self, progress: ServiceProgress) -> list[Pod]:
        return [it for it in self._pod_cache.known() if it.replica.service == progress.service.name]

    def _preview(self, progress: ServiceProgress) -> Json:
        return preview_service(self._objects.project, progress.step.manifests)
