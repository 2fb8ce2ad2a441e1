"""The probe interface (`Probe`, `Target` and `Result`), and the probes that do no I/O."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from readyup.supervisor.backend.containers import Completed, Containers
from readyup.supervisor.events import Reason
from readyup.supervisor.model.replica import PortAddress, Replica
from readyup.supervisor.probes.output import bounded
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """The outcome of one probe attempt. `ok` is None if the probe could not check the replica."""

    ok: bool | None
    # What was checked, and what happened.
    detail: str = ""
    # Set if no later attempt can pass. The replica then fails without waiting for the timeout.
    terminal: Reason | None = None
    hint: str = ""
    # What a command printed, or the body of a response. The middle of a long one is left out.
    output: str = ""
    # When the failure began, on the monotonic clock, if that was before this attempt.
    since: float | None = None
    # Whether the agent reported `stopped`.
    stopped: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "output", bounded(self.output))


class Target:
    """What a probe checks: one run of one container."""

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

    def address(self, port: int) -> PortAddress | None:
        """Return the address at which this machine reaches a container's TCP port, or None."""
        return self.containers.address(self.replica, port)

    def exec(self, command: Sequence[str], timeout: float = 10) -> Completed:
        return self.containers.exec(self.replica, command, timeout=timeout)

    def memory(self, probe: Probe, make: Callable[[], T]) -> T:
        """Return the probe's state for this run, calling `make` to create it the first time.

        A probe cannot keep such state itself, because one probe object serves many runs.
        """
        if id(probe) not in self._memory:
            self._memory[id(probe)] = make()
        kept: T = self._memory[id(probe)]
        return kept


class Probe(ABC):
    """Base class of the probes, including custom ones. An exception counts as a failed attempt."""

    # The longest pause between attempts while a replica starts.
    slowest: ClassVar[float] = 0.25

    @abstractmethod
    def check(self, target: Target) -> Result | bool:
        """Check the target once. This must return within a few seconds."""

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Running(Probe):
    """Passes if the container is still running after `settle` seconds."""

    settle: float = 3.0
    slowest = 0.05

    def check(self, target: Target) -> Result:
        settled = target.proven or target.age >= self.settle
        return Result(settled, "" if settled else f"it must keep running for {self.settle:g}s")

    def __str__(self) -> str:
        return "running, unverified"


@dataclass(frozen=True)
class AbsentFunction(Probe):
    """A placeholder for a probe that only the Python program which deployed it can run."""

    name: str

    def check(self, target: Target) -> Result:
        return Result(None, f"unverified: only the program that deployed it can run {self.name}")

    def __str__(self) -> str:
        return f"function {self.name}"


@dataclass(frozen=True)
class Unknown(Probe):
    """A placeholder for a probe whose definition is not available, as after losing the ledger."""

    def check(self, target: Target) -> Result:
        return Result(None, "its probe is unknown; run `readyup deploy` to record it")
