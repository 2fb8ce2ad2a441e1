"""Keeps the secrets of an undone revision that a replica can still print."""

from __future__ import annotations

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import with_undone_values
from readyup.supervisor.operations.deploy.verdicts import masked_message
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.state.ledger import DamagedLedgerError
from readyup.supervisor.util.log import ignoring


def keep_undone_secrets(context: Context, current: int, spec: Revision, undone: int) -> None:
    """Keep the values that mask a draining replica's log, since its revision is deleted."""
    try:
        if amended := _with_secrets_still_in_use(context, spec, undone):
            context.ledger.amend_revision(current, amended)
    except ReadyupError as error:
        why = masked_message(context, error)
        context.warn(f"The secrets of revision {undone} may appear unmasked in later logs: {why}")


def _with_secrets_still_in_use(context: Context, spec: Revision, undone: int) -> Revision | None:
    """Return `spec` with the undone revision's values, or None if it need not keep any."""
    amended = spec
    with ignoring(DamagedLedgerError):
        amended = with_undone_values(spec, context.ledger.revision(undone))
    if amended is spec:
        return None
    with Session.for_reading(context) as session:
        return amended if any(it.draining for it in session.observe().replicas) else None
