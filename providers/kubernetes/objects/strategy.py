"""Decides in what order a Deployment replaces its pods."""

from __future__ import annotations

import math

from readyup.providers.kubernetes.objects.probes import settle_seconds
from readyup.supervisor.model.spec import Json, Service, Spec


def stop_first_reason(service: Service) -> str | None:
    """Return why old pods must stop before new ones start, or None if they may overlap."""
    reasons = {
        "a writable mount": _needs_volume_alone(service),
        "order: stop-first": service.update_order == "stop-first",
        "no probe but `running`": service.unverified and service.update_order != "start-first",
        "as in Compose": not service.asks_for_overlap,
        "a check that calls the service by its name": service.checks_own_name,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def must_surge(spec: Spec, service: Service) -> bool:
    """Return whether all the service's old pods must stay until the `verify` jobs have passed."""
    is_overlapping_proxy = service.settings.proxy and not stop_first_reason(service)
    return bool(is_overlapping_proxy) and any(it.settings.verify for it in spec.services.values())


def strategy_of(spec: Spec, service: Service) -> Json:
    """Return the Deployment's `strategy`."""
    if not stop_first_reason(service):
        batch = None if must_surge(spec, service) else service.parallelism
        limits = {"maxUnavailable": 0, "maxSurge": batch or "100%"}
    elif _updates_in_batches(service):
        limits = {"maxUnavailable": service.parallelism or 1, "maxSurge": 0}
    else:
        return {"type": "Recreate"}
    return {"type": "RollingUpdate", "rollingUpdate": limits}


def min_ready_seconds(service: Service) -> int:
    """Return how long a new pod must be ready before the controller replaces the next one."""
    monitor = service.monitor if _updates_in_batches(service) else 0
    return math.ceil(max(settle_seconds(service), monitor))


def _updates_in_batches(service: Service) -> bool:
    # Only `Recreate` waits until the old pods have ended, which a volume requires.
    return 0 < (service.parallelism or 0) < service.replicas and not _needs_volume_alone(service)


def _needs_volume_alone(service: Service) -> bool:
    is_persistent = any(mount.get("source") for mount in service.writable_mounts)
    return is_persistent and not service.shares_mounts
