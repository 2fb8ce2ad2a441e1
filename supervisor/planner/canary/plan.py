"""Decides which services have a canary in a deploy, and which handlers split their tasks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from readyup.supervisor.model.handlers import callees
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.settings import CanarySettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.deploy.old_replicas import stop_first
from readyup.supervisor.planner.deploy.stages import must_verify
from readyup.supervisor.planner.goal import Goal
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import count

Unit = Literal["request", "task"]


class PlannedCanary(NamedTuple):
    """The canary of a service's requests or of its tasks. A service can have both."""

    service: str
    unit: Unit
    settings: CanarySettings

    def describe(self) -> str:
        settings = self.settings
        goal = f"{count(settings.requests, self.unit)} or {format_duration(settings.timeout)}"
        return f"canary: the new replicas get {settings.weight}%, for {goal}"


class PlannedSplit(NamedTuple):
    """The percentage of a handler's tasks that its new replicas get until the switch."""

    weight: int
    # The `verify` jobs that call it. All their tasks go to the new replicas.
    reserved: Sequence[str]


@dataclass(frozen=True)
class CanaryPlan:
    """How a deploy tests new replicas on real traffic. The mappings are by service."""

    canaries: Sequence[PlannedCanary] = ()
    splits: Mapping[str, PlannedSplit] = field(default_factory=dict)
    # For a changed service that asks for a canary, the reason why it gets none.
    skipped: Mapping[str, str] = field(default_factory=dict)

    @property
    def services(self) -> set[str]:
        """The services whose old replicas must keep working until the switch."""
        return {*self.splits, *(it.service for it in self.canaries)}

    def notes(self, service: str) -> list[str]:
        skipped = [f"no canary: {self.skipped[service]}"] if service in self.skipped else []
        return [*skipped, *(it.describe() for it in self.canaries if it.service == service)]


def plan_canaries(request: ResolvedRequest, goal: Goal, seen: Observation) -> CanaryPlan:
    spec, wanted = goal.spec, {slot.service for slot in goal.slots}
    canaries, splits, skipped = [], {}, {}
    is_verified = must_verify(goal)
    for service in (it for it in spec.ordered if it.name in wanted):
        if not (service.settings.canary or (is_verified and service.takes_tasks)):
            continue
        name, old = service.name, outdated_replicas(goal, seen, service.name)
        units = [] if stop_first(spec, service) else list(_comparable_units(service, old))
        # --force-recreate and the like replace replicas with others that are the same.
        is_changed = any(r.digest != service.digest or name not in request.recreate for r in old)
        is_due = request.is_from_file and is_changed and not request.is_from_watch
        settings = service.settings.canary if is_due else None
        if settings:
            canaries += [PlannedCanary(name, unit, settings) for unit in units]
            if not units:
                skipped[name] = "no old replica can share its requests or tasks"
        callers = [it for it in spec.ordered if it.uses_store and name in callees(spec, it)]
        jobs = [it.name for it in callers if it.settings.verify]
        # A job could also reach the handler through another service. Those tasks look like users'
        # tasks, so with no canary the old replicas drain, and the new ones get them all.
        # Replicas behind a proxy cannot drain yet, because they still have the requests.
        is_only_verified = is_verified and (len(jobs) == len(callers) or service.is_proxied)
        if "task" in units and (settings or is_only_verified):
            splits[name] = PlannedSplit(settings.weight if settings else 0, jobs)
    return CanaryPlan(canaries, splits, skipped)


def outdated_replicas(goal: Goal, seen: Observation, service: str) -> list[Replica]:
    """Return the replicas of a service that the deploy replaces, and that do not drain already."""
    own = (r for r in seen.replicas if r.service == service and r.id not in goal.protected)
    return [r for r in own if goal.is_outdated(r) and not r.draining]


def _comparable_units(service: Service, old: Sequence[Replica]) -> Iterator[Unit]:
    running = [replica for replica in old if replica.running]
    if service.is_proxied and any(replica.is_proxied for replica in running):
        yield "request"
    if service.takes_tasks and not service.tasks.ephemeral:
        store = service.config["environment"]["READYUP_STORE_URL"]
        workers = (r.environment for r in running if "READYUP_TASKS" in r.environment)
        if any(it.get("READYUP_STORE_URL") == store for it in workers):
            yield "task"


def impossible_canaries(request: ResolvedRequest) -> Iterator[str]:
    """Yield an error for each canary whose old and new replicas could not run side by side."""
    for service in request.services if request.is_from_file else ():
        if service.settings.canary and (reason := stop_first(request.spec, service)):
            remedy = "Remove the cause of stop-first, or remove `canary`."
            if service.writable_mounts and not service.shares_mounts:
                remedy = (
                    "If two replicas can share its mounts, set `order: start-first` under "
                    "`deploy.update_config`. Otherwise remove `canary`."
                )
            yield (
                f"services.{service.name}.x-readyup.canary: old and new replicas must run side by "
                f"side, but those of {service.name} are replaced stop-first ({reason}). {remedy}"
            )
