"""Compares a revision with what the cluster holds. `plan` shows that, and `deploy` does it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.bundles import bundles_of
from readyup.providers.kubernetes.objects.manifests import Unit, size_of, template_of, units_of
from readyup.providers.kubernetes.objects.storage import claims_written
from readyup.providers.kubernetes.rollout.live_objects import Estate, side_by_side
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import timestamp
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.operations.requests import Aim
from readyup.supervisor.planner.condition import has_completed
from readyup.supervisor.planner.goal import with_restarts
from readyup.supervisor.planner.scaling import starting_size


@dataclass(frozen=True)
class Step:
    """What one service needs."""

    unit: Unit
    size: int
    # The objects around its workload that are new, or differ.
    parts: list[Json]
    # Whether its workload is new, or differs.
    applies: bool
    # Whether it has pods that give way to others.
    replaces: bool = False
    # Someone has edited its pods' template.
    drifted: bool = False
    # A job that has completed.
    done: bool = False

    @property
    def acts(self) -> bool:
        return self.applies or bool(self.parts)


def with_marks(spec: Spec, marks: Json) -> Spec:
    """A pod's template holds the time of its service's last restart."""
    kept = {name: mark for name, mark in marks.items() if name in spec.services}
    return replace(spec, model=spec.model | {"restarts": kept})


def marks_of(spec: Spec | None) -> Json:
    marks: Json = spec.model.get("restarts", {}) if spec else {}
    return marks


def refuse_handover(live: list[Json], steps: Mapping[str, Step], keep: Collection[str]) -> None:
    """A service's old pods stay until all is ready, and two databases on one volume corrupt it."""
    running = (it for it in live if it["kind"] == "Deployment" and size_of(it))
    before = {names.service_of(it): claims_written(it) for it in running}
    after = {n: claims_written(it.unit.workload) for n, it in steps.items() if it.size}
    for giver in sorted(before.keys() - keep):
        given = before[giver].difference(after.get(giver, ()))
        for taker, claims in after.items():
            if not steps[taker].done and (both := given & claims.difference(before.get(taker, ()))):
                raise ConfigError(
                    f"The volume {min(both)} would pass from {giver} to {taker}, and on Kubernetes "
                    f"both would write to it meanwhile. Nothing was touched. Stop {giver} first, "
                    f"with `readyup scale {giver}=0` or a deploy that has neither service."
                )


@dataclass
class Comparison:
    cluster: Cluster
    estate: Estate
    previous: Spec | None
    completed: Collection[str]

    def of(self, aim: Aim) -> tuple[Aim, dict[str, Step]]:
        """Return the aim with all the restarts that it entails, and a step for each service."""
        aim = replace(aim, spec=with_marks(aim.spec, marks_of(self.previous)))
        steps = self.steps(aim.spec, aim.scope)
        replaced = {name for name, step in steps.items() if step.replaces}
        # Edited pods bear the label of the right ones, so only a new label tells them apart.
        due = {name for name, step in steps.items() if step.drifted}
        due |= {n for n in with_restarts(aim.spec, replaced) & aim.scope if self.estate.size(n)}
        if due := (due - replaced) | aim.restart:
            spec = with_marks(aim.spec, marks_of(aim.spec) | dict.fromkeys(due, timestamp()))
            aim = replace(aim, spec=spec, restart=frozenset(due))
            again = self.steps(spec, due, again=True)
            steps |= {n: replace(it, drifted=steps[n].drifted) for n, it in again.items()}
        return aim, steps

    def steps(self, spec: Spec, scope: Collection[str], *, again: bool = False) -> dict[str, Step]:
        units = [unit for name, unit in units_of(spec).items() if name in scope]
        found = side_by_side(lambda unit: self._step(spec, unit, again), units)
        return {step.unit.service.name: step for step in found}

    def _step(self, spec: Spec, unit: Unit, again: bool) -> Step:
        service, estate = unit.service, self.estate
        before = self.previous.services.get(service.name) if self.previous else None
        size = starting_size(service, before, estate.size(service.name))
        live = estate.live.get(names.key_of(unit.workload))
        if service.is_job and not again:
            marked = all(has_completed(service, slot, self.completed) for slot in service.slots)
            if marked or (live and live.get("status", {}).get("succeeded", 0) >= size):
                return Step(unit, size, [], applies=False, done=True)
        parts = [*self._bundles(spec, unit), *filter(estate.outcome, unit.parts)]
        after = estate.outcome(unit.sized(size))
        others = any(template_of(it) != unit.template for it in estate.workloads(service.name))
        edited = after and live and after["spec"]["template"] != live["spec"]["template"]
        return Step(unit, size, parts, bool(after), others, bool(edited and not others))

    def _bundles(self, spec: Spec, unit: Unit) -> list[Json]:
        absent = []
        for name in bundles_of(unit.service):
            kind = spec.model["bundles"][name]["kind"]
            if f"{kind}/{name}" in self.estate.live:
                continue
            if name not in self.cluster.files:
                raise ConfigError(
                    f"The {kind} {name}, which holds files of {unit.service.name}, was deleted. "
                    "Deploy from the file again."
                )
            absent.append(self.cluster.files[name])
        return absent
