"""The API version of each kind of object that readyup uses."""

from __future__ import annotations

CORE_VERSION = "v1"
_GROUP_VERSIONS = {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "Job": "batch/v1",
    "Ingress": "networking.k8s.io/v1",
    "Lease": "coordination.k8s.io/v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
}


def api_version(kind: str) -> str:
    return _GROUP_VERSIONS.get(kind, CORE_VERSION)
