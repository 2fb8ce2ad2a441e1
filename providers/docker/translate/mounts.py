"""Translates volumes, bind mounts, secrets and configs."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from readyup.providers.docker.translate.common import (
    Entry,
    Json,
    Version,
    present,
    require,
    resource_labels,
)
from readyup.supervisor.errors import ConfigError

_DEFAULT_FOLDERS = {"secrets": "/run/secrets", "configs": "/"}
_RECURSION = {
    "disabled": "NonRecursive",
    "writable": "ReadOnlyNonRecursive",
    "readonly": "ReadOnlyForceRecursive",
}


@dataclass(frozen=True)
class InjectedFile:
    """A secret or config that is copied into the container before it starts."""

    path: str
    data: bytes = field(repr=False)
    mode: int
    uid: int
    gid: int


def mounts(service: Entry, model: Entry, api_version: Version) -> Json:
    """Return the Binds, Mounts and Tmpfs of a HostConfig."""
    host_config: Json = {"Binds": [], "Mounts": []}
    for volume in service.get("volumes", ()):
        source = volume.get("source", "")
        if volume["type"] == "volume" and source:
            source = model["volumes"][source]["name"]
        if _needs_bind_string(volume, source):
            host_config["Binds"].append(_bind_string(volume, source))
        else:
            host_config["Mounts"].append(_mount(volume, source, api_version))
    targets = {volume["target"] for volume in service.get("volumes", ())}
    for kind, reference, target in _file_references(service):
        path = model[kind][reference["source"]].get("file")
        if path and target not in targets:
            targets.add(target)
            mount = {"Type": "bind", "Source": path, "Target": target, "ReadOnly": True}
            host_config["Mounts"].append(mount)
    if "tmpfs" in service:
        host_config["Tmpfs"] = dict(entry.partition(":")[::2] for entry in service["tmpfs"])
    return host_config


def injected_files(service: Entry, model: Entry, contents: Mapping[str, str]) -> list[InjectedFile]:
    files = []
    for kind, reference, target in _file_references(service):
        key = reference["source"]
        if "file" in model[kind][key]:
            continue
        if f"{kind}/{key}" not in contents:
            raise ConfigError(f"{kind}.{key} has no value; give it a file or set its variable")
        files.append(
            InjectedFile(
                path=target,
                data=contents[f"{kind}/{key}"].encode(errors="surrogateescape"),
                mode=int(reference.get("mode", "0444"), 8),
                uid=int(reference.get("uid", 0)),
                gid=int(reference.get("gid", 0)),
            )
        )
    return files


def volume_body(key: str, model: Entry) -> Json:
    """Return the body of POST /volumes/create."""
    fields = {"name": "Name", "driver": "Driver", "driver_opts": "DriverOpts"}
    labels = resource_labels("volume", key, model)
    return {**present(model["volumes"][key], fields), "Labels": labels}


def _file_references(service: Entry) -> Iterator[tuple[str, Entry, str]]:
    for kind, folder in _DEFAULT_FOLDERS.items():
        for reference in service.get(kind, ()):
            yield (
                kind,
                reference,
                posixpath.join(folder, reference.get("target", reference["source"])),
            )


def _needs_bind_string(volume: Entry, source: str) -> bool:
    """Return whether a mount must go in Binds, as a string, instead of in Mounts.

    Only that form can relabel for SELinux, and only that form creates a missing folder on every
    engine version.
    """
    bind = volume.get("bind", {})
    if not source or ":" in source + volume["target"]:
        return False
    if volume["type"] == "volume":
        return "selinux" in bind and volume.get("volume", {}).keys() <= {"nocopy"}
    creates = bind.get("create_host_path", True)
    return volume["type"] == "bind" and "recursive" not in bind and (creates or "selinux" in bind)


def _bind_string(volume: Entry, source: str) -> str:
    options = ["ro" if volume.get("read_only") else "rw"]
    options += [
        volume["bind"][k] for k in ("selinux", "propagation") if k in volume.get("bind", ())
    ]
    if volume["type"] == "volume" and volume.get("volume", {}).get("nocopy"):
        options.append("nocopy")
    return f"{source}:{volume['target']}:{','.join(options)}"


def _mount(volume: Entry, source: str, api_version: Version) -> Json:
    kind = volume["type"]
    fields = {"target": "Target", "read_only": "ReadOnly", "consistency": "Consistency"}
    mount = {"Type": kind, **({"Source": source} if source else {}), **present(volume, fields)}
    if options := _options(kind, volume.get(kind, {}), api_version):
        mount[f"{kind.capitalize()}Options"] = options
    return mount


def _options(kind: str, options: Entry, api_version: Version) -> Json:
    if kind == "bind":
        return _bind_options(options, api_version)
    if kind == "tmpfs":
        size = {"SizeBytes": int(options["size"])} if "size" in options else {}
        return size | present(options, {"mode": "Mode"})
    if kind == "image":
        require(api_version, (1, 48), "a volume of type image")
    elif "subpath" in options:
        require(api_version, (1, 45), "volume.subpath")
    return present(options, {"nocopy": "NoCopy", "labels": "Labels", "subpath": "Subpath"})


def _bind_options(bind: Entry, api_version: Version) -> Json:
    options = present(bind, {"propagation": "Propagation"})
    if bind.get("create_host_path", True) and api_version >= (1, 42):
        options["CreateMountpoint"] = True
    if bind.get("recursive") == "readonly":
        require(api_version, (1, 44), "bind.recursive: readonly")
    if bind.get("recursive") in _RECURSION:
        options[_RECURSION[bind["recursive"]]] = True
    return options
