"""The part of a backend that the daemon uses to keep a revision running.

`daemon/loop.py` calls it. The daemon reads the ledger, takes the lock and counts failures; a healer
finds the failures and replaces the replicas.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from readyup.supervisor.backend.rollout import Rollout
from readyup.supervisor.events import Failure
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.routes import Traffic
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.healing.backoff import Backoff, RestartState
from readyup.supervisor.planner.healing.slot_failures import UnreportedFailure
from readyup.supervisor.state.storage import Lock


@dataclass(frozen=True)
class HealerOptions:
    """The arguments that the daemon passes to its healer."""

    # The project's lock, which the daemon holds whenever it lets the healer change anything.
    lock: Lock
    backoff: Backoff
    # Call it before each observation. It raises once the daemon is stopping.
    heartbeat: Callable[[], None]
    # The value of `Backend.only_host`.
    only_host: str | None = None


@dataclass(frozen=True)
class HealPass:
    """What a healer observed in one pass of the daemon's loop, and the changes that it plans."""

    replicas: Sequence[Replica]
    # The result of `Rollout.inventory`. If it has items unknown to the ledger, nothing is healed.
    inventory: Sequence[Replica]
    slots: Sequence[SlotState]
    # The slots that have been stable since their last failure.
    recovered: Sequence[Slot]
    # By container id, the runs that have been ready. Then the completion marks of the jobs.
    proven: Mapping[str, str]
    completed: frozenset[str]
    # Saves reports of the new failures. None if there are none.
    report_failures: Callable[[], None] | None
    # Makes the changes, or returns False if the plan is out of date. None if no change is needed.
    apply: Callable[[], bool] | None
    # By service, why its unresponsive replicas are not being replaced.
    holds: Mapping[str, str] = field(default_factory=dict)
    # The slots that are ready, although their restart state says that they are being replaced.
    ready_again: Sequence[SlotState] = ()
    # By service, the traffic through its proxies.
    traffic: Mapping[str, Traffic] = field(default_factory=dict)


class Healer(Protocol):
    """Heals one project for one daemon."""

    # The minimum time, in seconds, between the daemon's reads of the ledger or of the lock.
    poll_interval: float

    def close(self) -> None: ...

    def wait(self, seconds: float) -> None:
        """Return when a container may have changed, when `wake` is called, or after `seconds`."""

    def wake(self) -> None: ...

    def replicas(self) -> Sequence[Replica]:
        """Return the project's replicas as they are now."""

    def reset(self) -> None:
        """Stop healing and probing, because the ledger has changed."""

    def start(self, state: LedgerState, spec: Revision) -> Mapping[str, int]:
        """Start healing a revision. Return the replica count of each autoscaled service."""

    def plan(self, restarts: Mapping[Slot, RestartState], sizes: Mapping[str, int]) -> HealPass:
        """Observe the project, and change nothing. `sizes` are the autoscaler's replica counts."""

    def reported(self) -> Iterator[tuple[UnreportedFailure, Failure]]:
        """Yield the failures whose reports have been saved since the last call."""

    def is_idle(self) -> bool:
        """Whether all changes have ended, so that the lock can be released."""

    def recovery(self) -> AbstractContextManager[Rollout]:
        """Return a rollout with which to complete an interrupted command."""
