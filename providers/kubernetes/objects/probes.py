"""Divides a service's probes between the kubelet, which runs one, and readyup."""

from __future__ import annotations

import math
from dataclasses import replace
from urllib.parse import quote

from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.util.durations import parse_duration

_DOCUMENTS = {"agentcore": "/ping", "langgraph": "/ok"}
_STEADY = 5
# The deploy has a deadline of its own, which may be longer than the file's.
_LONGEST_START = 3600


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables."""
    return text.replace("$", "$$")


def native(service: Service) -> Json | None:
    """The probe that the kubelet runs in full, if there is one."""
    return next(filter(_is_exact, service.probes), None)


def _is_exact(probe: Json) -> bool:
    if probe["kind"] == "http":
        # A header may hold a secret, and anyone who can see a pod can see its probe.
        return (
            not any(probe.get(key) for key in ("status", "headers")) and probe.get("json") is None
        )
    return probe["kind"] in ("tcp", "exec", "healthcheck") and not probe.get("others")


def left_to_us(service: Service) -> list[Json]:
    """The probes that readyup must run. Waiting needs no probe."""
    return [it for it in service.probes if it is not native(service) and it["kind"] != "running"]


def ours(service: Service) -> Service:
    """The service with just those."""
    left = left_to_us(service)
    settings = {"ready": [runnable(service, it) for it in left]} if left else {"job": True}
    return replace(service, settings=service.settings | settings)


def runnable(service: Service, probe: Json) -> Json:
    """A pod has no health check, so that is a command like any other."""
    if probe["kind"] != "healthcheck" or not service.has_healthcheck:
        return probe
    own = service.config.get("healthcheck") or {}
    form, *words = own.get("test") or service.image.healthcheck["Test"]
    command = ["/bin/sh", "-c", *words] if form == "CMD-SHELL" else words
    return {"kind": "exec", "command": command, "timeout": _health(service, "timeout", 30)}


def settle_of(service: Service) -> float:
    return max((it["settle"] for it in service.probes if it["kind"] == "running"), default=0.0)


def kubelet_probes(service: Service, timeout: float) -> Json:
    """Return the container's probes. Where none is exact, the nearest keeps traffic off it."""
    exact = native(service)
    check = _check(service, exact) if exact else _nearest(service)
    if check is None:
        return {}
    start = check
    # As long as readyup's daemon bears with a replica that has stopped passing.
    pace = {
        "periodSeconds": _STEADY,
        "failureThreshold": _whole(service.heartbeat_timeout / _STEADY),
    }
    alive = pace
    if exact and exact["kind"] == "healthcheck":
        interval, retries = _health(service, "interval", 30), _retries(service)
        alive = {"periodSeconds": interval, "failureThreshold": retries}
        alive["initialDelaySeconds"] = _health(service, "start_period", 1)
        period = min(interval, _STEADY)
        pace = {"periodSeconds": period, "failureThreshold": _whole(interval * retries / period)}
        if len(service.tcp_ports) == 1:
            # Databases pass their check on a temporary server, with no TCP, while they initialise.
            start = _listening(service.tcp_ports[0])
    patience = _whole(max(timeout, _LONGEST_START))
    return {
        "startupProbe": start | {"periodSeconds": 1, "failureThreshold": patience},
        "readinessProbe": check | pace,
        "livenessProbe": check | alive,
    }


def _check(service: Service, probe: Json) -> Json:
    if probe["kind"] == "tcp":
        return _listening(probe["port"])
    if probe["kind"] == "http":
        return _getting(probe["port"], probe.get("path", "/"))
    run = runnable(service, probe)
    command = run.get("command", ["false"])
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    return _running(words, _whole(run.get("timeout", 10)))


def _nearest(service: Service) -> Json | None:
    for probe in service.probes:
        plain = probe["kind"] == "http" and not (probe.get("status") or probe.get("headers"))
        if plain or probe["kind"] in _DOCUMENTS:
            return _getting(probe["port"], probe.get("path", _DOCUMENTS.get(probe["kind"], "/")))
    # Of several declared ports some may never be used, and the pod would never be ready.
    declared = service.tcp_ports if len(service.tcp_ports) == 1 and not service.unverified else []
    probed = [it["port"] for it in service.probes if "port" in it and not it.get("others")]
    ports = [] if service.is_job else probed or declared
    return _listening(ports[0]) if ports else None


def _listening(port: int) -> Json:
    return {"tcpSocket": {"port": port}, "timeoutSeconds": 5}


def _getting(port: int, path: str) -> Json:
    # Servers that guard against DNS rebinding accept localhost, and no pod's address.
    host = [{"name": "Host", "value": f"localhost:{port}"}]
    path = quote(path, safe="%/:=&?~#+!$,;'@()*[]")
    return {"httpGet": {"port": port, "path": path, "httpHeaders": host}, "timeoutSeconds": 5}


def _running(command: list[str], timeout: int) -> Json:
    return {"exec": {"command": [*map(literal, command)]}, "timeoutSeconds": timeout}


def _health(service: Service, key: str, default: int) -> int:
    own = parse_duration((service.config.get("healthcheck") or {}).get(key, 0))
    image = service.image.healthcheck.get(key.title().replace("_", ""), 0) / 1e9
    return _whole(own or image or default)


def _retries(service: Service) -> int:
    own = (service.config.get("healthcheck") or {}).get("retries")
    return int(own or service.image.healthcheck.get("Retries") or 3)


def _whole(seconds: float) -> int:
    return min(max(math.ceil(seconds), 1), 2**31 - 1)
