"""Decides what the ledger records at each step of a deploy, and what stays after its commit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from readyup.supervisor.model.intent import FinishIntent, RolloutIntent
from readyup.supervisor.model.records import WATCH, HistoryEntry, LedgerState
from readyup.supervisor.model.replica import NO_RESTART, Replica, RestartPolicy, SlotAddresses
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.condition import Condition, SlotState, job_key
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.data.ledger_view import with_adopted, with_deploy
from readyup.supervisor.planner.deploy.addresses import addresses_of
from readyup.supervisor.planner.goal import Goal


@dataclass(frozen=True)
class Commit:
    """What a deploy records and reports once it is ready."""

    slots: Sequence[SlotState]
    # The work that remains after the commit point, if any.
    finish: FinishIntent | None
    # By container id, the runs that have been ready.
    ready_runs: dict[str, str]
    # The `job_key` of each completed job.
    completed: list[str]
    # The containers that existed before the deploy. The ledger adopts those that it did not know.
    preexisting: Sequence[Replica]
    has_changed: bool
    # Whether the current revision keeps its number, but its file must be written again.
    amends_revision: bool = False
    warnings: Sequence[str] = ()
    # The entries of `LedgerState.mounted_files` for the services that the deploy worked on.
    mounted_files: Mapping[str, str] = field(default_factory=dict)
    # The services that have not been restarted since their mounted files changed.
    with_old_files: Sequence[str] = ()
    addresses: SlotAddresses = field(default_factory=dict)
    # The new value of `LedgerState.pending_jobs`.
    pending_jobs: Sequence[str] = ()


def changed_services(previous: Revision | None, spec: Revision) -> list[str]:
    old, new = previous.services if previous else {}, spec.services
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def state_with_intent(
    base: Baseline, request: ResolvedRequest, intent: RolloutIntent, entry: HistoryEntry
) -> LedgerState:
    """Return the state to write before a deploy's first change."""
    state = with_deploy(base.state, intent.deploys[-1], base.replicas)
    state = replace(state, intent=intent, password=request.password)
    if state.current is None:
        state = replace(state, owner=request.owner or state.owner)
    return state if intent.revision == state.current else state.with_entry(entry)


def committed_state(
    state: LedgerState,
    request: ResolvedRequest,
    intent: RolloutIntent,
    entry: HistoryEntry | None,
    commit: Commit,
) -> LedgerState:
    """Return the state with the revision as the current one. `entry` is None for a no-op."""
    spec = request.spec
    spared = {it.service for it in commit.preexisting if request.leaves_alone(it.service)}
    state = with_adopted(state, commit.preexisting, spared)
    if entry:
        state = replace(state, deploy=intent.deploys[-1])
        if intent.revision != state.current:
            state = state.with_entry(replace(entry, outcome="deployed"), _keep(state, request))
    records = state.mounted_files.items()
    untouched_files = {k: it for k, it in records if k.partition(":")[0] in request.untouched}
    addresses = state.addresses.items()
    untouched_addresses = {slot: it for slot, it in addresses if slot.service in request.untouched}
    defined = {it["name"] for it in spec.model.get("volumes", {}).values()}
    return replace(
        state,
        current=intent.revision,
        intent=commit.finish,
        owner=request.owner or state.owner,
        password=request.password,
        proven=commit.ready_runs,
        completed=commit.completed,
        mounted_files={**untouched_files, **commit.mounted_files},
        addresses={**untouched_addresses, **commit.addresses},
        pending_jobs=list(commit.pending_jobs),
        stopped=state.stopped.only(request.stopped),
        mounts=[it for it in state.mounts if it.slot.service in spec.spared],
        external=sorted(spec.external_volumes | ({*state.external} - defined)),
    )


def _keep(state: LedgerState, request: ResolvedRequest) -> int:
    """Return how many good revisions are kept. An old revision's setting shortens no history."""
    wanted = request.spec.settings.keep_revisions
    present = sum(it.outcome == "deployed" and it.command != WATCH for it in state.history)
    return wanted if request.is_from_file else max(wanted, present)


def inherited_commit(state: LedgerState, request: ResolvedRequest) -> tuple[str, bool | None]:
    """Return the git commit of the stored revision that a request starts from, and if dirty."""
    number = request.restores or state.current
    return next(
        ((it.commit, it.dirty) for it in state.history if it.revision == number), ("", None)
    )


def with_failed_jobs_skipped(
    request: ResolvedRequest, slots: Sequence[SlotState]
) -> list[SlotState]:
    """Return the slots, with each job that failed in a rollback as completed and with no replica.

    Otherwise the project would never be ready, and every later deploy would fail on that job.
    """
    return [
        replace(it, replica=None, condition=Condition("completed"))
        if request.is_rollback and it.condition.reason and it.slot.service not in request.optional
        else it
        for it in slots
    ]


def completed_jobs(
    slots: Sequence[SlotState], earlier: Collection[str], untouched: Collection[str]
) -> list[str]:
    """Return the keys of the jobs that completed now, or earlier in an untouched service."""
    done = {job_key(it.service, it.slot) for it in slots if it.condition.state == "completed"}
    return sorted(done | {key for key in earlier if key.partition(":")[0] in untouched})


def plan_commit(
    base: Baseline,
    request: ResolvedRequest,
    goal: Goal,
    intent: RolloutIntent,
    slots: Sequence[SlotState],
    replicas: Sequence[Replica],
    policies: Mapping[str, RestartPolicy],
    *,
    has_acted: bool,
) -> Commit:
    """Decide which containers stay once a deploy is ready. `policies` are by service."""
    state, previous = base.state, base.previous
    recorded = with_failed_jobs_skipped(request, slots)
    filled = [(it, it.replica) for it in recorded if it.replica]
    wanted = {
        replica.id: policies[it.service.name] if _should_keep_running(it) else NO_RESTART
        for it, replica in filled
    }
    keep = {*wanted, *goal.protected}
    is_clean = all(r.id in keep and wanted.get(r.id, r.policy) == r.policy for r in replicas)
    # Networks, images and store users can be left over only from an earlier deploy.
    has_history = bool(previous or state.unfinished or intent.resources or intent.compose)
    needs_cleanup = has_history if has_acted else state.intent is not None
    finish = FinishIntent(intent.revision, sorted(keep), wanted, compose=intent.compose)
    protected_runs = {id_: run for id_, run in state.proven.items() if id_ in goal.protected}
    is_same = previous is not None and intent.revision == state.current
    return Commit(
        slots,
        finish if needs_cleanup or not is_clean else None,
        protected_runs | {replica.id: replica.run for it, replica in filled if it.condition.good},
        completed_jobs(recorded, goal.completed, request.untouched),
        _accounted_for(base, goal, replicas),
        has_changed=has_acted or not (is_clean or any(r.draining for r in replicas)),
        amends_revision=bool(is_same and previous and request.spec.timeout != previous.timeout),
        addresses=addresses_of(slots),
    )


def _accounted_for(base: Baseline, goal: Goal, replicas: Sequence[Replica]) -> list[Replica]:
    """Return the containers that the ledger may adopt.

    That leaves out what another operator created after this deploy began, and the services that
    showed up too late to be spared, as on a host that has come back.
    """
    checked = {replica.id for replica in base.replicas}
    earlier = (replica for replica in replicas if replica.id in goal.preexisting)
    return [it for it in earlier if it.id in checked or it.service in goal.spec.services]


def _should_keep_running(slot_state: SlotState) -> bool:
    """Whether the replica is ready, or is an optional one that may still become ready."""
    is_running = slot_state.replica is not None and slot_state.replica.running
    return slot_state.condition.state == "ready" or (is_running and not slot_state.service.is_job)
