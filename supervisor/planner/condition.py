"""Judges one replica from its container's state and its run's evidence."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from readyup.supervisor.events import Reason, State
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.observation import Evidence, Observation

# How an ephemeral replica exits. Any program may exit with 0, so only our worker's 0 means done.
TASK_FAILED, TASK_DONE = 70, 71
HOST_GONE = "the container whose namespace it shared is gone"


@dataclass(frozen=True)
class Condition:
    state: State
    # Set exactly when the replica is terminal.
    reason: Reason | None = None
    evidence: Evidence | None = None
    detail: str = ""
    # Its state has been unknown for longer than a command waits.
    overdue: bool = False

    @property
    def good(self) -> bool:
        return self.state in ("ready", "completed")


@dataclass(frozen=True)
class Position:
    """A wanted slot, with the replica that fills it."""

    service: Service
    slot: Slot
    replica: Replica | None
    condition: Condition


def assess(spec: Spec, replica: Replica, seen: Observation, now: float) -> Condition:
    service, evidence = spec.services[replica.service], seen.evidence_for(replica)
    if refusal := seen.refusals.get(replica.id):
        return Condition("failed", "launch", detail=refusal.message)
    if replica.host in seen.silent:
        return Condition("unknown", detail=seen.silent[replica.host])
    if replica.state == "created":
        return Condition("starting", detail="not started yet")
    if not replica.running:
        return _ended(service, replica, evidence)
    timeout = spec.timeout_for(service)
    if service.is_job:
        overdue = now - replica.started > timeout
        return Condition(*_TIMED_OUT if overdue else _STARTING, detail="the job is still running")
    if evidence is None:
        return Condition("starting")
    return Condition(*_probed(service, replica, evidence, timeout, now), evidence, evidence.detail)


_STARTING: tuple[State, Reason | None] = ("starting", None)
_TIMED_OUT: tuple[State, Reason | None] = ("failed", "timeout")


def _ended(service: Service, replica: Replica, evidence: Evidence | None) -> Condition:
    code = replica.exit_code
    if code == 0 and service.may_complete:
        return Condition("completed")
    if code != TASK_FAILED and spent(service, replica):
        return Condition("stopped", detail="it has run its one task")
    # A child can be killed for memory while its parent goes on, or exits 0.
    reason: Reason = "oom" if replica.oom else "exited"
    detail = "out of memory" if replica.oom else f"exited with code {code}"
    return Condition("stopped" if code == 0 else "failed", reason, evidence, detail)


def _probed(
    service: Service, replica: Replica, evidence: Evidence, timeout: float, now: float
) -> tuple[State, Reason | None]:
    if evidence.terminal:
        return "stopped" if evidence.stopped else "failed", evidence.terminal
    if evidence.passing is None:
        return "unknown", None
    if evidence.passing and replica.state != "paused":
        return "ready", None
    failing = 0 if evidence.passing else now - evidence.failing_since
    if evidence.ready_at is not None:
        return ("failed", "unhealthy") if failing > service.heartbeat_timeout else ("unready", None)
    # An old run that we have only begun to watch is not judged on its first missed probe.
    watched = failing > min(service.heartbeat_timeout, timeout / 2)
    return _TIMED_OUT if watched and now - replica.started > timeout else _STARTING


def spent(service: Service, replica: Replica | None) -> bool:
    """Whether it is an ephemeral replica that has ended as such a one should."""
    if replica is None or replica.state != "exited":
        return False
    done = 0 if service.handler else TASK_DONE
    return service.tasks.ephemeral and replica.exit_code in (done, TASK_FAILED)


def vacant(slot: Slot, seen: Observation) -> Condition:
    """The condition of a slot with no replica."""
    if refusal := seen.refusals.get(slot):
        return Condition("failed", "launch", detail=refusal.message)
    return Condition("starting", detail="not created yet")


def adrift(service: Service, replica: Replica, filled: dict[Slot, Replica]) -> bool:
    """Whether the container whose namespace it joined was replaced, or has started again."""
    hosts = [filled.get(Slot(name, 1)) for name in service.hosts]
    return any(
        host is None
        or host.id not in replica.joined
        or (replica.running and host.started > replica.started)
        for host in hosts
    )


def anchors_of(service: Service, filled: dict[Slot, Replica]) -> dict[str, str] | None:
    """Return the ids of the containers that a new replica is tied to, once they all exist."""
    found = {name: filled.get(Slot(name, 1)) for name in service.anchors}
    ids = {name: replica.id for name, replica in found.items() if replica}
    return ids if len(ids) == len(found) else None


def has_completed(service: Service, slot: Slot, completed: Collection[str]) -> bool:
    """An ephemeral replica completes its task, never its slot."""
    return job_mark(service, slot) in completed and not service.tasks.ephemeral


def job_mark(service: Service, slot: Slot) -> str:
    """Names one completed piece of work, so that it is not run again once its container is gone."""
    return f"{slot.service}:{slot.number}:{service.digest}"
