"""`readyup stop`, which stops services and keeps their containers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.rollout import StoppingRollout
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ConfigError,
    IncompleteError,
    Interrupted,
    ReadyupError,
    UnavailableError,
)
from readyup.supervisor.events import Note, Teardown, Verdict
from readyup.supervisor.model.intent import StopIntent
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import is_system, without_system
from readyup.supervisor.operations.checks.compose_project import refuse_compose_project
from readyup.supervisor.operations.checks.preflight import load_baseline, require_every_host
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.deploy import verdicts
from readyup.supervisor.operations.deploy.ledger_requests import require_current_revision
from readyup.supervisor.operations.installed_daemon import DaemonUpkeep
from readyup.supervisor.operations.stopped_services import observe_slots
from readyup.supervisor.operations.transaction import Transaction, begin
from readyup.supervisor.planner.deploy.stopping import dependents_of, state_for_stop
from readyup.supervisor.state import lock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed, one_line


def stop(
    backend: Backend,
    context: Context,
    names: Collection[str],
    grace: float | None,
    lock_wait: float,
) -> Verdict:
    """Stop the named services, or with none the project. `grace` overrides their grace periods."""
    with begin(backend, context, "stop", lock_wait) as transaction:
        rollout = transaction.rollout
        if not isinstance(rollout, StoppingRollout):
            raise ConfigError("This target's provider cannot stop services. Use `scale` or `down`.")
        inventory = rollout.inventory()
        require_every_host(context)
        base = load_baseline(backend, context, rollout, inventory, "stop", take_over=False)
        if base.is_first_deploy:
            return _nothing_to_stop(context, base.state, names)
        spec = require_current_revision(context, base, names)
        for name in filter(is_system, names):
            raise ConfigError(
                f"{name} cannot be stopped by itself; stop the services that use it instead."
            )
        _refuse_earlier_daemon(context)
        if context.cancel.is_set():
            raise Interrupted()
        state = base.state
        if isinstance(state.intent, StopIntent) and grace is not None:
            # The earlier stop may have been killed because its timeout was too long.
            state = replace(state, intent=replace(state.intent, grace=grace))
        if transaction.recover(state, spec, undoes_edit=True) is None:
            return _stop(transaction, state, spec, names, grace)
        try:
            return _stop(transaction, context.ledger.load(), spec, names, grace)
        except (ConfigError, UnavailableError, Interrupted) as error:
            raise verdicts.after_recovery(error) from error


def _nothing_to_stop(context: Context, state: LedgerState, names: Collection[str]) -> Verdict:
    """Succeed as Compose does, unless Compose runs the project or the file lacks a service."""
    refuse_compose_project(context, Revision(context.project), state)
    if names and context.caller.source()[0] and (known := context.caller.services()):
        require_services(context.project, names, known)
    return Verdict(True, summary=f"{context.project} is not deployed, so there is nothing to stop.")


def _refuse_earlier_daemon(context: Context) -> None:
    leader = context.ledger.storage.lock(lock.DAEMON).holder()
    if leader and not (lock.is_installed(leader) or lock.WITH_STOPS in leader):
        raise ConfigError(
            f"A daemon of an earlier release is watching {context.project}, and would start the "
            f"services again. {NOTHING_TOUCHED} Restart the daemon with this version of readyup. "
            f"The running daemon is {one_line(leader)}."
        )


def _stop(
    transaction: Transaction,
    state: LedgerState,
    spec: Revision,
    names: Collection[str],
    grace: float | None,
) -> Verdict:
    backend, context = transaction.backend, transaction.context
    if state.unfinished:
        raise IncompleteError(
            "Nothing was stopped, because an interrupted deploy has not been undone yet."
        )
    if backend.hosts:
        backend.hosts.save()
    state = replace(state, daemon=DaemonUpkeep(backend, context).before_stop(state))
    slots = observe_slots(backend, context, state, spec)
    require_every_host(context)
    if context.cancel.is_set():
        raise Interrupted()
    state = transaction.write_stop_intent(state_for_stop(state, spec, slots, names, grace))
    intent = state.intent
    assert isinstance(intent, StopIntent)
    result = transaction.finish_stop(state, intent, spec)
    if not result.complete:
        summary = f"stop did not finish: {'; '.join(result.left)}. Run `readyup stop` again."
        return Verdict(False, state.current, [], result, summary, stopped=state.stopped_names)
    running = {it.slot.service for it in slots if it.replica and it.replica.alive}
    running |= {it.name for it in spec.ordered if it.is_scheduled_job}
    for name, needed in dependents_of(spec, intent.services).items():
        if name in running and name not in state.stopped:
            context.warn(f"{name} is not stopped, and depends on {listed(needed)}.")
    if not names:
        _mention_what_runs_on(transaction, state, spec)
    summary = _describe(context.project, names, intent)
    return Verdict(True, state.current, [], Teardown(), summary, stopped=state.stopped_names)


def _mention_what_runs_on(transaction: Transaction, state: LedgerState, spec: Revision) -> None:
    backend, context = transaction.backend, transaction.context
    with ignoring(ReadyupError):
        one_offs = backend.one_offs(context).list().replicas if backend.one_offs else []
        if running := sorted(one_line(it.name) for it in one_offs if it.running):
            context.emit(Note(f"These one-off containers keep running: {listed(running)}."))
    with ignoring(ReadyupError):
        present = transaction.rollout.inventory() if spec.spared else ()
        services = {service_behind(it.service) for it in present}
        if spared := sorted(without_system(services & {*map(service_behind, spec.spared)})):
            context.emit(Note(f"Not part of this revision, and left alone: {listed(spared)}."))
    if state.daemon is not None:
        context.emit(
            Note("The installed daemon keeps running, but does not start stopped services.")
        )
    if backend.infrastructure.has_resources:
        context.emit(Note("The instances keep running, and cost money until `readyup down`."))


def _describe(project: str, names: Collection[str], intent: StopIntent) -> str:
    if not names:
        return f"{project} is stopped. `readyup start` or `deploy` starts it again."
    done = sorted({*names} - {*intent.services})
    completed = f"Already completed, so there is nothing to stop: {listed(done)}." if done else ""
    if not intent.services:
        return completed
    remedy = f"`readyup start {' '.join(intent.services)}`"
    text = f"Stopped {listed(intent.services)}, until {remedy}."
    return f"{text} {completed}".strip()
