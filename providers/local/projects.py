"""Lists the projects that this machine's ledgers or its Docker engine know of."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from datetime import datetime

from readyup.providers.local.endpoint import find_endpoint
from readyup.providers.local.network_access import connect
from readyup.providers.local.state import engine_folder, ledger_folder
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.intent import KeptIntent
from readyup.supervisor.state import lock, targets
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.storage import LocalStorage, state_directory
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)


@dataclass(frozen=True)
class ProjectSummary:
    """One project on one target, as it appears in the list of projects."""

    project: str
    target: str
    revision: int | None
    # Seconds since its first deploy on record, or since its oldest container was made.
    age: float | None
    # The number of running containers. None if the engine was not asked, or is unreachable.
    running: int | None
    daemon: bool
    note: str = ""
    instances: list[str] = field(default_factory=list)


def known_projects(emit: Emit) -> list[ProjectSummary]:
    """Return the local and the remote projects.

    No host is contacted, so a remote project appears as this machine last recorded it.
    """
    endpoint, directory = find_endpoint(), state_directory()
    engine = connect(endpoint)
    try:
        on_engine = engine.list_projects()
    except UnavailableError as error:
        emit(Note(f"{error} Only the ledgers are listed.", "warning"))
        on_engine = None
    finally:
        engine.close()
    names = {*LocalStorage(engine_folder(directory, endpoint)).names(), *(on_engine or ())}
    local = (
        _summarize_local(LocalStorage(ledger_folder(directory, endpoint, it)), it, on_engine)
        for it in names
    )
    remote = [
        ProjectSummary(
            it.project,
            it.name,
            it.revision,
            round(time.time() - it.since, 1),
            None,
            False,
            it.where,
            it.instances,
        )
        for it in targets.deployed()
    ]
    return sorted([*filter(None, local), *remote], key=lambda it: (it.project, it.target))


def _summarize_local(
    storage: LocalStorage, name: str, on_engine: dict[str, tuple[int, float]] | None
) -> ProjectSummary | None:
    running, oldest = (on_engine or {}).get(name, (0, 0.0))
    times, revision, note = [oldest], None, "no ledger"
    try:
        state = Ledger(storage).load()
    except LedgerError as error:
        log.debug("could not read the ledger of %s: %s", name, error)
        note = "its ledger cannot be read"
    else:
        if not (state.current or state.intent or oldest):
            return None
        good = [entry.time for entry in state.history if entry.outcome == "deployed"]
        times += [datetime.fromisoformat(text).timestamp() for text in good[:1]]
        revision, note = state.current, "" if state.history else note
        if state.intent:
            kept = isinstance(state.intent, KeptIntent)
            note = "a failed deploy is kept" if kept else "a change is unfinished"
        elif state.stopped:
            note = f"stopped: {', '.join(state.stopped_names)}"
    first = min(filter(None, times), default=None)
    age = None if first is None else round(max(time.time() - first, 0), 1)
    has_daemon = storage.lock(lock.DAEMON).holder() is not None
    return ProjectSummary(
        name, "local", revision, age, None if on_engine is None else running, has_daemon, note
    )
