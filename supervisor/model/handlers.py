"""Turns `handler` and `tasks` into a service's command and variables."""

from __future__ import annotations

import json
from dataclasses import asdict, replace

from readyup.supervisor.model.spec import DEFAULT_GRACE, Service, Spec
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.durations import parse_duration


def queue_name(project: str, service: str) -> str:
    return f"readyup:1:{project}:tasks:{service}"


def callees(spec: Spec, service: Service) -> list[str]:
    """Return the names of the services that this service may submit tasks to."""
    if service.settings.written.get("calls_handlers") is False:
        return []
    return sorted(d.service for d in spec.needs(service) if spec.services[d.service].takes_tasks)


def may_become_caller(spec: Spec, service: Service) -> bool:
    """Whether the service depends on a handler, and has no other reason to use the store."""
    if service.uses_store or is_system(service.name) or not callees(spec, service):
        return False
    mode = service.config.get("network_mode") or ""
    while mode.startswith("service:") and (owner := spec.services.get(mode.partition(":")[2])):
        mode = owner.config.get("network_mode") or ""
    # Outside the project's networks, only an external store can be reached.
    return not mode or (bool(spec.settings.store.url) and mode != "none")


def entrypoint_warning(service: Service) -> str | None:
    """Return a warning if the worker takes the place of an entrypoint that the file names."""
    entrypoint = list(service.config.get("entrypoint") or ())
    if not service.handler or list(service.settings.python[: len(entrypoint)]) == entrypoint:
        return None
    return (
        f"The handler of {service.name} does not run under its `entrypoint`. If it should, put the "
        "entrypoint first in x-readyup.python, as in `python: [/entrypoint.sh, python3]`."
    )


def python_path_warning(service: Service, before: Service | None) -> str | None:
    """Return a warning if a new caller's image was never inspected, as can be on a cluster."""
    is_new = service.settings.calls_handlers and not (before and before.uses_store)
    is_known = service.image.platform or "PYTHONPATH" in (service.config.get("environment") or {})
    if not is_new or is_known:
        return None
    return (
        f"{service.name} depends on a handler, so it gets the agent kit, which overrides the "
        "PYTHONPATH of its image. If the image sets PYTHONPATH, repeat the value under "
        "`environment`, or set `x-readyup.calls_handlers: false`."
    )


def task_variables(spec: Spec, service: Service) -> dict[str, str]:
    """Return the environment variables that configure a service's use of task queues.

    They are part of the digest, so a replica never runs with other settings than the file's.
    """
    calls = callees(spec, service)
    variables = {"READYUP_CALLS": " ".join(calls)} if calls else {}
    if calls or service.takes_tasks:
        variables["READYUP_QUEUE"] = queue_name(spec.name, service.name)
    if service.takes_tasks:
        given = {key: value for key, value in asdict(service.tasks).items() if value is not None}
        settings = {**given, "lease": service.heartbeat_timeout}
        variables["READYUP_TASKS"] = json.dumps(settings, separators=(",", ":"))
    if service.handler:
        grace = parse_duration(service.config.get("stop_grace_period", DEFAULT_GRACE))
        # The rest of the grace period is for returning unfinished tasks to the queue.
        variables["READYUP_GRACE"] = f"{max(grace - 1, grace / 2):g}"
        variables["READYUP_HANDLER"] = service.handler
    return variables


def as_worker(service: Service) -> Service:
    """Return the service with the entrypoint and restart policy that its task settings need."""
    config = dict(service.config)
    if service.handler:
        from readyup_agent.process import BOOTSTRAP

        python = service.settings.python
        config |= {"entrypoint": [*python, "-c", BOOTSTRAP.format("worker")], "command": []}
        # The image's stop signal is meant for the program that the worker replaces.
        config["stop_signal"] = "SIGTERM"
    if service.tasks.ephemeral:
        # With a restart policy, the engine would reuse the container.
        config.pop("restart", None)
        config["deploy"] = {**(config.get("deploy") or {}), "restart_policy": None}
    return replace(service, config=config)
