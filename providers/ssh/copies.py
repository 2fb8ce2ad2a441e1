"""Files of the operator's machine that replicas mount: relative binds, secrets and configs."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from readyup.supervisor.copied import DATA, FILES, HOME, copy_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.masking import secret_in
from readyup.supervisor.spec import Json, Service, Spec


def with_copies(spec: Spec) -> Spec:
    """Point the mounts at copies on the hosts, and note in `copies` where each comes from."""
    binds = [
        m
        for s in spec.services.values()
        for m in s.config.get("volumes", [])
        if m["type"] == "bind"
    ]
    own = [mount for mount in binds if mount["source"] in spec.relative]
    writable = sorted({mount["source"] for mount in own if not mount.get("read_only")})
    copies, moved = dict(spec.copies), {}
    for source in {mount["source"] for mount in own}:
        root = next((it for it in writable if Path(source).is_relative_to(it)), None)
        name = (
            f"{DATA}/{_short(spec.relative[root].encode())}"
            if root
            else f"{FILES}/{content_name(source)}"
        )
        copies[name] = root or source
        moved[source] = os.path.normpath(
            f"{HOME}{name}/it/{os.path.relpath(source, root or source)}"
        )
    services = {name: _moved(service, moved) for name, service in spec.services.items()}
    model, contents = dict(spec.model), dict(spec.contents)
    for kind in ("secrets", "configs"):
        used = {it["source"] for s in spec.services.values() for it in s.config.get(kind, [])}
        model[kind] = dict(model.get(kind, {}))
        for key, definition in spec.model.get(kind, {}).items():
            if key in used and not (path := definition.get("file", HOME)).startswith(HOME):
                copies[name := f"{FILES}/{content_name(path)}"] = path
                model[kind][key] = {**definition, "file": f"{HOME}{name}/it"}
                if kind == "secrets" and os.path.isfile(path):
                    # So that whoever reads this revision can mask it.
                    contents[f"secrets/{key}"] = secret_in(path)
    return replace(
        spec, services=services, model=model, contents=contents, relative={}, copies=copies
    )


def as_written(spec: Spec) -> Spec:
    """Return the spec with its secrets on the operator's machine again, as a build needs them."""
    secrets = {
        key: {**it, "file": spec.copies.get(copy_of(it["file"]), it["file"])}
        if "file" in it
        else it
        for key, it in spec.model.get("secrets", {}).items()
    }
    return replace(spec, model=spec.model | {"secrets": secrets})


def on_host(spec: Spec, service: Service, folder: str) -> tuple[Spec, Service]:
    """Return both with the host's real folder in place of its stand-in."""

    def real(path: str) -> str:
        return f"{folder}/{path.removeprefix(HOME)}" if path.startswith(HOME) else path

    model = dict(spec.model)
    for kind in ("secrets", "configs"):
        entries = model.get(kind, {}).items()
        model[kind] = {
            k: {**it, "file": real(it["file"])} if "file" in it else it for k, it in entries
        }
    sources = (mount.get("source", "") for mount in service.config.get("volumes", []))
    return replace(spec, model=model), _moved(
        service, {it: real(it) for it in sources if copy_of(it)}
    )


def _moved(service: Service, moved: dict[str, str]) -> Service:
    def mount(it: Json) -> Json:
        return {**it, "source": moved[it["source"]]} if it.get("source") in moved else it

    if not any(it.get("source") in moved for it in service.config.get("volumes", [])):
        return service
    return replace(
        service, config=service.config | {"volumes": [*map(mount, service.config["volumes"])]}
    )


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def content_name(source: str) -> str:
    digest, root = hashlib.sha256(), os.path.realpath(source)
    try:
        for path in walk(root):
            mode = os.lstat(path).st_mode
            digest.update(
                os.fsencode(f"{os.path.relpath(path, root)}\0{stat.S_IFMT(mode)}{mode & 0o100}\0")
            )
            if stat.S_ISLNK(mode):
                digest.update(os.fsencode(os.readlink(path)))
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise ConfigError(
            f"{error.filename} cannot be copied to the hosts: {error.strerror}"
        ) from error
    return digest.hexdigest()[:20]


def walk(path: str) -> Iterator[str]:
    """Yield the files, folders and links under a path, in a fixed order."""
    if os.path.islink(path) or os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        yield path
        for name in sorted(os.listdir(path)):
            yield from walk(os.path.join(path, name))
