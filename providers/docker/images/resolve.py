"""Finds, pulls or builds the image of each service, several at a time."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from readyup.providers.docker.api.client import parse_time
from readyup.providers.docker.containers import EngineContainers
from readyup.providers.docker.images.build import Builder
from readyup.providers.docker.images.pull import pull
from readyup.supervisor.backend.containers import Sourcing
from readyup.supervisor.compose.value_parsers import nanoseconds
from readyup.supervisor.errors import ImageError, Interrupted, RefusedError
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.spec import STORE, Image, Service, Spec
from readyup.supervisor.util import clock

# Makes a store image where none can be pulled, and returns its name; None if it cannot.
Substitute = Callable[[EngineContainers], str | None]

_AT_ONCE = 4
_PERIODS = {"daily": "every_1d", "weekly": "every_1w"}
STORE_REMEDIES = (
    "Either make a Redis or Valkey image available and name it in x-readyup.store.image or "
    "READYUP_STORE_IMAGE, or install redis-server on this machine, if it runs Linux, for readyup "
    "to pack into an image. x-readyup.store.url uses a store that you run yourself."
)


class Images:
    def __init__(
        self,
        engine: EngineContainers,
        spec: Spec,
        sourcing: Sourcing,
        emit: Emit,
        cancel: threading.Event,
        substitute: Substitute | None,
    ) -> None:
        self._engine, self._spec, self._sourcing = engine, spec, sourcing
        self._emit, self._cancel, self._substitute = emit, cancel, substitute
        # Set by an interrupt or by the first failure.
        self._abandon = clock.event()
        self._builder = Builder(spec, emit, self._abandon, preview=sourcing.preview)
        self._tags = {name: self._tag(service) for name, service in spec.services.items()}

    def obtain(self, services: Sequence[Service]) -> dict[str, Image]:
        # Services that name one image share one pull or build; one that builds it speaks for all.
        sources: dict[tuple[str, str], Service] = {}
        for service in sorted(services, key=lambda s: "build" not in s.config):
            sources.setdefault(self._key(service), service)
        found: dict[tuple[str, str], Image] = {}
        while waiting := [s for key, s in sources.items() if key not in found]:
            names = {service.name for service in waiting}
            wave = [s for s in waiting if not self._builds_on(s) & names] or waiting
            found |= zip(map(self._key, wave), self._together(wave), strict=True)
        for service in sources.values():
            self._warn_of_platform(service, found[self._key(service)])
        return {service.name: found[self._key(service)] for service in services}

    def _tag(self, service: Service) -> str:
        built = f"{self._sourcing.prefix or self._spec.name}-{service.name}".lower()
        return str(service.config.get("image") or built)

    def _key(self, service: Service) -> tuple[str, str]:
        # The store has a fallback that a service with the same image must not get.
        own = STORE if service.name == STORE else service.config.get("platform", "")
        return self._tags[service.name], own

    def _builds_on(self, service: Service) -> set[str]:
        """A Dockerfile may begin FROM the image of a service that this one depends on."""
        if "build" not in service.config:
            return set()
        contexts = service.config["build"].get("additional_contexts", {}).values()
        named = {it.removeprefix("service:") for it in contexts if it.startswith("service:")}
        return named | {dependency.service for dependency in service.dependencies}

    def _together(self, services: list[Service]) -> list[Image]:
        results: dict[str, Image | Exception] = {}
        waiting, progress = deque(services), clock.event()

        def work() -> None:
            with suppress(IndexError):
                while not self._abandon.is_set():
                    service = waiting.popleft()
                    try:
                        results[service.name] = self._one(service)
                    except Exception as error:
                        results[service.name] = error
                    progress.set()

        for _ in services[:_AT_ONCE]:
            clock.spawn("image", work)
        while True:
            progress.wait(0.05)
            progress.clear()
            done = dict(results)
            images = {name: it for name, it in done.items() if isinstance(it, Image)}
            if len(images) == len(services):
                return [images[service.name] for service in services]
            errors = [it for it in done.values() if isinstance(it, Exception)]
            if errors or self._cancel.is_set():
                self._abandon.set()
                self._builder.stop()
                raise errors[0] if errors else Interrupted()

    def _one(self, service: Service) -> Image:
        tag = self._tags[service.name]
        try:
            image = self._built_or_pulled(service, tag)
        except ImageError as error:
            if service.name != STORE:
                raise
            return self._other_store(error)
        except RefusedError as error:
            raise ImageError(service.name, f"{tag}: {error}", "Check the image's name.") from error
        return image if image.name else replace(image, name=tag)

    def _built_or_pulled(self, service: Service, tag: str) -> Image:
        written = service.config.get("pull_policy")
        policy = self._sourcing.pull or written or "missing"
        if "build" not in service.config or not self._sourcing.build:
            return self._pulled(service, tag, policy)
        if "image" in service.config and written not in (None, "build", "never"):
            try:
                return self._pulled(service, tag, policy)
            except ImageError as error:
                self._emit(Note(f"{service.name}: {error}; building it instead.", "warning"))
        for reference in self._builder.build(service, tag, self._tags, pull=policy == "always"):
            if image := self._engine.image(reference):
                return image
        if self._sourcing.preview:
            # Some stores keep no image that has no tag. It is a change, for all that we know.
            return Image(name=tag)
        hint = "If BUILDX_BUILDER names a remote builder, make it load its result."
        raise ImageError(service.name, f"the build of {tag} left no image on the engine", hint)

    def _pulled(self, service: Service, tag: str, policy: str) -> Image:
        platform = service.config.get("platform", "")
        image = self._engine.image(tag)
        wrong = (
            image if image and platform and not same_platform(image.platform, platform) else None
        )
        image = None if wrong else image
        last = service.image.id if service.name == STORE and policy != "always" else ""
        if image is None and last and self._engine.image(last):
            # The substitute of the last revision. Another pull would only fail as slowly again.
            return service.image
        local_only = "image" not in service.config or policy in ("never", "build")
        if self._sourcing.preview:
            return image or Image(name=tag)
        if image and (local_only or not self._stale(tag, policy)):
            return image
        if local_only:
            what = f"is for {wrong.platform}, not {platform}" if wrong else "is not on the engine"
            hint = "Build or load it first, or allow it to be pulled or built."
            raise ImageError(service.name, f"the image {tag} {what}", hint)
        pull(self._engine.api, service.name, tag, platform, self._emit, self._abandon)
        if image := self._engine.image(tag):
            return image
        raise ImageError(service.name, f"the pull of {tag} left no image", "Try again.")

    def _stale(self, tag: str, policy: str) -> bool:
        period = _PERIODS.get(policy, policy)
        if not period.startswith("every_"):
            return policy != "missing"
        data = self._engine.api.get(f"/images/{quote(tag, safe='/:@')}/json")
        tagged = parse_time(data.get("Metadata", {}).get("LastTagTime", ""))
        return self._engine.api.now() - tagged > nanoseconds(period.removeprefix("every_")) / 1e9

    def _other_store(self, error: ImageError) -> Image:
        if image := self._engine.image(tag := self._tags[STORE]):
            self._emit(Note(f"For the store, {error}. Using the one that is here.", "warning"))
            return replace(image, name=tag)
        name = self._substitute(self._engine) if self._substitute else None
        image = self._engine.image(name) if name else None
        if not name or not image:
            raise ImageError(STORE, str(error), STORE_REMEDIES) from error
        self._emit(Note(f"For the store, {error}. Using this machine's redis-server.", "warning"))
        return replace(image, name=name)

    def _warn_of_platform(self, service: Service, image: Image) -> None:
        native = self._engine.platform
        if (
            image.id
            and "platform" not in service.config
            and not same_platform(image.platform, native)
        ):
            text = f"{service.name}: its image is for {image.platform} and the engine is {native}"
            self._emit(Note(f"{text}, so it runs only where that CPU is emulated.", "warning"))


def same_platform(actual: str, wanted: str) -> bool:
    aliases = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
    parts = wanted.lower().split("/")
    cpu = parts[1] if len(parts) > 1 else parts[0]
    return cpu == "linux" or actual.split("/")[1] == aliases.get(cpu, cpu)
