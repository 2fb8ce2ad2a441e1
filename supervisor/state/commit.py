"""The commit point of a deploy: one write to the ledger, after which nothing is undone."""

from __future__ import annotations

from dataclasses import replace

from readyup.supervisor.errors import CommitUnknownError, NotWrittenError, ReadyupError
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT

log = get_logger(__name__)

_RETRY_INTERVAL = 0.5


def commit(ledger: Ledger, state: LedgerState) -> LedgerState:
    """Write the state. Raise `NotWrittenError` only if no attempt can have written it.

    Only then is it safe to undo the deploy. A write that got no response may have succeeded, or may
    still succeed. It is retried until a timeout, after which `CommitUnknownError` is raised and
    the next reader of the ledger finds out whether the deploy was committed.
    """
    deadline, may_be_written = clock.monotonic() + UNAVAILABLE_TIMEOUT, False
    while True:
        try:
            return ledger.save(state)
        except ReadyupError as error:
            if isinstance(error, NotWrittenError) and not may_be_written:
                raise
            may_be_written, last_error = True, error
            log.debug("the commit may not have been written: %s", error)
        with ignoring(ReadyupError):
            if replace(stored := ledger.load(), counter=state.counter) == state:
                return stored
        if clock.monotonic() > deadline:
            raise CommitUnknownError(
                f"Revision {state.current} is ready and is left running, but the ledger may not "
                f"have recorded that: {str(last_error).rstrip('.')}. Run `readyup deploy` again."
            ) from last_error
        clock.sleep(_RETRY_INTERVAL)
