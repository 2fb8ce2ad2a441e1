"""What is wanted: a project's services, as values that the ledger can store."""

from __future__ import annotations

import graphlib
import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from readyup.supervisor.tasks.policy import Scaling, TaskPolicy
from readyup.supervisor.util.durations import parse_duration

if TYPE_CHECKING:
    from readyup.supervisor.model.replica import Replica

Json = dict[str, Any]

STORE = "readyup-store"
DEFAULT_TIMEOUT = 120.0
DEFAULT_GRACE = 10.0
RUNTIME_PORTS = {"agentcore": 8080, "langgraph": 8000, "mcp": 8000, "a2a": 8000}
# A range of a thousand ports would otherwise be swept on every try.
_MOST_PROBED_PORTS = 32


class Slot(NamedTuple):
    """A lasting position. Replicas come and go in it."""

    service: str
    number: int

    @property
    def key(self) -> str:
        return f"{self.service}:{self.number}"

    @classmethod
    def from_key(cls, key: str) -> Slot:
        service, _, number = key.rpartition(":")
        return cls(service, int(number))


class Dependency(NamedTuple):
    service: str
    condition: str
    restart: bool


@dataclass(frozen=True)
class Image:
    """The image that a name resolved to, and what it declares."""

    id: str = ""
    platform: str = ""
    volumes: list[str] = field(default_factory=list)
    healthcheck: Json = field(default_factory=dict)
    # The variables that readyup adds to, or sets unless the image does.
    environment: dict[str, str] = field(default_factory=dict)
    name: str = ""


@dataclass(frozen=True)
class Service:
    """`config` is the entry as `docker compose config` shows it; `settings` is its x-readyup."""

    name: str
    config: Json = field(default_factory=dict)
    settings: Json = field(default_factory=dict)
    image: Image = field(default_factory=Image)
    digest: str = ""

    @property
    def replicas(self) -> int:
        """For a service that scales, the most that it can have."""
        if self.scaling:
            return self.scaling.max
        return int(
            self.config["scale"] if "scale" in self.config else self._deploy.get("replicas", 1)
        )

    @property
    def slots(self) -> list[Slot]:
        return [Slot(self.name, number) for number in range(1, self.replicas + 1)]

    @cached_property
    def dependencies(self) -> list[Dependency]:
        return [
            Dependency(name, how.get("condition", "service_started"), bool(how.get("restart")))
            for name, how in self.config.get("depends_on", {}).items()
        ]

    @cached_property
    def anchors(self) -> list[str]:
        """The services whose containers this one's are tied to, by a namespace or by volumes."""
        lenders = [entry.split(":")[0] for entry in self.config.get("volumes_from", [])]
        return sorted({*self.hosts, *lenders} - {"container"})

    @cached_property
    def hosts(self) -> list[str]:
        """The services whose namespaces this one joins."""
        modes = (self.config.get(key) or "" for key in ("network_mode", "ipc", "pid"))
        return [mode.removeprefix("service:") for mode in modes if mode.startswith("service:")]

    @property
    def restart(self) -> str | None:
        """The restart policy's name, or None where the file gives none."""
        policy = self._deploy.get("restart_policy")
        written = policy.get("condition") if policy else self.config.get("restart")
        name = str(written).split(":")[0]
        return {"none": "no", "any": "always"}.get(name, name) if written else None

    @cached_property
    def tcp_ports(self) -> list[int]:
        """The container's TCP ports under `ports` and `expose`."""
        ports = [int(p["target"]) for p in self._ports if p.get("protocol", "tcp") == "tcp"]
        for entry in self.config.get("expose", []):
            span, _, protocol = str(entry).partition("/")
            first, _, last = span.rpartition(":")[2].partition("-")
            if protocol.lower() in ("", "tcp") and first.isdigit():
                ports += range(int(first), int(last or first) + 1)
        return list(dict.fromkeys(ports))[:_MOST_PROBED_PORTS]

    @cached_property
    def host_ports(self) -> frozenset[str]:
        """The fixed host ports, as `8080/tcp`."""
        return frozenset(
            f"{port['published']}/{port.get('protocol', 'tcp')}"
            for port in self._ports
            if str(port.get("published", "")).isdigit() and int(port["published"])
        )

    @cached_property
    def has_healthcheck(self) -> bool:
        own = self.config.get("healthcheck") or {}
        test = own.get("test") or self.image.healthcheck.get("Test") or ["NONE"]
        return not own.get("disable") and test[0] != "NONE"

    @cached_property
    def probes(self) -> list[Json]:
        """What must pass for a replica to be ready. A job has none: it must exit 0."""
        if self.is_job:
            return []
        if ready := self.settings.get("ready"):
            return [self._completed(probe) for probe in ready]
        if self.takes_tasks:
            return [self._completed({"kind": "status"})]
        if self.has_healthcheck:
            return [{"kind": "healthcheck"}]
        if self.tcp_ports:
            return [{"kind": "tcp", "port": self.tcp_ports[0], "others": self.tcp_ports[1:]}]
        return [self._completed({"kind": "running"})]

    def has_probe(self, kind: str) -> bool:
        return any(probe["kind"] == kind for probe in self.probes)

    @property
    def probed_ports(self) -> list[int]:
        return [p for it in self.probes for p in (it.get("port"), *it.get("others", ())) if p]

    @property
    def unverified(self) -> bool:
        return all(probe["kind"] == "running" for probe in self.probes) and not self.is_job

    @property
    def is_job(self) -> bool:
        return bool(self.settings.get("job"))

    @cached_property
    def may_complete(self) -> bool:
        """Whether exit code 0 means that its work is done."""
        serves = self.settings.get("ready") or self._ports or self.config.get("expose")
        lasting = self.restart in ("always", "unless-stopped")
        return self.is_job or (self.unverified and not serves and not lasting)

    @property
    def uses_store(self) -> bool:
        return self.takes_tasks or self._asks_for("status")

    @property
    def handler(self) -> str | None:
        return self.settings.get("handler")

    @property
    def takes_tasks(self) -> bool:
        """An AgentCore app has `tasks` for the sake of `drain` alone."""
        return bool(self.handler) or ("tasks" in self.settings and not self._asks_for("agentcore"))

    @cached_property
    def tasks(self) -> TaskPolicy:
        return TaskPolicy(**self.settings.get("tasks", {}))

    @cached_property
    def scaling(self) -> Scaling | None:
        return Scaling(**self.settings["scale"]) if "scale" in self.settings else None

    @property
    def drains(self) -> bool:
        """Whether it can be asked if it is at work."""
        return self.takes_tasks or self._asks_for("agentcore")

    @property
    def shares_mounts(self) -> bool:
        """Whether the file says that one which drains may write beside its successor."""
        return self.drains and self._deploy.get("update_config", {}).get("order") == "start-first"

    @property
    def heartbeat_timeout(self) -> float:
        return float(self.settings.get("heartbeat_timeout", 15))

    @property
    def start_retries(self) -> int:
        return int(self.settings.get("start_retries", 0))

    @property
    def parallelism(self) -> int:
        """How many replicas are updated at a time; 0 means all."""
        return int(self._deploy.get("update_config", {}).get("parallelism", 0))

    @cached_property
    def default_timeout(self) -> float:
        """Two minutes, or as long as the health check allows if that is longer."""
        if not self.has_probe("healthcheck"):
            return DEFAULT_TIMEOUT
        own, image = self.config.get("healthcheck") or {}, self.image.healthcheck
        period = parse_duration(own.get("start_period", 0)) or image.get("StartPeriod", 0) / 1e9
        interval = parse_duration(own.get("interval", 0)) or image.get("Interval", 0) / 1e9 or 30
        retries = int(own.get("retries") or image.get("Retries") or 3)
        return max(DEFAULT_TIMEOUT, period + interval * retries if period else 0)

    @cached_property
    def writable_mounts(self) -> list[Json]:
        """The mounts that can hold data, those that the image declares among them."""
        mounts = self.config.get("volumes", [])
        tmpfs = self.config.get("tmpfs", [])
        taken = {m["target"].rstrip("/") for m in mounts} | {t.split(":")[0] for t in tmpfs}
        declared = self.image.volumes
        return [m for m in mounts if m["type"] in ("bind", "volume") and not m.get("read_only")] + [
            {"type": "volume", "target": path} for path in declared if path.rstrip("/") not in taken
        ]

    @cached_property
    def stop_first(self) -> str | None:
        """Why an old and a new replica must not run together, if they must not."""
        networks = [how or {} for how in self.config.get("networks", {}).values()]
        fixed = any(
            how.keys() & {"ipv4_address", "ipv6_address", "mac_address"} for how in networks
        )
        names = {self.name, *(alias for how in networks for alias in how.get("aliases", []))}
        reasons = {
            "a fixed host port": any(str(p.get("published", 0)) != "0" for p in self._ports),
            "a container_name": self.config.get("container_name"),
            "a writable mount": self.writable_mounts and not self.shares_mounts,
            "another container's volumes or namespace": self.anchors,
            "a network_mode": self.config.get("network_mode"),
            # The engine makes a hostname an alias, which cannot be held back from a successor.
            "a hostname that clients call it by": self.config.get("hostname") in names,
            "a fixed address": fixed or self.config.get("mac_address"),
            "no probe but `running`": self.unverified,
            "a job": self.is_job,
            "order: stop-first": self._deploy.get("update_config", {}).get("order") == "stop-first",
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def _deploy(self) -> Json:
        return self.config.get("deploy") or {}

    @property
    def _ports(self) -> list[Json]:
        return self.config.get("ports") or []

    def _asks_for(self, kind: str) -> bool:
        return any(probe["kind"] == kind for probe in self.settings.get("ready", []))

    def _completed(self, probe: Json) -> Json:
        kind = probe["kind"]
        if kind == "running":
            return {"settle": float(self.settings.get("settle", 3)), **probe}
        if kind == "status":
            return {"timeout": self.heartbeat_timeout, **probe}
        if "port" not in probe and (kind == "http" or kind in RUNTIME_PORTS):
            usual = RUNTIME_PORTS.get(kind)
            contract = kind in ("agentcore", "langgraph") or usual in self.tcp_ports
            return {**probe, "port": usual if contract else next(iter(self.tcp_ports), usual)}
        return probe


@dataclass(frozen=True)
class Spec:
    """A whole project. Once its images are resolved it is a revision."""

    name: str
    services: dict[str, Service] = field(default_factory=dict)
    # The top-level networks, volumes, secrets and configs.
    model: Json = field(default_factory=dict)
    settings: Json = field(default_factory=dict)
    # Values of secrets and configs that have no file, by "secrets/NAME" or "configs/NAME".
    contents: dict[str, str] = field(default_factory=dict)
    # Services of the file that were never deployed from it; their containers are left alone.
    spared: list[str] = field(default_factory=list)
    # From a flag or the environment, so it beats the file.
    timeout: float | None = field(default=None, compare=False)
    # With several hosts, by `Slot.key`: the slot's host, and how it is wired to the others.
    placement: dict[str, Json] = field(default_factory=dict)
    # Paths of the operator's machine, each with its name within the project. Remote hosts get
    # copies; `copies` then says where each came from.
    relative: dict[str, str] = field(default_factory=dict, compare=False)
    copies: dict[str, str] = field(default_factory=dict, compare=False)

    @cached_property
    def ordered(self) -> list[Service]:
        """The services, each after those it depends on."""
        graph = {name: [d.service for d in self.needs(s)] for name, s in self.services.items()}
        try:
            return [self.services[n] for n in graphlib.TopologicalSorter(graph).static_order()]
        except graphlib.CycleError:
            # Services that were deployed from different files can form a cycle together.
            return list(self.services.values())

    def needs(self, service: Service) -> list[Dependency]:
        return [d for d in service.dependencies if d.service in self.services]

    @property
    def external_volumes(self) -> set[str]:
        return {it["name"] for it in self.model.get("volumes", {}).values() if it.get("external")}

    def host_of(self, slot: Slot) -> str:
        return str(self.placement.get(slot.key, {}).get("host", "local"))

    def berth(self, slot: Slot) -> str:
        """A digest of the slot's placement; empty where there is one engine."""
        entry = self.placement.get(slot.key)
        text = json.dumps(entry, sort_keys=True).encode()
        return hashlib.sha256(text).hexdigest()[:16] if entry else ""

    def wants(self, replica: Replica) -> bool:
        """Whether the replica has its service's configuration and its slot's place, and stays."""
        return self.describes(replica) and not replica.draining

    def describes(self, replica: Replica) -> bool:
        """Whether the replica has its service's configuration and its slot's place."""
        service = self.services.get(replica.service)
        placed = not self.placement or replica.berth == self.berth(replica.place)
        return service is not None and replica.digest == service.digest and placed

    def timeout_for(self, service: Service) -> float:
        given = (self.timeout, service.settings.get("timeout"), self.settings.get("timeout"))
        return next((float(t) for t in given if t is not None), service.default_timeout)
