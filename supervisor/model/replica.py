"""Observed state: containers, their labels and their resources, as a provider reports them."""

from __future__ import annotations

import math
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.proxies import (
    LISTENERS_LABEL,
    host_prefix,
    listeners_in,
    replica_hostname,
)
from readyup.supervisor.model.routes import Protocol
from readyup.supervisor.model.spec import DEFAULT_GRACE, Slot
from readyup.supervisor.model.system import Role, is_system

PROJECT_LABEL = "readyup.project"
SERVICE_LABEL = "readyup.service"
SLOT_LABEL = "readyup.slot"
NAME_LABEL = "readyup.replica"
DIGEST_LABEL = "readyup.digest"
# The digest of the slot's placement.
PLACEMENT_LABEL = "readyup.berth"
# A summary of the service. See `labels.py`.
SERVICE_SUMMARY_LABEL = "readyup.outline"
# The networks on which the service's name should resolve to the container.
NETWORKS_LABEL = "readyup.networks"
# The ids of the containers that it links to on the default bridge.
LINKS_LABEL = "readyup.links"
# The id of the deploy that created the object, its revision, and the deployment's owner.
DEPLOY_LABEL = "readyup.deploy"
REVISION_LABEL = "readyup.revision"
OWNER_LABEL = "readyup.owner"
ONE_OFF_LABEL = "readyup.one-off"
# On each container of `readyup run`. See `one_offs.py`.
RUN_LABEL = "readyup.run"
# The names of the anonymous volumes that the container has taken over from Compose.
ADOPTED_VOLUMES_LABEL = "readyup.adopted-volumes"

# A network that never exists. The engine refuses to start a container that is connected to it.
HOLD_NETWORK = "held-until-readyup-deploy"

# A draining container's deadline is in its name, so the record is deleted with the container.
_DRAINING = "-draining-"


def main_alias(labels: Mapping[str, str]) -> str:
    """Return the name by which a replica's clients, or else its proxy, find it on its networks."""
    if LISTENERS_LABEL in labels:
        return replica_hostname(labels.get(NAME_LABEL, ""))
    return labels.get(SERVICE_LABEL, "")


@dataclass(frozen=True)
class HealthSchedule:
    """The seconds between health checks, and how many must fail in a row."""

    interval: float
    retries: int


class RestartPolicy(NamedTuple):
    """An engine's restart policy."""

    name: str = "no"
    retries: int = 0


NO_RESTART = RestartPolicy()


class Mount(NamedTuple):
    """A writable mount. The source is a volume's name or an absolute path."""

    source: str
    target: str

    @property
    def is_anonymous(self) -> bool:
        """Whether it is an anonymous volume, which `docker rm -v` deletes."""
        return bool(re.fullmatch(r"[0-9a-f]{64}", self.source))


class PortAddress(NamedTuple):
    """An address at which this machine can connect to a container's port."""

    host: str
    port: int
    # Whether it goes through the engine's port proxy, which accepts even if nothing is listening.
    proxied: bool = False
    # Opens the connection, if the address is only valid on another machine.
    dial: Callable[[], socket.socket] | None = None
    # Whether the server learns of it when the client closes only its own direction.
    can_half_close: bool = True

    def connect(self, timeout: float) -> socket.socket:
        # An address as text would make Python import its codec for international domain names.
        host: Any = self.host.encode() if self.host.isascii() else self.host
        connection = (
            self.dial() if self.dial else socket.create_connection((host, self.port), timeout)
        )
        connection.settimeout(timeout)
        return connection


class AddressRequest(NamedTuple):
    """The IP addresses that a container should get when it starts, and those that it must not."""

    # By network.
    wanted: Mapping[str, str] = {}
    # They are free now, and other containers are about to need them.
    reserved: frozenset[str] = frozenset()


ANY_ADDRESS = AddressRequest()
# By slot and by network, an IP address.
SlotAddresses = Mapping[Slot, Mapping[str, str]]


class Socket(NamedTuple):
    """A row of a container's TCP table."""

    address: str
    port: int
    listening: bool
    inode: int = 0
    # If it listens: whether a connection to its port waits to be accepted, and whether the program
    # holds one that it has accepted.
    waiting: bool = False
    accepted: bool = False

    @property
    def loopback(self) -> bool:
        return self.address == "::1" or self.address.startswith("127.")

    @property
    def wildcard(self) -> bool:
        return self.address in ("0.0.0.0", "::")


class Resource(NamedTuple):
    """A network, volume or other object that a project has besides containers.

    A `volume` is a named volume, the replacement for an anonymous one, or a writable copy on a
    host. A `kit` is an agent kit volume whose container no longer exists. A `pin` is an image tag.
    A `copy` is a read-only copy of local files on a host.
    """

    kind: Literal["network", "volume", "kit", "copy", "pin"]
    name: str
    host: str = "local"
    # The values of its labels.
    deploy: str = ""
    owner: str = ""

    @property
    def title(self) -> str:
        return self.name if self.host == "local" else f"{self.name} on {self.host}"


@dataclass(frozen=True)
class Replica:
    """A snapshot of one container's state."""

    id: str
    name: str
    service: str
    slot: int
    digest: str = ""
    # created, running, paused, restarting or exited.
    state: str = "created"
    # Identifies one start of the container. Probe evidence is valid for one run only.
    run: str = ""
    # When the run began, on this process's monotonic clock.
    started: float = 0.0
    # The same moment on the engine's clock.
    epoch: float = 0.0
    # How many seconds the run lasted, if it has ended.
    duration: float = 0.0
    # The engine's time that separates this run's output from the previous run's, or 0 if none.
    since: float = 0.0
    exit_code: int | None = None
    oom: bool = False
    # What ended the run. It is looked up only where exit code 0 could mean that its work is done.
    ending: Ending | None = None
    error: str = ""
    restarts: int = 0
    policy: RestartPolicy = NO_RESTART
    grace: float = DEFAULT_GRACE
    health: str = ""
    health_output: str = ""
    # When the engine's latest health check began, on the engine's clock, or 0 if that one failed.
    health_passed_at: float = 0.0
    healthcheck: tuple[str, ...] = ()
    health_timeout: float = 30.0
    # Set if the engine cannot be relied on to repeat the check, so that readyup has to.
    health_schedule: HealthSchedule | None = None
    # Whether the engine can give this container's addresses to the one that replaces it.
    has_reusable_addresses: bool = True
    # The container's current name in the engine: `name`, or the service's container_name.
    container_name: str = ""
    # Whether the service's name resolves to it on all of its networks.
    announced: bool = True
    # Ids of the containers whose namespaces it shares, or that it links to on the default bridge.
    joined: frozenset[str] = frozenset()
    host_ports: frozenset[str] = frozenset()
    writable: tuple[Mount, ...] = ()
    exposed: tuple[int, ...] = ()
    # By container port: the address to connect to, and the address that the engine listens on.
    ports: Mapping[str, str] = field(default_factory=dict)
    bindings: Mapping[str, str] = field(default_factory=dict)
    # By network, its IP address while it runs.
    endpoints: Mapping[str, str] = field(default_factory=dict)
    # Those of `endpoints` at which this machine can reach it.
    addresses: Mapping[str, str] = field(default_factory=dict)
    # Whether it is on the network of the host's shared proxy.
    has_domains: bool = False
    host_network: bool = False
    # The container whose network namespace it has joined.
    network_owner: str = ""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)
    command: tuple[str, ...] = field(default=(), repr=False)
    memory: int = 0
    tty: bool = False
    pid: int = 0
    host: str = "local"
    # Whether its state is reported with a delay, so that a newer run may already have started.
    lagging: bool = False
    # Whether it is on `HOLD_NETWORK`, because another container uses its data.
    is_held: bool = False

    @property
    def place(self) -> Slot:
        return Slot(self.service, self.slot)

    @property
    def role(self) -> Role:
        if ONE_OFF_LABEL in self.labels:
            return Role.ONE_OFF
        return Role.SYSTEM if is_system(self.service) else Role.REPLICA

    @property
    def one_off_name(self) -> str:
        """The name that a one-off container was asked for by. On a cluster, its pod has another."""
        return self.labels.get(NAME_LABEL, self.name)

    @property
    def is_proxied(self) -> bool:
        return LISTENERS_LABEL in self.labels and ONE_OFF_LABEL not in self.labels

    @property
    def listeners(self) -> dict[int, Protocol]:
        """The ports to which its proxy forwards, with their protocols."""
        return listeners_in(self.labels)

    @property
    def server_name(self) -> str:
        """Its name in a proxy's routes. A client cannot guess it, so it cannot pick a replica."""
        return host_prefix(self.host) + self.id[:12]

    @property
    def ended(self) -> float:
        """When a run that has ended did so, on this process's monotonic clock."""
        return self.started + self.duration

    @property
    def exited_cleanly(self) -> bool:
        """Whether it exited with 0, and not because it was stopped from outside."""
        return self.exit_code == 0 and not (self.ending and self.ending.is_from_outside)

    def with_times_of(self, known: Replica) -> Replica:
        """Return this inspection with the times of an earlier one, if both are of the same run.

        The engine has `since` only while the run lasts. `started` is kept so that a change of the
        wall clock moves no deadline.
        """
        if known.run != self.run:
            return self
        return replace(self, started=known.started, since=known.since)

    @property
    def just_before(self) -> float:
        """A fallback for `since`. A run's first lines can have timestamps before its start."""
        return max(self.epoch - 0.25, 0.0)

    @property
    def deploy(self) -> str:
        return self.labels.get(DEPLOY_LABEL, "")

    @property
    def running(self) -> bool:
        return self.state in ("running", "paused")

    @property
    def alive(self) -> bool:
        """Whether it is running, or the engine is about to restart it."""
        return self.running or self.state == "restarting"

    @property
    def holds_name(self) -> bool:
        """Whether the container currently has its service's container_name."""
        return self.container_name not in ("", self.name) and not self.draining

    @property
    def draining(self) -> bool:
        """Whether it was told to take no new work. Such a replica never fills a slot again."""
        return self.drains_until is not None

    @property
    def drains_until(self) -> float | None:
        """Its drain deadline on this process's monotonic clock, or None if it is not draining."""
        deadline = self.container_name.removeprefix(self.name + _DRAINING)
        marked = deadline != self.container_name and deadline.isdecimal()
        return int(deadline) - self.epoch + self.started if marked else None

    def name_to_drain_until(self, moment: float) -> str:
        return f"{self.name}{_DRAINING}{math.ceil(moment - self.started + self.epoch)}"
