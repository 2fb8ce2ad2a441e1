"""Decides which pods get a proxied service's traffic, when `verify` runs, and who has a domain."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.domains import hosts_of
from readyup.providers.kubernetes.planner.deploy import Objects, Step, workloads_in
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.spec import Json


def serving_template(pods: Iterable[Pod], new: str, last_good: str | None) -> str | None:
    """Return the template whose pods serve until the switch, or None to let every pod serve.

    `pods` are those of one service. An interrupted deploy may have left some of a third template.
    """
    present = [pod for pod in pods if not (pod.terminating or pod.finished)]
    if all(pod.template == new for pod in present):
        return None
    ready = [pod.template for pod in sorted(present, key=lambda it: it.created_at) if pod.ready]
    return last_good if last_good in ready else next((it for it in ready if it != new), None)


def with_verify_jobs(request: ResolvedRequest) -> ResolvedRequest:
    """Add the `verify` jobs of earlier deploys to a deploy that does not name them."""
    if not request.is_from_file:
        return request
    jobs = (name for name, it in request.spec.services.items() if it.settings.verify)
    return replace(request, scope=request.scope.union(n for n in jobs if not request.is_orphan(n)))


def verify_jobs_to_run(
    request: ResolvedRequest, steps: Mapping[str, Step], objects: Objects, *, is_new: bool
) -> list[str]:
    """Return the `verify` jobs that run. `is_new` means a new revision, or a restart of pods."""
    if request.skip_jobs or not (request.is_from_file or request.is_rollback):
        return []
    running = {*map(names.service_of, workloads_in(objects))}
    removes = any(name not in steps and not request.leaves_alone(name) for name in running)
    if not (is_new or removes or any(step.has_changes for step in steps.values())):
        return []
    return [it.name for it in request.services if it.settings.verify and it.replicas]


def refuse_taken_domains(wanted: Collection[Json], others: Collection[Json]) -> None:
    """Raise if one of the `others`, which are not the project's Ingresses, has a wanted domain."""
    for ingress, other in ((ingress, other) for ingress in wanted for other in others):
        classes = {it["spec"].get("ingressClassName") for it in (ingress, other)} - {None}
        taken = {*hosts_of(ingress)} & _whole_hosts(other)
        if taken and len(classes) < 2:
            metadata, owner = other["metadata"], names.label_of(other, PROJECT_LABEL)
            whose = f"the project {owner}, with " if owner else ""
            raise ConfigError(
                f"services.{names.service_of(ingress)}.x-readyup.proxy.domains: {min(taken)} is "
                f"already used by {whose}the Ingress {metadata['name']} in the namespace "
                f"{metadata['namespace']}. {NOTHING_TOUCHED} Remove it there, or choose another."
            )


def _whole_hosts(ingress: Json) -> set[str]:
    """Return the hosts whose root path the Ingress has. cert-manager's own have only one path."""
    return {
        rule.get("host", "")
        for rule in ingress["spec"].get("rules", ())
        for path in rule.get("http", {}).get("paths", ())
        if path.get("path", "/") in ("/", "/*")
    }
