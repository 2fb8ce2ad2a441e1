"""Desired state: a project's services, as values that the ledger can store."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from readyup.supervisor.model.proxies import LISTENERS_LABEL
from readyup.supervisor.model.settings import ProjectSettings, Scaling, ServiceSettings, TaskPolicy
from readyup.supervisor.util.durations import parse_duration

Json = dict[str, Any]

DEFAULT_TIMEOUT = 120.0
DEFAULT_JOB_TIMEOUT = 3600.0
DEFAULT_GRACE = 10.0
RUNTIME_PORTS = {"agentcore": 8080, "langgraph": 8000, "mcp": 8000, "a2a": 8000}
# Without a limit, a range of a thousand ports would be scanned on every probe attempt.
_MAX_PROBED_PORTS = 32


class Slot(NamedTuple):
    """A numbered position in a service. It stays the same when its replica is replaced."""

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
    """One entry of a service's `depends_on`."""

    service: str
    condition: str
    restart: bool
    required: bool = True


@dataclass(frozen=True)
class Image:
    """The image that a name resolved to, and what it declares."""

    id: str = ""
    platform: str = ""
    volumes: list[str] = field(default_factory=list)
    healthcheck: Json = field(default_factory=dict)
    # The image's values of the variables that readyup extends, or sets only if the image does not.
    environment: dict[str, str] = field(default_factory=dict)
    name: str = ""
    # The ports of its EXPOSE, as `5432/tcp`. A revision from an earlier release has none, and still
    # equals one that has them.
    ports: list[str] = field(default_factory=list, compare=False)


@dataclass(frozen=True)
class Service:
    """One service of a project.

    `config` is its entry as `docker compose config` shows it, and `settings` is its `x-readyup`.
    """

    name: str
    config: Json = field(default_factory=dict)
    settings: ServiceSettings = field(default_factory=ServiceSettings)
    image: Image = field(default_factory=Image)
    digest: str = ""
    # Compose's hash of the service as the file has it. Only a label uses it, and it may be empty.
    compose_hash: str = field(default="", compare=False)

    @property
    def replicas(self) -> int:
        """The number of replicas. For an autoscaled service, the maximum."""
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
            Dependency(
                name,
                options.get("condition", "service_started"),
                bool(options.get("restart")),
                bool(options.get("required", True)),
            )
            for name, options in self.config.get("depends_on", {}).items()
        ]

    @cached_property
    def namespace_and_volume_owners(self) -> list[str]:
        """The names of the services whose namespaces or volumes this service's containers use."""
        volume_owners = [entry.split(":")[0] for entry in self.config.get("volumes_from", [])]
        return sorted({*self.namespace_owners, *volume_owners} - {"container"})

    @cached_property
    def namespace_owners(self) -> list[str]:
        """The names of the services whose namespaces this service joins, and `bridge_links`."""
        modes = (self.config.get(key) or "" for key in ("network_mode", "ipc", "pid"))
        joined = [mode.removeprefix("service:") for mode in modes if mode.startswith("service:")]
        return joined + self.bridge_links

    @property
    def bridge_links(self) -> list[str]:
        """The services that it links to on the default bridge.

        That network has no DNS. As with a namespace, the engine ties the link to one container.
        """
        is_on_bridge = self.config.get("network_mode") in ("bridge", "default")
        links = self.config.get("links", []) if is_on_bridge else []
        return list(dict.fromkeys(link.partition(":")[0] for link in links))

    @property
    def restart(self) -> str | None:
        """The restart policy's name, or None if the file sets none."""
        policy = self._deploy.get("restart_policy")
        written = policy.get("condition") if policy else self.config.get("restart")
        name = str(written).split(":")[0]
        return {"none": "no", "any": "always"}.get(name, name) if written else None

    @property
    def has_restart_policy(self) -> bool:
        return self.restart not in (None, "no")

    @property
    def max_restarts(self) -> int:
        """The most restarts that its policy allows; 0 means no limit."""
        policy = self._deploy.get("restart_policy")
        written = self.config.get("restart", "").partition(":")[2]
        limit = policy.get("max_attempts") if policy else written
        return int(limit or 0) if self.restart == "on-failure" else 0

    @cached_property
    def tcp_ports(self) -> list[int]:
        """The container's TCP ports under `ports` and `expose`."""
        ports = [int(p["target"]) for p in self._ports if p.get("protocol", "tcp") == "tcp"]
        for entry in self.config.get("expose", []):
            span, _, protocol = str(entry).partition("/")
            first, _, last = span.rpartition(":")[2].partition("-")
            if protocol.lower() in ("", "tcp") and first.isdigit():
                ports += range(int(first), int(last or first) + 1)
        return list(dict.fromkeys(ports))[:_MAX_PROBED_PORTS]

    @cached_property
    def host_ports(self) -> frozenset[str]:
        """The fixed host ports, as `8080/tcp`."""
        return frozenset(
            f"{port['published']}/{port.get('protocol', 'tcp')}"
            for port in self._ports
            if str(port.get("published", "")).isdigit() and int(port["published"])
        )

    @property
    def published_ports(self) -> list[Json]:
        """The entries under `ports` in the file, even if a proxy has taken them over."""
        proxy = self.settings.proxy
        return self._ports or list(proxy.published if proxy else ())

    @property
    def is_proxied(self) -> bool:
        """Whether a proxy container holds its name and its ports. That is never so on a cluster."""
        return LISTENERS_LABEL in self.config.get("labels", ())

    @property
    def may_get_proxy(self) -> bool:
        """Whether a proxy could let several replicas share its host ports."""
        is_refused = "proxy" in self.settings.written and not self.settings.proxy
        return not (is_refused or self.proxy_obstacle)

    @property
    def proxy_obstacle(self) -> str | None:
        """The reason why the service cannot have a proxy, with what to do about it, or None."""
        obstacles = {
            "a job serves no requests; remove `proxy`": self.is_job,
            "a proxy cannot be used with `network_mode`; use a network": self.config.get(
                "network_mode"
            ),
            "the proxy does not support UDP; publish that port from another service": any(
                port.get("protocol", "tcp") != "tcp" for port in self._ports
            ),
            "a proxy needs a port; list the service's port under `ports` or `expose`": (
                not self.tcp_ports
            ),
            f"a proxy supports fewer than {_MAX_PROBED_PORTS} ports; list only those it needs": (
                len(self.tcp_ports) >= _MAX_PROBED_PORTS
            ),
        }
        return next((text for text, applies in obstacles.items() if applies), None)

    @cached_property
    def has_healthcheck(self) -> bool:
        return not self._healthcheck.get("disable") and self.healthcheck_test[0] != "NONE"

    @property
    def healthcheck_test(self) -> list[str]:
        """The health check's `test`. As with its other settings, the file's beats the image's."""
        return self._healthcheck.get("test") or self.image.healthcheck.get("Test") or ["NONE"]

    @property
    def healthcheck_retries(self) -> int:
        return int(self._healthcheck.get("retries") or self.image.healthcheck.get("Retries") or 3)

    def healthcheck_seconds(self, key: str) -> float:
        """Return one of the health check's durations, such as `interval`, or 0 if it is unset."""
        image = self.image.healthcheck.get(key.title().replace("_", ""), 0)
        return parse_duration(self._healthcheck.get(key, 0)) or float(image) / 1e9

    @cached_property
    def probes(self) -> list[Json]:
        """The probes that must pass for a replica to be ready. A job has none: it must exit 0."""
        if self.is_job:
            return []
        if ready := self.settings.ready:
            return [self._with_defaults(probe) for probe in ready]
        if self.takes_tasks:
            return [self._with_defaults({"kind": "status"})]
        if self.has_healthcheck:
            return [self._with_defaults({"kind": "healthcheck"})]
        if self.tcp_ports:
            return [{"kind": "tcp", "port": self.tcp_ports[0], "others": self.tcp_ports[1:]}]
        return [self._with_defaults({"kind": "running"})]

    def has_probe(self, kind: str) -> bool:
        return any(probe["kind"] == kind for probe in self.probes)

    @property
    def http_probe_ports(self) -> list[int]:
        """The ports on which its probes speak HTTP."""
        http = (it for it in self.probes if it["kind"] == "http" or it["kind"] in RUNTIME_PORTS)
        return [probe["port"] for probe in http]

    @property
    def probed_ports(self) -> list[int]:
        return [p for it in self.probes for p in (it.get("port"), *it.get("others", ())) if p]

    @property
    def unverified(self) -> bool:
        """Whether its only readiness check is that the container keeps running."""
        return all(probe["kind"] == "running" for probe in self.probes) and not self.is_job

    @property
    def is_job(self) -> bool:
        return bool(self.settings.job)

    @property
    def is_scheduled_job(self) -> bool:
        """Whether only the daemon runs it. Its slot says on which host, and is never filled."""
        return "schedule" in self.settings.written and not self.takes_tasks

    @cached_property
    def may_complete(self) -> bool:
        """Whether exit code 0 means that its work is done."""
        serves = self.settings.ready or self._ports or self.config.get("expose")
        always_restarts = self.restart in ("always", "unless-stopped")
        has_no_check = self.unverified or self._is_one_shot_with_inherited_check
        return self.is_job or (has_no_check and not serves and not always_restarts)

    @property
    def _is_one_shot_with_inherited_check(self) -> bool:
        """Whether its health check is the image's, and so was written for another command."""
        has_own_command = self.config.get("command") or self.config.get("entrypoint")
        is_inherited = self.has_probe("healthcheck") and not self._healthcheck.get("test")
        return bool(is_inherited and has_own_command) and self.restart in ("no", "on-failure")

    @property
    def uses_store(self) -> bool:
        return self.takes_tasks or self._declares_probe("status") or self.settings.calls_handlers

    @property
    def handler(self) -> str | None:
        return self.settings.handler

    @property
    def takes_tasks(self) -> bool:
        """Whether it consumes a task queue. An AgentCore app uses `tasks` only to set `drain`."""
        return bool(self.handler) or (self._has_tasks_key and not self._declares_probe("agentcore"))

    @property
    def only_takes_tasks(self) -> bool:
        """Whether clients reach it only through its queue, and never over the network."""
        return self.takes_tasks and not self.tcp_ports

    @cached_property
    def tasks(self) -> TaskPolicy:
        return self.settings.tasks or TaskPolicy()

    @cached_property
    def scaling(self) -> Scaling | None:
        return self.settings.scale

    @property
    def drains(self) -> bool:
        """Whether its replicas can report that they are busy, which draining requires."""
        return self.takes_tasks or self._declares_probe("agentcore")

    @property
    def shares_mounts(self) -> bool:
        """Whether the file lets a draining replica and its replacement write to the same mounts."""
        return bool(self.drains or self.settings.proxy) and self.update_order == "start-first"

    @property
    def heartbeat_timeout(self) -> float:
        return float(self.settings.heartbeat_timeout)

    @property
    def start_retries(self) -> int:
        return int(self.settings.start_retries)

    @property
    def update_order(self) -> str | None:
        return self._update_config.get("order")

    @property
    def parallelism(self) -> int | None:
        """How many replicas the file updates at a time, if it says. 0 means all."""
        return self._update_config.get("parallelism")

    @cached_property
    def monitor(self) -> float:
        """How many seconds an updated replica must stay up after it has become ready."""
        return parse_duration(self._update_config.get("monitor", 0))

    @cached_property
    def default_timeout(self) -> float:
        """An hour for a job. Otherwise two minutes, or longer if the health check allows that."""
        if self.is_job:
            return DEFAULT_JOB_TIMEOUT
        if not self.has_probe("healthcheck"):
            return DEFAULT_TIMEOUT
        tries = (self.healthcheck_seconds("interval") or 30) * self.healthcheck_retries
        last_check = self.healthcheck_seconds("timeout") or 30
        return max(DEFAULT_TIMEOUT, self.healthcheck_seconds("start_period") + tries + last_check)

    @cached_property
    def writable_mounts(self) -> list[Json]:
        """The mounts that can hold data, including the volumes that the image declares."""
        mounts = self.config.get("volumes", [])
        tmpfs = self.config.get("tmpfs", [])
        taken = {m["target"].rstrip("/") for m in mounts} | {t.split(":")[0] for t in tmpfs}
        declared = self.image.volumes
        return [m for m in mounts if m["type"] in ("bind", "volume") and not m.get("read_only")] + [
            {"type": "volume", "target": path} for path in declared if path.rstrip("/") not in taken
        ]

    @cached_property
    def stop_first(self) -> str | None:
        """The reason why an old replica must stop before its replacement starts, or None."""
        fixed = any(
            options.keys() & {"ipv4_address", "ipv6_address", "mac_address"}
            for options in self._network_options
        )
        has_fixed_port = any(str(p.get("published", 0)) != "0" for p in self._ports)
        reasons = {
            "a fixed host port": has_fixed_port and not self.settings.proxy,
            "a container_name": self.config.get("container_name"),
            "a writable mount": self.writable_mounts and not self.shares_mounts,
            "another container's volumes or namespace": self.namespace_and_volume_owners,
            "a network_mode": self.config.get("network_mode"),
            # The engine makes a hostname a network alias at once, before the replica is ready.
            "a hostname that clients call it by": self.config.get("hostname") in self.host_names,
            "a fixed address": fixed or self.config.get("mac_address"),
            "no probe but `running`": self.unverified,
            "a job": self.is_job,
            "order: stop-first": self.update_order == "stop-first",
            "as in Compose": not self.asks_for_overlap,
            "a check that calls the service by its name": self.checks_own_name
            and not self.is_proxied,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    @property
    def restarts_by_replacement(self) -> bool:
        """An ephemeral replica needs a new container, and a proxied one serves until it has one."""
        return self.tasks.ephemeral or (self.is_proxied and not self.stop_first)

    @property
    def asks_for_overlap(self) -> bool:
        """Whether the file asks that old replicas run until the new ones are ready."""
        has_key = self.takes_tasks or self.settings.ready or self.settings.proxy
        return bool(has_key or self.update_order == "start-first")

    @cached_property
    def checks_own_name(self) -> bool:
        """Whether a check connects to the service's name, where an old replica could answer."""
        commands = [probe["command"] for probe in self.probes if probe["kind"] == "exec"]
        if self.has_probe("healthcheck"):
            commands.append(self.healthcheck_test)
        texts = [it if isinstance(it, str) else " ".join(it) for it in commands]
        return any(_names_host(text, name) for text in texts for name in self.host_names)

    @property
    def host_names(self) -> set[str]:
        aliases = (alias for it in self._network_options for alias in it.get("aliases", []))
        return {self.name, *aliases}

    @property
    def _network_options(self) -> list[Json]:
        return [options or {} for options in self.config.get("networks", {}).values()]

    @property
    def _healthcheck(self) -> Json:
        return self.config.get("healthcheck") or {}

    @property
    def _update_config(self) -> Json:
        return self._deploy.get("update_config") or {}

    @cached_property
    def _has_tasks_key(self) -> bool:
        return self.settings.tasks is not None

    @property
    def _deploy(self) -> Json:
        return self.config.get("deploy") or {}

    @property
    def _ports(self) -> list[Json]:
        return self.config.get("ports") or []

    def _declares_probe(self, kind: str) -> bool:
        return any(probe["kind"] == kind for probe in self.settings.ready)

    def _with_defaults(self, probe: Json) -> Json:
        """Return the probe with its default arguments filled in."""
        kind = probe["kind"]
        if kind == "running":
            return {"settle": float(self.settings.settle), **probe}
        if kind == "healthcheck" and not self.settings.early_check:
            return {**probe, "early": False}
        if kind == "status":
            return {"timeout": self.heartbeat_timeout, **probe}
        if "port" not in probe and (kind == "http" or kind in RUNTIME_PORTS):
            default_port = RUNTIME_PORTS.get(kind)
            uses_default_port = kind in ("agentcore", "langgraph") or default_port in self.tcp_ports
            return {
                **probe,
                "port": default_port
                if uses_default_port
                else next(iter(self.tcp_ports), default_port),
            }
        return probe


def _names_host(command: str, name: str) -> bool:
    """Whether a command uses the name as a host: in a URL, after a host option, or with a port."""
    host = re.escape(name)
    in_url_or_option = rf"(?://|@|-h ?|-H ?|host[= ])['\"]?{host}(?![\w.-])"
    before_port = rf"(?:tcp/|(?<![\w./-])){host}['\"]?[:,/ ] ?\d"
    return bool(re.search(f"{in_url_or_option}|{before_port}", command))


def compose_container_name(project: str, slot: Slot) -> str:
    """Return the name that Compose gives a replica. Files use it to address that one replica."""
    return f"{project}-{slot.service}-{slot.number}"


@dataclass(frozen=True)
class Spec:
    """A project as its file describes it. `Revision` adds what a deploy resolves."""

    name: str
    services: dict[str, Service] = field(default_factory=dict)
    # The top-level networks, volumes, secrets and configs.
    model: Json = field(default_factory=dict)
    settings: ProjectSettings = field(default_factory=ProjectSettings)
    # Values of secrets and configs that have no file, by "secrets/NAME" or "configs/NAME".
    contents: dict[str, str] = field(default_factory=dict)
    # Services in the file that were never deployed from it. Their containers are left alone.
    spared: list[str] = field(default_factory=list)
    # From a flag or the environment. It overrides the timeouts in the file.
    timeout: float | None = field(default=None, compare=False)
    # Paths on this machine, each with its name within the project. They are copied to remote hosts.
    relative: dict[str, str] = field(default_factory=dict, compare=False)
    # By service, its `env_file`s. Only hints use them, so they are not stored.
    env_files: dict[str, list[str]] = field(default_factory=dict, compare=False)

    @cached_property
    def ordered(self) -> list[Service]:
        """The services in dependency order: each comes after those that it depends on."""
        graph = {name: [d.service for d in self.needs(s)] for name, s in self.services.items()}
        try:
            return [self.services[n] for n in graphlib.TopologicalSorter(graph).static_order()]
        except graphlib.CycleError:
            # Services that were deployed from different files can form a cycle together.
            return list(self.services.values())

    def needs(self, service: Service) -> list[Dependency]:
        """Return the service's dependencies on services that are in this spec."""
        return [d for d in service.dependencies if d.service in self.services]

    def with_dependencies(self, names: Iterable[str]) -> set[str]:
        """Return the names, and those of all services that they depend on, directly or not."""
        found = set(names)
        for service in reversed(self.ordered):
            if service.name in found:
                found.update(d.service for d in self.needs(service))
        return found

    def with_dependents(self, names: Iterable[str]) -> set[str]:
        """Return the names, and those of all services that depend on them, directly or not."""
        found = set(names)
        for service in self.ordered:
            if any(d.service in found for d in service.dependencies):
                found.add(service.name)
        return found

    @cached_property
    def optional(self) -> frozenset[str]:
        """The services that others depend on, all of them with `required: false`."""
        needs = [d for service in self.services.values() for d in self.needs(service)]
        return frozenset({d.service for d in needs} - {d.service for d in needs if d.required})

    @property
    def external_volumes(self) -> set[str]:
        return {it["name"] for it in self.model.get("volumes", {}).values() if it.get("external")}

    def timeout_for(self, service: Service) -> float:
        given = (self.timeout, service.settings.timeout, self.settings.timeout)
        return next((float(t) for t in given if t is not None), service.default_timeout)
