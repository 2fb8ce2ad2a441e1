"""`Revision`: a spec whose images and placement are resolved. The ledger stores these."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.replica import PLACEMENT_LABEL, Replica
from readyup.supervisor.model.spec import Json, Service, Slot, Spec
from readyup.supervisor.model.system import Role, is_system


@dataclass(frozen=True)
class Revision(Spec):
    """A spec whose services have an image and a digest, and whose slots have a host."""

    # With several hosts, by `Slot.key`: the slot's host, and how it reaches the other hosts.
    placement: dict[str, Json] = field(default_factory=dict)
    # By the name of each copy on the hosts: the local path that it was copied from.
    copies: dict[str, str] = field(default_factory=dict, compare=False)
    # Further values to mask, newest first: those of the secrets' files, and of earlier revisions.
    secret_values: list[str] = field(default_factory=list, compare=False, repr=False)
    # By `Slot.key` and by path, the anonymous volumes that were taken over from Compose.
    adopted_volumes: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def draft(cls, spec: Spec) -> Revision:
        """Create a revision from a file's spec, with no placement, images or digests yet."""
        return cls(**{it.name: getattr(spec, it.name) for it in fields(spec)})

    def spares(self, replica: Replica) -> bool:
        """Whether the replica, or the service that it is a proxy for, is left alone."""
        return service_behind(replica.service) in self.spared

    def host_of(self, slot: Slot) -> str:
        return str(self.placement.get(slot.key, {}).get("host", "local"))

    def placement_digest(self, slot: Slot) -> str:
        """Return a digest of the slot's placement, or "" if the slot has no placement."""
        entry = self.placement.get(slot.key)
        text = json.dumps(entry, sort_keys=True).encode()
        return hashlib.sha256(text).hexdigest()[:16] if entry else ""

    def wants(self, replica: Replica) -> bool:
        """Whether the revision describes the replica, and the replica is not draining."""
        return self.describes(replica) and not replica.draining

    def has_slot_for(self, replica: Replica) -> bool:
        """Whether the revision describes the replica, and its service still has that slot."""
        return self.describes(replica) and replica.slot <= self.services[replica.service].replicas

    def wanted_as(self, replica: Replica) -> Service | None:
        """Return the replica's service, if the replica may fill one of its slots."""
        is_wanted = self.has_slot_for(replica) and not replica.draining
        return self.services[replica.service] if is_wanted else None

    def describes(self, replica: Replica) -> bool:
        """Whether the replica matches its service's digest and its slot's placement."""
        service = self.services.get(replica.service)
        if replica.role is Role.ONE_OFF or (service and service.is_scheduled_job):
            return False
        label = replica.labels.get(PLACEMENT_LABEL, "")
        placed = not self.placement or label == self.placement_digest(replica.place)
        return service is not None and replica.digest == service.digest and placed


def carry_over(spec: Spec, previous: Revision | None, *, partial: bool) -> Revision:
    """Return a draft of the spec, plus the previous services that this deploy leaves alone."""
    wanted = Revision.draft(spec)
    if previous is None:
        return wanted
    kept = {
        name: service
        for name, service in previous.services.items()
        if name not in wanted.services
        and not is_system(name)
        and (partial or name in wanted.spared)
    }
    masked = {key: it for key, it in previous.contents.items() if kept and "/$" in key}
    model, contents = {**wanted.model}, masked | wanted.contents
    for service in kept.values():
        for kind, keys in referenced_resources(service).items():
            model[kind] = {key: previous.model[kind][key] for key in keys} | model.get(kind, {})
            held = {f"{kind}/{key}" for key in keys} & previous.contents.keys()
            contents = {key: previous.contents[key] for key in held} | contents
    spared = {*wanted.spared, *(previous.spared if partial else ())} - {*kept, *wanted.services}
    services = kept | wanted.services
    merged = replace(wanted, services=services, model=model, contents=contents)
    return replace(merged, spared=sorted(spared), copies=previous.copies if kept else {})


def scaled(spec: Revision, counts: Mapping[str, int]) -> Revision:
    """Return the revision with these replica counts. Raise `ConfigError` if one is not allowed."""
    services = dict(spec.services)
    for name, number in counts.items():
        service = services[name]
        if service.scaling:
            raise ConfigError(
                f"{name} is scaled automatically on its backlog; change its x-readyup.scale, and "
                "deploy."
            )
        if service.is_scheduled_job and number > 1:
            raise ConfigError(
                f"{name} is a scheduled job; scale it to 0 to pause it, or to 1 to resume it."
            )
        # With several hosts, placement checks whether there are enough free host ports.
        ports = () if spec.placement or service.may_get_proxy else service.host_ports
        fixed = service.config.get("container_name") or ports
        if number > 1 and fixed:
            what = "a container_name" if isinstance(fixed, str) else f"host port {min(fixed)}"
            raise ConfigError(f"{name} cannot have {number} replicas: only one can use {what}")
        if number != service.replicas:
            services[name] = replace(service, config=service.config | {"scale": number})
    return replace(spec, services=services)


def referenced_resources(service: Service) -> dict[str, list[str]]:
    """Return the keys of the networks, volumes, secrets and configs that a service uses."""
    config = service.config
    volumes = [m.get("source") for m in config.get("volumes", []) if m["type"] == "volume"]
    return {
        "networks": list(config.get("networks", {})),
        "volumes": list(filter(None, volumes)),
        "secrets": [entry["source"] for entry in config.get("secrets", [])],
        "configs": [entry["source"] for entry in config.get("configs", [])],
    }
