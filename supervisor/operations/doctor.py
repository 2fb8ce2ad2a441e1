"""The checks of `readyup doctor` that apply to every backend."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.compose.variables import PLACEHOLDER
from readyup.supervisor.errors import LedgerError, ReadyupError
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.operations.checks.compose_project import refuse_compose_project
from readyup.supervisor.operations.checks.preflight import require_outside_store
from readyup.supervisor.state import lock
from readyup.supervisor.state.storage import state_directory

_MIN_FREE_BYTES = 50 << 20


def check_state_directory() -> Finding:
    path = state_directory()
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    alternative = "or set READYUP_STATE_DIR."
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        return Finding(
            "state", "problem", f"{existing} cannot be written", f"Make it writable, {alternative}"
        )
    if (free := shutil.disk_usage(existing).free) < _MIN_FREE_BYTES:
        text = f"{path} has {free >> 20} MiB free"
        return Finding(
            "state", "warning" if free else "problem", text, f"Free some space, {alternative}"
        )
    return Finding("state", "ok", str(path))


def check_project(backend: Backend, context: Context, spec: Revision) -> Iterator[Finding]:
    """Check the ledger, the lock, and what the project needs that readyup does not create."""
    state = LedgerState()
    try:
        state = context.ledger.load()
        context.ledger.current(state)
    except LedgerError as error:
        yield Finding("ledger", "problem", str(error))
    else:
        if holder := context.ledger.storage.lock(lock.LOCK).holder():
            yield Finding(
                "lock",
                "warning",
                f"it is held by {holder}",
                "The lock is released when that process exits.",
            )
        elif state.intent:
            remedy = "Run `readyup deploy` to recover, or `readyup down` to remove the project."
            yield Finding("ledger", "warning", "an earlier command did not finish", remedy)
        else:
            yield Finding("ledger", "ok", f"revision {state.current}" if state.current else "empty")

    if is_store_unfetched := bool(PLACEHOLDER.search(spec.settings.store.url or "")):
        yield Finding("outside", "warning", "store.url is not checked: its secret was not fetched")

    def check_external(context: Context) -> None:
        request = ResolvedRequest(spec, frozenset(spec.services), "")
        if not is_store_unfetched:
            require_outside_store(context, request)
        backend.resources.missing(spec, request.services, context.warn)

    def check_compose(context: Context) -> None:
        refuse_compose_project(context, spec, state)

    for subject, check in ("compose", check_compose), ("outside", check_external):
        try:
            check(context)
        except ReadyupError as error:
            yield from (Finding(subject, "problem", line) for line in str(error).splitlines())
