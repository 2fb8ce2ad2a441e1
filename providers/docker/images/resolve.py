"""Finds, pulls or builds the image of each service, several at a time."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import quote

from readyup.providers.docker.api.client import parse_time
from readyup.providers.docker.api.engine_kind import is_podman
from readyup.providers.docker.api.image_platforms import inspect_image, same_platform
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.images.build import Builder
from readyup.providers.docker.images.pull import pull
from readyup.providers.docker.images.records import ImageRecords, image_ids
from readyup.providers.docker.images.tag import add_tag
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.compose.value_parsers import nanoseconds
from readyup.supervisor.errors import ImageError, Interrupted, RefusedError
from readyup.supervisor.events import Emit, Note, Progress
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Service
from readyup.supervisor.model.system import STORE
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

# Creates an image for the store when none can be pulled. Returns its name, or None on failure.
Substitute = Callable[[DockerContainers], str | None]

_MAX_PARALLEL = 4
_JOIN_TIMEOUT = 0.1
_PERIODS = {"daily": "every_1d", "weekly": "every_1w"}
STORE_REMEDIES = (
    "Either make a Redis or Valkey image available and name it in x-readyup.store.image or "
    "READYUP_STORE_IMAGE, or install redis-server on this machine, if it runs Linux, for readyup "
    "to pack into an image. To use a store that you run yourself, set x-readyup.store.url."
)


class Images:
    """Gets the images of a spec's services onto one engine, according to the image policy."""

    def __init__(
        self,
        engine: DockerContainers,
        spec: Revision,
        image_policy: ImagePolicy,
        emit: Emit,
        cancel: threading.Event,
        substitute: Substitute | None,
        records: ImageRecords | None = None,
    ) -> None:
        self._records = None if image_policy.preview else records
        self._keeps_found = False
        self._engine, self._spec, self._image_policy = engine, spec, image_policy
        self._emit, self._cancel, self._substitute = emit, cancel, substitute
        # Set by an interrupt or by the first failure.
        self._abort = clock.event()
        self._workers = Workers("image")
        self._builder = Builder(
            spec,
            emit,
            self._abort,
            preview=image_policy.preview,
            has_buildkit=lambda: not is_podman(engine.api),
        )
        self._tags = {name: self._tag(service) for name, service in spec.services.items()}
        # The result of each build so far, by its key and by whether it pulled its base images.
        self._built: dict[tuple[str, bool], Image] = {}

    def resolve_images(
        self, services: Sequence[Service], *, keeps_found: bool = False
    ) -> dict[str, Image]:
        self._keeps_found = keeps_found
        # Services with the same image share one pull or build. If one of them has a `build`, its
        # result is used for all.
        sources: dict[tuple[str, str], Service] = {}
        for service in sorted(services, key=lambda s: "build" not in s.config):
            sources.setdefault(self._key(service), service)
        found: dict[tuple[str, str], Image] = {}
        while waiting := [s for key, s in sources.items() if key not in found]:
            images = self._resolve_in_parallel(self._next_batch(waiting))
            found |= {self._key(s): images[s.name] for s in waiting if s.name in images}
        for service in sources.values():
            self._warn_of_platform(service, found[self._key(service)])
        return {service.name: found[self._key(service)] for service in services}

    def _tag(self, service: Service) -> str:
        built = f"{self._image_policy.prefix or self._spec.name}-{service.name}".lower()
        return str(service.config.get("image") or built)

    def _key(self, service: Service) -> tuple[str, str]:
        # The store has a fallback that a service with the same image must not get.
        variant = STORE if service.name == STORE else service.config.get("platform", "")
        return self._tags[service.name], variant

    def _next_batch(self, waiting: list[Service]) -> list[list[Service]]:
        """Return the services whose images can be resolved now, in groups that share a build."""
        names = {service.name for service in waiting}
        groups = _grouped_by_build(waiting)
        # A shared build waits for whatever any of its services needs.
        unblocked = [
            group
            for group in groups
            if not any(
                self._build_dependencies(s) & names - {it.name for it in group} for s in group
            )
        ]
        # Groups can wait for each other even though their services form no cycle.
        free = [service for service in waiting if not self._build_dependencies(service) & names]
        return unblocked or _grouped_by_build(free) or groups

    def _build_dependencies(self, service: Service) -> set[str]:
        """Return the services whose images must exist before this one is built.

        A Dockerfile may begin FROM the image of a service that this one depends on.
        """
        if "build" not in service.config:
            return set()
        contexts = service.config["build"].get("additional_contexts", {}).values()
        named = {it.removeprefix("service:") for it in contexts if it.startswith("service:")}
        return named | {dependency.service for dependency in service.dependencies}

    def _resolve_in_parallel(self, groups: list[list[Service]]) -> dict[str, Image]:
        """Resolve the groups in parallel, and the services of each group one after another.

        The first failure or an interrupt stops the rest.
        """
        results: dict[str, Image | Exception] = {}
        waiting, progress = deque(groups), clock.event()

        def work() -> None:
            while not self._abort.is_set():
                try:
                    group = waiting.popleft()
                except IndexError:
                    return
                for service in group:
                    try:
                        results[service.name] = self._resolve(service)
                    except Exception as error:
                        results[service.name] = error
                        break
                progress.set()

        for _ in groups[:_MAX_PARALLEL]:
            self._workers.spawn("resolver", work)
        while True:
            progress.wait(0.05)
            progress.clear()
            done = dict(results)
            images = {name: it for name, it in done.items() if isinstance(it, Image)}
            if len(images) == sum(map(len, groups)):
                self._workers.join(_JOIN_TIMEOUT)
                return images
            errors = [it for it in done.values() if isinstance(it, Exception)]
            if errors or self._cancel.is_set():
                self._abort.set()
                self._builder.stop()
                self._workers.join(_JOIN_TIMEOUT)
                raise errors[0] if errors else Interrupted()

    def _resolve(self, service: Service) -> Image:
        tag = self._tags[service.name]
        try:
            image = self._build_or_pull(service, tag)
        except ImageError as error:
            if service.name != STORE:
                raise
            return self._fallback_store_image(error)
        except RefusedError as error:
            raise ImageError(service.name, f"{tag}: {error}", "Check the image's name.") from error
        # Tagged at once, since another project may clean up while the other images are built.
        is_new = self._keeps_found and image.id != service.image.id
        if self._records and is_new and (found := inspect_image(self._engine.api, image.id)):
            self._records.keep(found, tag)
        if (
            self._records
            and self._image_policy.purpose != "deploy"
            and image.id != service.image.id
        ):
            self._records.hold(image.id, service.name)
        return image if image.name else replace(image, name=tag)

    def _build_or_pull(self, service: Service, tag: str) -> Image:
        service_policy = service.config.get("pull_policy")
        policy = self._image_policy.pull or service_policy or "missing"
        if "build" not in service.config or not self._image_policy.build:
            return self._find_or_pull(service, tag, policy)
        if not self._image_policy.rebuild and service_policy != "build":
            # As in a deploy, an image that the file builds is pulled only if the file says so.
            with ignoring(ImageError):
                return self._find_or_pull(service, tag, policy if service_policy else "never")
        elif "image" in service.config and service_policy not in (None, "build", "never"):
            try:
                return self._find_or_pull(service, tag, policy)
            except ImageError as error:
                self._emit(Note(f"{service.name}: {error}; building it instead.", "warning"))
        return self._build_once(service, tag, pull=policy == "always")

    def _build_once(self, service: Service, tag: str, *, pull: bool) -> Image:
        """Build the service's image, or tag the result of an equal build."""
        key = (_build_key(service), pull)
        # A name that is new to the project may be the user's, for the image that this build gives.
        is_new_name = self._records is not None and service.image.name != tag
        before = self._engine.image(tag) if is_new_name else None
        if key not in self._built:
            self._built[key] = self._build(service, tag, pull=pull)
        elif not self._image_policy.preview:
            for name in (tag, *service.config["build"].get("tags", ())):
                add_tag(self._engine.api, self._built[key].id, name)
            self._emit(Progress(tag, "built", finished=True))
        image = self._built[key]
        existing = before if is_new_name else service.image
        if self._records and not (existing and existing.id == image.id):
            self._records.note_brought(image.id, tag)
            self._records.note_stages(image.id, tag, self._builder.stages.get(tag, ()))
        return image

    def _build(self, service: Service, tag: str, *, pull: bool) -> Image:
        for reference in self._builder.build(service, tag, self._tags, pull=pull):
            if image := self._engine.image(reference):
                return image
        if self._image_policy.preview:
            # Some image stores discard an untagged image. Without its id, assume that it changed.
            return Image()
        hint = "If BUILDX_BUILDER names a remote builder, make it load its result."
        raise ImageError(service.name, f"the build of {tag} left no image on the engine", hint)

    def _find_or_pull(self, service: Service, tag: str, policy: str) -> Image:
        platform = service.config.get("platform", "")
        image = self._engine.image(tag, platform)
        other_platform = (
            image if image and platform and not same_platform(image.platform, platform) else None
        )
        image = None if other_platform else image
        previous_id = service.image.id if service.name == STORE and policy != "always" else ""
        if image is None and previous_id and self._engine.image(previous_id):
            # Reuse the fallback image of the last revision. Another pull would be slow and would
            # fail again.
            return service.image
        local_only = "image" not in service.config or policy in ("never", "build")
        if self._image_policy.preview:
            return image or Image(name=tag)
        if image and (local_only or not self._needs_pull(tag, policy)):
            return image
        if local_only:
            what = (
                f"is for {other_platform.platform}, not {platform}"
                if other_platform
                else "is not on the engine"
            )
            hint = "Build or load it first, or allow it to be pulled or built."
            raise ImageError(service.name, f"the image {tag} {what}", hint)
        return self._pull(service, tag, image)

    def _pull(self, service: Service, tag: str, present: Image | None) -> Image:
        api, records = self._engine.api, self._records
        existing = {present.id} if present else image_ids(api) if records else set()
        platform = service.config.get("platform", "")
        pull(api, service.name, tag, platform, self._emit, self._abort)
        if image := self._engine.image(tag, platform):
            if records and image.id not in existing:
                records.note_brought(image.id, tag)
            return image
        raise ImageError(service.name, f"the pull of {tag} left no image", "Try again.")

    def _needs_pull(self, tag: str, policy: str) -> bool:
        period = _PERIODS.get(policy, policy)
        if not period.startswith("every_"):
            return policy != "missing"
        data = self._engine.api.get(f"/images/{quote(tag, safe='/:@')}/json")
        tagged = parse_time(data.get("Metadata", {}).get("LastTagTime", ""))
        return self._engine.api.now() - tagged > nanoseconds(period.removeprefix("every_")) / 1e9

    def _fallback_store_image(self, error: ImageError) -> Image:
        """Return a fallback for a store image that could not be pulled."""
        if image := self._engine.image(tag := self._tags[STORE]):
            self._emit(
                Note(
                    f"For the store, {error}. Using the image that is already on the engine.",
                    "warning",
                )
            )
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


def _build_key(service: Service) -> str:
    from readyup.providers.docker.images.build_command import build_key

    return build_key(service.config)


def _grouped_by_build(services: list[Service]) -> list[list[Service]]:
    """Group the services that have equal builds. A service with no `build` is a group by itself."""
    groups: dict[str, list[Service]] = {}
    for service in services:
        key = _build_key(service) if "build" in service.config else service.name
        groups.setdefault(key, []).append(service)
    return list(groups.values())
