"""Images for a cluster: the nodes pull them, so built ones are pushed to a registry first."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import quote

from readyup.providers.kubernetes.objects import names
from readyup.supervisor.backend.containers import Sourcing
from readyup.supervisor.errors import ImageError, Interrupted, ReadyupError, RefusedError
from readyup.supervisor.events import Emit, Note, Progress, timestamp
from readyup.supervisor.model.spec import Image, Service, Spec
from readyup.supervisor.util.text import one_line

if TYPE_CHECKING:
    from readyup.providers.docker.runtime import EngineProvider

_SILENCE = 600.0


def built_here(spec: Spec, service: Service) -> bool:
    """Whether its image is one that this project builds, for it or for another service."""
    built = {s.config.get("image") for s in spec.services.values() if "build" in s.config} - {None}
    own = "build" in service.config or service.config.get("image") in built
    return own and "registry" in spec.settings["cluster"]


def repository(spec: Spec, service: Service, prefix: str = "") -> str:
    own = names.dns_label(f"{prefix or spec.name}-{service.name}")
    return f"{spec.settings['cluster']['registry']}/{own}"


def as_named(service: Service, sourcing: Sourcing) -> Image:
    """What a tag means is for each node to find out. Another id makes them all pull it anew."""
    name = service.config["image"]
    if sourcing.pull == "always" and "@" not in name:
        return Image(f"{name} pulled at {timestamp()}", name=name)
    return service.image if service.image.name == name else Image(name, name=name)


def obtain(
    spec: Spec,
    services: Sequence[Service],
    sourcing: Sourcing,
    emit: Emit,
    cancel: threading.Event,
    connect: Callable[[], EngineProvider],
) -> dict[str, Image]:
    built = [service for service in services if built_here(spec, service)]
    found = {s.name: as_named(s, sourcing) for s in services if not built_here(spec, s)}
    if sourcing.pull == "never" and found:
        emit(Note("The nodes pull what they lack, unless `pull_policy` says never.", "warning"))
    if not built:
        return found
    target = spec.settings["cluster"]
    platform = {"platform": target["platform"]} if "platform" in target else {}
    wanted = [replace(service, config=platform | service.config) for service in built]
    with closing(connect()) as engine:
        images = engine.obtain(spec, wanted, sourcing, emit, cancel)
        pushed: dict[str, str] = {}
        for service in built:
            image = images[service.name]
            home = repository(spec, service, sourcing.prefix)
            if service.image.id == image.id and service.image.name.startswith(target["registry"]):
                pushed.setdefault(image.id, service.image.name)
            if image.id not in pushed and not sourcing.preview:
                pushed[image.id] = _push(engine, service, image, home, emit, cancel)
            found[service.name] = replace(image, name=pushed.get(image.id, home))
    return found


def _push(
    engine: EngineProvider,
    service: Service,
    image: Image,
    repository: str,
    emit: Emit,
    cancel: threading.Event,
) -> str:
    """Return the image's name by its digest, which no later push can change the meaning of."""
    from docker.errors import DockerException

    from readyup.providers.docker.images.pull import credentials

    api, tag, digest = engine.api, image.id.rpartition(":")[2][:12], ""
    path = f"/images/{quote(repository, safe='/:')}"
    emit(Progress(repository, "pushing"))
    try:
        api.call("POST", f"/images/{image.id}/tag", query={"repo": repository, "tag": tag})
        # The engine wants this header even for a registry that asks for no login.
        headers = {"X-Registry-Auth": "e30="} | credentials(api, repository)
        body = api.stream(
            "POST", f"{path}/push", query={"tag": tag}, silence=_SILENCE, headers=headers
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
                said = words[words.index("digest:") + 1] if "digest:" in words[:-1] else digest
                digest = (message.get("aux") or {}).get("Digest") or said
        if not digest:
            raise RefusedError("the engine named no digest")
    except (RefusedError, DockerException) as error:
        emit(Progress(repository, "not pushed", finished=True))
        hint = "Run `docker login` for the target's `registry`; some also need the repository made."
        cause = f"the push to {repository} failed: {one_line(str(error))}"
        raise ImageError(service.name, cause, hint) from error
    finally:
        # The image keeps the tag of its build.
        with suppress(ReadyupError):
            api.call("DELETE", f"{path}:{tag}")
    emit(Progress(repository, "pushed", finished=True))
    return f"{repository}@{digest}"
