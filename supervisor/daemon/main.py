"""Starts the daemon's parts: its loop, its webhook, its metrics and the repair of machines."""

from __future__ import annotations

from contextlib import ExitStack, nullcontext
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.daemon.installed import as_installed
from readyup.supervisor.daemon.loop import run_loop
from readyup.supervisor.daemon.stats import DaemonStats
from readyup.supervisor.daemon.webhook import Notice, WebhookSender
from readyup.supervisor.errors import Interrupted, ReadyupError, describe_error
from readyup.supervisor.events import Emit, Event, Note
from readyup.supervisor.operations import commands
from readyup.supervisor.operations.deploy.ledger_requests import Move
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.planner.healing.backoff import Backoff
from readyup.supervisor.util.workers import Workers, reporting_failures

_REPAIR_INTERVAL = 5.0
_STOP_TIMEOUT = 5.0


def run_daemon(
    backend: Backend, context: Context, listen: str | None, backoff: Backoff, stuck_after: float
) -> None:
    """Run the daemon until `context.cancel` is set, or raise once one of its threads has failed."""
    stats = DaemonStats()

    def stop(thread: str, error: Exception) -> None:
        if not context.cancel.is_set():
            stats.failure = f"The daemon's thread {thread!r} has failed: {describe_error(error)}."
            context.cancel.set()
            # The loop may be waiting for a request, so this is said at once.
            context.warn(stats.failure)

    with reporting_failures(stop), as_installed(context) if backend.only_host else nullcontext():
        _run_parts(backend, context, listen, backoff, stuck_after, stats)
    if stats.failure:
        raise ReadyupError(
            f"{stats.failure} Start the daemon again; with --debug it prints the traceback."
        )


def _run_parts(
    backend: Backend,
    context: Context,
    listen: str | None,
    backoff: Backoff,
    stuck_after: float,
    stats: DaemonStats,
) -> None:
    listeners: list[Emit] = [context.emit]
    with ExitStack() as stack:
        webhook = WebhookSender(context.warn)
        stack.callback(webhook.close)
        if listen is not None:
            from readyup.supervisor.daemon.metrics import Metrics, Server, parse_listen

            metrics = Metrics(context.project, stats, stuck_after)
            server = Server(parse_listen(listen), metrics)
            stack.callback(server.close)
            listeners.append(metrics.count)
            context.emit(Note(f"Serving /metrics and /health on {server.address}."))

        def emit(event: Event) -> None:
            for listener in listeners:
                listener(event)
            if stats.notify and isinstance(event, Notice):
                webhook.send(stats.notify, event)

        context = replace(context, emit=emit)
        # Replacing a machine takes minutes, and healing on the others must not wait for that.
        workers = Workers("daemon")
        workers.spawn("repair", _repair_machines, backend, context, stats, backoff)
        stack.callback(workers.join, _STOP_TIMEOUT)
        stack.callback(context.cancel.set)
        run_loop(backend, context, backoff, stats)


def _repair_machines(
    backend: Backend, context: Context, stats: DaemonStats, backoff: Backoff
) -> None:
    """Replace lost machines, and move their replicas to the new ones."""
    failures = 0
    while not context.cancel.wait(_REPAIR_INTERVAL + backoff.delay(failures, 1)):
        try:
            is_responsible = stats.is_leader or stats.leads_repairs
            if is_responsible and (why := backend.infrastructure.repair(context)):
                verdict = commands.deploy(backend, context, Move(why), Options())
                context.emit(Note(verdict.summary, "info" if verdict.ok else "warning"))
                failures = 0 if verdict.ok else failures + 1
        except Interrupted:
            return
        except ReadyupError as error:
            failures += 1
            context.warn(f"The hosts could not be checked or replaced: {error}")
