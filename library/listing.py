"""Every project that the ledgers or the engine know of."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from datetime import datetime

import readyup.targets as targets
from readyup.sites import LocalSite, Site
from readyup.supervisor.errors import LedgerError, UnavailableError
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.intent import KeptIntent
from readyup.supervisor.state import lock
from readyup.supervisor.state.ledger import Ledger


@dataclass(frozen=True)
class Known:
    project: str
    target: str
    revision: int | None
    # Seconds since its first deploy on record, or since its oldest container was made.
    age: float | None
    # None if the engine was not asked, or does not answer.
    running: int | None
    daemon: bool
    note: str = ""
    instances: list[str] = field(default_factory=list)


def known_projects(emit: Emit) -> list[Known]:
    """Remote ones are listed as this machine last left them; no host is contacted."""
    site = LocalSite()
    try:
        census = site.provider.census()
    except UnavailableError as error:
        emit(Note(f"{error} Only the ledgers are listed.", "warning"))
        census = None
    finally:
        site.provider.close()
    local = (_known(site, name, census) for name in {*site.projects(), *(census or ())})
    remote = [
        Known(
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


def _known(site: Site, name: str, census: dict[str, tuple[int, float]] | None) -> Known | None:
    shelf = site.shelf(name)
    running, oldest = (census or {}).get(name, (0, 0.0))
    moments, revision, note = [oldest], None, "no ledger"
    try:
        state = Ledger(shelf).load()
    except LedgerError:
        note = "its ledger cannot be read"
    else:
        if not (state.current or state.intent or oldest):
            return None
        good = [entry.time for entry in state.history if entry.outcome == "deployed"]
        moments += [datetime.fromisoformat(text).timestamp() for text in good[:1]]
        revision, note = state.current, "" if state.history else note
        if state.intent:
            kept = isinstance(state.intent, KeptIntent)
            note = "a failed deploy is kept" if kept else "work is unfinished"
    first = min(filter(None, moments), default=None)
    age = None if first is None else round(max(time.time() - first, 0), 1)
    watched = shelf.latch(lock.DAEMON).holder() is not None
    return Known(name, site.name, revision, age, None if census is None else running, watched, note)
