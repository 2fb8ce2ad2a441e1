"""Looks for the containers that Docker Compose has made for a project of the same name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from readyup.supervisor.backend.containers import ListsContainers
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ConfigError,
    LedgerError,
    ReadyupError,
    UnavailableError,
)
from readyup.supervisor.model import compose_labels
from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.mounts import adopted_mounts
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.operations.checks.preflight import require_every_host
from readyup.supervisor.planner.data.compose_conflicts import (
    conflicts,
    describe,
    projects_in_folder,
)
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import listed, one_line


def compose_containers(context: Context) -> list[ListedContainer]:
    """Return the containers that Compose counts to the project, which includes readyup's."""
    if not isinstance(context.containers, ListsContainers):
        return []
    return context.containers.list_containers({compose_labels.PROJECT: context.project})


def refuse_compose_project(context: Context, spec: Revision, state: LedgerState) -> None:
    """Raise if Compose is running the project. Two databases on one volume corrupt it."""
    if found := conflicts(spec, state, compose_containers(context)):
        raise UnavailableError(f"{describe(found)} {NOTHING_TOUCHED}")


def require_adoption_support(context: Context, *, partial: bool) -> None:
    if not isinstance(context.containers, ListsContainers):
        raise ConfigError(
            "--adopt is not supported on Kubernetes, or on any other target that is not a Docker "
            "engine, because Compose does not run there."
        )
    if partial:
        raise ConfigError(
            "--adopt takes over the whole project, so it does not accept service names."
        )


def containers_to_adopt(context: Context, spec: Revision, state: LedgerState) -> list[Replica]:
    """Return Compose's containers, except one-off ones and those of inactive profiles."""
    containers = compose_containers(context)
    require_every_host(context)
    # The recovery of a committed adoption removes those.
    replaced = () if state.unfinished else state.adopting
    theirs = (it for it in containers if it.is_compose_replica and it.id not in replaced)
    wanted = [it for it in theirs if it.compose_service not in spec.spared]
    if staying := [it for it in conflicts(spec, state, containers) if it not in wanted]:
        names = listed(sorted(it.title for it in staying))
        raise UnavailableError(
            f"Compose is running {names} on this project's data, and --adopt does not take over "
            f"one-off containers or services of inactive profiles. {NOTHING_TOUCHED} Stop those "
            "containers first, or enable their profile with --profile."
        )
    found = [it for it in map(context.containers.inspect, (it.id for it in wanted)) if it]
    if paused := sorted(one_line(it.name) for it in found if it.state == "paused"):
        raise UnavailableError(
            f"Compose has paused {listed(paused)}. {NOTHING_TOUCHED} Run `docker compose unpause`."
        )
    return found


def services_run_by_compose(context: Context) -> set[str]:
    theirs = (it for it in compose_containers(context) if it.is_compose_replica)
    return {it.compose_service for it in theirs if it.alive}


def left_to_compose(context: Context) -> list[str]:
    """Describe Compose's containers for `Teardown.kept`, since `down` does not remove them."""
    theirs: list[ListedContainer] = []
    with ignoring(ReadyupError):
        containers = compose_containers(context)
        theirs = [it for it in containers if compose_labels.is_made_by_compose(it.labels)]
    if not theirs:
        return []
    names = listed(sorted(it.title for it in theirs))
    return [f"{names}, which Compose created and `docker compose down` removes"]


def refuse_other_name(context: Context) -> None:
    """Raise if Compose has this folder's project under another name, whose data would be left."""
    assert isinstance(context.containers, ListsContainers)
    containers = context.containers.list_containers({compose_labels.ONE_OFF: "False"})
    if names := projects_in_folder(context.caller.source()[0], containers):
        raise ConfigError(
            f"Compose has no container of {context.project} to take over. Compose runs this folder "
            f"as the project {one_line(listed(names))}. {NOTHING_TOUCHED} Pass that name with -p, "
            "or leave out --adopt to deploy a separate project."
        )


def with_adopted_mounts(
    context: Context, state: LedgerState, services: Collection[str] | None = None
) -> LedgerState:
    """Record the anonymous volumes that an unfinished adoption has given to these services, or all.

    Once Compose's container is removed, nothing else says whose data such a volume has.
    """
    if state.unfinished and state.adopting:
        with ignoring(LedgerError):
            mounts = adopted_mounts(context.ledger.revision(state.unfinished.revision))
            own = [it for it in mounts if services is None or it.slot.service in services]
            return replace(state, mounts=[*(it for it in state.mounts if it not in own), *own])
    return state
