"""Turns the merged tree into the model that `docker compose config` prints."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from readyup.supervisor.compose.dotenv import EnvFiles
from readyup.supervisor.compose.encoding import UNDECODED
from readyup.supervisor.compose.keys import PROJECT
from readyup.supervisor.compose.merge import RESOURCES, VALUE
from readyup.supervisor.compose.problems import Cursor, Locator
from readyup.supervisor.compose.shapes import SETTINGS, plain
from readyup.supervisor.compose.tree import NOWHERE, KeyPath, Map, section

Json = dict[str, Any]


def build_model(
    name: str, active: Collection[str], variables: Mapping[str, str], locator: Locator
) -> Json:
    """Return the model of the active services, with only the resources that they use."""
    tree = locator.tree
    services = _emit(tree, "services", active, locator)
    env_files = EnvFiles()
    for key, service in services.items():
        _fill_defaults(service)
        _resolve_variables(key, service, variables, env_files, locator)
        _resolve_labels(key, service, env_files, locator)
    model: Json = {"name": name, "services": services}
    used = {(kind, key) for service in services.values() for kind, key, _ in references(service)}
    if ("networks", "default") in used and "default" not in section(tree, "networks"):
        tree.put("networks", section(tree, "networks"), tree.places.get("networks", NOWHERE))
        tree["networks"].put("default", Map(), NOWHERE)
    for kind in RESOURCES:
        resources = _emit(tree, kind, {key for of, key in used if of == kind}, locator)
        for key, resource in resources.items():
            own_name = key if resource.get("external") else f"{name}_{key}"
            resources[key] = {"name": own_name, **resource}
        if resources:
            model[kind] = resources
    _check_omitted_keys(tree, locator)
    return model | {key: plain(tree[key]) for key in sorted(tree) if key.startswith("x-")}


def references(service: Json) -> Iterator[tuple[str, str, KeyPath]]:
    """Yield the kind and key of each resource that a service uses, and the reference's path."""
    for network in service.get("networks", ()):
        yield "networks", network, ("networks", network)
    for index, mount in enumerate(service.get("volumes", ())):
        if mount["type"] == "volume" and "source" in mount:
            yield "volumes", mount["source"], ("volumes", index)
    for kind in ("secrets", "configs"):
        for index, file in enumerate(service.get(kind, ())):
            yield kind, file.get("source", ""), (kind, index)
    for index, file in enumerate(service.get("build", {}).get("secrets", ())):
        yield "secrets", file.get("source", ""), ("build", "secrets", index)


def replicas(service: Mapping[str, Any]) -> int:
    return int(service.get("scale", service.get("deploy", {}).get("replicas", 1)))


def file_contents(model: Json, locator: Locator) -> dict[str, str]:
    """Return the values of the secrets and configs that come from `environment` or `content`."""
    contents = {}
    for kind in ("secrets", "configs"):
        for key in model.get(kind, ()):
            file = locator.tree[kind][key]
            value = file.get(VALUE if "environment" in file else "content")
            if isinstance(value, str):
                contents[f"{kind}/{key}"] = value
    return contents


def _emit(tree: Map, kind: str, wanted: Collection[str], locator: Locator) -> Json:
    written = section(tree, kind)
    chosen = Map()
    for key in wanted:
        if key in written:
            chosen.put(key, written[key], written.places[key])
    emitted: Json = PROJECT.keys[kind].shape.emit(chosen, locator.cursor(kind))
    return emitted


def _check_omitted_keys(tree: Map, locator: Locator) -> None:
    """Report warnings and errors for the top-level keys that are left out of the model."""
    rest = Map()
    for key in ("version", "models"):
        if key in tree:
            rest.put(key, tree[key], tree.places[key])
    PROJECT.emit(rest, Cursor(locator.problems))


def _fill_defaults(service: Json) -> None:
    service.pop(SETTINGS, None)
    service.pop("pull_refresh_after", None)
    if "network_mode" not in service:
        service.setdefault("networks", {"default": None})
    if "scale" in service and "deploy" in service:
        service["deploy"].setdefault("replicas", service["scale"])
    if "build" in service and "dockerfile_inline" not in service["build"]:
        service["build"].setdefault("dockerfile", "Dockerfile")
    for secret in service.get("secrets", ()):
        secret.setdefault("target", f"/run/secrets/{secret.get('source', '')}")


def _resolve_variables(
    name: str, service: Json, variables: Mapping[str, str], env_files: EnvFiles, locator: Locator
) -> None:
    declared = _inherit_unset(service.pop("environment", {}), variables)
    loaded = {key: value for key, value in declared.items() if value is not None}
    outer = ChainMap[str, str](variables, dict(loaded))  # type: ignore[arg-type]
    for index, file in enumerate(service.pop("env_file", ())):
        path = file.get("path", "")
        if file["required"] or os.path.exists(path):
            cursor = locator.cursor("services", name, "env_file", index)
            env_files.load(path, cursor, loaded, outer, raw="format" in file)
    if environment := loaded | declared:
        service["environment"] = dict(sorted(environment.items()))
    build = service.get("build", {})
    arguments = _inherit_unset(build.pop("args", {}), variables)
    if given := {key: value for key, value in arguments.items() if value is not None}:
        build["args"] = given
    for section_path, values in ((("environment",), environment), (("build", "args"), given)):
        for key, value in values.items():
            if value and ("\0" in value or UNDECODED.search(value)):
                problem = (
                    "contains a NUL or bytes that are not UTF-8; encode it, for example as base64"
                )
                locator.error(("services", name, *section_path, key), problem)


def _inherit_unset(declared: Json, variables: Mapping[str, str]) -> Json:
    return {key: variables.get(key) if value is None else value for key, value in declared.items()}


def _resolve_labels(name: str, service: Json, env_files: EnvFiles, locator: Locator) -> None:
    labels: dict[str, str] = {}
    for index, path in enumerate(service.get("label_file", ())):
        cursor = locator.cursor("services", name, "label_file", index)
        env_files.load(path, cursor, labels, dict(labels))
    if labels:
        service["labels"] = dict(sorted((labels | service.get("labels", {})).items()))
