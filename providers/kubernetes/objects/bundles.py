"""Packs the files that pods mount: read-only bind mounts, secrets, configs and the agent kit.

The files of one mount form a bundle, which is an immutable ConfigMap or Secret with a digest of its
content in its name. A revision stores those names, so editing a file replaces the pods, and a
rollback gets the old files.
"""

from __future__ import annotations

import base64
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.certificates import certificate_of, with_tls_secret
from readyup.providers.kubernetes.objects.networking import container_names_in
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.util.masking import Masker, is_secret

ROLE = "files"
_MAX_BYTES = 1 << 20
_MAX_FILES = 1000
_DEFAULT_FOLDERS = {"secrets": "/run/secrets", "configs": "/"}
# The path inside its bundle of a file that is mounted on its own.
SINGLE_FILE = "it"


class File(NamedTuple):
    """The content and the permission bits of one file in a bundle."""

    data: bytes
    mode: int = 0o444


def with_bundles(
    spec: Revision, services: list[Service], carried: Mapping[str, str], masker: Masker
) -> tuple[Revision, list[Json]]:
    """Read the services' files. Return a spec that mounts bundles, and the bundles' manifests.

    `carried` is the `contents` of the revision that the spec's other services come from.
    """
    index, objects = dict(spec.model.get("bundles", {})), {}
    updated, contents = dict(spec.services), {**carried, **spec.contents}
    for service in services:
        mounts = [m for m in service.config.get("volumes", []) if m["type"] != "bind"]
        for target, kind, files, single in _file_mounts(spec, service, contents):
            texts = [file.data.decode(errors="replace") for file in files.values()]
            # Usually far more people can read a ConfigMap than a Secret.
            secret = target != KIT_PATH and any(map(masker.holds_secret, texts))
            entry, manifest = _build_bundle(spec.name, "Secret" if secret else kind, files)
            if target != KIT_PATH and (mentioned := container_names_in(spec.name, texts)):
                entry["container_names"] = mentioned
            name = manifest["metadata"]["name"]
            index[name], objects[name] = entry | {"single": single}, manifest
            mounts.append({"type": "bundle", "source": name, "target": target, "read_only": True})
        config = {
            k: v for k, v in service.config.items() if k not in (*_DEFAULT_FOLDERS, "volumes")
        }
        service, tls = with_tls_secret(spec, service, ROLE)
        if tls:
            name = tls["metadata"]["name"]
            index[name], objects[name] = {"kind": "Secret"}, tls
        updated[service.name] = replace(service, config=config | {"volumes": mounts})
    model = spec.model | {"bundles": {n: index[n] for s in updated.values() for n in bundles_of(s)}}
    return replace(spec, services=updated, model=model, contents=contents), list(objects.values())


def with_running_kits(spec: Revision, previous: Revision | None, live: Collection[str]) -> Revision:
    """Keep the old agent kit for each service that differs from `previous` in nothing else.

    An upgrade of readyup then replaces no pod. `live` has the keys of the cluster's objects.
    """
    if previous is None:
        return spec
    services = dict(spec.services)
    for name in spec.services.keys() & previous.services.keys():
        new_kit, old_kit = _kit_mount(services[name]), _kit_mount(previous.services[name])
        if new_kit and old_kit and new_kit != old_kit and f"ConfigMap/{old_kit['source']}" in live:
            service = services[name]
            mounts = [old_kit if it == new_kit else it for it in service.config["volumes"]]
            service = replace(service, config=service.config | {"volumes": mounts})
            with_old_kit = replace(spec, services=services | {name: service})
            service = resolve(with_old_kit, {name: service.image}).services[name]
            if service.digest == previous.services[name].digest:
                services[name] = service
    if services == spec.services:
        return spec
    index = previous.model["bundles"] | spec.model["bundles"]
    bundles = {name: index[name] for service in services.values() for name in bundles_of(service)}
    return replace(spec, services=services, model=spec.model | {"bundles": bundles})


def _kit_mount(service: Service) -> Json | None:
    return next((it for it in service.config.get("volumes", ()) if it["target"] == KIT_PATH), None)


def bundles_of(service: Service) -> list[str]:
    """Return the names of the bundles that the service mounts, and of its TLS Secret."""
    mounted = [m["source"] for m in service.config.get("volumes", ()) if m["type"] == "bundle"]
    return [*mounted, *filter(None, [certificate_of(service)])]


def _file_mounts(
    spec: Revision, service: Service, contents: dict[str, str]
) -> Iterator[tuple[str, str, dict[str, File], bool]]:
    """Yield each mount's target, kind of object and files, and whether it is a single file."""
    where = f"services.{service.name}"
    for index, mount in enumerate(service.config.get("volumes", ())):
        if mount["type"] == "bind":
            # A file from a home folder, such as ~/.aws, is likely to be a credential.
            in_home = spec.relative.get(mount["source"], "").startswith("~")
            files = _read_files(mount["source"], f"{where}.volumes[{index}]")
            single = os.path.isfile(mount["source"])
            yield mount["target"], "Secret" if in_home else "ConfigMap", files, single
    for kind, folder in _DEFAULT_FOLDERS.items():
        for reference in service.config.get(kind, ()):
            key = reference["source"]
            path = spec.model[kind][key].get("file")
            text = spec.contents.get(f"{kind}/{key}", "").encode(errors="surrogateescape")
            files = _read_files(path, f"{kind}.{key}") if path else {SINGLE_FILE: File(text)}
            single = not (path and os.path.isdir(path))
            if single and "mode" in reference:
                # The mounted file belongs to root, so it must be world-readable for other users to
                # read it.
                mode = int(reference["mode"], 8) & 0o777 | 0o444
                files = {SINGLE_FILE: File(files[SINGLE_FILE].data, mode)}
            if single and kind == "secrets":
                # Stored in the revision, so that any command that reads it can mask the secret.
                contents[f"secrets/{key}"] = (
                    files[SINGLE_FILE].data[: 64 << 10].decode(errors="replace")
                )
            target = posixpath.join(folder, reference.get("target", key))
            variable = spec.model[kind][key].get("environment", "")
            secret = kind == "secrets" or is_secret(variable, text.decode(errors="replace"))
            yield target, "Secret" if secret else "ConfigMap", files, single
    if service.uses_store:
        yield KIT_PATH, "ConfigMap", _agent_kit_files(), False


def _agent_kit_files() -> dict[str, File]:
    sources = resources.files("readyup_agent").iterdir()
    shipped = (source for source in sources if source.name.endswith((".py", ".lua")))
    return {f"readyup_agent/{source.name}": File(source.read_bytes()) for source in shipped}


def _read_files(source: str, where: str) -> dict[str, File]:
    root, files, size = Path(source).resolve(), dict[str, File](), 0
    try:
        for name, path in _walk(root) if root.is_dir() else [(SINGLE_FILE, root)]:
            if not (path.resolve().is_relative_to(root) and path.is_file()):
                problem = (
                    "is not a regular file, or is a link to outside the mount"
                    if path.exists()
                    else "is missing"
                )
                raise ConfigError(
                    f"{where}: {path} {problem}, so it cannot be copied to a cluster."
                )
            status = path.stat()
            size += status.st_size
            if size > _MAX_BYTES or len(files) == _MAX_FILES:
                limit = "1 MiB" if size > _MAX_BYTES else f"{_MAX_FILES} files"
                raise ConfigError(
                    f"{where}: {source} holds over {limit}, the limit for a ConfigMap or a Secret. "
                    "Build it into the image, or mount less of it."
                )
            files[name] = File(path.read_bytes(), 0o555 if status.st_mode & 0o100 else 0o444)
    except (OSError, RuntimeError) as error:
        raise ConfigError(f"{where}: cannot read {source}: {error}") from error
    return files


def _walk(root: Path) -> Iterator[tuple[str, Path]]:
    def fail(error: OSError) -> None:
        raise error

    for folder, subfolders, found in os.walk(root, onerror=fail):
        # Python rewrites these caches when it runs, which would replace the pods needlessly.
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        for name in sorted(found + links):
            yield str(Path(folder, name).relative_to(root)), Path(folder, name)


def _build_bundle(project: str, kind: str, files: Mapping[str, File]) -> tuple[Json, Json]:
    """Return the bundle's entry for the revision, and its manifest."""
    items, fields = [], dict[str, Json]()
    for number, (path, file) in enumerate(sorted(files.items())):
        key = f"{number}-" + re.sub(r"[^\w.-]", "_", posixpath.basename(path), flags=re.ASCII)[:200]
        items.append({"key": key, "path": path, "mode": file.mode})
        text = file.data.decode(errors="replace")
        if kind == "ConfigMap" and text.encode() == file.data:
            fields.setdefault("data", {})[key] = text
        else:
            field = "data" if kind == "Secret" else "binaryData"
            fields.setdefault(field, {})[key] = base64.b64encode(file.data).decode()
    name = f"{names.base_name(project, ROLE)}-{names.fingerprint([kind, items, fields])}"
    manifest = names.manifest(kind, name, project, ROLE) | {"immutable": True, **fields}
    return {"kind": kind, "items": items}, manifest
