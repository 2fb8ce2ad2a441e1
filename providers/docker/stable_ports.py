"""Chooses the host ports of a container itself, because the engine's choice changes at each start.

A container's label claims its ports, also while it is stopped, so all processes that use the engine
keep clear of each other's.
"""

from __future__ import annotations

import errno
import random
import re
import secrets
import socket
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import product

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.network_access import NetworkAccess
from readyup.supervisor.errors import GoneError, RefusedError
from readyup.supervisor.model.replica import ONE_OFF_LABEL, PROJECT_LABEL, SERVICE_LABEL, SLOT_LABEL
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.log import ignoring

PORTS_LABEL = "readyup.host-ports"
# The kernel and the engine assign only higher ports, so neither takes one while it is not bound.
PORTS = range(12000, 20000)
_MAX_ATTEMPTS = 5
# An image can expose a range of thousands.
_MAX_IMAGE_PORTS = 32
_CONNECT_TIMEOUT = 0.25


def stable_ports_in(labels: Mapping[str, str]) -> set[int]:
    return {int(it) for it in labels.get(PORTS_LABEL, "").split() if it.isdecimal()}


def with_image_ports(body: Json, service: Service, publish_address: str | None) -> Json:
    """Also publish the TCP ports that only the image exposes.

    A client would otherwise use the container's IP address, which another may have after a restart.
    """
    is_replica = not (is_system(service.name) or ONE_OFF_LABEL in body["Labels"])
    has_bridge = service.config.get("network_mode", "bridge") in ("bridge", "default")
    if not (publish_address and is_replica and has_bridge):
        return body
    ports = [it for it in service.image.ports if re.fullmatch(r"[1-9]\d*/tcp", it)]
    binding = {"HostIp": publish_address, "HostPort": ""}
    added = {port: [binding] for port in ports[:_MAX_IMAGE_PORTS]}
    bindings = added | (body["HostConfig"].get("PortBindings") or {})
    return body | {"HostConfig": body["HostConfig"] | {"PortBindings": bindings}}


def create_with_stable_ports(
    api: Api, access: NetworkAccess, body: Json, create: Callable[[Json], str]
) -> str:
    """Create the container, with a host port for each binding that has none, and return its id."""
    bindings = (body["HostConfig"].get("PortBindings") or {}).values()
    if all(it["HostPort"] for entries in bindings for it in entries):
        return create(body)
    # With the same seed, a replacement for a container that was removed gets the same ports.
    seed = "/".join(body["Labels"][key] for key in (PROJECT_LABEL, SERVICE_LABEL, SLOT_LABEL))
    for _ in range(_MAX_ATTEMPTS):
        request = _with_ports(body, _free_ports(access, seed, _claimed(api)))
        container = create(request)
        # Of two processes that chose a port at the same moment, at least the later sees that here.
        if stable_ports_in(request["Labels"]).isdisjoint(_claimed(api, but=container)):
            return container
        with ignoring(GoneError):
            api.call("DELETE", f"/containers/{container}", query={"v": True})
        seed = secrets.token_hex(8)
    raise RefusedError("other containers keep taking the host ports that were chosen for it")


def _claimed(api: Api, but: str = "") -> set[int]:
    found = api.get("/containers/json", all=True, filters={"label": [PORTS_LABEL]})
    return {port for it in found if it["Id"] != but for port in stable_ports_in(it["Labels"])}


def _with_ports(body: Json, free: Iterator[int]) -> Json:
    chosen: list[str] = []

    def bound(binding: Json) -> Json:
        if binding["HostPort"]:
            return binding
        chosen.append(str(next(free)))
        return binding | {"HostPort": chosen[-1]}

    written = body["HostConfig"]["PortBindings"]
    bindings = {port: [*map(bound, entries)] for port, entries in written.items()}
    return body | {
        "HostConfig": body["HostConfig"] | {"PortBindings": bindings},
        "Labels": body["Labels"] | {PORTS_LABEL: " ".join(chosen)},
    }


def _free_ports(access: NetworkAccess, seed: str, claimed: Collection[int]) -> Iterator[int]:
    first = random.Random(seed).randrange(len(PORTS))
    for offset in range(len(PORTS)):
        port = PORTS[(first + offset) % len(PORTS)]
        if port not in claimed and _is_free(access, port):
            yield port
    raise RefusedError(f"no host port from {PORTS[0]} to {PORTS[-1]} is free")


def _is_free(access: NetworkAccess, port: int) -> bool:
    host = access.publish_address or access.published("0.0.0.0")
    try:
        # On macOS, a bind to one address succeeds beside a program that listens on all of them.
        for address, kind in product((host, ""), (socket.SOCK_STREAM, socket.SOCK_DGRAM)):
            with socket.socket(socket.AF_INET, kind) as trial:
                # As for the engine, connections that have just ended are no obstacle.
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
                trial.bind((address, port))
    except OSError as error:
        # If the address is not this machine's, only a connection can tell.
        return error.errno not in (errno.EADDRINUSE, errno.EACCES) and not _accepts(host, port)
    return True


def _accepts(host: str, port: int) -> bool:
    with ignoring(OSError), socket.create_connection((host, port), _CONNECT_TIMEOUT):
        return True
    return False
