"""Reads the CPU and memory use of pods from a cluster's metrics API."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import quote

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.credentials import DeniedError
from readyup.providers.kubernetes.objects import names
from readyup.supervisor.backend.usage import Usage
from readyup.supervisor.errors import GoneError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json

_QUANTITY = re.compile(r"([0-9.]+(?:[eE][+-]?[0-9]+)?)([numkMGTP]|[KMGTP]i)?")
_FACTORS: dict[str | None, float] = {None: 1, "n": 1e-9, "u": 1e-6, "m": 1e-3}
_FACTORS |= {unit: 1000**power for power, unit in enumerate("kMGTP", 1)}
_FACTORS |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGTP", 1)}


def read_usage(api: Api, project: str, replicas: Sequence[Replica]) -> dict[str, Usage]:
    path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{quote(api.namespace, safe='')}/pods"
    try:
        found = api.call("GET", path, query={"labelSelector": names.selector(project)})
    except GoneError:
        raise UnavailableError(
            "The cluster has no metrics API, so the pods' CPU and memory use is unknown. Install "
            "metrics-server."
        ) from None
    except DeniedError as error:
        raise UnavailableError(
            "Reading the pods' CPU and memory use needs the permission to list "
            f"pods.metrics.k8s.io in {api.namespace}."
        ) from error
    return usage_in(found, replicas)


def usage_in(listing: Json, replicas: Sequence[Replica]) -> dict[str, Usage]:
    """Convert a PodMetricsList. It lacks a pod for the first minute or so."""
    measured = {
        pod["metadata"]["name"]: container["usage"]
        for pod in listing.get("items") or ()
        for container in pod.get("containers") or ()
        if container["name"] == names.CONTAINER
    }
    return {
        it.id: Usage(
            round(100 * _number(usage["cpu"]), 2),
            round(_number(usage["memory"])),
            it.memory or None,
        )
        for it in replicas
        if (usage := measured.get(it.name))
    }


def _number(quantity: str) -> float:
    if match := _QUANTITY.fullmatch(quantity):
        return float(match[1]) * _FACTORS[match[2]]
    raise UnavailableError(f"The metrics API gave {quantity!r}, which is not a valid quantity.")
