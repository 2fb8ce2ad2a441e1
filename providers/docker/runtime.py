"""Runs a project's containers on one Docker engine."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from readyup.providers.docker.addresses import (
    change_connection,
    correct_addresses,
    reconnect_without_aliases,
    start_at,
    steering_all,
)
from readyup.providers.docker.api.client import WRITE_TIMEOUT, Api, ConflictError
from readyup.providers.docker.api.docker_config import proxy_variables
from readyup.providers.docker.api.engine_kind import (
    has_containerd_store,
    is_docker_desktop,
    is_podman,
)
from readyup.providers.docker.api.image_platforms import inspect_image, manifest_digest
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.domains.new_proxies import connect_new_proxy
from readyup.providers.docker.images.records import ImageRecords
from readyup.providers.docker.network_access import NetworkAccess
from readyup.providers.docker.podman import creation as podman
from readyup.providers.docker.resources import Resources
from readyup.providers.docker.slot_guard import SlotGuard
from readyup.providers.docker.stable_ports import (
    create_with_stable_ports,
    stable_ports_in,
    with_image_ports,
)
from readyup.providers.docker.translate import bodies, request
from readyup.providers.docker.translate.store import store_entrypoint
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.backend.runtime import Launch
from readyup.supervisor.errors import GoneError, ImageError, RefusedError
from readyup.supervisor.events import Emit
from readyup.supervisor.model.compose_labels import is_made_by_compose
from readyup.supervisor.model.mounts import DataMount, mounts_in
from readyup.supervisor.model.replica import (
    ANY_ADDRESS,
    AddressRequest,
    PortAddress,
    Replica,
    Resource,
    RestartPolicy,
    main_alias,
)
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Json, Service
from readyup.supervisor.model.system import STORE
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.retry import retry

if TYPE_CHECKING:
    from readyup.providers.docker.images.resolve import Substitute

# How long to wait for another process's removal of the same container.
_REMOVAL_TIMEOUT = 30.0
# A busy containerd now and then fails a start with this, before the program has run.
_PIPE_TIMEOUT = "failed to start io pipe copy"
# Docker Desktop frees a stopped container's port a moment late.
_PORT_RELEASE_TIMEOUT = 2.0
# The API version from which an image's inspection can list its manifests.
_MANIFESTS_VERSION = (1, 48)


class DockerRuntime(DockerContainers):
    """Implements `Runtime` and `Images` for one Docker engine."""

    def __init__(
        self, api: Api, access: NetworkAccess, substitute_store: Substitute | None = None
    ) -> None:
        super().__init__(api, access)
        self._resources = Resources(api)
        self._guard = SlotGuard(self)
        self._substitute_store = substitute_store
        # Two containers that ask for their addresses together could swap them.
        self._connect_lock = clock.lock()
        # Before Docker 25, two concurrent requests can each create a network of the same name.
        self._resources_lock = clock.lock()

    def distribute_images(
        self,
        spec: Revision,
        services: Sequence[Service],
        emit: Emit,
        cancel: threading.Event,
        records: ImageRecords | None = None,
    ) -> None:
        for image, service in {s.image.id: s for s in services if s.replicas}.items():
            found = inspect_image(self.api, image)
            if found is None or (records and not records.keep(found, service.image.name)):
                cause = f"the engine no longer has its image {image[7:19]}"
                raise ImageError(
                    service.name, cause, "Deploy that version from its source instead."
                )

    def resolve_images(
        self,
        spec: Revision,
        services: Sequence[Service],
        image_policy: ImagePolicy,
        emit: Emit,
        cancel: threading.Event,
        records: ImageRecords | None = None,
        *,
        keeps_found: bool = False,
    ) -> dict[str, Image]:
        """`records` notes what is built or pulled, and with `keeps_found` also what was there."""
        from readyup.providers.docker.images.resolve import Images

        images = Images(self, spec, image_policy, emit, cancel, self._substitute_store, records)
        return images.resolve_images(services, keeps_found=keeps_found)

    def run_checks(self, spec: Revision | None, *, images: bool = True) -> Iterator[Finding]:
        from readyup.providers.docker.doctor import run_checks

        return run_checks(self, spec, substitute=self._substitute_store is not None, images=images)

    def resources(self, project: str) -> list[Resource]:
        return self._resources.of(project)

    def missing(
        self, spec: Revision, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        if is_podman(self.api):
            podman.refuse_unsupported(spec, services)
        for service in services:
            # A key that this engine is too old for is refused now, before anything is touched.
            anchors = dict.fromkeys(service.namespace_and_volume_owners, "")
            version = self.api.version
            bodies.container_body(
                service.config, spec.model, api_version=version, containers=anchors
            )
            request.endpoints_of(spec, service, 1, version, announced=True)
            bodies.injected_files(service.config, spec.model, spec.contents)
        return self._resources.missing(spec, services, warn, self.access.host)

    def ensure_resources(
        self, spec: Revision, services: Sequence[Service], origin: Mapping[str, str]
    ) -> None:
        with self._resources_lock:
            self._resources.ensure_resources(spec, services, origin)

    def network_conflicts(
        self, spec: Revision, services: Sequence[Service], previous: Revision | None
    ) -> list[str]:
        return self._resources.network_conflicts(spec, services, previous)

    def data_mounts(self, spec: Revision) -> list[DataMount]:
        return mounts_in(spec)

    def foreign_volumes(self, project: str) -> list[Resource]:
        return self._resources.made_by_compose(project)

    def remove_resource(self, resource: Resource) -> None:
        self._resources.remove_resource(resource)

    def create(self, launch: Launch) -> str:
        must_hold = self._guard.check_create(launch)
        container = self._create(launch)
        if must_hold:
            self._guard.hold(container)
        return container

    def _create(self, launch: Launch) -> str:
        service = launch.service
        if self.access.host == "local" and launch.spec.placement:
            raise RefusedError(
                "its revision was deployed over SSH, so its container cannot be created without "
                "--host or --target"
            )
        networks = request.endpoints_of(
            launch.spec, service, launch.slot, self.api.version, announced=True
        )
        routed = any(map(self.access.routed, networks or ["bridge"]))
        settings = request.EngineSettings(
            self.api.version,
            self.api.info.get("LoggingDriver", ""),
            self.proxy_variables,
            None if routed else self.access.publish_address,
        )
        image, digest = self._image_reference(launch), self._manifest_digest(service.image)
        body = request.container_request(launch, image, settings, digest)
        if launch.spec.settings.stable_ports:
            body = with_image_ports(body, service, self.access.publish_address)
        if is_podman(self.api):
            body = podman.prepare(self.api, launch.spec, body, networks)
        # Docker Desktop loses or swaps the ports that it chose, when a container is reconnected.
        if launch.service.name == STORE:
            body |= store_entrypoint(inspect_image(self.api, service.image.id) or {})
        if launch.spec.settings.stable_ports or is_docker_desktop(self.api):
            create = partial(self._post_container, launch)
            return create_with_stable_ports(self.api, self.access, body, create)
        return self._post_container(launch, body)

    def _post_container(self, launch: Launch, body: Json) -> str:
        service = launch.service
        query = {"name": launch.name, "platform": service.config.get("platform")}
        create = partial(self.api.call, "POST", "/containers/create", query=query)
        try:
            return str(create(body)["Id"])
        except GoneError:
            # Another project's cleanup may just have removed the name that it gave the image.
            if body["Image"] == service.image.id or self.image(body["Image"]):
                raise
        return str(create(body | {"Image": service.image.id})["Id"])

    def _image_reference(self, launch: Launch) -> str:
        """Return the image's name if that still refers to the same image, or else its id.

        The name is preferred because `docker ps` shows it.
        """
        image = launch.service.image
        current = self.image(image.name) if image.name else None
        return image.name if current and current.id == image.id else image.id

    def _manifest_digest(self, image: Image) -> str:
        """Return the digest that Compose knows an image by in the containerd store, or ""."""
        if self.api.version < _MANIFESTS_VERSION or not has_containerd_store(self.api):
            return ""
        with ignoring(RefusedError):
            data = self.api.get(f"/images/{image.id}/json", manifests=True)
            return manifest_digest(data, image.platform)
        return ""

    @cached_property
    def proxy_variables(self) -> dict[str, str]:
        return proxy_variables(self.api.url)

    def start(
        self,
        spec: Revision,
        service: Service,
        replica: Replica,
        *,
        announced: bool,
        addresses: AddressRequest,
    ) -> bool:
        self._guard.before_start(spec, service, replica)
        self._require_free_ports(service, replica)
        if replica.state == "created":
            for folder, archive in request.archives(spec, service).items():
                path = f"/containers/{replica.id}/archive"
                self.api.call("PUT", path, archive, query={"path": folder})
            self._connect_networks(spec, service, replica, announced=announced)
            connect_new_proxy(self.api, spec, replica)
        elif not replica.announced and not self._endpoints(replica):
            # It was disconnected before it stopped, and would start with no network.
            self._connect_networks(spec, service, replica, announced=announced)
        try:
            return self._start(service, replica, addresses)
        except RefusedError as error:
            if _PIPE_TIMEOUT not in str(error):
                raise
        return self._start(service, replica, addresses)

    def _start(self, service: Service, replica: Replica, addresses: AddressRequest) -> bool:
        self._read_partial_lines(replica, is_probed=service.has_probe("log"))
        if addresses == ANY_ADDRESS:
            self.api.call("POST", f"/containers/{replica.id}/start")
            return False
        with self._connect_lock:
            return start_at(self.api, replica.id, addresses)

    def _require_free_ports(self, service: Service, replica: Replica) -> None:
        """Raise if another program listens on a port that the container needs.

        The engine does not always notice the conflict, and that program would then answer the
        probes.
        """
        ports = (
            set(service.probed_ports) if replica.host_network and service.replicas == 1 else set()
        )
        if replica.host_ports and not any(map(self.access.routed, self._endpoints(replica))):
            ports |= stable_ports_in(replica.labels)
            ports |= {
                int(port["published"])
                for port in service.config.get("ports", [])
                if f"{port.get('published')}/{port.get('protocol', 'tcp')}" in replica.host_ports
                and port.get("protocol", "tcp") == "tcp"
                and port.get("host_ip", "") in ("", "0.0.0.0", "127.0.0.1")
            }

        def check() -> None:
            for port in sorted(ports):
                if _accepts_connections(self.access.direct("127.0.0.1", port)):
                    raise RefusedError(f"127.0.0.1:{port}: address already in use")

        retry(check, on=RefusedError, timeout=_PORT_RELEASE_TIMEOUT, pause=0.1)

    def add_alias(self, spec: Revision, service: Service, replica: Replica) -> bool:
        same_addresses = AddressRequest(replica.endpoints)
        with self._connect_lock:
            with steering_all(self.api, replica.id, same_addresses) as steered:
                before = self._connect_networks(spec, service, replica, announced=True)
            correct_addresses(self.api, replica.id, steered, same_addresses)
            after = self._endpoints(replica)
        return any(
            it["IPAddress"] != after.get(name, {}).get("IPAddress") for name, it in before.items()
        )

    def remove_alias(self, replica: Replica) -> bool:
        with self._connect_lock:
            container = self.api.get(f"/containers/{replica.id}/json")
            removed = [
                reconnect_without_aliases(self.api, container, network)
                for network, endpoint in (container["NetworkSettings"]["Networks"] or {}).items()
                if replica.service in (endpoint.get("Aliases") or ())
            ]
        return bool(removed) and all(removed)

    def _connect_networks(
        self, spec: Revision, service: Service, replica: Replica, *, announced: bool
    ) -> Json:
        """Connect a container to its networks, and return the endpoints that it had before.

        With `announced`, the service's name is one of its aliases.
        """
        wanted = request.endpoints_of(
            spec, service, replica.slot, self.api.version, announced=announced, name=replica.name
        )
        if len(wanted) <= 1 and announced and replica.announced:
            return {}
        present = self._endpoints(replica)
        for network, endpoint in wanted.items():
            if network in present:
                alias = main_alias(replica.labels)
                has_alias = alias in (present[network].get("Aliases") or ())
                if has_alias == ("Aliases" in endpoint):
                    continue
                # The engine cannot change the aliases of an existing endpoint.
                change_connection(self.api, "disconnect", replica.id, network)
            change_connection(self.api, "connect", replica.id, network, EndpointConfig=endpoint)
        return present

    def _endpoints(self, replica: Replica) -> Json:
        return self.api.get(f"/containers/{replica.id}/json")["NetworkSettings"]["Networks"] or {}

    def stop(self, replica: Replica, grace: float) -> None:
        if replica.state == "paused":
            # A paused process cannot handle the signal, so the stop would take the whole grace
            # period.
            with ignoring(RefusedError):
                self.api.call("POST", f"/containers/{replica.id}/unpause")
        path, query = f"/containers/{replica.id}/stop", {"t": math.ceil(grace)}
        self.api.call("POST", path, query=query, timeout=grace + WRITE_TIMEOUT)

    def set_held(self, replica: Replica, held: bool) -> None:
        if not held:
            self._guard.release(replica.id)
        elif not replica.network_owner:
            self._guard.hold(replica.id)

    def rename(self, replica: Replica, name: str) -> None:
        self.api.call("POST", f"/containers/{replica.id}/rename", query={"name": name})

    def remove(self, replica: Replica) -> None:
        self.partial_output(replica, last_time=True)
        # Delete the agent kit's anonymous volume too, unless the container has an anonymous volume
        # with data: the engine deletes all of them or none.
        anonymous = any(mount.is_anonymous for mount in replica.writable)
        query = {"force": True, "v": not (anonymous or is_made_by_compose(replica.labels))}
        delete = partial(self.api.call, "DELETE", f"/containers/{replica.id}", query=query)
        with ignoring(GoneError):
            retry(delete, on=ConflictError, timeout=_REMOVAL_TIMEOUT, pause=0.05)

    def set_policy(self, replica: Replica, policy: RestartPolicy) -> None:
        body = {"RestartPolicy": {"Name": policy.name, "MaximumRetryCount": policy.retries}}
        self.api.call("POST", f"/containers/{replica.id}/update", body)


def _accepts_connections(address: PortAddress | None) -> bool:
    with ignoring(OSError):
        if address:
            address.connect(1.0).close()
            return True
    return False


def restart_policies(spec: Revision) -> dict[str, RestartPolicy]:
    """Return the engine's restart policy for each service."""
    found = {name: bodies.restart_policy(it.config) for name, it in spec.services.items()}
    return {name: RestartPolicy(it["Name"], it["MaximumRetryCount"]) for name, it in found.items()}
