"""`readyup doctor` for a Kubernetes target. Checks the cluster, permissions and the file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Literal

from readyup.providers.kubernetes import admission
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.credentials import DeniedError
from readyup.providers.kubernetes.export import resolved_by_name
from readyup.providers.kubernetes.objects.adapt import adapt_for_cluster
from readyup.providers.kubernetes.objects.domains import domains_of
from readyup.providers.kubernetes.objects.manifests import ServiceObjects, objects_by_service
from readyup.providers.kubernetes.objects.security import violation_hint
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.objects.storage import CLAIM
from readyup.providers.kubernetes.permissions import missing_permissions
from readyup.providers.kubernetes.rbac import INGRESS_RULE, RULES
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Event, Note
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed


def run_checks(api: Api, target: ClusterSettings, spec: Revision | None) -> Iterator[Finding]:
    version = api.call("GET", "/version").get("gitVersion", "of an unknown version")
    where = f"context {api.access.context}, namespace {api.namespace}"
    yield Finding("cluster", "ok", f"Kubernetes {version} at {api.access.server}, {where}")
    has_domains = spec and any(map(domains_of, spec.services.values()))
    rules = [rule for rule in RULES if has_domains or rule is not INGRESS_RULE]
    if missing := missing_permissions(api, rules):
        remedy = "Ask for the RBAC role in docs/reference/kubernetes.md."
        yield Finding("rights", "problem", f"you may not {'; '.join(missing)}", remedy)
    else:
        yield Finding("rights", "ok", "you have all the permissions that readyup needs")
    if spec:
        events: list[Event] = []
        try:
            adapted, _ = adapt_for_cluster(spec, None, target, events.append)
        except ConfigError as error:
            yield from (Finding("file", "problem", line) for line in str(error).splitlines())
        else:
            services = objects_by_service(resolved_by_name(adapted, lambda _: None)).values()
            yield from _check_pods(api, services)
            yield from _check_claims(api, services)
        yield from (Finding("file", "warning", it.text) for it in events if isinstance(it, Note))


def _check_pods(api: Api, services: Collection[ServiceObjects]) -> Iterator[Finding]:
    """Yield one finding for all the services that have the same violation."""

    def check(it: ServiceObjects) -> tuple[str, bool]:
        refusal = admission.pod_refusal(api, it.workload)
        message = admission.pod_warning(api, it.workload) if refusal is None else refusal
        return message, bool(refusal)

    groups = defaultdict(list)
    for it, outcome in zip(services, clock.parallel("pods", check, services, 6), strict=True):
        groups[outcome].append(it.service.name)
    for (message, is_refused), names in groups.items():
        if message:
            subject = names[0] if len(names) == 1 else f"each of {listed(names)}"
            level: Literal["problem", "warning"] = "problem" if is_refused else "warning"
            yield Finding("pods", level, f"{subject} {message}", violation_hint(message))


def _check_claims(api: Api, services: Iterable[ServiceObjects]) -> Iterator[Finding]:
    parts = (part for it in services for part in it.supporting if part["kind"] == CLAIM)
    by_class = defaultdict(list)
    for name, claim in {it["metadata"]["name"]: it for it in parts}.items():
        with ignoring(DeniedError):
            live, wanted = api.get(CLAIM, name), claim["spec"].get("storageClassName", "")
            if live is None:
                # A class that the cluster fills in by default needs no check.
                needs_check = bool(wanted) or admission.class_of(api, claim) == ""
            else:
                needs_check = admission.has_no_storage(live)
            if needs_check:
                by_class[wanted].append(name)
    for name, claims in by_class.items():
        exists = admission.class_exists(api, name) if name else False
        if exists is None:
            text = f"could not check that the StorageClass {name} exists, as you may not read it"
            remedy = f"Ask an administrator to run `kubectl get storageclass {name}`."
            yield Finding("volumes", "warning", text, remedy)
        elif not exists:
            lacking = f"StorageClass {name}" if name else "default StorageClass"
            text = f"the cluster has no {lacking}, so no volume is provisioned for {listed(claims)}"
            yield Finding("volumes", "problem", text, admission.CLASS_HINT)
