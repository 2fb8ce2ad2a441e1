"""The loop of `watch`: wait for edits, plan, act, and wait again whatever the outcome."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import (
    ConfigError,
    Interrupted,
    ReadyupError,
    RefusedError,
    UnavailableError,
)
from readyup.supervisor.events import Note
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Slot, Spec
from readyup.supervisor.operations.status import read_ledger
from readyup.supervisor.operations.watching.actions import Actions
from readyup.supervisor.operations.watching.held_edits import HeldEdits
from readyup.supervisor.operations.watching.monitor import Monitor
from readyup.supervisor.operations.watching.mounted_code import OwnWrites, discard_stale_bytecode
from readyup.supervisor.operations.watching.newer_edits import NewerEdits
from readyup.supervisor.operations.watching.sources import NOTHING_TO_WATCH, Sources
from readyup.supervisor.planner.copies import one_for_each_slot
from readyup.supervisor.planner.watching.watch import (
    Copy,
    Update,
    Work,
    initial_copies,
    matches,
    outlasts_start,
    plan_work,
)
from readyup.supervisor.planner.watching.watch_rules import RETRY, Rule, writable_folders
from readyup.supervisor.state import lock
from readyup.supervisor.util import clock
from readyup.supervisor.util.file_index import FileChange
from readyup.supervisor.util.file_watcher import FileWatcher
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed

_TICK = 0.1
# How soon edits are retried after the engine or the ledger did not respond.
_RETRY_INTERVAL = 3.0
# How often the ledger is asked whether a stopped service that has edits was started.
_START_INTERVAL = 0.5


def watch(
    backend: Backend, context: Context, sources: Sources, spec: Spec, *, up: bool, quiet: bool
) -> None:
    """Follow edits until `context.cancel` is set."""
    rules = sources.rules(spec)
    if not rules.rules:
        raise ConfigError(NOTHING_TO_WATCH)
    with ExitStack() as stack, ignoring(Interrupted):
        # This comes first, so that an edit during the first deploy is not lost.
        watcher = stack.enter_context(closing(FileWatcher(rules, context.warn)))
        edits = NewerEdits(watcher, rules, context.cancel)
        actions = stack.enter_context(closing(Actions(backend, context, sources, spec, edits)))
        if not up:
            actions.require_deployment()
        monitor = stack.enter_context(closing(Monitor(context, shows_output=not quiet)))
        _Loop(context, sources, actions, watcher, monitor).run(up=up)


class _Loop:
    """One watch, from its first deploy to its end."""

    def __init__(
        self,
        context: Context,
        sources: Sources,
        actions: Actions,
        watcher: FileWatcher,
        monitor: Monitor,
    ) -> None:
        self._context, self._sources, self._actions = context, sources, actions
        self._watcher, self._monitor = watcher, monitor
        self._rules = actions.edits.rules
        self._own_writes = OwnWrites(context.warn)
        # The failed services whose files the rules include.
        self._failed: Collection[str] = frozenset()
        # Changes that could not be dealt with, and when to try again.
        self._postponed: dict[FileChange, None] = {}
        self._retry_at = 0.0
        self._held, self._check_starts_at = HeldEdits(), 0.0
        # Since the last edit: the slots that were synced again, and the services seen to crash.
        self._caught_up: set[Slot] = set()
        self._crashed: set[str] = set()
        self._idle_since = clock.monotonic()

    def run(self, *, up: bool) -> None:
        self._monitor.services = self._watched
        self._warn_of_missing_paths()
        # On Kubernetes and EC2, the first deploy creates the place that the monitor looks at.
        target = self._context.target
        if has_place := not up or target is None or bool(target.since):
            self._monitor.start(backlog=0)
        if up:
            began = clock.now()
            self._actions.update(Update(is_whole=True), is_first=True)
            self._own_writes.last_update = began, clock.now()
        if not has_place:
            self._monitor.start(backlog=None)
        self._sync_initially(self._rules.rules)
        self._become_idle(f"Watching {listed(sorted(self._watched))}. Press Ctrl-C to stop.")
        while not self._context.cancel.is_set():
            self._monitor.check()
            if changes := self._next_changes():
                self._respond(changes)
            elif self._actions.is_overtaken:
                self._actions.resume()
                self._become_idle()
            else:
                with ignoring(UnavailableError, RefusedError):
                    self._check_starts()
                    self._check_containers()

    @property
    def _watched(self) -> frozenset[str]:
        return frozenset(it.service for it in self._rules.rules if it.action != RETRY)

    def _next_changes(self) -> list[FileChange]:
        writable = writable_folders(self._actions.spec, is_local=True)
        changes = self._watcher.changes(_TICK)
        if self._sources.is_local:
            changes = self._own_writes.without(changes, writable)
        if changes or clock.monotonic() >= self._retry_at:
            newer = {(it.path, it.is_folder) for it in changes}
            return [it for it in self._postponed if it[:2] not in newer] + changes
        return []

    def _respond(self, changes: Sequence[FileChange]) -> None:
        actions, began, rules = self._actions, clock.now(), self._rules
        edits = matches(rules.rules, changes)
        own_files = [it.path for it in changes if it.path in rules.project_files]
        if not (edits or own_files):
            return
        actions.paths = sorted({*own_files, *(it.change.path for it in edits)})
        is_reread = bool(own_files) and self._read_again()
        for it in changes if self._sources.is_local else ():
            if discard_stale_bytecode(it.path):
                self._watcher.index.refresh([it.path])
        try:
            work = self._apply(edits, actions.spec.services if is_reread else ())
            if is_reread:
                known = {it.key for it in rules.rules if it.initial_sync}
                self._sync_initially([it for it in self._rules.rules if it.key not in known])
        except ReadyupError as error:
            if self._context.cancel.is_set():
                raise
            if not self._postponed:
                actions.report("failed", "", (), f"{str(error).rstrip('.')}. Trying again.")
            self._postponed = dict.fromkeys(changes)
            self._retry_at = clock.monotonic() + _RETRY_INTERVAL
            return
        self._postponed = {}
        self._finish(edits, work, began)

    def _apply(self, edits: Sequence[Copy], undeployed: Collection[str]) -> Work:
        """Carry out what the edits call for, and hold back the part for stopped services.

        The project's files have changed since the `undeployed` services were deployed.
        """
        actions, edited = self._actions, {it.rule.service for it in edits}
        situation = actions.situation(edited)
        if stopped := {*edited, *undeployed}.intersection(situation.stopped):
            held = (it for it in edits if it.rule.service in stopped)
            held = (it for it in held if outlasts_start(it, situation))
            self._held.add(held, stopped.intersection(undeployed))
            names = listed(sorted(stopped))
            why = "Stopped, so the edit is not applied until `readyup start`"
            if actions.is_taken_down(situation.state):
                why = "Taken down, so the edit is not applied until `readyup deploy`"
            self._context.emit(Note(f"{why}: {names}."))
        work = plan_work(edits, situation, actions.pending, is_file_changed=bool(undeployed))
        actions.carry_out(work, situation)
        return work

    def _check_starts(self) -> None:
        """Apply the edits that were made to stopped services which have been started since."""
        if not self._held.services or clock.monotonic() < self._check_starts_at:
            return
        self._check_starts_at = clock.monotonic() + _START_INTERVAL
        state, began = read_ledger(self._context)[0], clock.now()
        # After a `down` there is nothing to bring up to date.
        started = self._held.services - state.stopped.services if state.current else set()
        if not started or self._is_another_command_at_work():
            return
        edits, undeployed = self._held.of(started, self._rules.rules)
        self._actions.paths = sorted({it.change.path for it in edits})
        self._held.remove(started)
        try:
            work = self._apply(edits, undeployed)
        except ReadyupError:
            self._held.add(edits, undeployed)
            raise
        self._finish(edits, work, began)

    def _finish(self, edits: Sequence[Copy], work: Work, began: float) -> None:
        if work.update:
            self._own_writes.last_update = began, clock.now()
        self._caught_up.clear()
        self._crashed -= {it.rule.service for it in edits} | work.update.services
        if not self._actions.is_overtaken:
            self._become_idle(since=None if work.update else self._idle_since)

    def _read_again(self) -> bool:
        """Read the project's files. If they are broken, say so and keep the last good rules."""
        actions, is_read = self._actions, False
        try:
            actions.spec, is_read = self._sources.read(self._context.project), True
        except Interrupted:
            raise
        except ReadyupError as error:
            actions.report("failed", "deploy", (), str(error))
        self._select(keeps_files=not is_read)
        return is_read

    def _select(self, *, keeps_files: bool = True) -> None:
        """Watch what the spec and the failures now call for."""
        self._failed = self._actions.pending.failed
        known = self._rules.project_files if keeps_files else ()
        self._rules = self._sources.rules(self._actions.spec, self._failed, known)
        self._watcher.select(self._rules)
        self._actions.edits.rules = self._rules
        self._actions.syncer.keep_only(self._rules.rules)
        self._monitor.services = self._watched

    def _become_idle(self, summary: str = "", since: float | None = None) -> None:
        if self._actions.pending.failed != self._failed:
            self._select()
        self._idle_since = clock.monotonic() if since is None else since
        self._actions.paths = ()
        self._actions.report("waiting", "", self._watched, summary)

    def _warn_of_missing_paths(self) -> None:
        for path in {it.path: None for it in self._rules.rules if not it.is_default}:
            if not os.path.exists(path):
                self._context.warn(f"{path} does not exist. It is watched in case it appears.")

    def _sync_initially(self, rules: Sequence[Rule]) -> None:
        actions, files = self._actions, self._watcher.index.files()
        if copies := initial_copies(rules, files, actions.spec, is_local=self._sources.is_local):
            actions.syncer.add(copies, is_initial=True)
            actions.catch_up({it.rule.service for it in copies})

    def _check_containers(self) -> None:
        """Explain a crash that no update has seen, and sync into containers that others made."""
        actions, replicas = self._actions, one_for_each_slot(self._monitor.replicas, None)
        replicas = [it for it in replicas if it.service in actions.spec.services]
        explained = self._crashed | actions.pending.failed
        ended = (it for it in replicas if it.exit_code and not it.running)
        crashes = [r for r in ended if r.service not in explained and r.ended > self._idle_since]
        # Once for each edit: a daemon would keep replacing a replica that the files crash.
        behind = actions.syncer.behind([it for it in replicas if it.running])
        behind = [it for it in behind if it.place not in self._caught_up]
        if not (crashes or behind) or self._is_another_command_at_work():
            return
        for replica in {it.service: it for it in crashes}.values():
            self._explain_crash(replica)
        if behind := [it for it in behind if it.service not in self._crashed]:
            self._caught_up.update(it.place for it in behind)
            actions.catch_up({it.service for it in behind})
            self._become_idle()

    def _is_another_command_at_work(self) -> bool:
        holder = self._context.ledger.storage.lock(lock.LOCK).holder()
        if is_at_work := holder is not None and not lock.is_daemon(holder):
            # It reports the failures that it causes.
            self._idle_since = clock.monotonic()
        return is_at_work

    def _explain_crash(self, replica: Replica) -> None:
        self._crashed.add(replica.service)
        spec = self._actions.spec
        if spec.services[replica.service].tasks.ephemeral:
            return
        if not self._context.containers.ending(replica).is_from_outside:
            self._context.emit(failure := self._monitor.failure_of(spec, replica))
            summary = f"{replica.name} has exited: {failure.located_cause}"
            self._actions.report("failed", "", [replica.service], summary)
