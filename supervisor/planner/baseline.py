"""What a command starts from: the ledger, checked against what runs and against who asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.errors import LedgerError
from readyup.supervisor.model.intent import DownIntent, FinishIntent
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.operations.ownership import require_owner
from readyup.supervisor.planner.data_warnings import Storage
from readyup.supervisor.planner.ledger_view import Account, outdated, without_intent
from readyup.supervisor.reconcile.session import Session


@dataclass(frozen=True)
class Baseline:
    # Without an intent that the engine has moved on from.
    state: State
    previous: Spec | None
    # The part of `previous` that still describes what runs.
    trusted: Spec | None
    # The containers, less those that an interrupted teardown or cleanup is yet to remove.
    replicas: Sequence[Replica]
    # Those that the ledger does not know.
    unknown: Sequence[Replica]
    # Why the ledger is older than the engine; empty if it is not.
    outdated: str

    def storage(
        self, spec: Spec, missing: Sequence[Resource], present: Sequence[Resource]
    ) -> Storage:
        return Storage(spec, self.trusted, self.replicas, self.state.mounts, missing, present)

    def with_earlier_hosts(self, project: str) -> Spec | None:
        """The trusted revision, with the hosts on which a `down` has left services' data."""
        # A slot that another ledger has filled since then has newer data.
        filled = {replica.place for replica in self.unknown}
        mounts = (it for it in self.state.mounts if it.host != "local" and it.slot not in filled)
        hosts = {it.slot.key: {"host": it.host} for it in mounts}
        if not hosts:
            return self.trusted
        spec = self.trusted or Spec(project)
        return replace(spec, placement=hosts | spec.placement)

    def require_up_to_date(self) -> None:
        if self.outdated:
            raise LedgerError(f"{self.outdated} Nothing was touched.")


def baseline(
    session: Session, replicas: Sequence[Replica], command: str, *, take_over: bool = False
) -> Baseline:
    """Change nothing. Unless `take_over`, raise if the project is another target's or folder's."""
    context = session.context
    state = context.ledger.load()
    if previous := context.ledger.current(state):
        session.learn(previous)
    account = Account(state, previous, context.ledger.digests)
    if not take_over:
        require_owner(context, command, account, replicas)
    conflicts = account.conflicts(replicas)
    stale = account.is_intent_stale(replicas, complete=not context.provider.silent())
    if stale:
        state = without_intent(state)
        account = Account(state, previous, context.ledger.digests)
    unknown = account.unknown(replicas)
    if isinstance(state.intent, FinishIntent):
        keep = set(state.intent.keep)
        replicas = [it for it in replicas if {it.id, it.service} & keep or it in unknown]
    elif isinstance(state.intent, DownIntent):
        replicas = unknown
    return Baseline(
        state,
        previous,
        account.trusted_revision(replicas),
        replicas,
        unknown,
        outdated(context.project, conflicts) if conflicts or stale else "",
    )
