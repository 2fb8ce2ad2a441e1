"""The provider for a local engine, and the ways from this machine into its containers."""

from __future__ import annotations

import os
import socket
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, urlsplit

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.runtime import EngineProvider
from readyup.providers.local.endpoint import Endpoint
from readyup.providers.local.packed_store import pack_store
from readyup.supervisor.errors import ConfigError, GoneError
from readyup.supervisor.model.replica import Address, Replica
from readyup.supervisor.model.spec import Json

_LOOPBACK = "127.0.0.1"
_MOST_REMEMBERED = 256


def connect(endpoint: Endpoint) -> EngineProvider:
    api = Api(endpoint.options, remedy=endpoint.remedy)
    return EngineProvider(api, LocalReach(api, endpoint), pack_store)


class LocalReach:
    """Uses containers' own addresses where this machine has a route, else published ports."""

    host = "local"

    def __init__(self, api: Api, endpoint: Endpoint) -> None:
        self._api = api
        route = os.environ.get("READYUP_PROBE_ROUTE") or "auto"
        if route not in ("auto", "published"):
            raise ConfigError(f"READYUP_PROBE_ROUTE is {route!r}; it must be auto or published")
        self._forced = route == "published"
        named = None if endpoint.socket else urlsplit(endpoint.url).hostname
        self._remote = None if named in (None, "localhost", _LOOPBACK, "::1") else named
        self._routes: dict[str, bool] = {}

    @property
    def doorway(self) -> str | None:
        # On another machine every address that we could reach may be a public one.
        return None if self._remote else self._gateway or _LOOPBACK

    def routed(self, network: str) -> bool:
        if self._forced or self._remote:
            return False
        if network not in self._routes:
            try:
                found = self._api.get(f"/networks/{quote(network, safe='')}")
            except GoneError:
                return False
            if len(self._routes) > _MOST_REMEMBERED:
                self._routes = {}
            # By id only: a name can come to mean another network.
            self._routes[found["Id"]] = route = self._has_route(found)
            return route
        return self._routes.get(network, False)

    def _has_route(self, network: Json) -> bool:
        if any(it["NetworkID"] == network["Id"] for it in self._own_networks):
            return True
        options = network.get("Options") or {}
        bridge = options.get("com.docker.network.bridge.name") or f"br-{network['Id'][:12]}"
        isolated = options.get("com.docker.network.bridge.gateway_mode_ipv4") == "isolated"
        if network["Driver"] != "bridge" or isolated or self._elsewhere:
            return False
        # The engine's bridge is among our interfaces only if we share its network namespace.
        return bridge in (name for _, name in socket.if_nameindex())

    @cached_property
    def _elsewhere(self) -> bool:
        """Whether a bridge here, such as docker0, would be another engine's."""
        info = self._api.info
        rootless = any("rootless" in option for option in info.get("SecurityOptions") or ())
        return rootless or "Docker Desktop" in info.get("OperatingSystem", "")

    @cached_property
    def _own_networks(self) -> list[Json]:
        """Those of the container that we run in, if it is this engine's, as in many CI jobs."""
        if not os.path.exists("/.dockerenv"):
            return []
        name = socket.gethostname()
        try:
            own = self._api.get(f"/containers/{quote(name, safe='')}/json")
        except GoneError:
            return []
        ours = own["Config"]["Hostname"] == name
        return list(own["NetworkSettings"]["Networks"].values()) if ours else []

    @property
    def _gateway(self) -> str | None:
        return next((it["Gateway"] for it in self._own_networks if it.get("Gateway")), None)

    def direct(self, host: str, port: int) -> Address | None:
        outside = self._remote or self._gateway
        return None if outside and host in (_LOOPBACK, "::1") else Address(host, port)

    def published(self, host: str) -> str:
        nearest = {"0.0.0.0": _LOOPBACK, "[::]": "[::1]"}.get(host)
        return (self._remote or self._gateway or nearest) if nearest else host

    def table(self, replica: Replica) -> str | None:
        if self._forced or self._remote:
            return None
        process = Path("/proc", str(replica.pid))
        try:
            # With the engine in a virtual machine, that number is some other process here.
            if replica.id not in (process / "cgroup").read_text():
                return None
            tables = (process / "net" / name for name in ("tcp", "tcp6"))
            return "".join(table.read_text() for table in tables if table.exists())
        except OSError:
            return None
