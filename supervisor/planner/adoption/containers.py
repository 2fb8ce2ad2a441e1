"""Decides in what order Compose's containers are stopped, and what an undo gives back."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.intent import ComposeContainer, RolloutIntent
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.deploy.undo_containers import made_by


def records_of(spec: Revision, adopted: Sequence[Replica]) -> list[ComposeContainer]:
    """Return what the intent records, so that an undo can give the containers back."""
    levels = _levels(spec, adopted)
    built = {name for name, it in spec.services.items() if "build" in it.config}
    return [
        ComposeContainer(
            it.id,
            it.host,
            it.container_name,
            it.service,
            it.policy,
            was_running=it.alive,
            was_healthy=it.running and it.health == "healthy",
            level=levels.get(it.service, 0),
            is_built=it.service in built,
        )
        for it in adopted
    ]


def _levels(spec: Revision, adopted: Sequence[Replica]) -> dict[str, int]:
    """Return for each service a number that is higher than those of its dependencies."""
    # Compose 1 has no label for dependencies.
    needs = {name: {d.service for d in it.dependencies} for name, it in spec.services.items()}
    for it in adopted:
        if compose_labels.DEPENDS_ON in it.labels:
            needs[it.service] = {*compose_labels.dependencies_in(it.labels)}
    levels: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(needs).static_order():
            levels[name] = max((levels[it] + 1 for it in needs.get(name, ())), default=0)
    except graphlib.CycleError:
        return {}
    return levels


def in_start_order(records: Iterable[ComposeContainer]) -> list[list[ComposeContainer]]:
    """Return groups of containers, each of which depends only on earlier groups."""
    ordered = sorted(records, key=lambda it: it.level)
    return [list(group) for _, group in itertools.groupby(ordered, lambda it: it.level)]


def without_replaced(
    intent: RolloutIntent, replicas: Iterable[Replica], compose_services: Collection[str]
) -> RolloutIntent:
    """Return the intent without the replicas that Compose has replaced, which no undo restores."""
    present = {it.id for it in replicas}
    serving = [
        it for it in intent.serving if it.id in present or it.service not in compose_services
    ]
    return replace(intent, serving=serving)


def blockers(
    intent: RolloutIntent, container: Replica, replicas: Iterable[Replica]
) -> list[Replica]:
    """Return the replicas beside which one of Compose's containers must not start again."""
    service = container.labels.get(compose_labels.SERVICE)
    number, sources = (
        compose_labels.number_in(container.labels),
        {m.source for m in container.writable},
    )
    return [
        it
        for it in replicas
        if it.alive and it.host == container.host
        if made_by(intent, it) or it.place == (service, number)
        if any(mount.source in sources for mount in it.writable)
    ]
