"""Connects to a local engine, and works out how this machine can reach its containers."""

from __future__ import annotations

import os
import socket
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, urlsplit

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.engine_kind import is_docker_desktop, is_rootless
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.runtime import DockerRuntime
from readyup.providers.local.endpoint import Endpoint
from readyup.supervisor.errors import ConfigError, GoneError
from readyup.supervisor.model.replica import PortAddress, Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_LOOPBACK = "127.0.0.1"
_MAX_CACHED_ROUTES = 256


def connect(endpoint: Endpoint) -> DockerRuntime:
    api = Api(endpoint.options, remedy=endpoint.remedy)
    return DockerRuntime(api, LocalNetworkAccess(api, endpoint), _pack_store)


def _pack_store(engine: DockerContainers) -> str | None:
    from readyup.providers.local.packed_store import pack_store

    return pack_store(engine)


class LocalNetworkAccess:
    """Network access to the containers of a local engine.

    It uses a container's own address if this machine has a route to it, and otherwise a published
    port.
    """

    host = "local"

    def __init__(self, api: Api, endpoint: Endpoint) -> None:
        self._api = api
        route = os.environ.get("READYUP_PROBE_ROUTE") or "auto"
        if route not in ("auto", "published"):
            raise ConfigError(f"READYUP_PROBE_ROUTE is {route!r}; it must be auto or published")
        self._published_only = route == "published"
        hostname = None if endpoint.socket else urlsplit(endpoint.url).hostname
        self._remote_host = None if hostname in (None, "localhost", _LOOPBACK, "::1") else hostname
        self._routes: dict[str, bool] = {}
        self._routes_lock = clock.lock()

    @property
    def publish_address(self) -> str | None:
        # If the engine is on another machine, any address that we can reach may be a public one.
        return None if self._remote_host else self._gateway or _LOOPBACK

    def routed(self, network: str) -> bool:
        if self._published_only or self._remote_host:
            return False
        # Replicas are inspected in parallel, and one request answers for all on a network.
        with self._routes_lock:
            if network in self._routes:
                return self._routes[network]
            try:
                found = self._api.get(f"/networks/{quote(network, safe='')}")
            except GoneError:
                return False
            if len(self._routes) > _MAX_CACHED_ROUTES:
                self._routes = {}
            # Cached by id only, because a name can later refer to another network.
            self._routes[found["Id"]] = route = self._has_route(found)
            return route

    def _has_route(self, network: Json) -> bool:
        if any(it["NetworkID"] == network["Id"] for it in self._own_networks):
            return True
        options = network.get("Options") or {}
        bridge = options.get("com.docker.network.bridge.name") or f"br-{network['Id'][:12]}"
        isolated = options.get("com.docker.network.bridge.gateway_mode_ipv4") == "isolated"
        if network["Driver"] != "bridge" or isolated or self._in_other_namespace:
            return False
        # The engine's bridge is among our interfaces only if we share its network namespace.
        return bridge in (name for _, name in socket.if_nameindex())

    @cached_property
    def _in_other_namespace(self) -> bool:
        """Whether the engine has its own network namespace, so that a local docker0 is not its."""
        return is_rootless(self._api) or is_docker_desktop(self._api)

    @cached_property
    def _own_networks(self) -> list[Json]:
        """The networks of the container that readyup runs in, if that is on this engine.

        This is the case in many CI jobs.
        """
        if not os.path.exists("/.dockerenv"):
            return []
        name = socket.gethostname()
        try:
            own = self._api.get(f"/containers/{quote(name, safe='')}/json")
        except GoneError:
            return []
        is_this_container = own["Config"]["Hostname"] == name
        return list(own["NetworkSettings"]["Networks"].values()) if is_this_container else []

    @property
    def _gateway(self) -> str | None:
        return next((it["Gateway"] for it in self._own_networks if it.get("Gateway")), None)

    def direct(self, host: str, port: int) -> PortAddress | None:
        outside = self._remote_host or self._gateway
        return None if outside and host in (_LOOPBACK, "::1") else PortAddress(host, port)

    def published(self, host: str) -> str:
        loopback = {"0.0.0.0": _LOOPBACK, "[::]": "[::1]"}.get(host)
        return (self._remote_host or self._gateway or loopback) if loopback else host

    def tcp_table(self, replica: Replica) -> str | None:
        if self._published_only or self._remote_host:
            return None
        process = Path("/proc", str(replica.pid))
        try:
            # If the engine is in a virtual machine, the pid belongs to an unrelated process here.
            if replica.id not in (process / "cgroup").read_text():
                return None
            tables = (process / "net" / name for name in ("tcp", "tcp6"))
            return "".join(table.read_text() for table in tables if table.exists())
        except OSError as error:
            log.debug("cannot read the TCP table of %s from /proc: %s", replica.name, error)
            return None
