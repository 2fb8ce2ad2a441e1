"""Checks that a project's services and resources agree, such as that every reference resolves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from readyup.supervisor.compose.merge import RESOURCES
from readyup.supervisor.compose.model import Json, references, replicas
from readyup.supervisor.compose.problems import Locator, suggest
from readyup.supervisor.compose.tree import INVALID, KeyPath, Map, section
from readyup.supervisor.model.develop import rule_problems
from readyup.supervisor.model.system import SYSTEM_SERVICES, is_system

_LABEL_PREFIX = "readyup."
_DEPLOY_EQUIVALENTS = {
    "scale": ("replicas",),
    "cpus": ("resources", "limits", "cpus"),
    "mem_limit": ("resources", "limits", "memory"),
    "pids_limit": ("resources", "limits", "pids"),
    "mem_reservation": ("resources", "reservations", "memory"),
}
_SOURCES = {"secrets": ("file", "environment"), "configs": ("file", "environment", "content")}

# The key's path within the service, the message, and the value that replaces `{}` in the message.
Problem = tuple[KeyPath, str, object]


def check_consistency(model: Json, locator: Locator) -> None:
    for name, service in model["services"].items():
        written = locator.tree["services"][name]
        for path, text, value in (
            *_check_image(service, written),
            *_check_dependencies(service, model, locator.tree),
            *_check_resources(service, locator.tree),
            *_check_conflicts(service),
            *_check_mount_targets(service),
            *_check_labels(service),
        ):
            locator.error(("services", name, *path), text, value)
        for index, text in (
            rule_problems(service) if isinstance(service.get("develop"), dict) else ()
        ):
            locator.cursor("services", name, "develop", "watch", index).warn(text)
    for name in filter(is_system, section(locator.tree, "services")):
        purpose = SYSTEM_SERVICES[name].purpose if name in SYSTEM_SERVICES else "proxy"
        locator.error(
            ("services", name), f"is reserved for readyup's {purpose}; rename the service"
        )
    for kind in RESOURCES:
        for key, resource in model.get(kind, {}).items():
            for path, text, value in (
                *_check_sources(kind, locator.tree[kind][key]),
                *_check_labels(resource),
            ):
                locator.error((kind, key, *path), text, value)
    if cycle := _find_cycle(model["services"]):
        chain = " -> ".join(cycle if len(cycle) < 20 else [*cycle[:18], "...", cycle[-1]])
        path = ("services", cycle[0], "depends_on", cycle[1])
        locator.error(path, f"dependency cycle: {chain}; remove one of these dependencies")


def _check_image(service: Json, written: Map) -> Iterator[Problem]:
    already_reported = "provider" in written or INVALID in map(
        written.get, ("image", "build", "extends")
    )
    if "image" not in service and "build" not in service and not already_reported:
        path = ("image",) if "image" in written else ()
        yield path, "has no `image` and no `build`; add one", ""
    build = service.get("build", {})
    if "dockerfile" in build and "dockerfile_inline" in build:
        yield ("build", "dockerfile_inline"), "cannot be used with `dockerfile`; keep one", ""
    platform = service.get("platform")
    if platform and platform not in build.get("platforms", [platform]):
        yield ("platform",), "{} is not listed in build.platforms; add it there", platform


def _check_dependencies(service: Json, model: Json, tree: Map) -> Iterator[Problem]:
    defined = tree["services"]
    for name, dependency in service.get("depends_on", {}).items():
        if name not in defined:
            fix = suggest(name, defined, "define it, or remove the dependency")
            yield ("depends_on", name), f"there is no service {{}}; {fix}", name
        elif (
            name not in model["services"]
            and dependency.get("required")
            and defined[name] is not INVALID
        ):
            profile = next(iter(section(defined[name], "profiles")), "")
            fix = f"pass --profile {profile}, or mark the dependency `required: false`"
            yield ("depends_on", name), f"{{}} is in a profile that is not enabled; {fix}", name
    for key, context in service.get("build", {}).get("additional_contexts", {}).items():
        name = context.removeprefix("service:")
        if name != context and "build" not in section(defined, name):
            problem = "{} is not a service with a `build`; name a service that has one"
            yield ("build", "additional_contexts", key), problem, name


def _check_resources(service: Json, tree: Map) -> Iterator[Problem]:
    for kind, key, path in references(service):
        if key not in section(tree, kind) and tree.get(kind) is not INVALID:
            fix = f"declare it under the top-level `{kind}`"
            if kind == "volumes":
                fix += ", or start it with ./ if it is a folder"
            fix = suggest(key, section(tree, kind), fix)
            yield path, f"the {kind[:-1]} {{}} is not defined; {fix}", key


def _check_conflicts(service: Json) -> Iterator[Problem]:
    if "network_mode" in service and "networks" in service:
        yield ("network_mode",), "cannot be used with `networks`; keep one", ""
    if "container_name" in service and replicas(service) > 1:
        problem = (
            f"{replicas(service)} replicas cannot share one name; remove it, or run one replica"
        )
        yield ("container_name",), problem, ""
    for key, path in _DEPLOY_EQUIVALENTS.items():
        other: Any = service.get("deploy", {})
        for step in path:
            other = other.get(step, {})
        if key in service and other not in ({}, service[key]):
            yield (key,), f"differs from deploy.{'.'.join(path)}; keep one of the two", ""


def _check_mount_targets(service: Json) -> Iterator[Problem]:
    seen = set()
    for key in ("tmpfs", "volumes"):
        for index, mount in enumerate(service.get(key, ())):
            target = mount.partition(":")[0] if key == "tmpfs" else mount["target"]
            if target in seen:
                yield (key, index), "{} is already mounted under `tmpfs`; keep one", target
            seen.add(target)


def _check_labels(owner: Json) -> Iterator[Problem]:
    for label in owner.get("labels", ()):
        if label.startswith(_LABEL_PREFIX):
            yield (
                ("labels", label),
                f"labels that start with `{_LABEL_PREFIX}` are reserved; rename this one",
                "",
            )


def _check_sources(kind: str, written: Map) -> Iterator[Problem]:
    external = written.get("external")
    if external and written.get("name") == "":
        yield (
            ("name",),
            "is empty, but an external resource needs a name; check the variables in it",
            "",
        )
    if kind == "volumes" and external is True:
        for key in ("driver", "driver_opts", "labels"):
            if key in written:
                yield (key,), "cannot be set on an external volume; remove it", ""
    if kind in _SOURCES and not external and "driver" not in written:
        given = [key for key in _SOURCES[kind] if key in written]
        if len(given) != 1 or (given != ["content"] and not written[given[0]]):
            yield (), f"needs exactly one of {', '.join(_SOURCES[kind])}; give one a value", ""


def _find_cycle(services: Json) -> list[str]:
    # Iterative, because a chain of dependencies may be longer than Python's recursion limit.
    finished: set[str] = set()
    for start in services:
        stack = {start: iter(services[start].get("depends_on", ()))}
        while stack:
            name = next(stack[next(reversed(stack))], None)
            if name is None:
                finished.add(stack.popitem()[0])
            elif name in stack:
                names = list(stack)
                return [*names[names.index(name) :], name]
            elif name in services and name not in finished:
                stack[name] = iter(services[name].get("depends_on", ()))
    return []
