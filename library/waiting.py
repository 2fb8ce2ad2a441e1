"""The waits for containers that readyup did not start."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from readyup.interrupts import shielded
from readyup.project import timeout_of
from readyup.providers.local import connect, find_endpoint
from readyup.providers.local.endpoint import Endpoint
from readyup.supervisor import compose
from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import spec_of
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.operations.requests import require_services
from readyup.supervisor.operations.status import ReplicaStatus, ServiceStatus, Status
from readyup.supervisor.operations.wait import wait_for_containers
from readyup.supervisor.planner.condition import Position
from readyup.supervisor.probes import Log, Probe, describe, probes_of
from readyup.supervisor.probes.registry import KINDS

T = TypeVar("T")

__tracebackhide__ = True

_COMPOSE = "com.docker.compose."


class Container(Protocol):
    """A container of docker-py."""

    @property
    def id(self) -> str | None: ...


class Wrapper(Protocol):
    """A container of testcontainers."""

    def get_wrapped_container(self) -> Container: ...


def wait_until_ready(
    container: str | Container | Wrapper, *probes: Probe, timeout: float | str | None = None
) -> ReplicaStatus:
    """Wait until a container passes every probe; with none, its health check or its ports decide.

    `DeployError` quotes its log as soon as it ends, or after `timeout`. It is never removed.
    """
    ready, seconds = probe_entries(probes), timeout_of(timeout)
    if hasattr(container, "get_wrapped_container"):
        container = container.get_wrapped_container()
    reference = container if isinstance(container, str) else getattr(container, "id", None)
    if not reference or not isinstance(reference, str):
        raise ConfigError(
            f"This {type(container).__name__} names no container; give a name, an id or a "
            "docker-py container."
        )

    def wait(engine: Containers, cancel: threading.Event) -> ReplicaStatus:
        found = engine.inspect(reference)
        if found is None:
            raise ConfigError(f"There is no container {reference!r}; `docker ps -a` lists them.")
        replica = replace(found, service=found.name, slot=1)
        service = _as_it_runs(replica, Service(replica.name, _ports(replica)))
        # With its probes spelt out, an exit with code 0 does not pass for completed work.
        service = replace(service, settings={"ready": ready or service.probes})
        spec = Spec(replica.name, {service.name: service}, timeout=seconds)
        return _row(wait_for_containers(engine, spec, [replica], {}, cancel)[0])

    return _on_engine(wait, _endpoint_of(container))


def wait_for_compose(
    project_name: str,
    probes: Mapping[str, Probe | Sequence[Probe]] | None = None,
    *,
    services: Sequence[str] = (),
    timeout: float | str | None = None,
) -> Status:
    """Wait for the containers that Compose started, or for those of some `services`.

    `probes` beat the `x-readyup` of the project's files, which beats the default.
    """
    seconds = timeout_of(timeout)
    named = [services] if isinstance(services, str) else services
    given = {
        name: probe_entries(it if isinstance(it, Sequence) else [it])
        for name, it in (probes or {}).items()
    }
    # What `docker compose run` started is no part of the stack.
    labels = {f"{_COMPOSE}project": project_name, f"{_COMPOSE}oneoff": "False"}

    def wait(engine: Containers, cancel: threading.Event) -> Status:
        replicas = [_placed(r) for r in map(engine.inspect, engine.find(labels)) if r]
        if not replicas:
            raise ConfigError(
                f"Compose has no containers for the project {project_name!r}. Start it first; "
                "`docker compose ls -a` shows the names."
            )
        spec = replace(_composed(project_name, replicas, given), timeout=seconds)
        require_services(project_name, [*named, *given], spec.services)
        chosen = [replica for replica in replicas if not named or replica.service in named]
        return _status(project_name, wait_for_containers(engine, spec, chosen, labels, cancel))

    return _on_engine(wait, None)


def probe_entries(probes: Iterable[object]) -> list[Json]:
    """Return probe objects as a spec holds them. A mistake is named now, not after the timeout."""
    entries = []
    for probe in probes:
        if not isinstance(probe, Probe):
            what = probe.__name__ if isinstance(probe, type) else f"This {type(probe).__name__}"
            raise ConfigError(f"{what} is not a probe; pass one like readyup.Http(8000, '/ok').")
        kind = next((k for k, made in KINDS.items() if made is type(probe)), "custom")
        port = getattr(probe, "port", 1) if kind != "custom" else 1
        if not isinstance(port, int) or not 0 < port < 65536:
            raise ConfigError(f"{type(probe).__name__}: {port!r} is not a port; use 1 to 65535.")
        if isinstance(probe, Log):
            try:
                re.compile(probe.pattern)
            except (re.error, TypeError) as error:
                raise ConfigError(f"Log: that is not a regular expression: {error}") from None
        # The port helps the diagnosis, and the headers are learnt as secrets.
        facts = {k: v for k, v in vars(probe).items() if k in ("port", "headers") and kind in KINDS}
        entries.append({"kind": kind, "object": probe, **facts})
    return entries


def _on_engine(work: Callable[[Containers, threading.Event], T], endpoint: Endpoint | None) -> T:
    cancel = threading.Event()

    def run() -> T:
        with closing(connect(endpoint or find_endpoint())) as engine:
            return work(engine, cancel)

    return shielded(run, cancel)


def _endpoint_of(container: object) -> Endpoint | None:
    """A docker-py container may come from a client for another socket than the usual one."""
    api: Any = getattr(getattr(container, "client", None), "api", None)
    path = getattr(getattr(api, "adapters", {}).get("http+docker://"), "socket_path", None)
    return Endpoint({"base_url": f"unix://{path}"}) if path else None


def _ports(replica: Replica) -> Json:
    published = sorted(replica.exposed, key=lambda port: f"{port}/tcp" not in replica.ports)
    return {"expose": [str(port) for port in published]}


def _as_it_runs(replica: Replica, service: Service) -> Service:
    check = {"test": ["CMD", *replica.healthcheck]} if replica.healthcheck else {"disable": True}
    written = service.config.get("healthcheck") or {}
    timing = {key: written[key] for key in written.keys() - {"test", "disable"}}
    facts = {"healthcheck": timing | check, "restart": replica.policy.name}
    return replace(service, config=service.config | facts)


def _placed(replica: Replica) -> Replica:
    number = replica.labels.get(f"{_COMPOSE}container-number", "")
    service = replica.labels.get(f"{_COMPOSE}service", replica.name)
    return replace(replica, service=service, slot=int(number) if number.isdecimal() else 1)


def _composed(name: str, replicas: Sequence[Replica], given: Mapping[str, list[Json]]) -> Spec:
    """Describe the services by their files where those can be read, else by their containers."""
    examples = {replica.service: replica for replica in replicas}
    written = _from_files(name, replicas[0].labels)
    needs = {service: _dependencies(replica) for service, replica in examples.items()}
    awaited = {
        other
        for dependencies in needs.values()
        for other, how in dependencies.items()
        if how["condition"] == "service_completed_successfully"
    }
    services = {}
    for key, replica in examples.items():
        bare = Service(key, {**_ports(replica), "depends_on": needs[key]})
        service = _as_it_runs(replica, written.services.get(key, bare))
        # Compose starts no store, so no agent can report its status or take tasks.
        ready = [probe for probe in service.settings.get("ready", []) if probe["kind"] != "status"]
        job = key not in given and (service.is_job or key in awaited)
        settings = {k: v for k, v in service.settings.items() if k not in ("handler", "tasks")}
        settings |= {"ready": given.get(key, ready), "job": job}
        services[key] = replace(service, settings=settings)
    return replace(written, services=services)


def _from_files(name: str, labels: Mapping[str, str]) -> Spec:
    files = labels.get(f"{_COMPOSE}project.config_files", "").split(",")
    env_files = labels.get(f"{_COMPOSE}project.environment_file", "").split(",")
    if all(map(os.path.isfile, files)):
        # Compose may have had variables that this process lacks.
        with suppress(ConfigError):
            present = list(filter(os.path.isfile, env_files))
            return spec_of(
                compose.read_project(files, name=name, env_files=present, profiles=["*"])
            )
    return Spec(name)


def _dependencies(replica: Replica) -> Json:
    entries = replica.labels.get(f"{_COMPOSE}depends_on", "").split(",")
    split = (entry.split(":") for entry in entries if ":" in entry)
    return {name: {"condition": condition} for name, condition, *_ in split}


def _row(position: Position) -> ReplicaStatus:
    replica = position.replica
    assert replica is not None
    age = round(time.monotonic() - replica.started, 1) if replica.running else None
    identity = replica.name, replica.slot, position.condition.state, replica.host, replica.id
    return ReplicaStatus(*identity, replica.restarts, dict(replica.ports), age=age)


def _status(name: str, positions: Sequence[Position]) -> Status:
    services = []
    for service in {p.service.name: p.service for p in positions}.values():
        rows = [_row(p) for p in positions if p.service.name == service.name]
        probe = describe(probes_of(service))
        services.append(ServiceStatus(service.name, len(rows), len(rows), rows, probe))
    return Status(name, None, True, services)
