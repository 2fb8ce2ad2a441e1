"""Carries out the work that the planner of `watch` has decided on, and reports each step."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import ConfigError, IncompleteError, Interrupted, ReadyupError
from readyup.supervisor.events import Watched
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import PROJECT_LABEL, SERVICE_LABEL, Replica
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.model.system import Role
from readyup.supervisor.operations.checks.preflight import load_baseline
from readyup.supervisor.operations.copying import files_of
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.operations.watching.hooks import run_command
from readyup.supervisor.operations.watching.newer_edits import NewerEdits
from readyup.supervisor.operations.watching.sources import Sources
from readyup.supervisor.operations.watching.syncing import Syncer
from readyup.supervisor.operations.watching.updates import (
    Updater,
    is_deployed,
    is_protected,
    require_unprotected,
)
from readyup.supervisor.planner.copies import one_for_each_slot
from readyup.supervisor.planner.watching.watch import Situation, Update, Work, after_failure
from readyup.supervisor.planner.watching.watch_rules import build_context
from readyup.supervisor.util.text import count, listed, one_line

_MAX_PATHS_SHOWN, _MAX_PATHS_LISTED = 3, 100
_VERBS = {"deploy": "Deploying", "rebuild": "Rebuilding", "restart": "Restarting"}


class Actions:
    """Syncs, updates and runs commands. A failure is reported, and ends nothing."""

    def __init__(
        self, backend: Backend, context: Context, sources: Sources, spec: Spec, edits: NewerEdits
    ) -> None:
        self._backend, self._context, self._sources = backend, context, sources
        self._files = files_of(backend)
        self._updater = Updater(backend, context, sources.request, edits)
        self.edits = edits
        # Whether the last update was left unfinished for a newer edit.
        self.is_overtaken = False
        self.syncer = Syncer(self._files, context)
        self.spec = spec
        # What failures have left undone.
        self.pending = Update()
        # The edited files that the present work is for.
        self.paths: Sequence[str] = ()
        self._sync_error = ""

    def close(self) -> None:
        if self.pending:
            self._updater.save_last_report()

    def require_deployment(self) -> None:
        """Raise unless the project is deployed, is the caller's and is not protected."""
        backend, context = self._backend, self._context
        with closing(backend.rollout(context, None)) as rollout:
            found = rollout.inventory()
            state = load_baseline(backend, context, rollout, found, "deploy", take_over=False).state
        if not (state.current or state.unfinished):
            raise ConfigError(f"{context.project} is not deployed; leave out --no-up.")
        require_unprotected(context.project, is_protected(state))
        self._updater.was_deployed = True

    def is_taken_down(self, state: LedgerState) -> bool:
        return self._updater.was_deployed and not is_deployed(state)

    def situation(self, services: Iterable[str]) -> Situation:
        state, current = read_ledger(self._context)
        replicas = {name: one_for_each_slot(self._containers(name), current) for name in services}
        is_local, files_outlast_run = self._sources.is_local, self._files.outlast_run
        stopped = self.spec.services.keys() if self.is_taken_down(state) else state.stopped.services
        return Situation(self.spec, state, current, replicas, is_local, files_outlast_run, stopped)

    def carry_out(self, work: Work, situation: Situation) -> None:
        for warning in work.warnings:
            self._context.warn(warning)
        self.pending = work.pending
        self.syncer.add(work.copies)
        synced = {it.rule.service for it in work.copies} - work.update.rebuild
        unsynced = {name for name in sorted(synced) if self._sync(name, situation) is None}
        update = replace(work.update, restart=work.update.restart - unsynced)
        if update:
            self.update(update)
        if update and not self.is_overtaken:
            self.catch_up(self.spec.services if update.is_whole else update.services)
        for service, command in work.commands:
            if service not in unsynced | self.pending.failed:
                self._execute(service, command)

    def catch_up(self, services: Iterable[str]) -> None:
        """Give new containers the files that were synced into those before them."""
        situation, restart = self.situation(filter(self.syncer.has_changes, services)), set()
        for name, replicas in situation.replicas.items():
            if name in situation.stopped or not self.syncer.behind(replicas):
                continue
            needs_restart = self._sync(name, situation)
            if needs_restart is not None and (needs_restart or situation.is_down(name)):
                restart |= set() if situation.loses_files_in_restart(name) else {name}
        update = Update(restart=frozenset(restart))
        if update and (situation.is_half_deployed or self.pending.failed & restart):
            update, self.pending = update | self.pending, Update()
        if update:
            self.update(replace(update, rebuild=frozenset(), deploy=update.deploy | update.rebuild))

    def update(self, update: Update, *, is_first: bool = False, yields: bool = True) -> None:
        """Run the transaction. Only the first one raises an error that has touched nothing."""
        spec, action, self.is_overtaken = self.spec, update.action, False
        names = sorted(spec.services if update.is_whole else update.services)
        subject = spec.name if update.is_whole else listed(names)
        self.report("working", action, names, f"{_VERBS[action]} {subject}{self._because()}")
        try:
            partial = self._sources.is_partial
            verdict = self._updater.run(
                spec, update, partial=partial, is_first=is_first, yields=yields
            )
        except ReadyupError as error:
            if self._context.cancel.is_set() or (is_first and not self.edits.has_cancelled()):
                raise
            self.pending |= after_failure(update, spec)
            self.report("failed", action, names, str(error))
            return
        if verdict.interrupted:
            if verdict.teardown.complete:
                self._context.emit(verdict.teardown)
            raise Interrupted() if verdict.teardown.complete else IncompleteError(verdict.summary)
        for name in names if update.is_deploy and verdict.revision is not None else ():
            if context := build_context(spec.services[name]):
                self.syncer.note_build(name, context)
        if not verdict.ok:
            blamed = [it.service for it in verdict.failures]
            started = [it.service for it in verdict.failures if it.status]
            self.pending |= after_failure(update, spec, blamed, started)
        self.is_overtaken = self.edits.has_cancelled() and not (verdict.ok or verdict.failures)
        if not self.is_overtaken:
            self.report("done" if verdict.ok else "failed", action, names, verdict.summary)

    def resume(self) -> None:
        """Finish an update that has yielded to an edit which then called for nothing."""
        update, self.pending = replace(self.pending, failed=frozenset()), Update()
        self.update(update, yields=False)

    def report(self, state: str, action: str, services: Collection[str], summary: str) -> None:
        paths = [one_line(it) for it in self.paths[:_MAX_PATHS_LISTED]]
        masked = self._context.masker.mask(summary)
        self._context.emit(Watched(state, action, sorted(services), paths, masked))

    def _containers(self, service: str) -> list[Replica]:
        containers = self._context.containers
        ids = containers.find({PROJECT_LABEL: self._context.project, SERVICE_LABEL: service})
        return [it for it in map(containers.inspect, ids) if it and it.role is Role.REPLICA]

    def _sync(self, service: str, situation: Situation) -> bool | None:
        """Return whether the service needs a restart for its new files, or None after a failure."""
        replicas = situation.replicas[service]
        if not (behind := self.syncer.behind(replicas)):
            return False
        try:
            needs_restart = self.syncer.deliver(service, replicas)
        except Interrupted:
            raise
        except ReadyupError as error:
            # A retry that no edit has caused says nothing new.
            if self.paths or str(error) != self._sync_error:
                self.report("failed", "sync", [service], f"{service} was not synced: {error}")
            self._sync_error = str(error)
            return None
        where = f"{service} ({count(len(behind), 'replica')})" if len(behind) > 1 else service
        self.report("done", "sync", [service], f"Synced {where}{self._because()}")
        return needs_restart

    def _execute(self, service: str, hook: Json) -> None:
        name = one_line(" ".join(hook["command"]), 80)
        timeout = self.spec.timeout_for(self.spec.services[service])
        try:
            for replica in self.situation([service]).replicas[service]:
                run_command(self._context, replica, hook, timeout)
        except Interrupted:
            raise
        except ReadyupError as error:
            self.report("failed", "exec", [service], f"`{name}` failed: {error}")
        else:
            self.report("done", "exec", [service], f"Ran `{name}` in {service}.")

    def _because(self) -> str:
        folder = self._sources.locate()[0]
        shown = [one_line(os.path.relpath(it, folder)) for it in self.paths[:_MAX_PATHS_SHOWN]]
        if more := len(self.paths) - len(shown):
            shown.append(f"{more} more")
        return f": {listed(shown)} changed." if shown else "."
