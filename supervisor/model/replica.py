"""What exists: containers and the things around them, as a provider reports them."""

from __future__ import annotations

import math
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from readyup.supervisor.model.spec import DEFAULT_GRACE, Slot

PROJECT_LABEL = "readyup.project"
SERVICE_LABEL = "readyup.service"
SLOT_LABEL = "readyup.slot"
NAME_LABEL = "readyup.replica"
DIGEST_LABEL = "readyup.digest"
BERTH_LABEL = "readyup.berth"
OUTLINE_LABEL = "readyup.outline"
# The networks on which the service's name is to lead to the container.
NETWORKS_LABEL = "readyup.networks"
# The id of the deploy that made it, the revision, and whose it is.
DEPLOY_LABEL = "readyup.deploy"
REVISION_LABEL = "readyup.revision"
OWNER_LABEL = "readyup.owner"

# A container's name says until when it drains, so that no record of that can outlive it.
_DRAINING = "-draining-"


class Policy(NamedTuple):
    """An engine's restart policy."""

    name: str = "no"
    retries: int = 0


NO_RESTART = Policy()


class Mount(NamedTuple):
    """A writable mount. The source is a volume's name or an absolute path."""

    source: str
    target: str

    @property
    def is_anonymous(self) -> bool:
        """Whether it is a volume that the engine has named, and so goes with `docker rm -v`."""
        return bool(re.fullmatch(r"[0-9a-f]{64}", self.source))


class Address(NamedTuple):
    host: str
    port: int
    # Through the engine's port proxy, which accepts even while nothing listens behind it.
    proxied: bool = False
    # Set where the address is as another machine sees it, and only this leads there.
    dial: Callable[[], socket.socket] | None = None

    def connect(self, timeout: float) -> socket.socket:
        made = self.dial() if self.dial else socket.create_connection(self[:2], timeout)
        made.settimeout(timeout)
        return made


class Socket(NamedTuple):
    """A row of a container's TCP table."""

    address: str
    port: int
    listening: bool

    @property
    def loopback(self) -> bool:
        return self.address == "::1" or self.address.startswith("127.")

    @property
    def wildcard(self) -> bool:
        return self.address in ("0.0.0.0", "::")


class Resource(NamedTuple):
    """What a project has besides containers.

    A volume is a named one, one that stands in for an anonymous one, or a writable copy on a host.
    A kit is the agent kit's volume that has lost its container. A pin is a tag on an image.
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
    """One container at one moment."""

    id: str
    name: str
    service: str
    slot: int
    digest: str = ""
    # created, running, paused, restarting or exited.
    state: str = "created"
    # Names one start of the container. Evidence counts for one run only.
    run: str = ""
    # When the run began, on our monotonic clock.
    started: float = 0.0
    # The same moment on the engine's clock.
    epoch: float = 0.0
    # The engine's time that parts this run's output from the last one's; 0 if there is none.
    since: float = 0.0
    exit_code: int | None = None
    oom: bool = False
    error: str = ""
    restarts: int = 0
    policy: Policy = NO_RESTART
    grace: float = DEFAULT_GRACE
    health: str = ""
    health_output: str = ""
    healthcheck: tuple[str, ...] = ()
    health_timeout: float = 30.0
    # What the engine calls it now: `name`, or the service's container_name.
    container_name: str = ""
    # Whether the service's name leads to it on every one of its networks.
    announced: bool = True
    # Ids of the containers whose namespaces it shares.
    joined: frozenset[str] = frozenset()
    host_ports: frozenset[str] = frozenset()
    writable: tuple[Mount, ...] = ()
    exposed: tuple[int, ...] = ()
    ports: Mapping[str, str] = field(default_factory=dict)
    # Addresses at which the operator can reach it, by network.
    addresses: Mapping[str, str] = field(default_factory=dict)
    host_network: bool = False
    # The container whose network namespace it lives in.
    network_owner: str = ""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)
    command: tuple[str, ...] = field(default=(), repr=False)
    memory: int = 0
    tty: bool = False
    pid: int = 0
    host: str = "local"
    # Its state is reported with a delay, so a run may have begun that it does not show.
    lagging: bool = False

    @property
    def place(self) -> Slot:
        return Slot(self.service, self.slot)

    @property
    def just_before(self) -> float:
        """A stand-in for `since`. A run's first lines can be stamped before its start is."""
        return max(self.epoch - 0.25, 0.0)

    @property
    def deploy(self) -> str:
        return self.labels.get(DEPLOY_LABEL, "")

    @property
    def berth(self) -> str:
        return self.labels.get(BERTH_LABEL, "")

    @property
    def running(self) -> bool:
        return self.state in ("running", "paused")

    @property
    def alive(self) -> bool:
        """It runs, or the engine is about to run it again."""
        return self.running or self.state == "restarting"

    @property
    def holds_name(self) -> bool:
        return self.container_name not in ("", self.name) and not self.draining

    @property
    def draining(self) -> bool:
        """It was told to take no new work. It never fills a slot again."""
        return self.drains_until is not None

    @property
    def drains_until(self) -> float | None:
        """On our monotonic clock."""
        moment = self.container_name.removeprefix(self.name + _DRAINING)
        marked = moment != self.container_name and moment.isdecimal()
        return int(moment) - self.epoch + self.started if marked else None

    def name_to_drain_until(self, moment: float) -> str:
        return f"{self.name}{_DRAINING}{math.ceil(moment - self.started + self.epoch)}"
