"""The API's waits: for a container, for a project of Compose, and for one of readyup."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Protocol, TypeVar

from readyup.interrupts import run_to_completion
from readyup.lookup import read_revision_and_replicas
from readyup.probe_functions import ProbeFunction, as_probe
from readyup.project import Project, timeout_of
from readyup.providers.docker.api.docker_py_workarounds import socket_path_of
from readyup.providers.local.endpoint import Endpoint, find_endpoint
from readyup.providers.local.network_access import connect
from readyup.supervisor import compose
from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.status import ReplicaStatus, ServiceStatus, Status
from readyup.supervisor.operations.wait import wait_for_containers
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.probes import Log, Probe, describe, probes_of
from readyup.supervisor.probes.registry import KINDS
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.patterns import check_pattern

T = TypeVar("T")
ProbesByService = Mapping[str, Probe | ProbeFunction | Sequence[Probe | ProbeFunction]]

__tracebackhide__ = True

_COMPOSE_LABEL_PREFIX = "com.docker.compose."


class Container(Protocol):
    """A docker-py container."""

    @property
    def id(self) -> str | None: ...


class Wrapper(Protocol):
    """A testcontainers container."""

    def get_wrapped_container(self) -> Container: ...


def wait_until_ready(
    container: str | Container | Wrapper,
    *probes: Probe | ProbeFunction,
    timeout: float | str | None = None,
) -> ReplicaStatus:
    """Wait until a container passes every probe. The default is its health check or its ports.

    Raises `DeployError`, with the container's log, as soon as the container exits or `timeout` has
    passed. The container is never removed.
    """
    ready, seconds = _probe_entries(probes), timeout_of(timeout)
    if hasattr(container, "get_wrapped_container"):
        container = container.get_wrapped_container()
    reference = container if isinstance(container, str) else getattr(container, "id", None)
    if not reference or not isinstance(reference, str):
        raise ConfigError(
            f"This {type(container).__name__} is not a container. Pass a name, an id or a "
            "docker-py container."
        )

    def wait(engine: Containers, cancel: threading.Event) -> ReplicaStatus:
        found = engine.inspect(reference)
        if found is None:
            raise ConfigError(f"There is no container {reference!r}; `docker ps -a` lists them.")
        replica = replace(found, service=found.name, slot=1)
        service = _with_container_settings(replica, Service(replica.name, _expose_config(replica)))
        # With explicit probes, an exit with code 0 is a failure rather than a completed job.
        service = replace(service, settings=ServiceSettings({"ready": ready or service.probes}))
        spec = Revision(replica.name, {service.name: service}, timeout=seconds)
        return _replica_status(wait_for_containers(engine, spec, [replica], {}, cancel)[0])

    return _on_engine(wait, _endpoint_of(container))


def wait_for_compose(
    project_name: str,
    probes: ProbesByService | None = None,
    *,
    services: Sequence[str] = (),
    timeout: float | str | None = None,
) -> Status:
    """Wait until the containers that Compose started are ready, or only those of `services`.

    `probes` override the `x-readyup` probes in the project's files, which override the default.
    """
    seconds = timeout_of(timeout)
    named = [services] if isinstance(services, str) else services
    given = {
        name: _probe_entries(it if isinstance(it, Sequence) else [it])
        for name, it in (probes or {}).items()
    }
    # Leave out the one-off containers of `docker compose run`.
    labels = {
        f"{_COMPOSE_LABEL_PREFIX}project": project_name,
        f"{_COMPOSE_LABEL_PREFIX}oneoff": "False",
    }

    def wait(engine: Containers, cancel: threading.Event) -> Status:
        replicas = [_with_compose_slot(r) for r in map(engine.inspect, engine.find(labels)) if r]
        replicas = _without_replaced(replicas)
        if not replicas:
            raise ConfigError(
                f"Compose has no containers for the project {project_name!r}. Start it first; "
                "`docker compose ls -a` shows the names."
            )
        spec = replace(_revision_of_compose_project(project_name, replicas, given), timeout=seconds)
        require_services(project_name, [*named, *given], spec.services)
        chosen = [replica for replica in replicas if not named or replica.service in named]
        return _status(project_name, wait_for_containers(engine, spec, chosen, labels, cancel))

    return _on_engine(wait, None)


def wait_for_project(
    project: Project, service: str | None, probes: Iterable[object], timeout: float | str | None
) -> None:
    """Wait until the project or one service is ready. That service must also pass `probes`."""
    seconds, ready = timeout_of(timeout), _probe_entries(probes)
    if ready and service is None:
        raise ConfigError("Name the service that the probes are for.")
    project.wait([] if service is None else [service], seconds)
    if ready and service:
        spec, replicas = read_revision_and_replicas(project)
        probed = replace(spec.services[service], settings=ServiceSettings({"ready": ready}))
        wait_for_containers(
            project.backend.containers,
            replace(spec, services={service: probed}, timeout=seconds),
            [r for r in replicas if r.service == service and spec.wants(r)],
            {PROJECT_LABEL: project.name},
            project.cancel,
        )


def _probe_entries(probes: Iterable[object]) -> list[Json]:
    """Validate probe objects and return them in the form that a spec holds.

    Validating here reports a mistake at once rather than after the timeout.
    """
    entries = []
    for probe in map(as_probe, probes):
        kind = next((k for k, probe_class in KINDS.items() if probe_class is type(probe)), "custom")
        port = getattr(probe, "port", 1) if kind != "custom" else 1
        if not isinstance(port, int) or not 0 < port < 65536:
            raise ConfigError(f"{type(probe).__name__}: {port!r} is not a port; use 1 to 65535.")
        if isinstance(probe, Log):
            try:
                check_pattern(probe.pattern)
            except ValueError as error:
                raise ConfigError(f"Log: that is not a regular expression: {error}") from None
        # The port is used to diagnose a failure, and the headers are masked as secrets.
        fields = {
            k: v for k, v in vars(probe).items() if k in ("port", "headers") and kind in KINDS
        }
        entries.append({"kind": kind, "object": probe, **fields})
    return entries


def _on_engine(work: Callable[[Containers, threading.Event], T], endpoint: Endpoint | None) -> T:
    cancel = threading.Event()

    def run() -> T:
        with closing(connect(endpoint or find_endpoint())) as engine:
            return work(engine, cancel)

    return run_to_completion(run, cancel)


def _endpoint_of(container: object) -> Endpoint | None:
    """Return the socket of a docker-py container's client, which may not be the default one."""
    path = socket_path_of(container)
    return Endpoint({"base_url": f"unix://{path}"}) if path else None


def _expose_config(replica: Replica) -> Json:
    published = sorted(replica.exposed, key=lambda port: f"{port}/tcp" not in replica.ports)
    return {"expose": [str(port) for port in published]}


def _with_container_settings(replica: Replica, service: Service) -> Service:
    """Return the service with the health check and restart policy that its container has."""
    check = {"test": ["CMD", *replica.healthcheck]} if replica.healthcheck else {"disable": True}
    from_file = service.config.get("healthcheck") or {}
    timing = {key: from_file[key] for key in from_file.keys() - {"test", "disable"}}
    fields = {"healthcheck": timing | check, "restart": replica.policy.name}
    return replace(service, config=service.config | fields)


def _without_replaced(replicas: list[Replica]) -> list[Replica]:
    """Leave out readyup's containers that drain, or that are kept beside a running one."""
    serving = {it.place for it in replicas if it.running and not it.draining}
    return [
        it
        for it in replicas
        if not (it.draining or (it.digest and not it.running and it.place in serving))
    ]


def _with_compose_slot(replica: Replica) -> Replica:
    """Return the replica with the service and slot that its Compose labels give."""
    number = replica.labels.get(f"{_COMPOSE_LABEL_PREFIX}container-number", "")
    service = replica.labels.get(f"{_COMPOSE_LABEL_PREFIX}service", replica.name)
    return replace(replica, service=service, slot=int(number) if number.isdecimal() else 1)


def _revision_of_compose_project(
    name: str, replicas: Sequence[Replica], given: Mapping[str, list[Json]]
) -> Revision:
    """Build a revision from the project's files if they are readable, else from its containers."""
    examples = {replica.service: replica for replica in replicas}
    from_file = _from_files(name, replicas[0].labels)
    needs = {service: _dependencies(replica) for service, replica in examples.items()}
    awaited_jobs = {
        other
        for dependencies in needs.values()
        for other, how in dependencies.items()
        if how["condition"] == "service_completed_successfully"
    }
    services = {}
    for key, replica in examples.items():
        bare = Service(key, {**_expose_config(replica), "depends_on": needs[key]})
        service = _with_container_settings(replica, from_file.services.get(key, bare))
        # Compose starts no store, so no agent can report its status or take tasks.
        ready = [probe for probe in service.settings.ready if probe["kind"] != "status"]
        job = key not in given and (service.is_job or key in awaited_jobs)
        settings = service.settings.without("handler", "tasks").updated(
            ready=given.get(key, ready), job=job
        )
        services[key] = replace(service, settings=settings)
    return replace(from_file, services=services)


def _from_files(name: str, labels: Mapping[str, str]) -> Revision:
    files = labels.get(f"{_COMPOSE_LABEL_PREFIX}project.config_files", "").split(",")
    env_files = labels.get(f"{_COMPOSE_LABEL_PREFIX}project.environment_file", "").split(",")
    if all(map(os.path.isfile, files)):
        # Reading can fail, because Compose may have had variables that this process lacks.
        with ignoring(ConfigError):
            present = list(filter(os.path.isfile, env_files))
            return Revision.draft(
                spec_of(compose.read_project(files, name=name, env_files=present, profiles=["*"]))
            )
    return Revision(name)


def _dependencies(replica: Replica) -> Json:
    entries = replica.labels.get(f"{_COMPOSE_LABEL_PREFIX}depends_on", "").split(",")
    split = (entry.split(":") for entry in entries if ":" in entry)
    return {name: {"condition": condition} for name, condition, *_ in split}


def _replica_status(slot_state: SlotState) -> ReplicaStatus:
    replica = slot_state.replica
    assert replica is not None
    age = round(time.monotonic() - replica.started, 1) if replica.running else None
    identity = replica.name, replica.slot, slot_state.condition.state, replica.host, replica.id
    ports, bindings = dict(replica.ports), dict(replica.bindings)
    return ReplicaStatus(*identity, replica.restarts, ports, age=age, bindings=bindings)


def _status(name: str, slots: Sequence[SlotState]) -> Status:
    services = []
    for service in {it.service.name: it.service for it in slots}.values():
        rows = [_replica_status(it) for it in slots if it.service.name == service.name]
        probe = describe(probes_of(service))
        services.append(
            ServiceStatus(service.name, len(rows), len(rows), rows, probe, service.unverified)
        )
    return Status(name, None, True, services)
