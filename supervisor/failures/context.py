"""The evidence that a diagnosis starts from."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from readyup.supervisor.model.replica import Replica, Socket
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.planner.condition import Condition

# How many lines at the end of a log are read.
MAX_LINES = 1200


@dataclass(frozen=True)
class FailureContext:
    """The evidence about one failed replica. Its log and its condition's texts are masked."""

    service: Service
    condition: Condition
    replica: Replica | None = None
    log: Sequence[str] = ()
    sockets: Sequence[Socket] = ()
    # The engine's platform, which may differ from that of the operator's machine.
    platform: str = ""
    timeout: float = 0.0
    # How many seconds the replica ran.
    age: float = 0.0
    spec: Spec = field(default_factory=lambda: Spec(""))
    # Returns the names of the variables in each env file of the project's folder.
    env_files: Callable[[], Mapping[str, Collection[str]]] = dict
    # The names of the variables in the operator's shell.
    shell: Collection[str] = ()

    @property
    def exit_code(self) -> int | None:
        return self.replica.exit_code if self.replica else None

    @property
    def last_line(self) -> str:
        return next((line.strip() for line in reversed(self.log) if line.strip()), "")

    @property
    def variables(self) -> dict[str, str]:
        """The variables that the Compose file gives the service. Their values are not masked."""
        given = self.service.config.get("environment") or {}
        return {name: value or "" for name, value in given.items()}

    @property
    def other_services(self) -> list[Service]:
        return [it for it in self.spec.services.values() if it.name != self.service.name]
