"""What every probe is given, and what it answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from readyup.supervisor.backend.containers import Completed, Containers
from readyup.supervisor.events import Reason
from readyup.supervisor.model.replica import Address, Replica
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """One try. `ok` is None when the probe could not look, which proves nothing."""

    ok: bool | None
    # What was tried and what came of it.
    detail: str = ""
    # Set when no later try can pass; it ends the wait.
    terminal: Reason | None = None
    hint: str = ""
    output: str = ""
    # When the trouble began, on the monotonic clock, if that was before this try.
    since: float | None = None
    # The agent said `stopped`.
    stopped: bool = False


class Target:
    """One run of one container, as a probe sees it."""

    def __init__(
        self, replica: Replica, containers: Containers, store: StoreClient, *, proven: bool = False
    ) -> None:
        self.replica = replica
        self.containers = containers
        self.store = store
        # Whether this run has been ready before.
        self.proven = proven
        self.cleanup = ExitStack()
        self._memory: dict[int, Any] = {}

    @property
    def age(self) -> float:
        """Seconds since the run began."""
        return clock.monotonic() - self.replica.started

    def address(self, port: int) -> Address | None:
        """Return where this machine reaches a TCP port of the container, if it does."""
        return self.containers.address(self.replica, port)

    def exec(self, command: Sequence[str], timeout: float = 10) -> Completed:
        return self.containers.exec(self.replica, command, timeout=timeout)

    def memory(self, probe: Probe, make: Callable[[], T]) -> T:
        """Return what the probe keeps about this run. One probe object serves many runs."""
        if id(probe) not in self._memory:
            self._memory[id(probe)] = make()
        kept: T = self._memory[id(probe)]
        return kept


class Probe(ABC):
    """Subclass this for a probe of your own. An exception counts as a try that failed."""

    # The longest pause between tries while a replica starts.
    slowest: ClassVar[float] = 0.25

    @abstractmethod
    def check(self, target: Target) -> Result | bool:
        """Try once, and return within a few seconds."""

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Running(Probe):
    """The container still runs after `settle` seconds."""

    settle: float = 3.0
    slowest = 0.05

    def check(self, target: Target) -> Result:
        settled = target.proven or target.age >= self.settle
        return Result(settled, "" if settled else f"it must keep running for {self.settle:g}s")

    def __str__(self) -> str:
        return "running, unverified"


@dataclass(frozen=True)
class Unknown(Probe):
    """Stands for a probe that only the lost ledger knew."""

    def check(self, target: Target) -> Result:
        return Result(None, "its probe is not on record; `readyup deploy` adopts it")
