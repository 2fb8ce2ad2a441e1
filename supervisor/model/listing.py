"""What an engine's list says of a container, whoever created it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.replica import Mount
from readyup.supervisor.util.text import one_line


@dataclass(frozen=True)
class ListedContainer:
    """One row of a list of containers. One request gives all rows, unlike an inspection."""

    id: str
    name: str
    state: str = "running"
    # When it was created, on the engine's clock.
    created: float = 0.0
    # Its entrypoint and command, as `docker ps` shows them.
    command: str = field(default="", repr=False)
    labels: Mapping[str, str] = field(default_factory=dict, repr=False)
    writable: tuple[Mount, ...] = ()
    # See `Replica.is_held`.
    is_held: bool = False
    # False if it shares another container's network namespace.
    has_networks: bool = True
    host: str = "local"

    @property
    def alive(self) -> bool:
        return self.state in ("running", "paused", "restarting")

    @property
    def compose_service(self) -> str:
        return self.labels.get(compose_labels.SERVICE, "")

    @property
    def is_compose_replica(self) -> bool:
        """Whether Compose created it for a service, and not for `docker compose run`."""
        return compose_labels.is_replica(self.labels)

    @property
    def title(self) -> str:
        return one_line(self.name if self.host == "local" else f"{self.name} on {self.host}")
