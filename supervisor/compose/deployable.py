"""Finds settings that are valid Compose but cannot start, before a deploy changes anything."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from readyup.supervisor.compose.consistency import Problem
from readyup.supervisor.compose.document import Document
from readyup.supervisor.compose.model import Json, replicas
from readyup.supervisor.compose.problems import Locator, Problems
from readyup.supervisor.compose.short_syntax import (
    PROTOCOLS,
    is_address,
    is_remote,
    port_range,
    seccomp_profile,
)
from readyup.supervisor.compose.tree import KeyPath
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.util.text import listed

_IMAGE = re.compile(
    r"(?:(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*"
    r"(?::\w[\w.-]{0,127})?(?:@[A-Za-z0-9]+:[0-9a-fA-F]{32,})?",
    re.ASCII,
)
_RESTART = re.compile(r"no|none|always|any|unless-stopped|on-failure(?::[0-9]{1,9})?")
_ANY_ADDRESS = {"": "46", "0.0.0.0": "4", "::": "6"}
_MIN_MEMORY = 6 * 2**20


def check_deployable(
    document: Document, *, isolated: bool = False, on_cluster: bool = False
) -> None:
    """Raise one `ConfigError` that lists every problem.

    An `isolated` project gets its own host ports and container names, so those are not checked.
    A project `on_cluster` has its ports on a Service, which any number of replicas can share.
    """
    locator = Locator(Problems(), document.tree)
    if not (document.model["services"] or document.inactive):
        # Deploying this would remove every service, and the likeliest cause is a truncated file.
        where = listed(document.files) or "The project"
        raise ConfigError(
            f"{where} has no services. {NOTHING_TOUCHED} To remove a project, run `readyup down`."
        )
    running = {name: s for name, s in document.model["services"].items() if replicas(s)}
    for name, service in running.items():
        for path, text, value in (
            *_check_names(service),
            *_check_build(service, document),
            *_check_ports(service),
            *_check_addresses(service),
            *_check_mounts(service),
            *_check_files(service, document),
            *_check_restart(service),
            *_check_process(service),
        ):
            locator.error(("services", name, *path), text, value)
    if not on_cluster:
        _check_scaled_ports(document, locator)
    if not isolated:
        _check_host_ports(running, _services_with_proxy(document), locator)
        _check_container_names(running, locator)
    locator.problems.raise_errors()


def _check_names(service: Json) -> Iterator[Problem]:
    if "image" in service and not _IMAGE.fullmatch(service["image"]):
        fix = "write NAME[:TAG] with the name in lower case, and check its variables"
        yield ("image",), f"{{}} is not a valid image name; {fix}", service["image"]
    name = service.get("container_name")
    if name and not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]+", name):
        fix = "use two or more letters, digits, _ . and -, starting with a letter or digit"
        yield ("container_name",), f"{{}} is not a valid container name; {fix}", name


def _check_build(service: Json, document: Document) -> Iterator[Problem]:
    build = service.get("build")
    if not build or is_remote(context := build.get("context", document.directory)):
        return
    if not os.path.isdir(context):
        # A service that can pull its image does not need the build context on this machine.
        if "image" not in service or service.get("pull_policy", "build") == "build":
            yield ("build", "context"), "the folder {} does not exist; correct the path", context
    elif "dockerfile" in build:
        names = [build["dockerfile"]]
        if build["dockerfile"] == "Dockerfile":
            names.append("dockerfile")
        paths = [os.path.join(context, name) for name in names]
        if not any(map(os.path.isfile, paths)):
            fix = "create it, or set build.dockerfile, which is relative to the context"
            yield ("build", "dockerfile"), f"{{}} does not exist; {fix}", paths[0]


def _check_ports(service: Json) -> Iterator[Problem]:
    for index, port in enumerate(service.get("ports", ())):
        if "target" not in port:
            yield ("ports", index), "the container's port cannot be 0; use 1 to 65535", ""
        if not port_range(port.get("published", "0")):
            yield ("ports", index), "{} is not a host port; use 1 to 65535", port["published"]
        if port.get("protocol", "tcp").lower() not in PROTOCOLS:
            yield ("ports", index), "{} is not a protocol; use tcp or udp", port["protocol"]
    count = 0
    for index, exposed in enumerate(service.get("expose", ())):
        numbers, _, protocol = exposed.partition("/")
        count += len(port_range(numbers) or ())
        if not port_range(numbers) or (protocol.lower() or "tcp") not in PROTOCOLS:
            fix = "write it like 8000 or 8000-8010/udp; HOST:CONTAINER belongs under `ports`"
            yield ("expose", index), f"{{}} is not a port; {fix}", exposed
    if count > len(PROTOCOLS) * 65536:
        yield ("expose",), "lists more ports than exist; remove the ranges that overlap", ""
    if "ports" in service and service.get("network_mode", "").startswith(
        ("service:", "container:")
    ):
        yield (
            ("ports",),
            (
                "cannot be used with a `network_mode` that shares another container's network; "
                "publish the ports on that container"
            ),
            "",
        )


def _check_addresses(service: Json) -> Iterator[Problem]:
    for index, server in enumerate(service.get("dns", ())):
        if not is_address(server):
            yield ("dns", index), "{} is not an IP address; write it like 10.0.0.2", server
    for host in service.get("extra_hosts", ()):
        address = host.partition("=")[2]
        if address != "host-gateway" and not is_address(address):
            yield ("extra_hosts",), "{} has no IP address; give one, or host-gateway", host
    for network, attachment in service.get("networks", {}).items():
        for key in ("ipv4_address", "ipv6_address"):
            address = (attachment or {}).get(key)
            if address and not is_address(address):
                yield ("networks", network, key), "{} is not an IP address; correct it", address
            elif address and replicas(service) > 1:
                yield ("networks", network, key), "replicas cannot share one address; remove it", ""


def _check_mounts(service: Json) -> Iterator[Problem]:
    for index, mount in enumerate(service.get("volumes", ())):
        path = ("volumes", index)
        creates = mount.get("bind", {}).get("create_host_path", True)
        if mount["type"] == "cluster":
            yield path, "only Swarm supports cluster volumes; use `type: volume`", ""
        elif mount["type"] != "npipe" and not mount["target"].startswith("/"):
            fix = "start it with /; a volume's name needs two characters or more"
            yield path, f"the target {{}} is not absolute; {fix}", mount["target"]
        elif mount["type"] == "bind" and not (creates or os.path.exists(mount["source"])):
            yield path, "{} does not exist; create it first", mount["source"]


def _check_files(service: Json, document: Document) -> Iterator[Problem]:
    for parents, kind in (((), "secrets"), ((), "configs"), (("build",), "secrets")):
        owner = service.get("build", {}) if parents else service
        for index, reference in enumerate(owner.get(kind, ())):
            path, key = (*parents, kind, index), reference["source"]
            file = document.model[kind][key]
            if file.get("external"):
                yield path, f"only Swarm supports external {kind}; give {{}} a `file`", key
            elif "file" in file:
                if not os.path.exists(file["file"]):
                    yield path, "its file {} does not exist; create it", file["file"]
            elif f"{kind}/{key}" not in document.contents:
                yield (
                    path,
                    "its variable {} is not set; set it, or add it to .env",
                    file["environment"],
                )
            elif not parents:
                yield from _check_copied_file(path, reference, service)


def _check_copied_file(path: KeyPath, reference: Json, service: Json) -> Iterator[Problem]:
    """Check a secret or config that is copied into the container instead of being mounted."""
    if service.get("read_only"):
        yield path, "cannot be copied into a read_only container; give it a `file`", ""
    for key in ("uid", "gid"):
        if not re.fullmatch("[0-9]{1,9}", reference.get(key, "0")):
            yield (*path, key), "{} is not a number; use the numeric id", reference[key]


def _check_restart(service: Json) -> Iterator[Problem]:
    condition = service.get("deploy", {}).get("restart_policy", {}).get("condition")
    for path, policy in (
        (("restart",), service.get("restart")),
        (("deploy", "restart_policy"), condition),
    ):
        if policy and not _RESTART.fullmatch(policy):
            fix = "use no, always, unless-stopped or on-failure"
            yield path, f"{{}} is not a restart policy; {fix}", policy


def _check_process(service: Json) -> Iterator[Problem]:
    deploy = service.get("deploy", {})
    if not service.get("working_dir", "/").startswith("/"):
        yield ("working_dir",), "{} is not absolute; start it with /", service["working_dir"]
    for path, memory in (
        (("mem_limit",), service.get("mem_limit")),
        (
            ("deploy", "resources", "limits", "memory"),
            deploy.get("resources", {}).get("limits", {}).get("memory"),
        ),
    ):
        if memory and 0 < int(memory) < _MIN_MEMORY:
            yield (
                path,
                f"{memory} bytes is below the engine's minimum of 6m; is the unit missing?",
                "",
            )
    for index, option in enumerate(service.get("security_opt", ())):
        profile = seccomp_profile(option)
        if profile and not os.path.isfile(profile):
            yield (
                ("security_opt", index),
                "the seccomp profile {} does not exist; correct the path",
                profile,
            )


def _services_with_proxy(document: Document) -> set[str]:
    """Return the services that have a proxy, or would get one to share a fixed host port."""
    services = (
        Service(name, config, ServiceSettings(document.service_settings.get(name, {})))
        for name, config in document.model["services"].items()
    )
    return {it.name for it in services if it.settings.proxy or (it.host_ports and it.may_get_proxy)}


def _check_scaled_ports(document: Document, locator: Locator) -> None:
    for name, config in document.model["services"].items():
        it = Service(name, config, ServiceSettings(document.service_settings.get(name, {})))
        if it.scaling and it.scaling.max > 1 and it.host_ports and not it.settings.proxy:
            problem = "`scale` cannot add replicas to a service with a fixed host port; add `proxy`"
            locator.error(("services", name, "x-readyup"), problem)


def _check_host_ports(services: Json, with_proxy: set[str], locator: Locator) -> None:
    taken: dict[tuple[int, str], list[tuple[str, str]]] = {}
    for name, service in services.items():
        if service.get("network_mode") in ("host", "none"):
            continue  # The engine publishes nothing for these.
        for index, port in enumerate(service.get("ports", ())):
            path = ("services", name, "ports", index)
            numbers = port_range(port.get("published", "0"))
            if not numbers or numbers[0] == 0:
                continue
            if len(numbers) < replicas(service) and name not in with_proxy:
                problem = f"{replicas(service)} replicas cannot share the host port {{}}"
                fix = "give only the container's port, or a range with a port for each"
                locator.error(path, f"{problem}; {fix}", port["published"])
            elif len(numbers) == 1:
                address = port.get("host_ip", "")
                holders = taken.setdefault((numbers[0], port.get("protocol", "tcp")), [])
                if other := next(
                    (n for n, held in holders if _addresses_overlap(address, held)), None
                ):
                    problem = f"the host port {{}} is also published by {other}; choose another"
                    locator.error(path, problem, port["published"])
                holders.append((name, address))


def _addresses_overlap(one: str, other: str) -> bool:
    if one not in _ANY_ADDRESS and other not in _ANY_ADDRESS:
        return one == other
    first, second = (_ANY_ADDRESS.get(a, "6" if ":" in a else "4") for a in (one, other))
    return not set(first).isdisjoint(second)


def _check_container_names(services: Json, locator: Locator) -> None:
    owners: dict[str, str] = {}
    for name, service in services.items():
        wanted = service.get("container_name")
        if wanted and owners.setdefault(wanted, name) != name:
            problem = f"{{}} is also the container_name of {owners[wanted]}; rename one"
            locator.error(("services", name, "container_name"), problem, wanted)
