"""Files that pods mount: read-only binds, secrets, configs and the agent kit.

Each set of them is an immutable ConfigMap or Secret that is named by its content. A revision holds
those names, so an edit replaces the pods and a rollback finds the old files.
"""

from __future__ import annotations

import base64
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.providers.kubernetes.objects import names
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.util.masking import Masker, is_secret

ROLE = "files"
LARGEST = 1 << 20
_MOST_FILES = 1000
_FOLDERS = {"secrets": "/run/secrets", "configs": "/"}
# The path, within its bundle, of a file that is mounted alone.
SINGLE = "it"


class File(NamedTuple):
    data: bytes
    mode: int = 0o444


def with_bundles(
    spec: Spec, services: list[Service], carried: Mapping[str, str], masker: Masker
) -> tuple[Spec, list[Json]]:
    """Read the services' files. Return the spec that mounts bundles instead, and their objects.

    `carried` are the contents of the revision that the other services come from.
    """
    index, objects = dict(spec.model.get("bundles", {})), {}
    moved, contents = dict(spec.services), {**carried, **spec.contents}
    for service in services:
        mounts = [m for m in service.config.get("volumes", []) if m["type"] != "bind"]
        for target, kind, files, single in _wanted(spec, service, contents):
            texts = (file.data.decode(errors="replace") for file in files.values())
            # Far more people may read a ConfigMap than a Secret.
            secret = target != KIT_PATH and any(masker.mask(text) != text for text in texts)
            entry, made = _bundle(spec.name, "Secret" if secret else kind, files)
            name = made["metadata"]["name"]
            index[name], objects[name] = entry | {"single": single}, made
            mounts.append({"type": "bundle", "source": name, "target": target, "read_only": True})
        config = {k: v for k, v in service.config.items() if k not in (*_FOLDERS, "volumes")}
        moved[service.name] = replace(service, config=config | {"volumes": mounts})
    model = spec.model | {"bundles": {n: index[n] for s in moved.values() for n in bundles_of(s)}}
    return replace(spec, services=moved, model=model, contents=contents), list(objects.values())


def bundles_of(service: Service) -> list[str]:
    return [m["source"] for m in service.config.get("volumes", ()) if m["type"] == "bundle"]


def _wanted(
    spec: Spec, service: Service, contents: dict[str, str]
) -> Iterator[tuple[str, str, dict[str, File], bool]]:
    """Yield each mount's target, kind of object and files, and whether it is a single file."""
    where = f"services.{service.name}"
    for index, mount in enumerate(service.config.get("volumes", ())):
        if mount["type"] == "bind":
            # What lies in a home folder, such as ~/.aws, is likely to be a credential.
            personal = spec.relative.get(mount["source"], "").startswith("~")
            files = _read(mount["source"], f"{where}.volumes[{index}]")
            single = os.path.isfile(mount["source"])
            yield mount["target"], "Secret" if personal else "ConfigMap", files, single
    for kind, folder in _FOLDERS.items():
        for reference in service.config.get(kind, ()):
            key = reference["source"]
            path = spec.model[kind][key].get("file")
            text = spec.contents.get(f"{kind}/{key}", "").encode(errors="surrogateescape")
            files = _read(path, f"{kind}.{key}") if path else {SINGLE: File(text)}
            single = not (path and os.path.isdir(path))
            if single and "mode" in reference:
                # The file belongs to root, so whoever it was meant for must be able to read it.
                files = {
                    SINGLE: File(files[SINGLE].data, int(reference["mode"], 8) & 0o777 | 0o444)
                }
            if single and kind == "secrets":
                # So that whoever reads this revision can mask it.
                contents[f"secrets/{key}"] = files[SINGLE].data[: 64 << 10].decode(errors="replace")
            target = posixpath.join(folder, reference.get("target", key))
            variable = spec.model[kind][key].get("environment", "")
            secret = kind == "secrets" or is_secret(variable, text.decode(errors="replace"))
            yield target, "Secret" if secret else "ConfigMap", files, single
    if service.uses_store:
        yield KIT_PATH, "ConfigMap", _kit(), False


def _kit() -> dict[str, File]:
    sources = resources.files("readyup_agent").iterdir()
    shipped = (source for source in sources if source.name.endswith((".py", ".lua")))
    return {f"readyup_agent/{source.name}": File(source.read_bytes()) for source in shipped}


def _read(source: str, where: str) -> dict[str, File]:
    root, files, size = Path(source).resolve(), dict[str, File](), 0
    try:
        for name, path in _walk(root) if root.is_dir() else [(SINGLE, root)]:
            if not (path.resolve().is_relative_to(root) and path.is_file()):
                odd = (
                    "is no plain file, or leads out of the mount" if path.exists() else "is missing"
                )
                raise ConfigError(f"{where}: {path} {odd}, so it cannot be copied to a cluster.")
            status = path.stat()
            size += status.st_size
            if size > LARGEST or len(files) == _MOST_FILES:
                limit = "1 MiB" if size > LARGEST else f"{_MOST_FILES} files"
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

    for folder, inner, found in os.walk(root, onerror=fail):
        # Python rewrites these whenever it runs, which would replace the pods for nothing.
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        links = [name for name in inner if Path(folder, name).is_symlink()]
        for name in sorted(found + links):
            yield str(Path(folder, name).relative_to(root)), Path(folder, name)


def _bundle(project: str, kind: str, files: Mapping[str, File]) -> tuple[Json, Json]:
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
    name = f"{names.stem(project, ROLE)}-{names.fingerprint([kind, items, fields])}"
    made = names.manifest(kind, name, project, ROLE) | {"immutable": True, **fields}
    return {"kind": kind, "items": items}, made
