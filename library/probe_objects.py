"""Converts the probe objects and functions that are passed to `deploy` to what a ledger can hold.

A probe that has no form in a file stays in this process, and the ledger gets its name and a key.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from readyup.probe_functions import FunctionProbe, as_probe
from readyup.supervisor import probes
from readyup.supervisor.compose import Document
from readyup.supervisor.compose.problems import Cursor, Problems
from readyup.supervisor.compose.python_reader import from_python
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.probes.registry import KINDS

_SETTINGS = "x-readyup"
_KIND_OF: dict[object, str] = {probe_class: kind for kind, probe_class in KINDS.items()}
_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
# No file can name a function, so one passes through the reader as this command, with its key.
_PLACEHOLDER = "<readyup probe function>"

Functions = dict[str, probes.Probe]


def file_form(project: Mapping[str, Any], functions: Functions) -> Mapping[str, Any]:
    """Return a copy of the project in which each probe object is written as in a file.

    Those that have no such form are added to `functions`. Malformed values are left unchanged, so
    that the Compose reader reports them.
    """
    services = project.get("services")
    if not isinstance(services, Mapping):
        return project
    converted = {name: _convert_service(name, it, functions) for name, it in services.items()}
    return {**project, "services": converted}


def with_probes(document: Document, given: Mapping[str, object], functions: Functions) -> Document:
    """Return the document with the `given` probes, and with an entry for each function."""
    require_services(document.name, given, {*document.model["services"], *document.inactive})
    settings = dict(document.service_settings)
    for name in given.keys() & settings.keys():
        settings[name] = settings[name] | _read_probes(name, given[name], functions)
    for name, own in settings.items():
        if "ready" in own:
            settings[name] = own | {"ready": [_stored_entry(it, functions) for it in own["ready"]]}
    return replace(document, service_settings=settings)


def refuse_functions_of_jobs(spec: Spec) -> None:
    for service in spec.services.values():
        if service.is_job and any(it["kind"] == "function" for it in service.settings.ready):
            raise ConfigError(f"{service.name} is a job, so its probe would never be called.")


def _read_probes(service: str, ready: object, functions: Functions) -> Json:
    from readyup.supervisor.compose.settings import read_settings

    written: Any = _convert_service(service, {"ready": ready}, functions)
    cursor = Cursor(Problems(), path=("probes", service))
    settings = read_settings(from_python(written[_SETTINGS], cursor), cursor, "service")
    cursor.problems.raise_errors()
    return settings


def _stored_entry(entry: Json, functions: Functions) -> Json:
    match entry:
        case {"kind": "exec", "command": [word, key]} if word == _PLACEHOLDER and key in functions:
            probe = functions[key]
            name = probe.name if isinstance(probe, FunctionProbe) else type(probe).__name__
            # The port is published where there is no route to it, and is used for a diagnosis.
            is_networked = isinstance(probe, probes.Http | probes.Tcp)
            port = {"port": vars(probe)["port"]} if is_networked else {}
            return {"kind": "function", "name": name, "key": key, **port}
    return entry


def _convert_service(name: str, service: object, functions: Functions) -> object:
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
        if isinstance(entry, probes.Probe):
            number = 1 + sum(it.rpartition("/")[0] == name for it in functions)
            functions[key := f"{name}/{number}"] = entry
            entry = {"exec": [_PLACEHOLDER, key]}
        written.append(entry)
        settings |= implied
    return {**rest, _SETTINGS: settings | {"ready": written}}


def _convert_probe(service: str, probe: object) -> tuple[object, Json]:
    """Return the probe as written in a file if it can be, and the settings that it implies."""
    if isinstance(probe, type) and issubclass(probe, probes.Probe):
        raise ConfigError(
            f"services.{service}.ready: {probe.__name__} is a class. Pass an instance, as in "
            f"{probe.__name__}(...)"
        )
    if not (isinstance(probe, probes.Probe) or callable(probe)):
        return probe, {}
    probe = as_probe(probe)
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
        if kind != "http" and not fields["headers"]:
            # Earlier releases stored no such key, and their daemons cannot read one.
            del fields["headers"]
        if isinstance(fields.get("status"), range):
            fields["status"] = list(fields["status"])
        return {kind: fields}, {}
    return probe, {}


def _pattern(pattern: str | re.Pattern[str]) -> str:
    if not isinstance(pattern, re.Pattern):
        return pattern
    flags = "".join(letter for flag, letter in _FLAGS.items() if pattern.flags & flag)
    return f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
