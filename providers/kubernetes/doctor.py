"""What `readyup doctor` checks of a cluster."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.objects.adapt import arranged
from readyup.providers.kubernetes.rbac import RULES
from readyup.supervisor.backend.containers import Finding
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Event, Note
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.util.text import listed


def examine(api: Api, target: Json, spec: Spec | None) -> Iterator[Finding]:
    version = api.call("GET", "/version").get("gitVersion", "of an unknown version")
    where = f"context {api.access.context}, namespace {api.namespace}"
    yield Finding("cluster", "ok", f"Kubernetes {version} at {api.access.server}, {where}")
    if lacking := _lacking(api):
        remedy = "Ask for the role that docs/kubernetes.md gives."
        yield Finding("rights", "problem", f"you may not {'; '.join(lacking)}", remedy)
    else:
        yield Finding("rights", "ok", "all that readyup needs")
    if spec:
        said: list[Event] = []
        try:
            arranged(spec, None, target, said.append)
        except ConfigError as error:
            yield from (Finding("file", "problem", line) for line in str(error).splitlines())
        yield from (Finding("file", "warning", it.text) for it in said if isinstance(it, Note))


def _lacking(api: Api) -> list[str]:
    def denied(wanted: tuple[str, str, list[str]]) -> str:
        group, resource, verbs = wanted
        verbs = [verb for verb in verbs if not _allowed(api, group, resource, verb)]
        return f"{listed(verbs)} {resource}" if verbs else ""

    wanted = [(r["apiGroups"][0], it, r["verbs"]) for r in RULES for it in r["resources"]]
    with ThreadPoolExecutor(6, "rights") as pool:
        return list(filter(None, pool.map(denied, wanted)))


def _allowed(api: Api, group: str, resource: str, verb: str) -> bool:
    """Each right is asked for by itself, since EKS's authorizer cannot list a user's rules."""
    whole, _, part = resource.partition("/")
    asked = {"group": group, "resource": whole, "subresource": part, "verb": verb}
    review = {"spec": {"resourceAttributes": asked | {"namespace": api.namespace}}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return bool(api.call("POST", path, review)["status"]["allowed"])
