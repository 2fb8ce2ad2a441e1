"""The least rights that readyup needs, all within one namespace."""

from __future__ import annotations

from readyup.supervisor.model.spec import Json

# Applying an object takes `patch`, and `create` too if it is new.
_APPLIED = ["get", "list", "create", "patch", "delete"]


def _rule(group: str, resources: list[str], verbs: list[str]) -> Json:
    return {"apiGroups": [group], "resources": resources, "verbs": verbs}


RULES = [
    _rule("apps", ["deployments"], _APPLIED),
    _rule("apps", ["replicasets"], ["deletecollection"]),
    _rule("batch", ["jobs"], _APPLIED),
    _rule("", ["services", "secrets", "persistentvolumeclaims"], _APPLIED),
    # Their names hold their content's digest, so none is looked for as another's.
    _rule("", ["configmaps"], _APPLIED[1:]),
    _rule("", ["pods"], ["list", "watch", "delete", "deletecollection"]),
    _rule("", ["pods/log"], ["get"]),
    # A WebSocket is opened with GET. Newer servers ask for `create` besides.
    _rule("", ["pods/exec", "pods/portforward"], ["get", "create"]),
    _rule("", ["events"], ["list", "watch"]),
    _rule("coordination.k8s.io", ["leases"], ["get", "create", "update", "patch", "delete"]),
]
