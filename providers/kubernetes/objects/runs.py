"""Builds the Job of `readyup run`, and the objects that only it uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import masker_of, one_off_job, secret_data
from readyup.providers.kubernetes.objects.storage import claims_for
from readyup.providers.kubernetes.objects.template import Template
from readyup.supervisor.backend.one_offs import OneOff
from readyup.supervisor.model.one_offs import RunMode
from readyup.supervisor.model.owner import origin_labels_in
from readyup.supervisor.model.replica import ONE_OFF_LABEL
from readyup.supervisor.model.spec import Json, Service

# A pod can be attached to only once it runs. This holds its command back until a line of input says
# that the output is being read.
_GATE = ("sh", "-c", 'read -r _ && exec "$@"', "sh")


@dataclass(frozen=True)
class RunObjects:
    """The manifests of one run."""

    job: Json
    # Its variables and files. They have no role, so no deploy deletes them, and go with the Job.
    owned: list[Json]
    claims: list[Json]


def run_objects(
    request: OneOff, mode: RunMode, files: Mapping[str, Json], gated: Sequence[str]
) -> RunObjects:
    """`files` has the bundles that were read from this machine. `gated` is a whole command line."""
    spec, service = request.spec, _with_console(request.service, mode, gated)
    job = one_off_job(spec, service, request.name, request.labels)
    name, pod = job["metadata"]["name"], job["spec"]["template"]["spec"]
    container = pod["containers"][0]
    labels = names.labels(spec.name) | {ONE_OFF_LABEL: "true"}

    def own(manifest: Json, suffix: str) -> str:
        # A gated Job may be followed by one that is not, before its objects are gone.
        own_name = f"{name}-{suffix}" if gated else f"{name}-{suffix}-direct"
        owned.append(manifest | {"metadata": {"name": own_name, "labels": labels}})
        return own_name

    owned: list[Json] = []
    data = secret_data(Template(spec, service, masker_of(spec)).variables)
    secret = names.manifest("Secret", name, spec.name, "", data=data, immutable=True)
    container["envFrom"] = [{"secretRef": {"name": own(secret, "environment")}}]
    for number, volume in enumerate(pod.get("volumes", ())):
        for kind, key in (("secret", "secretName"), ("configMap", "name")):
            if bundle := files.get(volume.get(kind, {}).get(key, "")):
                volume[kind][key] = own(bundle, f"files-{number}")
    container.pop("lifecycle", None)
    if mode.is_attached:
        container["stdinOnce"] = True
    if mode.auto_remove:
        job["spec"]["ttlSecondsAfterFinished"] = 0
    origin = {"annotations": origin_labels_in(request.labels)}
    claims = [it | {"metadata": it["metadata"] | origin} for it in claims_for(spec, service)]
    return RunObjects(job, owned, claims)


def _with_console(service: Service, mode: RunMode, gated: Sequence[str]) -> Service:
    config = dict(service.config)
    if mode.is_attached:
        config |= {"stdin_open": True, "tty": mode.terminal is not None}
    if gated:
        config |= {"entrypoint": list(_GATE), "command": list(gated)}
    return replace(service, config=config)


def owned_by(job: Json, manifest: Json) -> Json:
    owner = {key: job[key] for key in ("apiVersion", "kind")}
    owner |= {key: job["metadata"][key] for key in ("name", "uid")}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}}


def command_line(service: Service, image: Json | None) -> list[str]:
    """Return all words of the container's command, or none if they depend on an unknown image.

    `image` is the `Config` of the service's image.
    """
    entrypoint, command = (service.config.get(key) for key in ("entrypoint", "command"))
    if entrypoint is not None:
        return [*filter(None, entrypoint[:1]), *entrypoint[1:], *(command or ())]
    if image is None:
        return []
    return [*(image.get("Entrypoint") or ()), *(command or image.get("Cmd") or ())]
