"""Refuses a deploy that would start a project a second time, because its name has changed."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection
from contextlib import closing
from typing import TYPE_CHECKING

from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import NOTHING_TOUCHED, OwnershipError
from readyup.supervisor.model.owner import LOCAL, Owner
from readyup.supervisor.model.replica import OWNER_LABEL, PROJECT_LABEL
from readyup.supervisor.state.targets import Target, local_name, named_by

if TYPE_CHECKING:
    from readyup.supervisor.compose import Document


def refuse_renamed_project(
    document: Document,
    target: Target | None,
    backend: Backend,
    open_backend: Callable[[Target], Backend],
) -> None:
    """Raise if nothing has the project's name on the target, but an earlier name is in use."""
    if document.is_name_given:
        return
    name, file = document.name, next(iter(document.files), "")
    if old := earlier_name(name, document.other_names, file, target, backend, open_backend):
        raise _renamed(old, name, target)


def earlier_name(
    name: str,
    other_names: Collection[str],
    file: str,
    target: Target | None,
    backend: Backend,
    open_backend: Callable[[Target], Backend],
) -> str | None:
    """Return the name under which the project is on the target, if nothing there has `name`."""
    if target and target.revision:
        return None
    names = set(other_names)
    if file:
        names |= (
            {it.project for it in named_by(file, target.name)} if target else {local_name(file)}
        )
    names -= {name, ""}
    if not names or _owners(backend, name):
        return None
    for old in sorted(names):
        if target is None:
            owners = _owners(backend, old)
        else:
            other = open_backend(Target(old, target.name, target.settings, target.named))
            with closing(other.containers):
                owners = _owners(other, old)
        # Another target may share the hosts, and have that name there.
        here = target.name if target else LOCAL
        if any(not owner.has_named_target or owner.target == here for owner in owners):
            return old
    return None


def _owners(backend: Backend, project: str) -> list[Owner]:
    """Return the owner of each of the project's containers or, if it has none, of each volume."""
    containers = backend.containers
    replicas = filter(None, map(containers.inspect, containers.find({PROJECT_LABEL: project})))
    labels = [replica.labels.get(OWNER_LABEL, "") for replica in replicas]
    if not labels:
        labels = [it.owner for it in backend.resources.resources(project) if it.kind == "volume"]
    return [Owner.from_label(label) or Owner() for label in labels]


def _renamed(old: str, new: str, target: Target | None) -> OwnershipError:
    flags = target.flags if target else []
    down = shlex.join(["readyup", "down", "-p", old, *flags])
    deploy = shlex.join(["readyup", "deploy", "--replace", *flags])
    return OwnershipError(
        f"This project is already deployed here as {old}. Deploying it as {new} would start a "
        f"second copy, with empty volumes. {NOTHING_TOUCHED} To keep it and its data, give the "
        f"target `name: {old}`. To start over, run `{down}`, and then `{deploy}`."
    )
