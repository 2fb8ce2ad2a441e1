"""The part of a backend that deploys, undoes and removes a project.

`operations/transaction.py` calls it. The transaction holds the lock and makes every write to the
ledger's state; a rollout makes none.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from readyup.supervisor.events import Failure, Teardown
from readyup.supervisor.model.intent import FinishIntent, RolloutIntent, StopIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.cleanup.resource_cleanup import TeardownScope
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.deploy.changes import Change
from readyup.supervisor.planner.deploy.commit import Commit


@dataclass(frozen=True)
class NotReady:
    """The result of a rollout that failed, or that was interrupted if `failures` is empty."""

    failures: list[Failure]
    summary: str


class PreparedRollout(Protocol):
    """A deploy that is validated and planned, and has changed nothing yet."""

    # The request, extended by any other services that the backend must work on.
    request: ResolvedRequest
    # What an undo will need.
    intent: RolloutIntent
    # By service: warnings that the new replicas will not have the old replicas' data.
    warnings: Mapping[str, list[str]]

    def apply(
        self, labels: Mapping[str, str], write_intent: Callable[[], None]
    ) -> Commit | NotReady:
        """Start the revision, and wait until it is ready, fails or is interrupted.

        Call `write_intent` before the first change; calling it again does nothing. Everything that
        is created gets `labels`. Remove nothing that an undo could need.
        """


@dataclass(frozen=True)
class UndoResult:
    """The result of an undo."""

    teardown: Teardown
    # Whether another undo would have nothing to do. Some old replicas may still have failed to
    # restart.
    is_finished: bool
    # Whether an error ended the undo early. The lock may be lost, so the ledger is not written.
    is_aborted: bool
    # By container id, the runs that were seen ready during the undo.
    proven: Mapping[str, str] = field(default_factory=dict)
    # The services of an adoption whose containers Compose did not get back, since they are gone.
    not_given_back: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DownResult:
    """The result of a teardown."""

    teardown: Teardown
    # Whether volumes that readyup created still exist.
    has_volumes: bool


class Rollout(Protocol):
    """Makes one command's changes to one project.

    `finish`, `undo` and `down` continue after errors and interrupts, and their result lists what is
    left. Any later process can repeat them with only the ledger.
    """

    def close(self) -> None:
        """Wait for the changes in progress, and release threads and connections."""

    def inventory(self) -> Sequence[Replica]:
        """Return the containers or workloads that deploys create and remove, with their labels."""

    def add_revision(self, spec: Revision) -> None:
        """Register the secrets and hooks of a revision whose replicas may still exist."""

    def diff(self, request: ResolvedRequest, base: Baseline) -> list[Change]:
        """Return what a deploy would change, and change nothing."""

    def validate(self, request: ResolvedRequest, base: Baseline) -> None:
        """Raise what `prepare` would raise after a recovery. Change nothing, and emit nothing."""

    def prepare(self, request: ResolvedRequest, base: Baseline, deploy: str) -> PreparedRollout:
        """Validate and plan the deploy whose id is `deploy`, and change nothing."""

    def finish(self, state: LedgerState, intent: FinishIntent, spec: Revision) -> Teardown:
        """After the commit point, remove what the revision has replaced."""

    def undo(
        self, state: LedgerState, intent: RolloutIntent, previous: Revision | None, *, first: bool
    ) -> UndoResult:
        """Restore what ran before a deploy, and remove what the deploy created.

        Volumes may be deleted only with `first`, which means that this process is undoing its own
        first deploy of the project.
        """

    def down(self, spec: Revision | None, scope: TeardownScope) -> DownResult:
        """Remove the project. `spec` is its last revision, if that is known."""


@runtime_checkable
class StoppingRollout(Protocol):
    """A `Rollout` that can stop services. It starts those in `ResolvedRequest.resumed` again."""

    def stop(self, spec: Revision, intent: StopIntent) -> Teardown:
        """Stop the services, dependents first, so that nothing restarts them. Keep their data."""
