"""Stops services on Docker engines, and keeps their containers."""

from __future__ import annotations

from readyup.supervisor.model.intent import StopIntent
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.actions import Stop
from readyup.supervisor.planner.deploy.stopping import plan_stop
from readyup.supervisor.reconcile.cleanup_result import CleanupResult
from readyup.supervisor.reconcile.reconciler import Reconciler
from readyup.supervisor.reconcile.session import TICK
from readyup.supervisor.util import clock


def stop_services(
    reconciler: Reconciler, spec: Revision, intent: StopIntent, result: CleanupResult
) -> None:
    """Stop the intent's services, verify that, and note in `result` what may still run."""
    reconciler.begin_phase()
    session, fresh = reconciler.session, False
    while True:
        seen = reconciler.observe_with_retry(fresh=fresh)
        plan = plan_stop(spec, intent, seen, clock.monotonic())
        is_done = not (plan.actions or plan.is_waiting or seen.busy)
        if is_done and fresh:
            break
        # An event may have been lost, so every container is inspected again at the end.
        fresh = is_done
        session.progress.report_stopping(it.replica for it in plan.actions if isinstance(it, Stop))
        reconciler.act(plan.actions, spec, seen)
        if not fresh:
            session.observer.wait(TICK)
    result.note_unreachable(seen.unreachable_hosts)
    for replica in (it for it in seen.replicas if service_behind(it.service) in intent.services):
        if refusal := seen.refusals.get(replica.id):
            result.note(f"container {replica.name}", refusal.message)
