"""Decides which of Docker Compose's containers keep readyup from starting its own."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence

from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.mounts import mounts_in
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import ONE_OFF_LABEL, SLOT_LABEL
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.data.second_copies import common_storage
from readyup.supervisor.util.text import listed

ADOPT_HINT = "`readyup deploy --adopt` takes over from Compose, and keeps the data."


def conflicts(
    spec: Revision, state: LedgerState, containers: Sequence[ListedContainer]
) -> list[ListedContainer]:
    """Return those of a project's containers beside which no command may deploy.

    A stopped one counts if it has data, since `docker compose start` or a reboot would start it.
    So does one that was never started, since Compose may be about to.
    Those of an unfinished adoption are left to its recovery.
    """
    recorded = state.adopting

    def conflicts_with_spec(it: ListedContainer) -> bool:
        if compose_labels.is_one_off(it.labels):
            return _runs_the_server(it, containers)
        if it.compose_service in spec.spared:
            used = {mount.source for mount in mounts_in(spec)}
            return it.alive and any(mount.source in used for mount in it.writable)
        if it.alive or it.compose_service not in spec.services:
            return it.alive
        return it.state == "created" or (bool(it.writable) and not _is_left_over(it, state))

    theirs = (it for it in containers if compose_labels.is_made_by_compose(it.labels))
    return [it for it in theirs if it.id not in recorded and conflicts_with_spec(it)]


def _is_left_over(container: ListedContainer, state: LedgerState) -> bool:
    """Whether its service was deployed beside it, which an earlier release allowed."""
    return any(
        container.created < it.epoch
        for it in state.history
        if it.revision == state.current
        if container.compose_service in it.images or not it.images
    )


def _runs_the_server(one_off: ListedContainer, containers: Sequence[ListedContainer]) -> bool:
    """Whether a container of `docker compose run` is, or may be, its service's server."""
    replicas = [
        it
        for it in containers
        if it.compose_service == one_off.compose_service
        and it.labels.get(compose_labels.ONE_OFF) == "False"
    ]
    if replicas:
        return one_off.alive and any(common_storage(one_off, it) for it in replicas)
    volumes = (it for it in one_off.writable if not (it.source.startswith("/") or it.is_anonymous))
    return one_off.alive and any(volumes)


def start_conflicts(
    own: ListedContainer | None, containers: Sequence[ListedContainer]
) -> list[ListedContainer]:
    """Return those of a service's containers that Compose runs, or is about to start.

    `own` is the replica that is to start. It is None if it has yet to be created.
    """
    return [
        it
        for it in containers
        if compose_labels.is_made_by_compose(it.labels) and it.writable and not it.is_held
        if it.alive or it.state == "created"
        if it.is_compose_replica or (own and common_storage(own, it))
    ]


def in_slot(slot: int, containers: Iterable[ListedContainer]) -> list[ListedContainer]:
    """Return readyup's containers of one slot that have data, given those of its service."""
    own = (it for it in containers if it.writable and ONE_OFF_LABEL not in it.labels)
    return [it for it in own if it.labels.get(SLOT_LABEL) == str(slot)]


def projects_in_folder(folder: str, containers: Iterable[ListedContainer]) -> list[str]:
    """Return the names of the projects that Compose has started from a folder."""
    return sorted(
        {
            it.labels.get(compose_labels.PROJECT, "")
            for it in containers
            if it.is_compose_replica and folder
            if posixpath.normpath(it.labels.get(compose_labels.WORKING_DIR, "")) == folder
        }
    )


def describe(found: Sequence[ListedContainer]) -> str:
    """Say what Compose has, and what to do next."""
    names = listed(sorted(it.title for it in found))
    if not any(it.is_compose_replica for it in found):
        return (
            f"`docker compose run` started {names} on this project's data. Stop every such "
            "container first."
        )
    if any(it.alive for it in found):
        return f"Compose is running this project: {names}. {ADOPT_HINT}"
    return f"Compose has stopped containers of this project: {names}. {ADOPT_HINT}"
