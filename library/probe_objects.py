"""Converts the probe objects in a mapping passed to `deploy` to the syntax of a Compose file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from readyup.supervisor import probes
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.probes.registry import KINDS

_SETTINGS = "x-readyup"
_KIND_OF: dict[object, str] = {probe_class: kind for kind, probe_class in KINDS.items()}
_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def file_form(project: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a copy of the project in which each probe object is written as in a file.

    Malformed values are left unchanged, so that the Compose reader reports them.
    """
    services = project.get("services")
    if not isinstance(services, Mapping):
        return project
    return {
        **project,
        "services": {name: _convert_service(name, it) for name, it in services.items()},
    }


def _convert_service(name: str, service: object) -> object:
    if not isinstance(service, Mapping) or not isinstance(service.get(_SETTINGS, {}), Mapping):
        return service
    rest, settings = dict(service), dict(service.get(_SETTINGS, {}))
    if "ready" in rest:
        if "ready" in settings:
            raise ConfigError(f"services.{name}: `ready` is under {_SETTINGS} too; keep one")
        settings["ready"] = rest.pop("ready")
    if "ready" not in settings:
        return service
    ready = settings["ready"]
    written = []
    for probe in ready if isinstance(ready, list | tuple) else [ready]:
        entry, implied = _convert_probe(name, probe)
        written.append(entry)
        settings |= implied
    return {**rest, _SETTINGS: settings | {"ready": written}}


def _convert_probe(service: str, probe: object) -> tuple[object, Json]:
    """Return the probe as written in a file, and the service settings that it implies."""
    if isinstance(probe, type) and issubclass(probe, probes.Probe):
        raise ConfigError(f"services.{service}.ready: call it, as in {probe.__name__}(...)")
    if not isinstance(probe, probes.Probe):
        return probe, {}
    # Only the exact type counts, because a subclass may override the check.
    kind = _KIND_OF.get(type(probe), "")
    match probe:
        case probes.Running(settle=settle) if kind:
            return kind, {"settle": settle}
        case probes.StatusProbe(timeout=timeout) if kind:
            return kind, {} if probe == probes.StatusProbe() else {"heartbeat_timeout": timeout}
        case probes.Healthcheck(early=early) if kind:
            return kind, {} if early else {"early_check": False}
        case probes.Tcp(port=port, others=others) if kind and not others:
            return {kind: port}, {}
        case probes.Log(pattern=pattern) if kind:
            return {kind: _pattern(pattern)}, {}
        case probes.Exec(command=command) if kind and probe == probes.Exec(command):
            return {kind: ["/bin/sh", "-c", command] if isinstance(command, str) else command}, {}
    if kind in ("http", "mcp", "a2a", "agentcore", "langgraph"):
        fields = {key: value for key, value in vars(probe).items() if value is not None}
        if isinstance(fields.get("status"), range):
            fields["status"] = list(fields["status"])
        return {kind: fields}, {}
    raise ConfigError(
        f"services.{service}.ready: this {type(probe).__name__} has no form in a file, so the "
        f"ledger cannot hold it. Deploy without it, then call app.wait({service!r}, probe)."
    )


def _pattern(pattern: str | re.Pattern[str]) -> str:
    if not isinstance(pattern, re.Pattern):
        return pattern
    flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
