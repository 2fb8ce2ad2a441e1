"""Decides what a deploy to a cluster changes, records and commits."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import (
    WORKLOADS,
    ServiceObjects,
    size_of,
    template_of,
)
from readyup.providers.kubernetes.objects.probes import readyup_probes
from readyup.providers.kubernetes.objects.storage import writable_claims
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.intent import (
    FinishIntent,
    PlannedResource,
    RolloutIntent,
    Workload,
    WorkloadSnapshot,
)
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Resource
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Dependency, Json, Service
from readyup.supervisor.model.system import system_dependencies
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.deploy.commit import (
    Commit,
    completed_jobs,
    with_failed_jobs_skipped,
)
from readyup.supervisor.planner.deploy.job_runs import jobs_in

# A project's objects, by `names.key_of`.
Objects = Mapping[str, Json]


@dataclass(frozen=True)
class Step:
    """What a deploy has to apply for one service."""

    manifests: ServiceObjects
    size: int
    # The supporting objects, such as Secrets and Services, that are new or changed.
    supporting: list[Json]
    # Whether its Deployment or Job is new or changed.
    applies_workload: bool
    # Whether existing pods are replaced.
    replaces: bool = False
    # Whether its pod template was edited outside readyup.
    drifted: bool = False
    # Whether it is a job that has completed.
    done: bool = False
    # Why it gets new pods although it has not changed.
    restart_reason: str = ""

    @property
    def has_changes(self) -> bool:
        return self.applies_workload or bool(self.supporting)


def dependencies_to_await(spec: Revision, service: Service) -> list[Dependency]:
    """Return the dependencies that the service has to wait for before it starts."""
    needs = [d for d in spec.needs(service) if not _can_start_later(d, spec.services[d.service])]
    system = system_dependencies(spec, service)
    return needs + [Dependency(name, "service_healthy", False) for name in system]


def _can_start_later(dependency: Dependency, service: Service) -> bool:
    """Return whether the dependency only takes tasks, which can wait in its queue."""
    return dependency.condition == "service_started" and service.only_takes_tasks


def workloads_in(objects: Objects) -> list[Json]:
    return [item for item in objects.values() if item["kind"] in WORKLOADS]


def snapshot_of(intent: RolloutIntent) -> WorkloadSnapshot:
    return intent.snapshot or WorkloadSnapshot([], [])


def with_unfinished(request: ResolvedRequest, state: LedgerState) -> ResolvedRequest:
    """Add the services that an unfinished deploy has changed, even if they are not named."""
    workloads = snapshot_of(state.unfinished).workloads if state.unfinished else []
    changed = {it.service for it in workloads if it.is_changed}
    return replace(request, scope=request.scope | (changed & request.spec.services.keys()))


def left_alone(request: ResolvedRequest, objects: Objects, state: LedgerState) -> set[str]:
    """Return the services whose objects the deploy neither changes nor removes."""
    before = state.unfinished.resources if state.unfinished else objects
    present = {names.service_of(item) for key, item in objects.items() if key in before}
    return request.untouched | (present - request.scope if request.partial else set())


def replaced(steps: Mapping[str, Step]) -> set[str]:
    return {name for name, step in steps.items() if step.replaces}


def jobs_of(request: ResolvedRequest) -> frozenset[str]:
    """Return the names of the request's jobs. No other service completes on a cluster."""
    return jobs_in(request, completed=())


def renewed(
    steps: Mapping[str, Step],
    objects: Objects,
    previous: Revision | None,
    resumed: Collection[str] = (),
) -> set[str]:
    """Return the services that are new or replaced, and the jobs that run."""
    running = {*resumed, *(names.service_of(it) for it in workloads_in(objects) if size_of(it))}
    before = previous.services if previous else {}

    def is_renewed(step: Step) -> bool:
        service = step.manifests.service
        # An interrupted deploy may have applied the change already.
        is_changed = before.get(service.name, service).digest != service.digest
        is_new = service.is_job or service.name not in running
        return is_changed or is_new or step.replaces or step.drifted

    return {name for name, it in steps.items() if it.size and not it.done and is_renewed(it)}


def refuse_shared_claims(
    request: ResolvedRequest, objects: Objects, steps: Mapping[str, Step], state: LedgerState
) -> None:
    """Raise if a claim would pass from one service to another while both run."""
    # A service that was removed from the file loses its claims, even if its pods keep running.
    keep = {name for name in left_alone(request, objects, state) if not request.is_orphan(name)}
    refuse_handover(workloads_in(objects), steps, keep)


def refuse_handover(live: list[Json], steps: Mapping[str, Step], keep: Collection[str]) -> None:
    """Raise if a writable claim would move between services, other than from those in `keep`.

    A service's old pods run until the whole deploy is ready, and two databases that write to one
    volume corrupt it.
    """
    running = (it for it in live if it["kind"] == "Deployment" and size_of(it))
    before = {names.service_of(it): writable_claims(it) for it in running}
    after = {n: writable_claims(it.manifests.workload) for n, it in steps.items() if it.size}
    for source in sorted(before.keys() - keep):
        released = before[source].difference(after.get(source, ()))
        for receiver, claims in after.items():
            if not steps[receiver].done and (
                both := released & claims.difference(before.get(receiver, ()))
            ):
                raise ConfigError(
                    f"The volume {min(both)} would move from {source} to {receiver}, and on "
                    f"Kubernetes both would write to it during the deploy. {NOTHING_TOUCHED} Stop "
                    f"{source} first, with `readyup scale {source}=0` or a deploy that has "
                    "neither service."
                )


def intent_before(
    revision: int,
    deploy: str,
    objects: Objects,
    pods: Sequence[Pod],
    steps: Mapping[str, Step],
    missing: Sequence[Resource],
    untouched: Collection[str],
    unfinished: RolloutIntent | None,
) -> RolloutIntent:
    """Return the intent to write before the deploy, with a snapshot of what exists now.

    After an unfinished deploy, the snapshot from before that deploy is kept, so that an undo
    returns to it.
    """

    def recorded(workload: Json) -> Workload:
        size, template = size_of(workload), template_of(workload)
        was_ready = sum(pod.ready and pod.template == template for pod in pods) >= size
        key, service = names.key_of(workload), names.service_of(workload)
        return Workload(key, service, size, was_ready, is_changed=False)

    workloads = workloads_in(objects)
    templates = {*map(template_of, workloads), *(pod.template for pod in pods)}
    present = WorkloadSnapshot([*map(recorded, workloads)], sorted(templates))
    base = unfinished or RolloutIntent(revision, resources=[*objects], snapshot=present)
    changed = {name for name, step in steps.items() if step.has_changes}
    # If an object's name moves to another service, an undo must restore it for the old one.
    taken = {names.key_of(part) for step in steps.values() for part in step.supporting}
    changed |= {names.service_of(item) for key, item in objects.items() if key in taken}
    snapshot = snapshot_of(base)
    marked = [
        replace(it, is_changed=it.is_changed or it.service in changed) for it in snapshot.workloads
    ]
    return replace(
        base,
        revision=revision,
        deploys=[*base.deploys, deploy],
        planned_resources=sorted(
            {*base.planned_resources, *(PlannedResource(it.host, it.name) for it in missing)}
        ),
        untouched=sorted(untouched),
        snapshot=replace(snapshot, workloads=marked),
    )


def plan_commit(
    base: Baseline,
    request: ResolvedRequest,
    intent: RolloutIntent,
    slots: Sequence[SlotState],
    pods: Sequence[Pod],
    *,
    has_acted: bool,
) -> Commit:
    """Decide what a deploy that has become ready records, and whether it has to clean up."""
    state = base.state
    runs = {pod.id: pod.replica.run for pod in pods}
    proven = {uid: run for uid, run in state.proven.items() if runs.get(uid) == run}
    probed = {service.name for service in request.services if readyup_probes(service)}
    proven |= {
        r.id: r.run
        for it in slots
        if (r := it.replica) and r.service in probed and it.condition.good
    }
    finish = None
    if not has_acted and isinstance(state.intent, FinishIntent):
        finish = state.intent
    elif has_acted and (intent.resources or state.unfinished):
        finish = FinishIntent(intent.revision, untouched=intent.untouched)
    completed = completed_jobs(
        with_failed_jobs_skipped(request, slots), state.completed, intent.untouched
    )
    return Commit(slots, finish, proven, completed, base.replicas, has_changed=has_acted)
