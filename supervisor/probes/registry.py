"""Makes probe objects from their description in a spec."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from readyup.supervisor.model.spec import Json, Service
from readyup.supervisor.probes.base import Probe, Running, Unknown
from readyup.supervisor.probes.command import Exec, Healthcheck
from readyup.supervisor.probes.log import Log
from readyup.supervisor.probes.network import Http, Tcp
from readyup.supervisor.probes.runtimes import A2a, AgentCore, LangGraph, Mcp
from readyup.supervisor.probes.status import Status, Store

KINDS: dict[str, Callable[..., Probe]] = {
    "a2a": A2a,
    "agentcore": AgentCore,
    "exec": Exec,
    "healthcheck": Healthcheck,
    "http": Http,
    "langgraph": LangGraph,
    "log": Log,
    "mcp": Mcp,
    "running": Running,
    "status": Status,
    "store": Store,
    "tcp": Tcp,
}


def probes_of(service: Service) -> list[Probe]:
    return [_probe(entry) for entry in service.probes]


def describe(probes: Iterable[Probe]) -> str:
    return ", ".join(map(str, probes)) or "exit 0"


def _probe(entry: Json) -> Probe:
    # A caller of the library may hand over a probe object, which no file can describe.
    if isinstance(entry.get("object"), Probe):
        probe: Probe = entry["object"]
        return probe
    try:
        return KINDS[entry["kind"]](**{key: entry[key] for key in entry.keys() - {"kind"}})
    except (KeyError, TypeError):
        return Unknown()
