"""The commit point of a deploy: one write to the ledger, after which nothing is undone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from readyup.supervisor.errors import NotWrittenError, ReadyupError, UncommittedError
from readyup.supervisor.model.records import State
from readyup.supervisor.reconcile.dispatcher import PATIENCE
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.util import clock

_PAUSE = 0.5


def commit(ledger: Ledger, state: State) -> State:
    """Write the state. Raise `NotWrittenError` only if an undo is certain to be right.

    A write that gets no answer may have been made, or may still be. It is repeated for a while,
    and then `UncommittedError` leaves the outcome to whoever reads the ledger next.
    """
    deadline, doubtful = clock.monotonic() + PATIENCE, False
    while True:
        try:
            return ledger.save(state)
        except ReadyupError as error:
            if isinstance(error, NotWrittenError) and not doubtful:
                raise
            doubtful, why = True, error
        with suppress(ReadyupError):
            if replace(stored := ledger.load(), counter=state.counter) == state:
                return stored
        if clock.monotonic() > deadline:
            raise UncommittedError(
                f"Revision {state.current} is ready and is left running, but the ledger may not "
                f"have recorded that: {str(why).rstrip('.')}. Run `readyup deploy` again."
            ) from why
        clock.sleep(_PAUSE)
