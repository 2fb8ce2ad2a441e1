"""Builds a pod's security settings, and names the keys that Pod Security asks for."""

from __future__ import annotations

from readyup.providers.kubernetes.objects.unsupported import SECURITY_OPTIONS
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.text import listed

# The user `nonroot` of distroless images, by convention.
NON_ROOT_USER = 65532
# Compose keys for the store. This user owns the data in the official images of Redis and Valkey.
STORE_KEYS: Json = {"user": "999:1000", "cap_drop": ["ALL"], "security_opt": ["no-new-privileges"]}
# As on Docker, any user may then listen on a port such as 80. Every standard allows this setting.
LOW_PORTS = {"net.ipv4.ip_unprivileged_port_start": "0"}
VIOLATION = "PodSecurity"
USER_HINT = (
    "Give the service a numeric `user`, such as 1000, that can read the image's files. Or end "
    "the Dockerfile with such a USER."
)
# By a phrase of the cluster's message. The target's `pod_security` takes the place of these.
_TO_ADD = {
    "runAsNonRoot != true": "a numeric `user`, such as 1000",
    'capabilities.drop=["ALL"]': "`cap_drop: [ALL]`",
    "allowPrivilegeEscalation != false": "`security_opt: [no-new-privileges]`",
}
_TO_REMOVE = {
    "securityContext.privileged=true": "`privileged`",
    "capabilities.add": "the refused capabilities from `cap_add`",
    '"Unconfined"': "`unconfined` from `security_opt`",
    "forbidden sysctls": "the refused `sysctls`",
    "runAsUser=0": "root as its `user`",
}


def container_security(config: Json, *, is_restricted: bool) -> Json:
    """Return a container's securityContext. The service's keys override `is_restricted`."""
    user, _, group = config.get("user", "").replace("root", "0").partition(":")
    found: Json = {k: int(v) for k, v in (("runAsUser", user), ("runAsGroup", group)) if v}
    if found.get("runAsUser", is_restricted):
        found["runAsNonRoot"] = True
    capabilities = {
        key: sorted(name.upper().removeprefix("CAP_") for name in config.get(f"cap_{key}", ()))
        for key in ("add", "drop")
    }
    if is_restricted:
        capabilities["drop"] = ["ALL"]
        # The API server refuses the two together, in words that name no standard.
        if not (config.get("privileged") or "SYS_ADMIN" in capabilities["add"]):
            found["allowPrivilegeEscalation"] = False
    for option in config.get("security_opt", ()):
        found |= SECURITY_OPTIONS[option.replace(":", "=")]
    optional = {
        "capabilities": {key: value for key, value in capabilities.items() if value},
        "privileged": config.get("privileged"),
        "readOnlyRootFilesystem": config.get("read_only"),
    }
    found |= {key: value for key, value in optional.items() if value}
    # Docker applies its default seccomp profile unless told otherwise. Kubernetes applies none.
    return {"seccompProfile": {"type": "RuntimeDefault"}} | found


def needs_image_user(workload: Json) -> bool:
    """Return whether its pods start only if the image's USER is a number other than 0."""
    settings = workload["spec"]["template"]["spec"]["containers"][0]["securityContext"]
    return bool(settings.get("runAsNonRoot")) and "runAsUser" not in settings


def violation_hint(message: str) -> str:
    """Return what to change in the file, if the cluster's message is from Pod Security."""
    if VIOLATION not in message:
        return ""
    add, remove = ([v for k, v in it.items() if k in message] for it in (_TO_ADD, _TO_REMOVE))
    sentences = [
        add and f"Give the service {listed(add)}.",
        add and "`pod_security: restricted` on the target sets all but the user for every service.",
        remove and f"Remove {listed(remove)}, or use a namespace that allows it.",
    ]
    return " ".join(it for it in sentences if it)
