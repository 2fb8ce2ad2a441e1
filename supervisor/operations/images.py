"""`build` and `pull`, which get images ahead of a deploy. They change no container or ledger."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.errors import ImageError
from readyup.supervisor.events import Note
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.revision import Revision, carry_over
from readyup.supervisor.model.spec import Image, Json, Service, Spec
from readyup.supervisor.model.system import is_system
from readyup.supervisor.operations.deploy.proxy_images import with_proxy_images
from readyup.supervisor.operations.one_offs.run_spec import (
    place_services,
    take_snapshot,
    with_deployed_image,
)


@dataclass(frozen=True)
class BuildOptions:
    """The flags of `readyup build`."""

    no_cache: bool = False
    # Pull newer versions of the base images.
    pull: bool = False
    arguments: Mapping[str, str] = field(default_factory=dict)

    def applied_to(self, service: Service) -> Service:
        section: Json = dict(service.config["build"])
        section |= {key: True for key in ("no_cache", "pull") if getattr(self, key)}
        if self.arguments:
            section["args"] = {**section.get("args", {}), **self.arguments}
        return replace(service, config=service.config | {"build": section, "pull_policy": "build"})


@dataclass(frozen=True)
class PullOptions:
    """The flags of `readyup pull`."""

    ignore_failures: bool = False
    ignore_buildable: bool = False
    include_dependencies: bool = False
    store_image: str | None = None


def build(
    backend: Backend, context: Context, file: Spec, names: Collection[str], options: BuildOptions
) -> dict[str, Image]:
    """Build the images of the named services, or of all, and return them by service."""
    context.masker.learn_variables(options.arguments)
    for name in (it for it in names if "build" not in file.services[it].config):
        context.warn(f"{name} has no `build`.")
    chosen = [it for it in _with_base_images(file, names) if "build" in file.services[it].config]
    if not chosen:
        context.emit(Note("There is nothing to build."))
        return {}
    spec, deployed = _placed(backend, context, file, "build", None)
    services = [
        options.applied_to(with_deployed_image(spec.services[it], deployed)) for it in chosen
    ]
    return _resolve(backend, context, spec, services, ImagePolicy(purpose="build"))


def _with_base_images(file: Spec, names: Collection[str]) -> list[str]:
    """Return the names, with the services whose images their builds take as a context."""
    found = list(names or file.services)
    for name in found:
        contexts = file.services[name].config.get("build", {}).get("additional_contexts", {})
        bases = (
            it.removeprefix("service:") for it in contexts.values() if it.startswith("service:")
        )
        found += [it for it in bases if it in file.services and it not in found]
    return found


def pull(
    backend: Backend, context: Context, file: Spec, names: Collection[str], options: PullOptions
) -> dict[str, Image]:
    """Pull the images of the named services, or of all, and return them by service."""
    spec, deployed = _placed(backend, context, file, "pull", options.store_image)
    chosen = file.services if options.include_dependencies else names or file.services
    built = {it.config.get("image") for it in file.services.values() if "build" in it.config}
    required, optional = list[Service](), list[Service]()
    for service in (with_deployed_image(spec.services[it], deployed) for it in chosen):
        is_buildable = "build" in service.config or service.config["image"] in built
        if why := _reason_to_skip(service, is_ignored=is_buildable and options.ignore_buildable):
            context.emit(Note(f"Skipping {service.name}: {why}."))
        else:
            (optional if is_buildable or options.ignore_failures else required).append(service)
    always = ImagePolicy("always", build=False, purpose="pull")
    found = _resolve(backend, context, spec, required, always)
    if not names:
        # A newer store or proxy would make the next deploy replace it, so only missing ones count.
        system = (it for it in spec.ordered if is_system(it.name))
        optional += [with_deployed_image(it, deployed) for it in system]
    for service in optional:
        policy = replace(always, pull="missing") if is_system(service.name) else always
        try:
            found |= _resolve(backend, context, spec, [service], policy)
        except ImageError as error:
            if is_system(service.name) and not options.ignore_failures:
                raise
            remedy = (
                " Run `readyup build` to build the image instead."
                if "build" in service.config
                else ""
            )
            context.warn(f"{service.name}: {str(error).rstrip('.')}.{remedy}")
    spec = resolve(spec, found)
    pulled = [spec.services[name] for name in found]
    backend.images.distribute_images(spec, pulled, context.emit_masked, context.cancel)
    return found


def _reason_to_skip(service: Service, *, is_ignored: bool) -> str:
    if "image" not in service.config or is_ignored:
        return "its image is built"
    policy = service.config.get("pull_policy")
    return f"its pull_policy is {policy}" if policy in ("never", "build") else ""


def _placed(
    backend: Backend,
    context: Context,
    file: Spec,
    command: Literal["build", "pull"],
    store_image: str | None,
) -> tuple[Revision, Revision | None]:
    """Return the spec with the hosts that a deploy would choose, and the deployed revision."""
    backend.infrastructure.require_machines(context, command)
    seen = take_snapshot(backend, context, command)
    draft = carry_over(file, seen.deployed, partial=True)
    spec = place_services(backend, context, draft, seen, store_image)
    earlier = [seen.deployed] if seen.deployed else []
    return with_proxy_images(spec, earlier, may_change=file.services, renew=False), seen.deployed


def _resolve(
    backend: Backend,
    context: Context,
    spec: Revision,
    services: Sequence[Service],
    policy: ImagePolicy,
) -> dict[str, Image]:
    emit, cancel = context.emit_masked, context.cancel
    return backend.images.resolve_images(spec, services, policy, emit, cancel) if services else {}
