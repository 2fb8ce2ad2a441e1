"""Exports a project's manifests for use with other tools. It needs no cluster and no engine."""

from __future__ import annotations

import base64
import secrets

from readyup.providers.kubernetes import images
from readyup.providers.kubernetes.objects import names, template_versions
from readyup.providers.kubernetes.objects.adapt import adapt_for_cluster
from readyup.providers.kubernetes.objects.manifests import ENVIRONMENT, objects_by_service
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Image, Json, Service, Spec
from readyup.supervisor.model.system import STORE
from readyup.supervisor.planner.scaling import starting_size
from readyup.supervisor.store.config import with_store
from readyup.supervisor.util.masking import MASK, Masker, is_secret


def manifests(
    wanted: Spec, settings: Json, store_image: str | None, emit: Emit, *, show_secrets: bool
) -> list[Json]:
    """Return the project's manifests, in an order in which they can be applied."""
    target = ClusterSettings(settings)
    spec = with_store(Revision.draft(wanted), secrets.token_hex(20), store_image)
    spec, bundles = adapt_for_cluster(spec, None, target, emit)
    spec = resolved_by_name(spec, emit)
    services = objects_by_service(spec).values()
    workloads = [
        objects.with_replicas(starting_size(objects.service, None, 0))
        for objects in services
        if not objects.service.is_scheduled_job
    ]
    for name in (it.name for it in spec.ordered if it.settings.schedule):
        emit(Note(f"{name}: its schedule is left out, since only the daemon runs it.", "warning"))
    supporting = {names.key_of(part): part for objects in services for part in objects.supporting}
    found = [*bundles, *supporting.values(), *workloads]
    if namespace := names.namespace_of(target, spec.name):
        found = [it | {"metadata": it["metadata"] | {"namespace": namespace}} for it in found]
    masker = Masker()
    masker.learn(secrets_of(spec))
    shown = found if show_secrets else [_masked(item, masker) for item in found]
    if shown != found:
        emit(
            Note(
                "Secrets are masked, so these manifests cannot be applied. Pass --show-secrets to "
                "include them.",
                "warning",
            )
        )
    return shown


def resolved_by_name(spec: Revision, emit: Emit) -> Revision:
    """Return an adapted spec from which manifests can be built, without building any image."""
    spec = resolve(spec, {s.name: _image(spec, s, emit) for s in spec.services.values()})
    return template_versions.with_revised(spec, spec.services.keys() & {STORE})


def _image(spec: Revision, service: Service, emit: Emit) -> Image:
    name = service.config.get("image") or images.repository(spec, service)
    if "build" in service.config:
        emit(
            Note(
                f"{service.name}: --manifests builds nothing. Push its image as {name}.",
                "warning",
            )
        )
    return Image(name, name=name)


def _masked(item: Json, masker: Masker) -> Json:
    """Return the manifest with its secrets masked.

    The mask is not valid base64, so the cluster rejects a masked Secret that is applied by mistake.
    """
    if item["kind"] != "Secret":
        masked: Json = masker.mask_tree(item)
        return masked

    def must_mask(name: str, value: str) -> bool:
        if names.label_of(item, names.ROLE_LABEL) != ENVIRONMENT:
            return True
        text = base64.b64decode(value).decode(errors="replace")
        return is_secret(name, text) or masker.holds_secret(text)

    return item | {
        "data": {k: MASK if must_mask(k, v) else v for k, v in item.get("data", {}).items()}
    }
