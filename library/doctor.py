"""Checks what a deploy needs, and names the remedy for each thing that is wrong."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace

from readyup.project import Project
from readyup.sites import state_directory
from readyup.supervisor.backend.containers import Finding
from readyup.supervisor.errors import ConfigError, LedgerError, ReadyupError, UnavailableError
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.operations.preflight import preflight
from readyup.supervisor.operations.requests import Aim, refuse_rivals
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.state import lock
from readyup.supervisor.store import config as store
from readyup.supervisor.util.text import count, one_line

_LITTLE_SPACE = 50 << 20


def doctor(project: Project) -> Iterator[Finding]:
    for finding in _findings(project):
        yield replace(finding, text=one_line(project.masker.mask(finding.text), 2000))


def _findings(project: Project) -> Iterator[Finding]:
    spec = None
    try:
        spec = store.with_store(project.wanted(), "-", os.environ.get("READYUP_STORE_IMAGE"))
        project.masker.learn_spec(spec)
        yield Finding("file", "ok", f"{spec.name}, with {count(len(spec.services), 'service')}")
    except ConfigError as error:
        yield from _file_problems(project, error)
    yield _state_directory()
    try:
        yield from project.site.examine(spec)
        if spec:
            yield from _project(project, spec)
    except UnavailableError as error:
        yield Finding("engine", "problem", str(error))


def _file_problems(project: Project, error: ConfigError) -> Iterator[Finding]:
    try:
        _ = project.name
    except ConfigError:
        if not project.selection.files:
            yield Finding("file", "warning", f"no project is checked: {error}")
            return
    yield from (Finding("file", "problem", line) for line in str(error).splitlines())


def _state_directory() -> Finding:
    path = state_directory()
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    elsewhere = "or set READYUP_STATE_DIR."
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        return Finding(
            "state", "problem", f"{existing} cannot be written", f"Mend that, {elsewhere}"
        )
    if (free := shutil.disk_usage(existing).free) < _LITTLE_SPACE:
        text = f"{path} has {free >> 20} MiB free"
        return Finding(
            "state", "warning" if free else "problem", text, f"Free some space, {elsewhere}"
        )
    return Finding("state", "ok", str(path))


def _project(project: Project, spec: Spec) -> Iterator[Finding]:
    context = project.context
    try:
        state = context.ledger.load()
        context.ledger.current(state)
    except LedgerError as error:
        yield Finding("ledger", "problem", str(error))
    else:
        if holder := context.ledger.shelf.latch(lock.LOCK).holder():
            yield Finding(
                "lock", "warning", f"it is held by {holder}", "It ends with that process."
            )
        elif state.intent:
            remedy = "`readyup deploy` or `readyup down` puts that right."
            yield Finding("ledger", "warning", "an earlier command did not finish", remedy)
        else:
            yield Finding("ledger", "ok", f"revision {state.current}" if state.current else "empty")
    with Session(context, watch=False) as session:
        aim = Aim(spec, frozenset(spec.services), "")
        for subject, check in ("compose", refuse_rivals), ("outside", lambda s: preflight(s, aim)):
            try:
                check(session)
            except ReadyupError as error:
                yield from (Finding(subject, "problem", line) for line in str(error).splitlines())
