"""Gets each host the images of the replicas that are placed on it, without running a registry."""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.api.image_platforms import inspect_image, same_platform
from readyup.providers.docker.images.pull import pull
from readyup.providers.docker.images.records import ImageRecords, image_ids
from readyup.providers.docker.images.tag import add_tag
from readyup.providers.docker.runtime import DockerRuntime
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.providers.ssh.images import transfer
from readyup.providers.ssh.images.transfer import find_image
from readyup.providers.ssh.mounts.copies import with_local_secrets
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.errors import ConfigError, ImageError, RefusedError, UnavailableError
from readyup.supervisor.events import Emit, Progress
from readyup.supervisor.model.image_tags import Holder, is_covered, key_of
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Json, Service
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.text import listed

log = get_logger(__name__)

_PROGRESS_INTERVAL = 0.25


class ImageDistributor:
    """Resolves a project's images and copies them to its hosts.

    A revision records an image's fingerprint as its id, because that is the same on every engine.
    """

    def __init__(
        self, host_set: HostSet, operator: Callable[[], DockerRuntime], target: str = ""
    ) -> None:
        self._host_set, self._open_operator, self._target = host_set, operator, target

    @cached_property
    def _operator(self) -> DockerRuntime:
        return self._open_operator()

    @property
    def has_used_operator(self) -> bool:
        return "_operator" in self.__dict__

    def operator_records(self) -> ImageRecords:
        holder = Holder.of_target(self._host_set.project, self._target)
        return ImageRecords(self._operator.api, holder, transfer.fingerprint)

    def close(self) -> None:
        if self.has_used_operator:
            self._operator.close()

    def resolve_images(
        self,
        spec: Revision,
        services: Sequence[Service],
        image_policy: ImagePolicy,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        """Return the image of each service.

        An image that the operator's engine builds or already has is taken from there. Any other
        image is resolved on a host.
        """
        spec = with_local_secrets(spec)
        targeted = [self._with_host_platform(spec, service) for service in services]
        built = {s.config.get("image") for s in targeted if "build" in s.config} - {None}
        local = [
            s
            for s in targeted
            if s.config.get("image") in built or self._comes_from_operator(s, image_policy)
        ]
        found = self._resolve_on(None, spec, local, image_policy, emit, cancel) if local else {}
        for service in targeted:
            if service.name not in found:
                found |= self._resolve_on_a_host(spec, service, image_policy, emit, cancel)
        return found

    def _hosts(self, spec: Revision, service: Service) -> list[Host]:
        names = dict.fromkeys(spec.host_of(slot) for slot in service.slots)
        return [self._host_set.hosts[name] for name in names if name in self._host_set.hosts]

    def _with_host_platform(self, spec: Revision, service: Service) -> Service:
        """Return the service with `platform` set to that of its hosts, where that is needed."""
        hosts = self._hosts(spec, service) or self._host_set.reachable_hosts()[:1]
        platforms = sorted({host.engine.platform for host in hosts})
        if len(platforms) > 1 and "platform" not in service.config:
            raise ConfigError(
                f"services.{service.name}: its hosts have different CPUs ({listed(platforms)}), "
                "but a service has only one image; limit it to hosts of one platform with "
                "x-readyup.hosts"
            )
        # The platform is set only if it differs from the operator's, because an old builder may not
        # support the option.
        with ignoring(UnavailableError):
            if platforms == [self._operator.platform]:
                return service
        return replace(service, config={"platform": platforms[0], **service.config})

    def _comes_from_operator(self, service: Service, image_policy: ImagePolicy) -> bool:
        """Return whether the operator's engine builds the service's image or already has it."""
        if "build" in service.config and (image_policy.build or "image" not in service.config):
            return True
        is_pulled = (image_policy.pull or service.config.get("pull_policy")) == "always"
        # The next deploy prefers this machine's copy, so `pull` must not leave an old one here.
        if is_pulled and image_policy.purpose != "pull":
            return False
        try:
            wanted = service.config.get("platform") or self._operator.platform
            image = self._operator.image(service.config["image"], wanted)
        except (UnavailableError, RefusedError) as error:
            log.debug("cannot look for the image of %s on this machine: %s", service.name, error)
            return False
        return image is not None and same_platform(image.platform, wanted)

    def _resolve_on_a_host(
        self,
        spec: Revision,
        service: Service,
        image_policy: ImagePolicy,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        hosts = self._hosts(spec, service) or self._host_set.reachable_hosts()[:1]
        # Prefer a host that still has the last deploy's image, so that the tag keeps its meaning.
        previous = (
            host
            for host in self._host_set.reachable_hosts()
            if find_image(host.engine.api, service.image, scan=False)
        )
        name = service.config["image"]
        holders = (host for host in self._host_set.reachable_hosts() if host.engine.image(name))
        source = next(previous, None) or next(holders, hosts[0])
        if source.engine.platform != hosts[0].engine.platform:
            source = hosts[0]
        try:
            return self._resolve_on(source, spec, [service], image_policy, emit, cancel)
        except ImageError as error:
            # The operator may be able to reach a registry that the hosts cannot.
            try:
                return self._resolve_on(None, spec, [service], image_policy, emit, cancel)
            except UnavailableError as unavailable:
                log.debug("cannot pull on this machine either: %s", unavailable)
                raise error from None

    def _resolve_on(
        self,
        host: Host | None,
        spec: Revision,
        services: list[Service],
        image_policy: ImagePolicy,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        """Resolve images on a host, or else on this machine. Their ids are fingerprints."""
        engine = host.engine if host else self._operator
        records = records_on(host, self._host_set.project) if host else self.operator_records()

        def with_engine_id(service: Service) -> Service:
            previous = find_image(engine.api, service.image, scan=False)
            return replace(
                service, image=replace(service.image, id=previous["Id"] if previous else "")
            )

        def with_fingerprint(image: Image) -> Image:
            data = inspect_image(engine.api, image.id, image.platform) if image.id else None
            return replace(image, id=transfer.fingerprint(data)) if data else image

        images = engine.resolve_images(
            spec, [*map(with_engine_id, services)], image_policy, emit, cancel, records
        )
        return {name: with_fingerprint(image) for name, image in images.items()}

    def distribute_images(
        self, spec: Revision, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        wanted: dict[str, tuple[Service, list[Host]]] = {}
        for service in services:
            _, hosts = wanted.setdefault(service.image.id, (service, []))
            hosts += [host for host in self._hosts(spec, service) if host not in hosts]
        for service, hosts in wanted.values():
            existing = self._host_set.all(partial(self._keep, service.image), hosts)
            sharing = (s for s in spec.services.values() if s.image.id == service.image.id)
            is_built = any("build" in s.config for s in (service, *sharing))
            if lacking := [host for host, found in existing.items() if not found]:
                self._send(service, lacking, emit, cancel, is_built=is_built)
            built = [s for s in services if "build" in s.config and s.image.id == service.image.id]
            if any(s.image.name != service.image.name for s in built):
                self._host_set.all(partial(self._tag_shared_build, spec, built), hosts)

    def _keep(self, image: Image, host: Host) -> bool:
        """Tag the image if the host has it, so that no cleanup removes it. Return if it has."""
        found = _find_on_host(host, image)
        return found is not None and records_on(host, self._host_set.project).keep(
            found, image.name
        )

    def _tag_shared_build(self, spec: Revision, services: list[Service], host: Host) -> None:
        """Tag an image that was sent once with the name of each service that uses it on a host."""
        api, records = host.engine.api, records_on(host, self._host_set.project)
        for image in (s.image for s in services if host in self._hosts(spec, s)):
            if not find_image(api, image, scan=False) and (found := find_image(api, image)):
                if records.has_brought(found):
                    records.note_brought(found["Id"], image.name, key_of(image.id))
                add_tag(api, found["Id"], image.name)

    def on(self, host: Host, image: Image) -> Image:
        """Return the image under the id that this host has for it."""
        if found := _find_on_host(host, image):
            return replace(image, id=found["Id"])
        raise RefusedError(f"No such image on {host.name}: {image.name}")

    def _send(
        self,
        service: Service,
        hosts: list[Host],
        emit: Emit,
        cancel: threading.Event,
        *,
        is_built: bool,
    ) -> None:
        image, project = service.image, self._host_set.project
        arrivals = self._host_set.all(lambda host: _Arrival(host, project, image), hosts)
        source, data = self._find_source(service) or _pull_again(service, arrivals, emit, cancel)
        digest = transfer.registry_digest(source, data, image.name, is_built=is_built)

        def try_pull(host: Host) -> bool:
            # A host can usually pull from a registry faster than the operator can upload to it.
            if host.engine.api is source:
                return True
            return bool(digest and _pull_on_host(service, digest, arrivals[host], emit, cancel))

        def upload(host: Host) -> None:
            subject = f"{image.name} to {host.name}"
            report = _UploadProgress(subject, emit)
            arrivals[host].record(transfer.load(host.engine.api, data, spool.name, report, cancel))
            emit(Progress(subject, "sent", report.total, report.total, finished=True))

        try:
            if rest := [
                host for host, done in self._host_set.all(try_pull, hosts).items() if not done
            ]:
                with tempfile.NamedTemporaryFile(prefix="readyup-image-") as spool:
                    transfer.save(source, data, spool.file, cancel)
                    self._host_set.all(upload, rest)
        except (RefusedError, OSError) as error:
            hint = "Check the free disk space on the hosts and in this machine's temporary folder."
            raise ImageError(
                service.name, f"{image.name} could not be sent: {error}", hint
            ) from error

    def _find_source(self, service: Service) -> tuple[Api, Json] | None:
        """Return an engine that has the service's image, and the image's inspect response there."""
        with ignoring(UnavailableError):
            if data := find_image(self._operator.api, service.image):
                return self._operator.api, data
        for host in self._host_set.reachable_hosts():
            if data := _find_on_host(host, service.image):
                return host.engine.api, data
        return None


def records_on(host: Host, project: str) -> ImageRecords:
    holder = Holder.of_ledger(project, host.ledger_folder)
    return ImageRecords(host.engine.api, holder, transfer.fingerprint)


class _Arrival:
    """An image that a host is about to get. It knows which images the host had before."""

    def __init__(self, host: Host, project: str, image: Image) -> None:
        self.api, self._records, self._image = host.engine.api, records_on(host, project), image
        self._existing = image_ids(self.api)

    def record(self, image_id: str, pulled_as: str = "") -> None:
        """Tag the image that has arrived, and give it its name."""
        key, name = key_of(self._image.id), self._image.name
        if image_id in self._existing:
            self._records.note_kept(image_id, name, key)
        else:
            self._records.note_brought(image_id, name, key)
            if pulled_as and not is_covered(pulled_as, name):
                self._records.note_brought(image_id, pulled_as, key)
        add_tag(self.api, image_id, name)

    def record_other(self, image_id: str, pulled_as: str) -> None:
        """Record that a pull has brought another version, so that a cleanup removes it."""
        if image_id not in self._existing:
            self._records.note_brought(image_id, pulled_as)


def _pull_again(
    service: Service, arrivals: dict[Host, _Arrival], emit: Emit, cancel: threading.Event
) -> tuple[Api, Json]:
    """Pull an image that no reachable engine has, in case its tag still refers to it.

    This is needed when the only host that had the image is gone.
    """
    name = service.image.name
    for arrival in arrivals.values() if "image" in service.config else ():
        if data := _pull_on_host(service, name, arrival, emit, cancel):
            return arrival.api, data
    cause = f"that version of {name} is no longer on this machine, on any host or in a registry"
    raise ImageError(service.name, cause, "Deploy that version from its source instead.")


def _pull_on_host(
    service: Service, reference: str, arrival: _Arrival, emit: Emit, cancel: threading.Event
) -> Json | None:
    """Pull on the host, and return the inspect response if the result is the service's image."""
    image, api = service.image, arrival.api
    with ignoring(ImageError):
        pull(api, service.name, reference, image.platform, emit, cancel)
        found = inspect_image(api, reference, image.platform)
        if found and transfer.fingerprint(found) == image.id:
            arrival.record(found["Id"], reference)
            return found
        if found:
            arrival.record_other(found["Id"], reference)
    return None


class _UploadProgress:
    """Emits the progress of one upload, at a limited rate."""

    def __init__(self, subject: str, emit: Emit) -> None:
        self._subject, self._emit = subject, emit
        self._reported_at = 0.0
        self.total = 0

    def __call__(self, done: int, total: int) -> None:
        self.total = total
        if time.monotonic() - self._reported_at > _PROGRESS_INTERVAL:
            self._reported_at = time.monotonic()
            self._emit(Progress(self._subject, "sending", done, total))


def _find_on_host(host: Host, image: Image) -> Json | None:
    return find_image(host.engine.api, image)
