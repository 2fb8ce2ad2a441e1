"""Gets each host the images of the replicas that are placed on it, with no registry of our own."""

from __future__ import annotations

import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import docker.utils

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.images.pull import pull
from readyup.providers.docker.images.resolve import same_platform
from readyup.providers.docker.runtime import EngineProvider
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.providers.ssh.images import transfer
from readyup.providers.ssh.mounts.copies import as_written
from readyup.supervisor.backend.containers import Sourcing
from readyup.supervisor.errors import ConfigError, ImageError, RefusedError, UnavailableError
from readyup.supervisor.events import Emit, Progress
from readyup.supervisor.model.spec import Image, Json, Service, Spec
from readyup.supervisor.util.text import listed

_REPORT_EVERY = 0.25


class Supply:
    """In a revision, an image's id is its fingerprint, which is the same on every engine."""

    def __init__(self, roster: Roster, operator: Callable[[], EngineProvider]) -> None:
        self._roster, self._open_operator = roster, operator

    @cached_property
    def _operator(self) -> EngineProvider:
        return self._open_operator()

    def close(self) -> None:
        if "_operator" in self.__dict__:
            self._operator.close()

    def obtain(
        self,
        spec: Spec,
        services: Sequence[Service],
        sourcing: Sourcing,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        """What the operator's engine builds or holds is the truth; the rest comes from a host."""
        spec = as_written(spec)
        aimed = [self._for_its_hosts(spec, service) for service in services]
        built = {s.config.get("image") for s in aimed if "build" in s.config} - {None}
        here = [s for s in aimed if s.config.get("image") in built or self._is_here(s, sourcing)]
        found = self._from(self._operator, spec, here, sourcing, emit, cancel) if here else {}
        for service in aimed:
            if service.name not in found:
                found |= self._from_a_host(spec, service, sourcing, emit, cancel)
        return found

    def _hosts(self, spec: Spec, service: Service) -> list[Host]:
        names = dict.fromkeys(spec.host_of(slot) for slot in service.slots)
        return [self._roster.hosts[name] for name in names if name in self._roster.hosts]

    def _for_its_hosts(self, spec: Spec, service: Service) -> Service:
        hosts = self._hosts(spec, service) or self._roster.answering()[:1]
        platforms = sorted({host.engine.platform for host in hosts})
        if len(platforms) > 1 and "platform" not in service.config:
            raise ConfigError(
                f"services.{service.name}: its hosts have different CPUs ({listed(platforms)}), "
                "and a revision has one image for it; keep it on one kind with x-readyup.hosts"
            )
        # Named only where it is not the operator's own: an old builder may not take it.
        with suppress(UnavailableError):
            if platforms == [self._operator.platform]:
                return service
        return replace(service, config={"platform": platforms[0], **service.config})

    def _is_here(self, service: Service, sourcing: Sourcing) -> bool:
        if "build" in service.config and (sourcing.build or "image" not in service.config):
            return True
        if (sourcing.pull or service.config.get("pull_policy")) == "always":
            return False
        try:
            image = self._operator.image(service.config["image"])
            wanted = service.config.get("platform") or self._operator.platform
        except (UnavailableError, RefusedError):
            return False
        return image is not None and same_platform(image.platform, wanted)

    def _from_a_host(
        self, spec: Spec, service: Service, sourcing: Sourcing, emit: Emit, cancel: threading.Event
    ) -> dict[str, Image]:
        hosts = self._hosts(spec, service) or self._roster.answering()[:1]
        # The tag means what it meant at the last deploy, on whichever host still has that.
        last = (
            host
            for host in self._roster.answering()
            if _locate(host.engine.api, service.image, scan=False)
        )
        name = service.config["image"]
        holders = (host for host in self._roster.answering() if host.engine.image(name))
        source = next(last, None) or next(holders, hosts[0])
        if source.engine.platform != hosts[0].engine.platform:
            source = hosts[0]
        try:
            return self._from(source.engine, spec, [service], sourcing, emit, cancel)
        except ImageError as error:
            # The hosts may have no way out to a registry that the operator reaches.
            try:
                return self._from(self._operator, spec, [service], sourcing, emit, cancel)
            except UnavailableError:
                raise error from None

    def _from(
        self,
        engine: EngineProvider,
        spec: Spec,
        services: list[Service],
        sourcing: Sourcing,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        def native(service: Service) -> Service:
            last = _locate(engine.api, service.image, scan=False)
            return replace(service, image=replace(service.image, id=last["Id"] if last else ""))

        def portable(image: Image) -> Image:
            data = transfer.describe(engine.api, image.id) if image.id else None
            return replace(image, id=transfer.fingerprint(data)) if data else image

        images = engine.obtain(spec, [*map(native, services)], sourcing, emit, cancel)
        return {name: portable(image) for name, image in images.items()}

    def deliver(
        self, spec: Spec, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        wanted: dict[str, tuple[Service, list[Host]]] = {}
        for service in services:
            _, hosts = wanted.setdefault(service.image.id, (service, []))
            hosts += [host for host in self._hosts(spec, service) if host not in hosts]
        for service, hosts in wanted.values():
            held = self._roster.all(partial(_held, image=service.image), hosts)
            if lacking := [host for host, found in held.items() if not found]:
                self._send(service, lacking, emit, cancel)

    def on(self, host: Host, image: Image) -> Image:
        """Return the image under the id that this host has for it."""
        if found := _held(host, image):
            return replace(image, id=found["Id"])
        raise RefusedError(f"No such image on {host.name}: {image.name}")

    def _send(
        self, service: Service, hosts: list[Host], emit: Emit, cancel: threading.Event
    ) -> None:
        image = service.image
        source, data = self._source(service) or _pull_again(service, hosts, emit, cancel)
        digests = data.get("RepoDigests") or []

        def pulled(host: Host) -> bool:
            """A host usually has a faster way to a registry than the operator has to the host."""
            if host.engine.api is source:
                return True
            return bool(digests and _pulled(service, digests[0], host, emit, cancel))

        def loaded(host: Host) -> None:
            subject = f"{image.name} to {host.name}"
            report = _Reporter(subject, emit)
            _tag(
                host.engine.api,
                transfer.load(host.engine.api, data, spool.name, report, cancel),
                image.name,
            )
            emit(Progress(subject, "sent", report.total, report.total, finished=True))

        try:
            if rest := [host for host, done in self._roster.all(pulled, hosts).items() if not done]:
                with tempfile.NamedTemporaryFile(prefix="readyup-image-") as spool:
                    transfer.save(source, data, spool.file, cancel)
                    self._roster.all(loaded, rest)
        except (RefusedError, OSError) as error:
            hint = "Check the free disk space on the hosts and in this machine's temporary folder."
            raise ImageError(
                service.name, f"{image.name} could not be sent: {error}", hint
            ) from error

    def _source(self, service: Service) -> tuple[Api, Json] | None:
        with suppress(UnavailableError):
            if data := _locate(self._operator.api, service.image):
                return self._operator.api, data
        for host in self._roster.answering():
            if data := _held(host, service.image):
                return host.engine.api, data
        return None


def _pull_again(
    service: Service, hosts: list[Host], emit: Emit, cancel: threading.Event
) -> tuple[Api, Json]:
    """The only host that had a pulled image may be gone, and its tag may still mean the same."""
    name = service.image.name
    for host in hosts if "image" in service.config else ():
        if data := _pulled(service, name, host, emit, cancel):
            return host.engine.api, data
    cause = f"neither this machine, a host nor a registry still has that version of {name}"
    raise ImageError(service.name, cause, "Deploy it from its source instead.")


def _pulled(
    service: Service, reference: str, host: Host, emit: Emit, cancel: threading.Event
) -> Json | None:
    """Pull on the host, and describe the result if it is the service's very image."""
    image, api = service.image, host.engine.api
    with suppress(ImageError):
        pull(api, service.name, reference, image.platform, emit, cancel)
        found = transfer.describe(api, reference)
        if found and transfer.fingerprint(found) == image.id:
            _tag(api, found["Id"], image.name)
            return found
    return None


class _Reporter:
    def __init__(self, subject: str, emit: Emit) -> None:
        self._subject, self._emit = subject, emit
        self._told = 0.0
        self.total = 0

    def __call__(self, done: int, total: int) -> None:
        self.total = total
        if time.monotonic() - self._told > _REPORT_EVERY:
            self._told = time.monotonic()
            self._emit(Progress(self._subject, "sending", done, total))


def _held(host: Host, image: Image) -> Json | None:
    return _locate(host.engine.api, image)


def _locate(api: Api, image: Image, *, scan: bool = True) -> Json | None:
    """Find an image by its fingerprint: under its name, or among those that have lost it."""
    if not image.id:
        return None
    named = transfer.describe(api, image.name)
    if named and transfer.fingerprint(named) == image.id:
        return named
    others = transfer.catalogue(api) if scan else ()
    return next((it for it in others if transfer.fingerprint(it) == image.id), None)


def _tag(api: Api, image: str, name: str) -> None:
    # A name with a digest cannot be a tag; such an image is found by its fingerprint.
    if "@" not in name:
        repository, tag = docker.utils.parse_repository_tag(name)
        api.call("POST", f"/images/{image}/tag", query={"repo": repository, "tag": tag or "latest"})
