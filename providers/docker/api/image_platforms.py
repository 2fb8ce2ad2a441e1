"""Inspects an image for one platform. The containerd store keeps several under one name and id."""

from __future__ import annotations

from urllib.parse import quote

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.engine_kind import has_containerd_store
from readyup.supervisor.errors import GoneError
from readyup.supervisor.model.spec import Json

_FIRST_API_WITH_PLATFORM = (1, 49)
_CPU_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}


def inspect_image(api: Api, reference: str, platform: str = "") -> Json | None:
    """Describe the image for `platform` if the engine has that, and otherwise for one that it has.

    Unless it is asked for another, the engine describes its own platform. If that one was not
    pulled, it may give no settings at all.
    """
    path = f"/images/{quote(reference, safe='/:@')}/json"
    try:
        found: Json = api.get(path)
        is_described = bool(found.get("Architecture"))
        if is_described and (not platform or same_platform(_name(found), platform)):
            return found
        if api.version < _FIRST_API_WITH_PLATFORM or not has_containerd_store(api):
            return found
        pulled = _pulled_platforms(api.get(path, manifests=True))
        wanted = [it for it in pulled if platform and _matches(it, platform)]
        if not (choices := wanted or ([] if is_described else pulled)):
            return found
        # That answer has the id of one platform's manifest, by which the image cannot be found.
        return dict(api.get(path, platform=choices[0]), Id=found["Id"])
    except GoneError:
        return None


def same_platform(actual: str, wanted: str) -> bool:
    parts = wanted.lower().split("/")
    cpu = parts[1] if len(parts) > 1 else parts[0]
    return cpu == "linux" or actual.split("/")[1] == _CPU_ALIASES.get(cpu, cpu)


def _name(image: Json) -> str:
    return f"{image.get('Os')}/{image['Architecture']}"


def manifest_digest(image: Json, platform: str) -> str:
    """Return the digest of an inspected image's manifest for a platform, or "" if it lists none."""
    pulled = _pulled_manifests(image)
    for manifest in pulled:
        own = (manifest.get("ImageData") or {}).get("Platform", {})
        if len(pulled) == 1 or f"{own.get('os')}/{own.get('architecture')}" == platform:
            return str(manifest["ID"])
    return ""


def _pulled_platforms(image: Json) -> list[Json]:
    return [it["ImageData"]["Platform"] for it in _pulled_manifests(image)]


def _pulled_manifests(image: Json) -> list[Json]:
    manifests = image.get("Manifests") or ()
    return [it for it in manifests if it.get("Kind") == "image" and it.get("Available")]


def _matches(platform: Json, wanted: str) -> bool:
    variant = "".join(wanted.split("/")[2:])
    is_same_cpu = same_platform(f"{platform['os']}/{platform['architecture']}", wanted)
    return is_same_cpu and (not variant or platform.get("variant", variant) == variant)
