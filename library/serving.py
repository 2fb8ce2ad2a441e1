"""Assembles the daemon: its loop, its webhook, its metrics, and the care of a site's hosts."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from readyup.sites import Site
from readyup.supervisor.daemon.loop import Vitals
from readyup.supervisor.daemon.webhook import Notifier
from readyup.supervisor.errors import Interrupted, ReadyupError
from readyup.supervisor.events import CrashLoop, Emit, Event, Note, Recovered
from readyup.supervisor.operations.requests import Move
from readyup.supervisor.operations.transaction import Options, deploy
from readyup.supervisor.planner.heal import Backoff
from readyup.supervisor.reconcile.session import Context

_TEND_EVERY = 5.0
_PARTING = 5.0


def serve(
    site: Site, context: Context, listen: str | None, backoff: Backoff, stuck_after: float
) -> None:
    vitals = Vitals()
    listeners: list[Emit] = [context.emit]
    with ExitStack() as stack:
        notifier = Notifier(context.warn)
        stack.callback(notifier.close)
        if listen is not None:
            from readyup.supervisor.daemon.metrics import Metrics, Server, parse_listen

            metrics = Metrics(context.project, vitals, stuck_after)
            server = Server(parse_listen(listen), metrics)
            stack.callback(server.close)
            listeners.append(metrics.count)
            context.emit(Note(f"Serving /metrics and /health on {server.address}."))

        def emit(event: Event) -> None:
            for listener in listeners:
                listener(event)
            if vitals.notify and isinstance(event, CrashLoop | Recovered):
                notifier.send(vitals.notify, event)

        context = replace(context, emit=emit)
        # Replacing a host takes minutes, which healing on the others must not wait for.
        tender = threading.Thread(target=_tend, args=[site, context, vitals, backoff], daemon=True)
        tender.start()
        stack.callback(tender.join, _PARTING)
        stack.callback(context.cancel.set)
        site.run_daemon(context, backoff, vitals)


def _tend(site: Site, context: Context, vitals: Vitals, backoff: Backoff) -> None:
    failures = 0
    while not context.cancel.wait(_TEND_EVERY + backoff.delay(failures, 1)):
        try:
            if vitals.on_duty and (why := site.tend(context)):
                verdict = site.deploying(
                    context, None, partial(deploy, context, Move(why), Options())
                )
                context.emit(Note(verdict.summary, "info" if verdict.ok else "warning"))
                failures = 0 if verdict.ok else failures + 1
        except Interrupted:
            return
        except ReadyupError as error:
            failures += 1
            context.warn(f"The hosts could not be tended: {error}")
