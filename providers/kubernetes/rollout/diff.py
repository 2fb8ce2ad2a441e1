"""Compares a revision with the cluster's objects, for `plan` and `deploy`."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects import names, template_versions
from readyup.providers.kubernetes.objects.bundles import bundles_of, with_running_kits
from readyup.providers.kubernetes.objects.domains import INGRESS
from readyup.providers.kubernetes.objects.manifests import (
    ServiceObjects,
    objects_by_service,
    template_of,
)
from readyup.providers.kubernetes.planner.deploy import Step, jobs_of, renewed
from readyup.providers.kubernetes.planner.routes import (
    refuse_taken_domains,
    verify_jobs_to_run,
    with_verify_jobs,
)
from readyup.providers.kubernetes.rollout.live_objects import LiveObjects, in_parallel
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import timestamp
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.condition import has_completed
from readyup.supervisor.planner.deploy.job_runs import jobs_to_run_again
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


def _mark_of_next_run(spec: Revision, job: str) -> str:
    """Return what stands for the restart time of a job that runs again with its neighbours.

    If the deploy is interrupted and repeated, the mark is the same. The second deploy then waits
    for the Job of the first, and does not run another beside it.
    """
    digests = {name: service.digest for name, service in spec.services.items()}
    return names.fingerprint([restart_times_of(spec).get(job), digests])


def _as_done(manifests: ServiceObjects, size: int) -> Step:
    return Step(manifests, size, [], applies_workload=False, done=True)


@dataclass
class Comparison:
    """Works out the steps that take the cluster's live objects to a revision."""

    cluster: Cluster
    objects: LiveObjects
    previous: Revision | None
    completed: Collection[str]

    def of(self, request: ResolvedRequest) -> tuple[ResolvedRequest, dict[str, Step]]:
        """Return the request with all the restarts that it causes, and a step for each service."""
        request = with_verify_jobs(request)
        request = replace(request, scope=request.scope - request.stopped - request.unchecked)
        spec = with_running_kits(request.spec, self.previous, self.objects.live)
        request = replace(request, spec=with_restart_times(spec, restart_times_of(self.previous)))
        request = replace(request, spec=self._with_template_versions(request))
        steps = self.steps(request.spec, request.scope)
        self._refuse_taken_domains(steps)
        jobs = jobs_of(request)
        if request.skip_jobs:
            steps |= {name: _as_done(steps[name].manifests, steps[name].size) for name in jobs}
        reasons = self._restart_reasons(request, steps)
        marks = dict.fromkeys(reasons, timestamp())
        if not (request.skip_jobs or request.keeps_completed):
            changing = renewed(steps, self.objects.live, self.previous, request.resumed)
            changing.update(request.recreate)
            again = jobs_to_run_again(request.spec, jobs, changing)
            marks |= {name: _mark_of_next_run(request.spec, name) for name in again.keys() - marks}
            reasons |= again
        is_new = bool(marks) or request.spec != self.previous
        for name in verify_jobs_to_run(request, steps, self.objects.live, is_new=is_new):
            # The Job of an interrupted deploy has tested other pods, so it never counts.
            marks[name] = secrets.token_hex(5)
            has_run = steps[name].done or self.objects.workloads(name)
            reasons[name] = "it verifies every change" if has_run else ""
        if marks:
            spec = with_restart_times(request.spec, restart_times_of(request.spec) | marks)
            request = replace(request, spec=spec)
            for name, step in self.steps(spec, marks, rerun_jobs=True).items():
                steps[name] = replace(
                    step, drifted=steps[name].drifted, restart_reason=reasons[name]
                )
        return request, steps

    def _refuse_taken_domains(self, steps: dict[str, Step]) -> None:
        ingresses = (
            it for step in steps.values() for it in step.supporting if it["kind"] == INGRESS
        )
        if new := [it for it in ingresses if names.key_of(it) not in self.objects.live]:
            refuse_taken_domains(new, self.objects.other_ingresses())

    def _restart_reasons(self, request: ResolvedRequest, steps: dict[str, Step]) -> dict[str, str]:
        """Return the services that get new pods although they have not changed, with the reason."""
        replaced = {name for name, step in steps.items() if step.replaces}
        dependents = (
            dependents_to_restart(request.spec, replaced.union(request.recreate)) & request.scope
        )
        reasons = {
            n: "a dependency with `restart: true` changes"
            for n in dependents
            if self.objects.size(n)
        }
        # Pods of an edited template have the same template label as correct ones. A restart gives
        # the correct ones a new label.
        reasons |= {
            n: "its Deployment was edited outside readyup" for n, it in steps.items() if it.drifted
        }
        existing = {n for n, it in steps.items() if it.done or self.objects.workloads(n)}
        reasons |= {name: why for name, why in request.recreate.items() if name in existing}
        unchanged = {name: why for name, why in reasons.items() if name not in replaced}
        return unchanged | dict.fromkeys(request.restart, "it is restarted")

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
        pods = self.cluster.pod_cache.known()
        if not any(it.replica.service == STORE and it.ready for it in pods):
            # The cluster may refuse the original store, or its volume may not let it write.
            changing.add(STORE)
        revised = request.scope & {*changing, *request.recreate}
        earlier = template_versions.revised_in(self.previous) if self.previous else ()
        return template_versions.with_revised(spec, affected & {*revised, *earlier})

    def _step(self, spec: Revision, manifests: ServiceObjects, rerun_jobs: bool) -> Step:
        service, objects = manifests.service, self.objects
        before = self.previous.services.get(service.name) if self.previous else None
        size = starting_size(service, before, objects.size(service.name))
        live = objects.live.get(names.key_of(manifests.workload))
        if service.is_job and not (rerun_jobs or service.is_scheduled_job):
            is_recorded = all(
                has_completed(service, slot, self.completed) for slot in service.slots
            )
            if is_recorded or (live and live.get("status", {}).get("succeeded", 0) >= size):
                return _as_done(manifests, size)
        supporting = [
            *self._missing_bundles(spec, manifests),
            *filter(objects.dry_run, manifests.supporting),
        ]
        if service.is_scheduled_job:
            return Step(manifests, 0, supporting, applies_workload=False, done=True)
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
