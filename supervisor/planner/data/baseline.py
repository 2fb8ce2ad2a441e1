"""The state that a command starts from: the ledger, checked against the containers that exist."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError, LedgerError
from readyup.supervisor.model.intent import DownIntent, FinishIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.stopped import Stopped
from readyup.supervisor.planner.data.data_warnings import StorageCheck, newly_shared_mounts
from readyup.supervisor.planner.data.ledger_view import LedgerView, outdated_message, without_intent
from readyup.supervisor.util.text import one_line


@dataclass(frozen=True)
class Baseline:
    """A project's state before a command changes it."""

    # The ledger's state. A stale intent has been dropped from it.
    state: LedgerState
    # The current revision.
    previous: Revision | None
    # The part of `previous` that still matches the containers.
    trusted: Revision | None
    # All of the project's containers.
    inventory: Sequence[Replica]
    # `inventory` without the containers that an interrupted teardown or cleanup will remove.
    replicas: Sequence[Replica]
    # The containers that the ledger does not know.
    unknown: Sequence[Replica]
    # A message that says why the ledger is out of date. Empty if it is up to date.
    outdated: str

    @property
    def is_first_deploy(self) -> bool:
        """Whether the project has no revision and no container, and so no data to keep."""
        return not (self.previous or self.state.intent or self.inventory)

    @property
    def stopped(self) -> Stopped:
        """The stopped services, except those that another ledger has changed since."""
        return self.state.stopped.only(self.trusted.services if self.trusted else ())

    def revision_number(self, *, is_same: bool) -> int:
        """Return the number for a deploy's revision, which is new unless the spec `is_same`."""
        return self.state.current if is_same and self.state.current else self.state.next_revision

    def storage(
        self, spec: Revision, missing: Sequence[Resource], present: Sequence[Resource]
    ) -> StorageCheck:
        return StorageCheck(spec, self.trusted, self.replicas, self.state.mounts, missing, present)

    def with_earlier_hosts(self, project: str) -> Revision | None:
        """Return the trusted revision, plus the hosts on which a `down` left services' data."""
        # If another ledger has filled a slot since then, that replica has the newer data.
        filled = {replica.place for replica in self.unknown}
        mounts = (it for it in self.state.mounts if it.host != "local" and it.slot not in filled)
        hosts = {it.slot.key: {"host": it.host} for it in mounts}
        if not hosts:
            return self.trusted
        spec = self.trusted or Revision(project)
        return replace(spec, placement=hosts | spec.placement)

    def refuse_shared_data(self, request: ResolvedRequest) -> None:
        """Raise if a service would take over the data of a replica that is left running."""
        if request.owner:
            holders = [it for it in self.replicas if request.is_orphan(it.service)]
        else:
            holders = [it for it in self.unknown if request.leaves_alone(it.service)]
        for replica, mount in newly_shared_mounts(
            request.spec, request.services, holders, self.replicas, request.stopped
        ):
            flag = " --replace" if replica in self.unknown else ""
            raise ConfigError(
                f"{mount.slot.service} would write to {mount.source} at the same time as "
                f"{one_line(replica.name)}, which would be left running. {NOTHING_TOUCHED} If that "
                f"container's service is no longer in the file, `readyup deploy{flag}` removes it."
            )

    def require_up_to_date(self) -> None:
        if self.outdated:
            raise LedgerError(f"{self.outdated} {NOTHING_TOUCHED}")


def baseline_of(
    project: str, ledger: LedgerView, inventory: Sequence[Replica], *, complete: bool
) -> Baseline:
    """Compare the ledger with the containers. `complete` means that every host listed its own."""
    conflicts = ledger.conflicts(inventory)
    if stale := ledger.is_intent_stale(inventory, complete=complete):
        ledger = LedgerView(without_intent(ledger.state), ledger.current, ledger.digests)
    intent, replicas, unknown = ledger.state.intent, inventory, ledger.unknown(inventory)
    if isinstance(intent, FinishIntent):
        keep = {*intent.keep, *(it.id for it in unknown)}
        replicas = [it for it in inventory if it.id in keep or it.service in intent.untouched]
    elif isinstance(intent, DownIntent):
        replicas = unknown
    why = outdated_message(project, conflicts) if conflicts or stale else ""
    trusted = ledger.trusted_revision(replicas)
    return Baseline(ledger.state, ledger.current, trusted, inventory, replicas, unknown, why)
