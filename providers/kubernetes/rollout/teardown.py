"""Finishing, undoing and taking down, on a cluster. Each can be repeated after a SIGKILL.

In an intent, `serving` has an entry for each workload, whose `slot` is its size; `resources` are
the keys of all objects; and `keep` names the services that the deploy leaves alone.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.bundles import ROLE, bundles_of
from readyup.providers.kubernetes.objects.manifests import (
    Unit,
    is_held,
    size_of,
    template_of,
    units_of,
)
from readyup.providers.kubernetes.objects.storage import (
    CLAIM,
    as_resource,
    claims_written,
    with_claims_only,
)
from readyup.providers.kubernetes.objects.template import stop_grace
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.apply import Rollout, awaited
from readyup.providers.kubernetes.rollout.changes import Comparison
from readyup.providers.kubernetes.rollout.live_objects import Estate, inventory, side_by_side
from readyup.providers.kubernetes.rollout.removal import SLACK, Removal
from readyup.providers.kubernetes.rollout.session import cluster_of
from readyup.supervisor.errors import LedgerError, ReadyupError
from readyup.supervisor.events import Note, Teardown
from readyup.supervisor.model.intent import FinishIntent, RolloutIntent
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import DEPLOY_LABEL, Resource
from readyup.supervisor.model.spec import DEFAULT_GRACE, STORE, Json, Spec
from readyup.supervisor.planner import resource_cleanup as cleanup
from readyup.supervisor.planner.data_warnings import uses_in
from readyup.supervisor.planner.goal import HURRIED_GRACE
from readyup.supervisor.reconcile.cleanup_result import NEW_VOLUME, NOT_OURS
from readyup.supervisor.reconcile.session import Session
from readyup.supervisor.recovery import Extent, Ways, empty_queues, forget_project, save
from readyup.supervisor.store import config as store
from readyup.supervisor.store.client import KEY_VARIABLE
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import listed


def _estate(removal: Removal) -> Estate:
    removal.session.look()
    return Estate(removal.session)


def finish(session: Session, state: State, intent: FinishIntent, spec: Spec) -> Teardown:
    """Past the commit point: let the old pods go, and remove what nothing uses."""
    removal = Removal(session)
    with removal.despite_errors():
        estate, known = _estate(removal), removal.cluster.mirror.known()
        units = {name: unit for name, unit in units_of(spec).items() if name not in intent.keep}
        side_by_side(partial(_settle, estate), units.values())
        removal.drop(estate, unwanted(estate.workloads(), units, intent.keep))
        leaving = _superseded(estate, lambda name: name not in intent.keep)
        removal.see_off(leaving, known, partial(_at_work, session, leaving))
        for pod in leaving(removal.cluster.mirror.known()) if not removal.left else ():
            left = max((pod.replica.drains_until or 0) - time.monotonic(), 1)
            time_left = f"it has up to {format_duration(round(left))} to finish its work"
            session.context.emit(Note(f"{pod.replica.name} drains: {time_left}."))
        removal.drop(estate, _unused(removal, estate, state, units, intent.keep))
        removal.verify(estate)
        _tidy_store(removal, spec)
    if not removal.left:
        save(session, replace(state, intent=None))
    return removal.result(f"revision {state.current} is running")


def _settle(estate: Estate, unit: Unit) -> None:
    """Lift the hold, and close the ports that only the old pods had."""
    live = estate.live.get(names.key_of(unit.workload))
    if live and is_held(live):
        estate.put(unit.sized(size_of(live)))
    for part in unit.parts:
        if part["kind"] == "Service" and estate.widened(part)["spec"] != part["spec"]:
            estate.ensure(part)


def unwanted(items: Collection[Json], units: dict[str, Unit], keep: Collection[str]) -> list[Json]:
    """Those of the services' objects that no unit has. Claims and bundles are no service's."""
    wanted = {names.key_of(item) for unit in units.values() for item in unit.objects}
    owned = (item for item in items if names.service_of(item) not in ("", *keep))
    return [item for item in owned if names.key_of(item) not in wanted]


def _superseded(
    estate: Estate, concerned: Callable[[str], bool]
) -> Callable[[list[Pod]], Iterator[Pod]]:
    """Return what picks the pods that the workloads, as they are now, have no use for."""

    # One that has been stuck on a dead node since before is the cluster's to clear.
    long_ago = time.monotonic() - SLACK

    def leaving(pods: list[Pod]) -> Iterator[Pod]:
        room = {template_of(it): size_of(it) for it in estate.workloads()}
        jobs = {template_of(it) for it in estate.workloads() if it["kind"] == "Job"}
        for pod in (pod for pod in pods if concerned(pod.replica.service)):
            if (due := pod.replica.drains_until) is not None:
                yield from [pod] * (due > long_ago)
            elif pod.template not in room:
                yield from [pod] * (not (pod.over and pod.owned))
            elif pod.template not in jobs and not pod.over:
                # Which of a surplus goes is the cluster's choice. Until it is made, any stands in.
                room[pod.template] -= 1
                yield from [pod] * (room[pod.template] < 0)

    return leaving


def _at_work(session: Session, leaving: Callable[[list[Pod]], Iterator[Pod]]) -> set[str]:
    """Name the workers that are told to go and still have tasks. They are not waited for."""
    going = [pod.replica for pod in leaving(cluster_of(session).mirror.known()) if pod.terminating]
    queues = {Queue.served_by(session.observer.store, it) for it in going}
    working: set[str] = set()
    for queue in filter(None, queues):
        try:
            working |= {holder.replica for holder in queue.load().holders}
        except ReadyupError:
            working |= {replica.name for replica in going if replica.service == queue.service}
    return working & {replica.name for replica in going}


def _unused(
    removal: Removal, estate: Estate, state: State, units: dict[str, Unit], keep: Collection[str]
) -> list[Json]:
    # A draining pod's variables are needed to mask its log.
    held = {pod.secret for pod in removal.cluster.mirror.known()}
    idle = [it for it in estate.live.values() if it["metadata"]["name"] not in held]
    idle = [it for it in idle if it["kind"] == "Service" or not estate.in_use(it)]
    bundles = {
        it["metadata"]["name"]: it for it in idle if names.label_of(it, names.ROLE_LABEL) == ROLE
    }
    # A revision that can be returned to keeps its files.
    for entry in reversed(state.history):
        with suppress(LedgerError):
            if bundles and entry.outcome == "deployed":
                services = removal.session.context.ledger.revision(entry.revision).services
                held = {name for service in services.values() for name in bundles_of(service)}
                bundles = {name: it for name, it in bundles.items() if name not in held}
    return [*unwanted(idle, units, keep), *bundles.values()]


def _tidy_store(removal: Removal, spec: Spec) -> None:
    """Take back the other revision's rights, and delete the status keys of pods that are gone."""
    session = removal.session
    session.executor.restrict(spec)
    if any(service.uses_store for service in spec.services.values()):
        pods = removal.cluster.mirror.known()
        keys = [pod.replica.environment.get(KEY_VARIABLE, "") for pod in pods]
        with suppress(ReadyupError):
            prefix = f"{store.key_prefix(spec.name)}status:"
            session.observer.store.purge(prefix, store.outside_url(spec), keys)


def undo(
    session: Session, state: State, intent: RolloutIntent, previous: Spec | None, first: bool
) -> Teardown:
    """Apply the last good revision again, wait for it, and remove what the deploy made."""
    removal = Removal(session)
    with removal.despite_errors():
        estate, known = _estate(removal), removal.cluster.mirror.known()
        made = [item for item in estate.live.values() if _is_made_by(intent, item)]
        _warn_of_lasting_effects(session, intent, known)
        first = first and not _older_claims(intent, _started(intent, known))
        touched = {it.service for it in intent.serving if it.leaving}
        new = [item for item in estate.workloads() if item in made]
        restored = touched & previous.services.keys() if previous else set()
        for name in {*map(names.service_of, new), *restored}:
            _hurry(removal, estate, intent, name, first)
        removal.drop(estate, new)
        _bring_back(removal, estate, state, intent, previous, touched)
        # A service that did not come back is for the next deploy to mend.
        unrecoverable = len(removal.left)
        concerned = {*map(names.service_of, new), *restored}
        leaving = _superseded(estate, concerned.__contains__)

        def older(pods: list[Pod]) -> Iterator[Pod]:
            return (pod for pod in leaving(pods) if pod.template in intent.containers)

        # Only the failed revision's workers are denied their time to drain.
        removal.see_off(leaving, known, partial(_at_work, session, older))
        if previous:
            wanted = {
                names.key_of(it) for unit in units_of(previous).values() for it in unit.objects
            }
            made = [item for item in made if names.key_of(item) not in wanted]
            _tidy_store(removal, previous)
        removal.drop(estate, [it for it in made if it not in new and not estate.in_use(it)])
        plan = cleanup.after_undo(intent, _claims(estate), set, first=first)
        removal.note_kept((claim.name for claim in plan.kept), NEW_VOLUME)
        removal.carry_out(estate, plan)
        removal.verify(estate)
        save(session, replace(state, intent=None) if len(removal.left) == unrecoverable else state)
    if not intent.serving:
        return removal.result("nothing else was touched" if intent.resources else "")
    return removal.result(
        f"revision {state.current} is back" if previous else "the rest is as it was"
    )


def _is_made_by(intent: RolloutIntent, item: Json) -> bool:
    """Whether the deploy made the object. What becomes of a claim is for the planner to say."""
    marked = names.annotation_of(item, DEPLOY_LABEL) in intent.deploys
    return marked and item["kind"] != CLAIM and names.key_of(item) not in intent.resources


def _claims(estate: Estate) -> list[Resource]:
    return [as_resource(item) for item in estate.live.values() if item["kind"] == CLAIM]


def _started(intent: RolloutIntent, pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.template not in intent.containers and pod.replica.run]


def _older_claims(intent: RolloutIntent, pods: list[Pod]) -> set[str]:
    return {claim for pod in pods for claim in pod.claims if not intent.plans("local", claim)}


def _hurry(
    removal: Removal, estate: Estate, intent: RolloutIntent, service: str, deleting: bool
) -> None:
    """A new pod gets a second to stop, unless it writes to a volume that stays."""
    own = [pod for pod in removal.cluster.mirror.known() if pod.replica.service == service]
    lasting = _older_claims(intent, own) if deleting else any(pod.claims for pod in own)
    grace = _usual_grace(removal, service) if lasting else HURRIED_GRACE
    older = [it for it in estate.workloads(service) if names.key_of(it) in intent.resources]
    if all(it["kind"] == "Job" or is_held(it) for it in older):
        removal.hasten(estate, service, intent.containers, grace)
    else:
        # Its old pods are gone, and it is for the controller to bring them back in turn.
        removal.recall(service, intent.containers, grace)


def _usual_grace(removal: Removal, service: str) -> float:
    """Its stop_grace_period. A handler's pod holds its time to drain in place of that."""
    known = removal.session.executor.known
    graces = [stop_grace(it) for (name, _), it in known.items() if name == service]
    own = (pod.replica for pod in _of_services([service], removal.cluster.mirror.known()))
    graces += [it.grace for it in own if "READYUP_HANDLER" not in it.environment]
    return max(graces, default=DEFAULT_GRACE)


def _warn_of_lasting_effects(session: Session, intent: RolloutIntent, pods: list[Pod]) -> None:
    ran = _started(intent, pods)
    if intent.serving and (jobs := sorted({p.replica.service for p in ran if not p.owned})):
        session.context.warn(f"These jobs ran, and their work is not undone: {listed(jobs)}.")
    if claims := _older_claims(intent, ran):
        text = f"New replicas could write to {listed(sorted(claims))}; that data is not put back."
        session.context.warn(text)


def _bring_back(
    removal: Removal,
    estate: Estate,
    state: State,
    intent: RolloutIntent,
    previous: Spec | None,
    touched: set[str],
) -> None:
    session = removal.session
    for name in sorted(touched - {*(previous.services if previous else ())}):
        removal.note(f"{name} is not as it was", "no revision says how it was")
    if previous is None or not touched:
        return
    session.context.emit(Note(f"Bringing back revision {state.current}."))
    steps = Comparison(removal.cluster, estate, previous, state.completed).steps(previous, touched)
    heeded = {it.service for it in intent.serving if it.awaited}
    for it in intent.serving:
        if (step := steps.get(it.service)) and step.unit.service.is_job:
            # Its Job is still there, and running it again would be no undoing.
            steps[it.service] = replace(step, applies=False, done=True)
        elif step:
            steps[it.service] = replace(
                step, size=it.slot, applies=step.applies or step.size != it.slot
            )

    session.observer.proven = state.proven
    with closing(Rollout(session, estate, previous, steps, heeded=heeded)) as back:
        outcome = back.run()
    failures = session.inquest.all(previous, outcome.failures)
    for failure in failures:
        session.context.emit(failure)
        removal.note(f"{failure.replica} is not ready again", failure.cause)
    if failures:
        session.context.save_report("deploy", state.current, "the undo failed", failures)


def down(session: Session, state: State, spec: Spec | None, extent: Extent) -> Teardown:
    removal = Removal(session)
    with removal.despite_errors():
        estate, mirror = _estate(removal), removal.cluster.mirror
        spared = {it.service for it in inventory(session) if not extent.containers(it)}
        present = {*map(names.service_of, estate.workloads())}
        present |= {pod.replica.service for pod in mirror.known()}
        written = {claim for it in estate.workloads() for claim in claims_written(it)}
        for wave in _waves(spec, present - spared):
            known = mirror.known()
            for name in wave:
                removal.hasten(estate, name, (), _usual_grace(removal, name))
            removal.drop(estate, [it for it in estate.workloads() if names.service_of(it) in wave])
            removal.see_off(partial(_of_services, wave), known)
        claims, rest = _claims(estate), [it for it in estate.live.values() if it["kind"] != CLAIM]
        removal.drop(estate, [it for it in rest if names.service_of(it) not in spared])
        plan = cleanup.after_down(claims, volumes=extent.volumes, external=extent.external)
        removal.note_kept_by_down(plan.kept, extent.external)
        removal.note_kept(written - {it.name for it in claims} - {*extent.external}, NOT_OURS)
        removal.carry_out(estate, plan)
        removal.verify(estate)
        if spec and extent.volumes:
            empty_queues(session, spec)
        if not removal.left:
            forget_project(session, state, extent, plan.kept)
    return removal.result()


def _of_services(services: Collection[str], pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.replica.service in services]


def _waves(spec: Spec | None, remaining: set[str]) -> Iterator[set[str]]:
    """A service stops after those that use it."""
    while remaining:
        services = (
            [spec.services[name] for name in remaining & spec.services.keys()] if spec else []
        )
        needs = (d.service for service in services if spec for d in awaited(spec, service))
        needed = {name for name in needs if not (spec and spec.services[name].is_job)}
        wave = remaining - needed - {STORE} or remaining
        yield wave
        remaining = remaining - wave


ON_CLUSTERS = Ways(inventory, lambda spec: uses_in(with_claims_only(spec)), finish, undo, down)
