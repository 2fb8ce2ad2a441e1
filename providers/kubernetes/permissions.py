"""Asks the cluster which of some RBAC rules the user lacks."""

from __future__ import annotations

from readyup.providers.kubernetes.client.api import Api
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed


def missing_permissions(api: Api, rules: list[Json]) -> list[str]:
    def denied(wanted: tuple[str, str, list[str]]) -> str:
        group, resource, verbs = wanted
        verbs = [verb for verb in verbs if not _is_allowed(api, group, resource, verb)]
        return f"{listed(verbs)} {resource}" if verbs else ""

    wanted = [(r["apiGroups"][0], it, r["verbs"]) for r in rules for it in r["resources"]]
    return list(filter(None, clock.parallel("permissions", denied, wanted, 6)))


def _is_allowed(api: Api, group: str, resource: str, verb: str) -> bool:
    """Return whether the user has one permission.

    Each is checked separately, because the authorizer of EKS cannot list a user's rules.
    """
    name, _, subresource = resource.partition("/")
    attributes = {"group": group, "resource": name, "subresource": subresource, "verb": verb}
    review = {"spec": {"resourceAttributes": attributes | {"namespace": api.namespace}}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return bool(api.call("POST", path, review)["status"]["allowed"])
