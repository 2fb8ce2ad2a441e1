"""A file's objects, for people who apply them by other means. It asks no cluster and no engine."""

from __future__ import annotations

import base64
import secrets

from readyup.providers.kubernetes import images
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.adapt import arranged
from readyup.providers.kubernetes.objects.manifests import ENVIRONMENT, units_of
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.revision import resolve
from readyup.supervisor.model.spec import Image, Json, Service, Spec
from readyup.supervisor.planner.scaling import starting_size
from readyup.supervisor.store import config as store
from readyup.supervisor.util.masking import MASK, Masker, is_secret


def manifests(
    spec: Spec, target: Json, store_image: str | None, emit: Emit, *, show_secrets: bool
) -> list[Json]:
    """Return them in the order in which they can be applied."""
    spec = store.with_store(spec, secrets.token_hex(20), store_image)
    spec, bundles = arranged(spec, None, target, emit)
    spec = resolve(spec, {s.name: _image(spec, s, emit) for s in spec.services.values()})
    units = units_of(spec).values()
    workloads = [unit.sized(starting_size(unit.service, None, 0)) for unit in units]
    parts = {names.key_of(part): part for unit in units for part in unit.parts}
    found = [*bundles, *parts.values(), *workloads]
    if namespace := names.namespace_of(target, spec.name):
        found = [it | {"metadata": it["metadata"] | {"namespace": namespace}} for it in found]
    masker = Masker()
    masker.learn_spec(spec)
    shown = found if show_secrets else [_masked(item, masker) for item in found]
    if shown != found:
        emit(Note("Secrets are masked, so this cannot be applied; pass --show-secrets.", "warning"))
    return shown


def _image(spec: Spec, service: Service, emit: Emit) -> Image:
    name = service.config.get("image") or images.repository(spec, service)
    if "build" in service.config:
        emit(Note(f"{service.name}: nothing is built here; push its image as {name}.", "warning"))
    return Image(name, name=name)


def _masked(item: Json, masker: Masker) -> Json:
    """The mask is no base64, so the cluster refuses a Secret that was applied by mistake."""
    if item["kind"] != "Secret":
        masked: Json = masker.mask_tree(item)
        return masked

    def hidden(name: str, value: str) -> bool:
        if names.label_of(item, names.ROLE_LABEL) != ENVIRONMENT:
            return True
        text = base64.b64decode(value).decode(errors="replace")
        return is_secret(name, text) or masker.mask(text) != text

    return item | {
        "data": {k: MASK if hidden(k, v) else v for k, v in item.get("data", {}).items()}
    }
