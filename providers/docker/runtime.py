"""Runs a project's containers on one Docker engine."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from urllib.parse import quote

from docker.utils.config import load_general_config
from docker.utils.proxy import ProxyConfig

from readyup.providers.docker.addresses import keeps_address
from readyup.providers.docker.api.client import WRITE_TIMEOUT, Api, ConflictError
from readyup.providers.docker.containers import EngineContainers
from readyup.providers.docker.doctor import examine
from readyup.providers.docker.images.resolve import Images, Substitute
from readyup.providers.docker.network_access import Reach
from readyup.providers.docker.resources import Resources
from readyup.providers.docker.translate import bodies as translate
from readyup.providers.docker.translate import request
from readyup.supervisor.backend.containers import Finding, Launch, Sourcing
from readyup.supervisor.errors import ConfigError, GoneError, ImageError, RefusedError
from readyup.supervisor.events import Emit
from readyup.supervisor.model.replica import Address, Policy, Replica, Resource
from readyup.supervisor.model.spec import Image, Json, Service, Spec
from readyup.supervisor.util import clock

# How long someone else's removal of the same container is waited for.
_REMOVAL = 30.0
# Docker Desktop frees a stopped container's port a moment late.
_RELEASE = 2.0


class EngineProvider(EngineContainers):
    def __init__(self, api: Api, reach: Reach, substitute_store: Substitute | None = None) -> None:
        super().__init__(api, reach)
        self._resources = Resources(api)
        self._substitute_store = substitute_store
        # Two containers that reconnect together could swap addresses.
        self._wiring = clock.lock()
        # Before version 25 two requests can each make a network of the same name.
        self._providing = clock.lock()

    def arrange(
        self,
        spec: Spec,
        previous: Spec | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Spec:
        return replace(spec, relative={})

    def check_revision(self, spec: Spec) -> None:
        if spec.placement:
            raise ConfigError(
                f"This revision of {spec.name} was deployed over SSH, and names its images and "
                "files in that way. Pass --host or --target, or run `readyup deploy` here first."
            )

    def record_hosts(self) -> None:
        """One engine has no list of hosts."""

    def release_hosts(self, emit: Emit) -> None:
        """One engine has no list of hosts."""

    def deliver(
        self, spec: Spec, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        for image, service in {s.image.id: s for s in services if s.replicas}.items():
            if self.image(image) is None:
                cause = f"the engine no longer has its image {image[7:19]}"
                raise ImageError(
                    service.name, cause, "Deploy that version from its source instead."
                )

    def obtain(
        self,
        spec: Spec,
        services: Sequence[Service],
        sourcing: Sourcing,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        return Images(self, spec, sourcing, emit, cancel, self._substitute_store).obtain(services)

    def examine(self, spec: Spec | None) -> Iterator[Finding]:
        return examine(self, spec, substitute=self._substitute_store is not None)

    def resources(self, project: str) -> list[Resource]:
        return self._resources.of(project)

    def missing(
        self, spec: Spec, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        for service in services:
            # A key that this engine is too old for is refused now, before anything is touched.
            anchors = dict.fromkeys(service.anchors, "")
            version = self.api.version
            translate.container_body(
                service.config, spec.model, api_version=version, containers=anchors
            )
            request.endpoints_of(spec, service, version, announced=True)
            translate.injected_files(service.config, spec.model, spec.contents)
        return self._resources.missing(spec, services, warn, self.reach.host)

    def provide(self, spec: Spec, services: Sequence[Service], origin: Mapping[str, str]) -> None:
        with self._providing:
            self._resources.provide(spec, services, origin)

    def foreign_volumes(self, project: str) -> list[Resource]:
        return self._resources.made_by_compose(project)

    def discard(self, resource: Resource) -> None:
        self._resources.discard(resource)

    def create(self, launch: Launch) -> str:
        service = launch.service
        if self.reach.host == "local" and launch.spec.placement:
            raise RefusedError("its revision was deployed over SSH, and cannot be made from here")
        networks = request.endpoints_of(launch.spec, service, self.api.version, announced=True)
        routed = any(map(self.reach.routed, networks or ["bridge"]))
        around = request.Surroundings(
            self.api.version,
            self.api.info.get("LoggingDriver", ""),
            self._proxies,
            None if routed else self.reach.doorway,
        )
        body = request.container_request(launch, self._reference(launch), around)
        self._resources.pin(launch.spec.name, service)
        query = {"name": launch.name, "platform": service.config.get("platform")}
        return str(self.api.call("POST", "/containers/create", body, query=query)["Id"])

    def _reference(self, launch: Launch) -> str:
        """The image's name, which `docker ps` then shows, if that still means the same image."""
        image = launch.service.image
        current = self.image(image.name) if image.name else None
        return image.name if current and current.id == image.id else image.id

    @cached_property
    def _proxies(self) -> dict[str, str]:
        configured = load_general_config().get("proxies", {})
        chosen = configured.get(self.api.url, configured.get("default", {}))
        return {k: str(v) for k, v in ProxyConfig.from_dict(chosen).get_environment().items()}

    def start(self, spec: Spec, service: Service, replica: Replica, *, announced: bool) -> None:
        self._require_free_ports(service, replica)
        if replica.state == "created":
            for folder, archive in request.archives(spec, service).items():
                path = f"/containers/{replica.id}/archive"
                self.api.call("PUT", path, archive, query={"path": folder})
            self._wire(spec, service, replica, announced=announced)
        if service.has_probe("log"):
            self._eavesdrop(replica)
        self.api.call("POST", f"/containers/{replica.id}/start")

    def _require_free_ports(self, service: Service, replica: Replica) -> None:
        """Where the engine may not notice a clash, the other program would answer our probes."""
        ports = (
            set(service.probed_ports) if replica.host_network and service.replicas == 1 else set()
        )
        if replica.host_ports and not any(map(self.reach.routed, self._endpoints(replica))):
            ports |= {
                int(port["published"])
                for port in service.config.get("ports", [])
                if f"{port.get('published')}/{port.get('protocol', 'tcp')}" in replica.host_ports
                and port.get("protocol", "tcp") == "tcp"
                and port.get("host_ip", "") in ("", "0.0.0.0", "127.0.0.1")
            }
        deadline = clock.monotonic() + _RELEASE
        for port in sorted(ports):
            while _accepts(self.reach.direct("127.0.0.1", port)):
                if clock.monotonic() > deadline:
                    raise RefusedError(f"127.0.0.1:{port}: address already in use")
                clock.sleep(0.1)

    def announce(self, spec: Spec, service: Service, replica: Replica) -> bool:
        with self._wiring:
            before = self._wire(spec, service, replica, announced=True)
            after = self._endpoints(replica)
        return any(
            it["IPAddress"] != after.get(name, {}).get("IPAddress") for name, it in before.items()
        )

    def withdraw(self, replica: Replica) -> None:
        with self._wiring:
            for network, endpoint in self._endpoints(replica).items():
                path, who = f"/networks/{quote(network, safe='')}", {"Container": replica.id}
                named = replica.service in (endpoint.get("Aliases") or ())
                if named and keeps_address(self.api.get(path), endpoint):
                    self.api.call("POST", f"{path}/disconnect", who)
                    config = {"IPAMConfig": endpoint.get("IPAMConfig")}
                    self.api.call("POST", f"{path}/connect", {**who, "EndpointConfig": config})

    def _wire(self, spec: Spec, service: Service, replica: Replica, *, announced: bool) -> Json:
        """Connect it to each of its networks as wanted, and return its endpoints from before."""
        wanted = request.endpoints_of(spec, service, self.api.version, announced=announced)
        if len(wanted) <= 1 and announced and replica.announced:
            return {}
        present = self._endpoints(replica)
        for network, endpoint in wanted.items():
            path, who = f"/networks/{quote(network, safe='')}", {"Container": replica.id}
            if network in present:
                named = service.name in (present[network].get("Aliases") or ())
                if named == ("Aliases" in endpoint):
                    continue
                # The engine cannot change the names of an endpoint that exists.
                self.api.call("POST", f"{path}/disconnect", who)
            self.api.call("POST", f"{path}/connect", {**who, "EndpointConfig": endpoint})
        return present

    def _endpoints(self, replica: Replica) -> Json:
        return self.api.get(f"/containers/{replica.id}/json")["NetworkSettings"]["Networks"] or {}

    def stop(self, replica: Replica, grace: float) -> None:
        if replica.state == "paused":
            # A paused process cannot handle the signal, and would sit out its grace period.
            with suppress(RefusedError):
                self.api.call("POST", f"/containers/{replica.id}/unpause")
        path, query = f"/containers/{replica.id}/stop", {"t": math.ceil(grace)}
        self.api.call("POST", path, query=query, timeout=grace + WRITE_TIMEOUT)

    def kill(self, replica: Replica) -> None:
        with suppress(ConflictError):  # It has ended already.
            self.api.call("POST", f"/containers/{replica.id}/kill")

    def rename(self, replica: Replica, name: str) -> None:
        self.api.call("POST", f"/containers/{replica.id}/rename", query={"name": name})

    def remove(self, replica: Replica) -> None:
        # The agent kit's volume goes with it, unless the engine would take one with data too.
        anonymous = any(mount.is_anonymous for mount in replica.writable)
        query, deadline = {"force": True, "v": not anonymous}, clock.monotonic() + _REMOVAL
        while True:
            try:
                self.api.call("DELETE", f"/containers/{replica.id}", query=query)
            except GoneError:
                return
            except ConflictError:
                if clock.monotonic() > deadline:
                    raise
                clock.sleep(0.05)
            else:
                return

    def policy_of(self, service: Service) -> Policy:
        policy = translate.restart_policy(service.config)
        return Policy(policy["Name"], policy["MaximumRetryCount"])

    def set_policy(self, replica: Replica, policy: Policy) -> None:
        body = {"RestartPolicy": {"Name": policy.name, "MaximumRetryCount": policy.retries}}
        self.api.call("POST", f"/containers/{replica.id}/update", body)


def _accepts(address: Address | None) -> bool:
    with suppress(OSError):
        if address:
            address.connect(1.0).close()
            return True
    return False
