"""Turns `handler` and `tasks` into a service's command and variables."""

from __future__ import annotations

import json
from dataclasses import asdict, replace

from readyup.supervisor.model.spec import DEFAULT_GRACE, Service, Spec
from readyup.supervisor.util.durations import parse_duration


def queue_name(project: str, service: str) -> str:
    return f"readyup:1:{project}:tasks:{service}"


def callees(spec: Spec, service: Service) -> list[str]:
    """Return the names of the services that this service may submit tasks to."""
    return sorted(d.service for d in spec.needs(service) if spec.services[d.service].takes_tasks)


def task_variables(spec: Spec, service: Service) -> dict[str, str]:
    """Return the environment variables that configure a service's use of task queues.

    They are part of the digest, so a replica never runs with other settings than the file's.
    """
    calls = callees(spec, service)
    variables = {"READYUP_CALLS": " ".join(calls)} if calls else {}
    if calls or service.takes_tasks:
        variables["READYUP_QUEUE"] = queue_name(spec.name, service.name)
    if service.takes_tasks:
        settings = {**asdict(service.tasks), "lease": service.heartbeat_timeout}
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
