"""Resolves images for a cluster. The nodes pull them, so built images are pushed to a registry."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import quote

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.backend.pruner import PruneOptions, PruneResult
from readyup.supervisor.errors import ImageError, Interrupted, ReadyupError, RefusedError
from readyup.supervisor.events import Emit, Note, Progress, timestamp
from readyup.supervisor.model.image_tags import Holder
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Service
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line

if TYPE_CHECKING:
    from readyup.providers.docker.images.records import ImageRecords
    from readyup.providers.docker.runtime import DockerRuntime
    from readyup.supervisor.planner.cleanup.pruning import Retention

_PUSH_IDLE_TIMEOUT = 600.0
_PRUNE_NOTE = (
    "On Kubernetes only the builds on this machine are pruned. Nodes remove their own images, the "
    "registry keeps what was pushed, and each deploy removes unused Secrets and ConfigMaps."
)


def is_built_by_project(spec: Revision, service: Service) -> bool:
    """Return whether the project builds and pushes the image, for this service or another."""
    built = {s.config.get("image") for s in spec.services.values() if "build" in s.config} - {None}
    own = "build" in service.config or service.config.get("image") in built
    return own and bool(ClusterSettings.of(spec).registry)


def repository(spec: Revision, service: Service, prefix: str = "") -> str:
    own = names.dns_label(f"{prefix or spec.name}-{service.name}")
    return f"{ClusterSettings.of(spec).registry}/{own}"


def image_by_name(service: Service, image_policy: ImagePolicy) -> Image:
    """Return an image that is known only by its name, since each node resolves the tag itself.

    With `--pull always` the id gets a timestamp, so that the pods are replaced and pull again.
    """
    name = service.config["image"]
    if image_policy.pull == "always" and "@" not in name:
        return Image(f"{name} pulled at {timestamp()}", name=name)
    return service.image if service.image.name == name else Image(name, name=name)


def _resolve(
    spec: Revision,
    services: Sequence[Service],
    image_policy: ImagePolicy,
    emit: Emit,
    cancel: threading.Event,
    holder: Holder,
) -> dict[str, Image]:
    built = [service for service in services if is_built_by_project(spec, service)]
    found = {
        s.name: image_by_name(s, image_policy) for s in services if not is_built_by_project(spec, s)
    }
    if image_policy.pull == "never" and found:
        emit(
            Note(
                "--pull never does not apply to the nodes, which pull any missing image. To "
                "prevent that, set `pull_policy: never`.",
                "warning",
            )
        )
    if not built:
        return found
    target = ClusterSettings.of(spec)
    platform = {"platform": target.platform} if target.platform else {}
    wanted = [replace(service, config=platform | service.config) for service in built]
    with closing(local_engine()) as engine:
        records = _records(engine, holder)
        images = engine.resolve_images(spec, wanted, image_policy, emit, cancel, records)
        pushed: dict[str, str] = {}
        for service in built:
            image = images[service.name]
            destination = repository(spec, service, image_policy.prefix)
            if service.image.id == image.id and service.image.name.startswith(target.registry):
                pushed.setdefault(image.id, service.image.name)
            is_needed_now = not (image_policy.preview or image_policy.purpose == "build")
            if image.id not in pushed and is_needed_now:
                pushed[image.id] = _push(engine, service, image, destination, emit, cancel)
            name = image.name if image_policy.purpose == "build" else destination
            found[service.name] = replace(image, name=pushed.get(image.id, name))
    return found


def _push(
    engine: DockerRuntime,
    service: Service,
    image: Image,
    repository: str,
    emit: Emit,
    cancel: threading.Event,
) -> str:
    """Push the image, and return its name by digest, which a later push cannot change."""
    from readyup.providers.docker.images.pull import credentials

    api, tag, digest = engine.api, image.id.rpartition(":")[2][:12], ""
    path = f"/images/{quote(repository, safe='/:')}"
    emit(Progress(repository, "pushing"))
    try:
        api.call("POST", f"/images/{image.id}/tag", query={"repo": repository, "tag": tag})
        # The engine requires this header even if the registry needs no login.
        headers = {"X-Registry-Auth": "e30="} | credentials(repository)
        body = api.stream(
            "POST",
            f"{path}/push",
            query={"tag": tag},
            idle_timeout=_PUSH_IDLE_TIMEOUT,
            headers=headers,
        )
        with closing(body):
            for message in body.messages():
                if cancel.is_set():
                    raise Interrupted()
                if problem := (message.get("errorDetail") or {}).get("message") or message.get(
                    "error"
                ):
                    raise RefusedError(problem)
                words = str(message.get("status", "")).split()
                from_status = (
                    words[words.index("digest:") + 1] if "digest:" in words[:-1] else digest
                )
                digest = (message.get("aux") or {}).get("Digest") or from_status
        if not digest:
            raise RefusedError("the engine did not report the image's digest")
    except RefusedError as error:
        emit(Progress(repository, "not pushed", finished=True))
        hint = (
            "Run `docker login` for the target's `registry`. In some registries, such as ECR, "
            "you must also create the repository first."
        )
        cause = f"the push to {repository} failed: {one_line(str(error))}"
        raise ImageError(service.name, cause, hint) from error
    finally:
        # Remove the registry tag. The image still has the tag from its build.
        with ignoring(ReadyupError):
            api.call("DELETE", f"{path}:{tag}")
    emit(Progress(repository, "pushed", finished=True))
    return f"{repository}@{digest}"


class RegistryImages:
    """Implements `Images` and `Pruner` for a cluster."""

    def __init__(self, target: str = "") -> None:
        self._target, self._has_built = target, False

    def resolve_images(
        self,
        spec: Revision,
        services: Sequence[Service],
        image_policy: ImagePolicy,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        self._has_built |= any(is_built_by_project(spec, it) for it in services)
        holder = Holder.of_target(spec.name, self._target)
        return _resolve(spec, services, image_policy, emit, cancel, holder)

    def distribute_images(
        self, spec: Revision, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        """Do nothing, because each node pulls the images that it needs."""

    def prune(self, project: str, retention: Retention, options: PruneOptions) -> PruneResult:
        if not (self._has_built or options.includes_builder):
            return PruneResult()
        from readyup.providers.docker.images.prune import prune_builder

        holder = Holder.of_target(project, self._target)
        with ExitStack() as stack:
            result = prune_builder(
                lambda: _records(stack.enter_context(closing(local_engine())), holder),
                retention,
                options,
            )
        return replace(result, notes=[_PRUNE_NOTE])


def _records(engine: DockerRuntime, holder: Holder) -> ImageRecords:
    from readyup.providers.docker.images.records import ImageRecords

    return ImageRecords(engine.api, holder)


def local_engine() -> DockerRuntime:
    from readyup.providers.local.endpoint import find_endpoint
    from readyup.providers.local.network_access import connect

    return connect(find_endpoint())
