"""Converts a parsed Compose project into a `Spec`, and checks keys that depend on each other."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from readyup.supervisor.compose.config_hash import config_hashes
from readyup.supervisor.compose.document import Document
from readyup.supervisor.compose.routing_checks import check_routing
from readyup.supervisor.compose.schedule_checks import check_schedules
from readyup.supervisor.compose.tree import section
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.settings import ProjectSettings, ServiceSettings
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.util.masking import secrets_among

_RESOURCES = ("networks", "volumes", "secrets", "configs")


def spec_of(document: Document) -> Spec:
    configs: Mapping[str, Json] = document.model.get("services", {})
    jobs = {
        name
        for config in configs.values()
        for name, options in config.get("depends_on", {}).items()
        if options.get("condition") == "service_completed_successfully"
    }
    services, hashes = {}, config_hashes(document)
    for name, config in configs.items():
        settings = document.service_settings.get(name, {})
        is_scheduled = Service(name, settings=ServiceSettings(settings)).is_scheduled_job
        if name in jobs or settings.get("verify") or is_scheduled:
            settings = settings | {"job": True}
        own = {key: value for key, value in config.items() if not key.startswith("x-")}
        services[name] = Service(
            name, own, ServiceSettings(settings), compose_hash=hashes.get(name, "")
        )
    for name, job in list(services.items()):
        called = (services.get(it.service) for it in job.dependencies if job.settings.verify)
        if (
            any(it and it.takes_tasks for it in called)
            and "calls_handlers" not in job.settings.written
        ):
            services[name] = replace(job, settings=job.settings.updated(calls_handlers=True))
    model = {"name": document.name, **{key: document.model.get(key) or {} for key in _RESOURCES}}
    spec = Spec(
        document.name,
        services,
        model,
        ProjectSettings(document.settings),
        document.contents,
        sorted(document.inactive),
    )
    _check_ports(spec, document)
    _check_tasks(spec, document)
    check_routing(spec, document)
    check_schedules(spec, document)
    relative = {path: os.path.relpath(path, document.directory) for path in document.relative}
    home = os.path.expanduser("~")
    home_relative = {path: f"~/{os.path.relpath(path, home)}" for path in document.home_relative}
    # A secret may be interpolated only into a command, where no variable name marks it as one.
    interpolated = {
        f"secrets/${name}": value
        for name, value in document.sensitive.items()
        if value in secrets_among({name: value})
    }
    interpolated |= {f"secrets/${name}": value for name, value in document.fetched.items()}
    return replace(
        spec,
        relative=home_relative | relative,
        contents=spec.contents | interpolated,
        env_files={name: _env_files(document, name) for name in services},
    )


def _env_files(document: Document, service: str) -> list[str]:
    entries = section(section(section(document.tree, "services"), service), "env_file")
    return [os.path.relpath(it["path"], document.directory) for it in entries.values()]


def _check_ports(spec: Spec, document: Document) -> None:
    problems = [
        f"{document.locate('services', service.name, 'x-readyup', 'ready')}: "
        f"services.{service.name}.x-readyup.ready: the http probe has no port, and the service "
        "declares none; write it like `http: {port: 8000}`"
        for service in spec.services.values()
        if any(probe["kind"] == "http" and not probe["port"] for probe in service.probes)
    ]
    if problems:
        raise ConfigError("\n".join(problems))


def _check_tasks(spec: Spec, document: Document) -> None:
    """Raise `ConfigError` if a service's task settings conflict with its other keys."""
    problems = []
    for service in spec.services.values():
        several = service.scaling is not None and service.scaling.max > 1
        conflicts = {
            "a service that takes tasks never completes, so it cannot be a job or a dependency "
            "with service_completed_successfully": service.takes_tasks and service.is_job,
            "`scale` cannot add replicas to a service with a container_name; remove one of them": (
                several and service.config.get("container_name")
            ),
            '`scale` needs the daemon to start replicas, which `restart: "no"` forbids; remove '
            "one of them": (
                service.scaling and service.restart == "no" and not service.tasks.ephemeral
            ),
        }
        where = f"{document.locate('services', service.name, 'x-readyup')}: services.{service.name}"
        problems += [f"{where}.x-readyup: {text}" for text, applies in conflicts.items() if applies]
    if problems:
        raise ConfigError("\n".join(problems))
