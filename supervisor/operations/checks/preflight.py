"""Checks that are made before a command changes anything."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from readyup.supervisor.backend.containers import DialsFromHosts
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.rollout import Rollout
from readyup.supervisor.errors import NOTHING_TOUCHED, LedgerError, ReadyupError, UnavailableError
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.operations.checks.ownership import refuse_protected_takeover, require_owner
from readyup.supervisor.planner.data.baseline import Baseline, baseline_of
from readyup.supervisor.planner.data.ledger_view import LedgerView
from readyup.supervisor.state.ledger import DamagedLedgerError, NewerLedgerError
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util.log import ignoring


def load_baseline(
    backend: Backend,
    context: Context,
    rollout: Rollout,
    inventory: Sequence[Replica],
    command: str,
    *,
    take_over: bool,
) -> Baseline:
    """Read the ledger. Unless `take_over`, raise if another target or folder owns the project."""
    state = context.ledger.load()
    if previous := context.ledger.current(state):
        rollout.add_revision(previous)
    ledger = LedgerView(state, previous, context.ledger.digests)
    if take_over:
        refuse_protected_takeover(backend, context, ledger, inventory)
    else:
        require_owner(backend, context, command, ledger, inventory)
    complete = not context.containers.unreachable_hosts()
    return baseline_of(context.project, ledger, inventory, complete=complete)


def load_ledger_or_empty(context: Context, rollout: Rollout) -> LedgerView:
    """Read as much of the ledger as can be read, for a command that works without one."""
    state, spec = LedgerState(), None
    try:
        state = context.ledger.load()
        if spec := context.ledger.current(state):
            rollout.add_revision(spec)
        if intent := state.unfinished:
            with ignoring(LedgerError):
                rollout.add_revision(context.ledger.revision(intent.revision))
    except NewerLedgerError:
        raise
    except LedgerError as error:
        problem = error.problem if isinstance(error, DamagedLedgerError) else error
        context.warn(f"{problem} Using the containers' labels instead.")
    return LedgerView(state, spec, context.ledger.digests)


def require_every_host(context: Context) -> None:
    """Raise if a host is unreachable. A deploy could neither replace its replicas nor undo that.

    Call this right after an observation: a host counts as unreachable until an observation has
    reached it.
    """
    if unreachable := context.containers.unreachable_hosts():
        remedy = f"{NOTHING_TOUCHED} If a host is permanently gone, run `readyup forget HOST`."
        raise UnavailableError("\n".join([*(f"{why}." for why in unreachable.values()), remedy]))


def require_outside_store(context: Context, request: ResolvedRequest) -> None:
    """Raise if the services need the Redis at `store.url`, and it is unreachable."""
    url = request.spec.settings.store.url
    if url and any(service.uses_store for service in request.services):
        if isinstance(context.containers, DialsFromHosts) and not context.containers.has_hosts():
            return  # A deploy checks it once it has launched the hosts.
        try:
            with closing(StoreClient(context.containers)) as store:
                store.ping(url=url)
        except ReadyupError as error:
            raise UnavailableError(
                context.masker.mask(f"{url}: {error} Nothing was launched; check store.url.")
            ) from error
