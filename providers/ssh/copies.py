"""Files of the operator's machine that replicas mount: relative binds, secrets and configs."""

from __future__ import annotations

import hashlib
import os
import posixpath
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from readyup.supervisor.copied import DATA, FILES, HOME, copies_of, copy_in, copy_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.masking import secret_in
from readyup.supervisor.replica import Replica
from readyup.supervisor.spec import Json, Service, Spec


@dataclass(frozen=True)
class Places:
    """The writable copies that exist. A folder stays in the one that it is in."""

    # The folders that services write to now, as a revision names them.
    mounted: Collection[str] = ()
    # The names of the copies on any host.
    present: Collection[str] = ()

    @classmethod
    def of(
        cls, previous: Spec | None, replicas: Iterable[Replica], held: Mapping[str, Sequence[str]]
    ) -> Places:
        services = previous.services.values() if previous else ()
        mounted = {it.get("source", "") for service in services for it in service.writable_mounts}
        for source in (mount.source for replica in replicas for mount in replica.writable):
            if name := copy_in(source):
                mounted.add(f"{HOME}{name}{source.partition(name)[2]}")
        return cls(mounted, {name for names in held.values() for name in names})

    def home_of(self, source: str, relative: str) -> tuple[str, str] | None:
        """Return the name and the root folder of the copy that holds a folder, if one does."""
        roots = [(_data_name(it), root) for root, it in _with_parents(source, relative)]
        used = (it for it in roots if _inside(*it, source) in self.mounted)
        return next(used, None) or next((it for it in roots if it[0] in self.present), None)


def _with_parents(source: str, relative: str) -> Iterator[tuple[str, str]]:
    """Yield a folder and those above it, each with its name within the project."""
    for root in (Path(source), *Path(source).parents):
        yield str(root), "~/." if relative == "~" else relative
        relative = os.path.normpath(os.path.join(relative, ".."))


def _data_name(relative: str) -> str:
    return f"{DATA}/{_short(relative.encode())}"


def _inside(name: str, root: str, source: str) -> str:
    return os.path.normpath(f"{HOME}{name}/it/{os.path.relpath(source, root)}")


def _writable_homes(spec: Spec, sources: set[str], places: Places) -> dict[str, tuple[str, str]]:
    """Give each writable folder its copy. One that has none yet shares that of a folder above."""
    homes: dict[str, tuple[str, str]] = {}
    for source in sorted(sources):
        above = (homes[it] for it in reversed(homes) if Path(source).is_relative_to(it))
        own = _data_name(spec.relative[source]), source
        homes[source] = places.home_of(source, spec.relative[source]) or next(above, own)
    return homes


def with_copies(spec: Spec, places: Places) -> Spec:
    """Point the mounts at copies on the hosts, and note in `copies` where each comes from."""
    mounts = (it for s in spec.services.values() for it in s.config.get("volumes", []))
    own = [it for it in mounts if it["type"] == "bind" and it["source"] in spec.relative]
    homes = _writable_homes(spec, {it["source"] for it in own if not it.get("read_only")}, places)
    copies, moved = dict(spec.copies), {}
    for source in sorted({mount["source"] for mount in own}):
        written = (homes[it] for it in reversed(homes) if Path(source).is_relative_to(it))
        name, root = next(written, None) or (f"{FILES}/{content_name(source)}", source)
        copies[name], moved[source] = root, _inside(name, root, source)
    used = {name for service in spec.services.values() for name in copies_of(spec, service)}
    apart = {
        copies[name]: _inside(name, "/", "/")
        for name in used & copies.keys()
        if name.startswith(DATA)
    }
    apart |= {source: moved[source] for source in homes}
    services = {
        name: _moved(_with_inner_mounts(service, moved, apart), moved)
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
                    # So that whoever reads this revision can mask it.
                    contents[f"secrets/{key}"] = secret_in(path)
    return replace(
        spec, services=services, model=model, contents=contents, relative={}, copies=copies
    )


def _with_inner_mounts(service: Service, moved: dict[str, str], apart: dict[str, str]) -> Service:
    """Show, inside a mounted folder, each folder below it that lives in another copy."""
    mounts = list(service.config.get("volumes", []))
    targets = {mount["target"].rstrip("/") for mount in mounts}
    for mount in [it for it in mounts if copy_of(moved.get(it.get("source"), "")).startswith(DATA)]:
        for source, place in sorted(apart.items()):
            if not Path(source).is_relative_to(mount["source"]):
                continue
            below = os.path.relpath(source, mount["source"])
            target = posixpath.normpath(f"{mount['target']}/{below}")
            if target not in targets and place != os.path.normpath(
                f"{moved[mount['source']]}/{below}"
            ):
                mounts.append({**mount, "source": place, "target": target})
                targets.add(target)
    changed = len(mounts) > len(service.config.get("volumes", []))
    return replace(service, config=service.config | {"volumes": mounts}) if changed else service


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
