"""A deploy to a cluster. Its ledger work, its verdict and its reports are those of any deploy."""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import replace
from functools import partial

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.manifests import size_of, template_of, units_of
from readyup.providers.kubernetes.objects.probes import left_to_us
from readyup.providers.kubernetes.objects.storage import storage_warnings
from readyup.providers.kubernetes.rollout import teardown
from readyup.providers.kubernetes.rollout.apply import Rollout
from readyup.providers.kubernetes.rollout.changes import (
    Comparison,
    Step,
    marks_of,
    refuse_handover,
    with_marks,
)
from readyup.providers.kubernetes.rollout.live_objects import Estate
from readyup.providers.kubernetes.rollout.session import ClusterSession, cluster_of
from readyup.supervisor.events import Verdict
from readyup.supervisor.model.intent import FinishIntent, Planned, RolloutIntent, Serving
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import NO_RESTART, Resource
from readyup.supervisor.model.spec import Json
from readyup.supervisor.operations.preflight import preflight
from readyup.supervisor.operations.requests import Aim, Request, remembered
from readyup.supervisor.operations.transaction import Deploy, Options, Outcome
from readyup.supervisor.planner.condition import job_mark
from readyup.supervisor.planner.rollout import Plan
from readyup.supervisor.reconcile.session import Context
from readyup.supervisor.state import codec
from readyup.supervisor.state.lock import locked


def deploy(context: Context, request: Request, options: Options) -> Verdict:
    began, who = time.monotonic(), (context.ledger.shelf, context.project, request.command)
    with (
        locked(*who, options.lock_wait, context.emit, context.cancel) as latch,
        ClusterSession(context, latch) as session,
    ):
        return _Deploy(session, request, options, began).run()


def widened(aim: Aim, state: State) -> Aim:
    """What an unfinished deploy has touched is put right too, though this one does not name it."""
    serving = state.unfinished.serving if state.unfinished else []
    touched = {it.service for it in serving if it.leaving and it.service in aim.spec.services}
    return replace(aim, scope=aim.scope | touched)


def left_alone(aim: Aim, estate: Estate, state: State) -> set[str]:
    """Name the services whose objects the deploy neither changes nor removes."""
    before = state.unfinished.resources if state.unfinished else estate.live
    present = {names.service_of(item) for key, item in estate.live.items() if key in before}
    return aim.untouched | (present - aim.scope if aim.partial else set())


def refuse_shared_claims(aim: Aim, estate: Estate, steps: dict[str, Step], state: State) -> None:
    """A service that has left the file gives up its claims, though its pods are left running."""
    keep = {name for name in left_alone(aim, estate, state) if not aim.is_orphan(name)}
    refuse_handover(estate.workloads(), steps, keep)


def replaced(steps: dict[str, Step]) -> set[str]:
    return {name for name, step in steps.items() if step.replaces}


class _Deploy(Deploy):
    ways = teardown.ON_CLUSTERS

    def _validate(self, aim: Aim) -> None:
        preflight(self.session, aim, quietly=True)
        if self.previous:
            estate, cluster = Estate(self.session), cluster_of(self.session)
            Comparison(cluster, estate, self.previous, self.state.completed).of(aim)

    def _pursue(self, aim: Aim) -> Verdict:
        session, state, cluster = self.session, self.state, cluster_of(self.session)
        missing = preflight(session, aim)
        estate = Estate(session)
        seen = session.observe()
        session.observer.proven, completed = remembered(
            self.ledger, state, self.previous, aim.spec, seen
        )
        comparison = Comparison(cluster, estate, self.previous, completed)
        aim, steps = comparison.of(widened(aim, state))
        # A restart makes no revision.
        same = with_marks(aim.spec, marks_of(self.previous)) == self.previous
        revision = state.current if same and state.current else state.next_revision
        intent = self._intent(revision, estate, steps, missing, left_alone(aim, estate, state))
        refuse_shared_claims(aim, estate, steps, state)
        claims = cluster.resources(cluster.project) if missing or self.unfinished else []
        facts = aim.spec, self.base, replaced(steps), aim.scope, missing, claims
        self._begin(aim, revision, storage_warnings(*facts))

        declare = partial(self._declare, aim, intent)
        units = {name: it for name, it in units_of(aim.spec).items() if name not in intent.keep}
        surplus = teardown.unwanted(estate.workloads(), units, intent.keep)
        rollout = Rollout(session, estate, aim.spec, steps, before_acting=declare)
        with closing(rollout):
            if not same or self.unfinished or surplus:
                declare()
            verdict = self._attempt(aim, revision, rollout.run, partial(self._close, aim, intent))
        if verdict.ok:
            self._name_unused_volumes(aim, claims)
        return verdict

    def _intent(
        self,
        revision: int,
        estate: Estate,
        steps: dict[str, Step],
        missing: list[Resource],
        keep: set[str],
    ) -> RolloutIntent:
        pods = cluster_of(self.session).mirror.known()

        def serving(workload: Json) -> Serving:
            size, template = size_of(workload), template_of(workload)
            well = sum(pod.ready and pod.template == template for pod in pods) >= size
            who = names.key_of(workload), names.service_of(workload)
            return Serving(*who, size, "", NO_RESTART, awaited=well, leaving=False)

        templates = {*map(template_of, estate.workloads()), *(pod.template for pod in pods)}
        present = [*map(serving, estate.workloads())]
        # The way back from a deploy that takes over is that of the one which it took over from.
        base = self.unfinished or RolloutIntent(0, [], present, sorted(templates), [*estate.live])
        acting = {name for name, step in steps.items() if step.acts}
        # A name that passes to another service has to be given back by an undo.
        taken = {names.key_of(part) for step in steps.values() for part in step.parts}
        acting |= {names.service_of(item) for key, item in estate.live.items() if key in taken}
        return replace(
            base,
            revision=revision,
            deploys=[*base.deploys, self.id],
            serving=[
                replace(it, leaving=it.leaving or it.service in acting) for it in base.serving
            ],
            makes=sorted({*base.makes, *(Planned(it.host, it.name) for it in missing)}),
            keep=sorted(keep),
        )

    def _close(self, aim: Aim, intent: RolloutIntent, plan: Plan) -> Outcome:
        state, positions = self.state, plan.positions
        done = {job_mark(p.service, p.slot) for p in positions if p.condition.state == "completed"}
        done |= {mark for mark in state.completed if mark.partition(":")[0] in intent.keep}
        runs = {pod.id: pod.replica.run for pod in cluster_of(self.session).mirror.known()}
        proven = {uid: run for uid, run in state.proven.items() if runs.get(uid) == run}
        probed = {service.name for service in aim.services if left_to_us(service)}
        proven |= {r.id: r.run for p in positions if (r := p.replica) and r.service in probed}
        stored = self.previous if intent.revision == state.current else None
        if stored and codec.encode_revision(stored) != codec.encode_revision(aim.spec):
            self.ledger.amend_revision(intent.revision, aim.spec)
        state = self._committed(aim, intent.revision, self.base.replicas)
        state = replace(state, proven=proven, completed=sorted(done))
        if self.entry:
            unfinished = intent.resources or self.unfinished
            state = replace(
                state, intent=FinishIntent(intent.revision, intent.keep) if unfinished else None
            )
        return Outcome(state, changed=self.entry is not None)
