"""Compares a revision with the cluster's objects, for `plan` and `deploy`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects import names, template_versions
from readyup.providers.kubernetes.objects.bundles import bundles_of, with_running_kits
from readyup.providers.kubernetes.objects.manifests import (
    ServiceObjects,
    objects_by_service,
    template_of,
)
from readyup.providers.kubernetes.planner.deploy import Step
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, in_parallel
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import timestamp
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json
from readyup.supervisor.planner.condition import has_completed
from readyup.supervisor.planner.goal import dependents_to_restart
from readyup.supervisor.planner.scaling import starting_size


def with_restart_times(spec: Revision, times: Json) -> Revision:
    """Return the spec with these restart times, by service.

    The time is part of the pod template, so a new one replaces the service's pods.
    """
    kept = {name: time for name, time in times.items() if name in spec.services}
    return replace(spec, model=spec.model | {"restarts": kept})


def restart_times_of(spec: Revision | None) -> Json:
    times: Json = spec.model.get("restarts", {}) if spec else {}
    return times


@dataclass
class Comparison:
    """Works out the steps that take the cluster's live objects to a revision."""

    cluster: Cluster
    objects: LiveObjects
    previous: Revision | None
    completed: Collection[str]

    def of(self, request: ResolvedRequest) -> tuple[ResolvedRequest, dict[str, Step]]:
        """Return the request with all the restarts that it causes, and a step for each service."""
        spec = with_running_kits(request.spec, self.previous, self.objects.live)
        request = replace(request, spec=with_restart_times(spec, restart_times_of(self.previous)))
        request = replace(request, spec=self._with_template_versions(request))
        steps = self.steps(request.spec, request.scope)
        replaced = {name for name, step in steps.items() if step.replaces}
        # Pods of an edited template have the same template label as correct ones. A restart gives
        # the correct ones a new label.
        to_restart = {name for name, step in steps.items() if step.drifted}
        to_restart |= {
            n
            for n in dependents_to_restart(request.spec, replaced) & request.scope
            if self.objects.size(n)
        }
        if to_restart := (to_restart - replaced) | request.restart:
            spec = with_restart_times(
                request.spec,
                restart_times_of(request.spec) | dict.fromkeys(to_restart, timestamp()),
            )
            request = replace(request, spec=spec, restart=frozenset(to_restart))
            restarted = self.steps(spec, to_restart, rerun_jobs=True)
            steps |= {n: replace(it, drifted=steps[n].drifted) for n, it in restarted.items()}
        return request, steps

    def steps(
        self, spec: Revision, scope: Collection[str], *, rerun_jobs: bool = False
    ) -> dict[str, Step]:
        in_scope = [
            manifests for name, manifests in objects_by_service(spec).items() if name in scope
        ]
        found = in_parallel(lambda manifests: self._step(spec, manifests, rerun_jobs), in_scope)
        return {step.manifests.service.name: step for step in found}

    def _with_template_versions(self, request: ResolvedRequest) -> Revision:
        """Return the spec with a revised template for each service that gets new pods anyway."""
        spec = template_versions.with_revised(request.spec, ())
        affected = {it.name for it in spec.services.values() if template_versions.differ(it)}
        if not affected:
            return spec
        in_use = {*map(template_of, self.objects.workloads())}
        in_use |= {pod.template for pod in self.cluster.pod_cache.known()}
        changing = {n for n, it in objects_by_service(spec).items() if it.template not in in_use}
        revised = request.scope & {*changing, *request.recreate}
        earlier = template_versions.revised_in(self.previous) if self.previous else ()
        return template_versions.with_revised(spec, affected & {*revised, *earlier})

    def _step(self, spec: Revision, manifests: ServiceObjects, rerun_jobs: bool) -> Step:
        service, objects = manifests.service, self.objects
        before = self.previous.services.get(service.name) if self.previous else None
        size = starting_size(service, before, objects.size(service.name))
        live = objects.live.get(names.key_of(manifests.workload))
        if service.is_job and not rerun_jobs:
            is_recorded = all(
                has_completed(service, slot, self.completed) for slot in service.slots
            )
            if is_recorded or (live and live.get("status", {}).get("succeeded", 0) >= size):
                return Step(manifests, size, [], applies_workload=False, done=True)
        supporting = [
            *self._missing_bundles(spec, manifests),
            *filter(objects.dry_run, manifests.supporting),
        ]
        after = objects.dry_run(manifests.with_replicas(size))
        has_other_template = any(
            template_of(it) != manifests.template for it in objects.workloads(service.name)
        )
        edited = after and live and after["spec"]["template"] != live["spec"]["template"]
        return Step(
            manifests,
            size,
            supporting,
            bool(after),
            has_other_template,
            bool(edited and not has_other_template),
        )

    def _missing_bundles(self, spec: Revision, manifests: ServiceObjects) -> list[Json]:
        """Return the service's file bundles that the cluster does not have yet."""
        absent = []
        for name in bundles_of(manifests.service):
            kind = spec.model["bundles"][name]["kind"]
            if f"{kind}/{name}" in self.objects.live:
                continue
            if name not in self.cluster.files:
                raise ConfigError(
                    f"The {kind} {name}, which holds files of {manifests.service.name}, was "
                    "deleted. Deploy from the file again."
                )
            absent.append(self.cluster.files[name])
        return absent
