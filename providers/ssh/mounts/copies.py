"""Points mounts of the operator's files (relative binds, secrets, configs) at copies on hosts."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import replace

from readyup.providers.ssh.mounts.folders import ExistingCopies, FolderCopy, FolderLayout
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.mount_paths import FILES, HOME, copy_name
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import read_secret_file
from readyup.supervisor.model.spec import Json, Service


def with_copies(spec: Revision, existing: ExistingCopies) -> Revision:
    """Point the mounts at copies on the hosts, and record each copy's source in `spec.copies`."""
    mounts = (it for s in spec.services.values() for it in s.config.get("volumes", []))
    sources = {
        it["source"] for it in mounts if it["type"] == "bind" and it["source"] in spec.relative
    }
    layout, copies, new_sources = FolderLayout(spec, existing), dict(spec.copies), {}
    for source in sorted(sources):
        copy = layout.copy_containing(source) or FolderCopy(
            f"{FILES}/{content_name(source)}", source
        )
        copies[copy.name], new_sources[source] = copy.root, copy.path_of(source)
    services = {
        name: _with_sources(layout.with_inner_mounts(service, copies), new_sources)
        for name, service in spec.services.items()
    }
    model, contents = dict(spec.model), dict(spec.contents)
    for kind in ("secrets", "configs"):
        used = {it["source"] for s in spec.services.values() for it in s.config.get(kind, [])}
        model[kind] = dict(model.get(kind, {}))
        for key, definition in spec.model.get(kind, {}).items():
            if key in used and not (path := definition.get("file", HOME)).startswith(HOME):
                copies[name := f"{FILES}/{content_name(path)}"] = path
                model[kind][key] = {**definition, "file": f"{HOME}{name}/it"}
                if kind == "secrets" and os.path.isfile(path):
                    # Stored so that any command that reads this revision can mask the secret.
                    contents[f"secrets/{key}"] = read_secret_file(path)
    return replace(
        spec, services=services, model=model, contents=contents, relative={}, copies=copies
    )


def with_local_secrets(spec: Revision) -> Revision:
    """Return the spec with its secrets' paths on the operator's machine, which a build needs."""
    secrets = {
        key: {**it, "file": spec.copies.get(copy_name(it["file"]), it["file"])}
        if "file" in it
        else it
        for key, it in spec.model.get("secrets", {}).items()
    }
    return replace(spec, model=spec.model | {"secrets": secrets})


def on_host(spec: Revision, service: Service, folder: str) -> tuple[Revision, Service]:
    """Return the spec and the service with the `HOME` placeholder replaced by a host's folder."""

    def real(path: str) -> str:
        return f"{folder}/{path.removeprefix(HOME)}" if path.startswith(HOME) else path

    model = dict(spec.model)
    for kind in ("secrets", "configs"):
        entries = model.get(kind, {}).items()
        model[kind] = {
            k: {**it, "file": real(it["file"])} if "file" in it else it for k, it in entries
        }
    sources = (mount.get("source", "") for mount in service.config.get("volumes", []))
    return replace(spec, model=model), _with_sources(
        service, {it: real(it) for it in sources if copy_name(it)}
    )


def _with_sources(service: Service, new_sources: dict[str, str]) -> Service:
    def mount(it: Json) -> Json:
        return (
            {**it, "source": new_sources[it["source"]]} if it.get("source") in new_sources else it
        )

    if not any(it.get("source") in new_sources for it in service.config.get("volumes", [])):
        return service
    return replace(
        service, config=service.config | {"volumes": [*map(mount, service.config["volumes"])]}
    )


def content_name(source: str) -> str:
    """Return the name for a read-only copy, which is a digest of its content."""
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
