"""Decides what `readyup run` starts first, and what its container is made of."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from readyup.supervisor.model.handlers import may_become_caller
from readyup.supervisor.model.proxies import LISTENERS_LABEL
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Json, Service, Slot, Spec
from readyup.supervisor.model.system import STORE, host_port_of
from readyup.supervisor.planner.hosts.networking import hostnames


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in a service. An empty value changes nothing."""

    command: Sequence[str] = ()
    # An empty list clears the image's.
    entrypoint: Sequence[str] | None = None
    user: str = ""
    directory: str = ""
    # None unsets a variable.
    environment: Mapping[str, str | None] = field(default_factory=dict)


def dependencies_of(spec: Spec, name: str) -> set[str]:
    """Return what a service depends on, directly or not, with the store if any of them uses it."""
    names = spec.with_dependencies([name])
    services = [spec.services[it] for it in names]
    uses_store = any(it.uses_store or may_become_caller(spec, it) for it in services)
    own = {it.name for it in services if it.replicas and not it.is_scheduled_job} - {name}
    return own | {STORE} if uses_store and not spec.settings.store.url else own


def dependencies_to_start(
    spec: Spec,
    name: str,
    deployed: Revision | None,
    replicas: Sequence[Replica],
    state: LedgerState,
) -> set[str]:
    """Return the service's dependencies that neither run nor have completed."""
    present = {key.partition(":")[0] for key in state.completed}
    for replica in replicas:
        service = spec.services.get(replica.service)
        is_done = service is not None and service.is_job and replica.exit_code == 0
        if is_done or (replica.alive and not replica.draining):
            present.add(replica.service)
    # The daemon may have scaled such a service to 0, and starts it for the next task.
    services = deployed.services.values() if deployed else ()
    present |= {it.name for it in services if it.scaling and not it.scaling.min}
    return dependencies_of(spec, name) - present


def dependencies_to_await(
    spec: Spec, name: str, replicas: Sequence[Replica], proven: Mapping[str, str]
) -> set[str]:
    """Return the running dependencies that must be healthy or complete, and may not be yet."""

    def is_good(replica: Replica) -> bool:
        was_ready = replica.health == "healthy" or proven.get(replica.id) == replica.run
        return was_ready and replica.state == "running" and replica.health != "unhealthy"

    needs = spec.needs(spec.services[name])
    strict = {it.service for it in needs if it.required and it.condition != "service_started"}
    alive = [it for it in replicas if it.service in strict and it.alive and not it.draining]
    return {it.service for it in alive} - {it.service for it in alive if is_good(it)}


def as_single_container(service: Service) -> Service:
    """Return the service with one slot, and without what only its replicas are given."""
    config = {key: it for key, it in service.config.items() if key != "ports"}
    config["scale"] = 1
    config["labels"] = {k: v for k, v in config.get("labels", {}).items() if k != LISTENERS_LABEL}
    settings = service.settings.without("proxy", "canary", "scale", "verify")
    return replace(service, config=config, settings=settings)


def with_overrides(service: Service, overrides: Overrides, entrypoint: Json) -> Service:
    """Apply the command line. `entrypoint` has the file's, which a handler's worker replaces."""
    config = dict(service.config)
    if overrides.command and service.handler:
        del config["entrypoint"]
        config |= entrypoint
    if overrides.entrypoint is not None:
        config |= {"entrypoint": list(overrides.entrypoint), "command": []}
    given = {
        "command": list(overrides.command),
        "user": overrides.user,
        "working_dir": overrides.directory,
    }
    config |= {key: value for key, value in given.items() if value}
    config["environment"] = {**(config.get("environment") or {}), **overrides.environment}
    # A check is written for the service's own program.
    config["healthcheck"] = {"disable": True}
    return replace(service, config=config)


def without_anonymous_volumes(service: Service) -> Service:
    """Return the service with only the mounts that outlast a one-off container."""
    mounts = service.config.get("volumes", [])
    kept = [it for it in mounts if it["type"] != "volume" or it.get("source")]
    return replace(service, config=service.config | {"volumes": kept}, image=Image())


def changed_dependencies(spec: Revision, deployed: Revision, names: Collection[str]) -> list[str]:
    """Return those of `names` that differ from the deployed ones, given the deployed images."""

    def differs(now: Service, before: Service) -> bool:
        return (now.digest, now.config.get("image")) != (before.digest, before.config.get("image"))

    return [it for it in sorted(names) if differs(spec.services[it], deployed.services[it])]


def unreachable_from(host: str, deployed: Revision, names: Collection[str]) -> list[str]:
    """Return those of the services that run only on other hosts, and publish no port to them."""
    reached = {
        Slot.from_key(key).service
        for key, entry in deployed.placement.items()
        if entry["host"] == host or "door" in entry
    }
    services = (deployed.services[it] for it in sorted(names) if it in deployed.services)
    servers = (it for it in services if not (it.is_job or it.is_proxied or it.only_takes_tasks))
    return [it.name for it in servers if it.replicas and it.name not in reached]


def nearest_host(placed: str, deployed: Revision, names: Collection[str]) -> str:
    """Return the host that reaches most of the services. Among equals, that is `placed`."""
    shared = _hosts_of(deployed, names)
    return min([placed, *shared], key=lambda it: len(unreachable_from(it, deployed, names)))


def _hosts_of(deployed: Revision, names: Collection[str]) -> Iterator[str]:
    for key, entry in sorted(deployed.placement.items()):
        if Slot.from_key(key).service in names:
            yield entry["host"]


def on_host(spec: Revision, name: str, host: str, deployed: Revision) -> Revision:
    """Put the service's slot on a host, with the addresses that the deployed services publish."""
    service, entries = spec.services[name], deployed.placement.items()
    local = {Slot.from_key(key).service for key, it in entries if it["host"] == host}
    published = {
        Slot.from_key(k).service: it["door"]["address"] for k, it in entries if "door" in it
    }
    remote = {other: address for other, address in published.items() if other not in local}
    names = {
        hostname: address
        for other, address in remote.items()
        for hostname in hostnames(spec, deployed.services[other], service)
    }
    entry: Json = {"host": host, "names": names}
    if service.uses_store and STORE in remote and not spec.settings.store.url:
        entry["store_port"] = host_port_of(STORE, spec.name)
    return replace(spec, placement=deployed.placement | {Slot(name, 1).key: entry})
