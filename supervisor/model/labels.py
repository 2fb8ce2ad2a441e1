"""The outline of a service that each container carries, for when there is no ledger."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from readyup.supervisor.model.replica import OUTLINE_LABEL, Replica
from readyup.supervisor.model.spec import Json, Service, Spec
from readyup.supervisor.util.masking import Masker

_UNKNOWN: list[Json] = [{"kind": "unknown"}]


def outline(service: Service, masker: Masker) -> str:
    """Return a label's value that says how to judge and stop a replica, and holds no secret."""
    ready = [] if service.may_complete else service.probes
    text = json.dumps(ready, ensure_ascii=False)
    if masker.mask(text) != text or any(probe.get("headers") for probe in ready):
        ready = _UNKNOWN
    settings = {**service.settings, "ready": ready}
    depends_on = service.config.get("depends_on", {})
    return json.dumps({"settings": settings, "depends_on": depends_on}, separators=(",", ":"))


def outlined(replica: Replica) -> Service:
    """Return what the replica's label tells of its service."""
    try:
        data = json.loads(replica.labels[OUTLINE_LABEL])
        config = {"scale": max(replica.slot, 1), "depends_on": data["depends_on"]}
        service = Service(replica.service, config, data["settings"], digest=replica.digest)
        # Reading these now turns a label that someone else wrote into an unknown one.
        _ = service.probes, service.dependencies, service.tasks, service.scaling
    except (ValueError, LookupError, TypeError, AttributeError):
        return Service(replica.service, {}, {"ready": _UNKNOWN}, digest=replica.digest)
    return service


def spec_from_labels(project: str, replicas: Iterable[Replica]) -> Spec:
    """Return the project as its containers describe it. Running ones speak for their service."""
    services: dict[str, Service] = {}
    slots: dict[tuple[str, str], int] = {}
    for replica in sorted(replicas, key=lambda r: (r.running, r.started)):
        if replica.service and not replica.draining:
            key = replica.service, replica.digest
            slots[key] = max(slots.get(key, 1), replica.slot)
            service = outlined(replica)
            services[service.name] = replace(service, config=service.config | {"scale": slots[key]})
    return Spec(project, services)
