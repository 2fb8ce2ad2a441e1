"""Plans the deletion of networks, volumes and the like. No other code decides on a volume's end.

A volume is deleted by `down --volumes`, and by the teardown of a failed first deploy in the process
that made the volume.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from readyup.supervisor.model.intent import RolloutIntent
from readyup.supervisor.model.replica import Resource
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.planner.data_warnings import Use

# Returns the digests of the services that may still need their image. It may read the ledger.
Digests = Callable[[], Collection[str]]


@dataclass(frozen=True)
class Delete:
    resource: Resource


@dataclass(frozen=True)
class Cleanup:
    actions: list[Delete]
    # The volumes that stay, and that the user is told of.
    kept: list[Resource]


def is_made_by(intent: RolloutIntent, resource: Resource) -> bool:
    """Whether the deploy recorded it by host and name, and it bears that deploy's id."""
    # A read-only copy is named by its content, and so has no other identity.
    marked = resource.deploy in intent.deploys or resource.kind == "copy"
    return marked and intent.plans(resource.host, resource.name)


def after_undo(
    intent: RolloutIntent, resources: Sequence[Resource], digests: Digests, *, first: bool
) -> Cleanup:
    """`first` says that this very process runs a first deploy, whose volumes hold nothing older."""
    made = [it for it in resources if is_made_by(intent, it)]
    doomed = [it for it in made if it.kind != "volume" or first]
    own = (it for it in resources if it in made or (it.deploy and it.deploy in intent.deploys))
    volumes = (it for it in own if it.kind == "volume")
    new = (it for it in resources if it.name not in intent.resources)
    return _cleanup([*doomed, *_unused(new, digests)], [it for it in volumes if it not in doomed])


def unused_volumes(
    intent: RolloutIntent, resources: Sequence[Resource], uses: Sequence[Use]
) -> list[Resource]:
    """The volumes of an unfinished deploy that the one which took over from it does not use."""
    used = {(use.host, use.resource) for use in uses}
    made = (it for it in resources if it.kind == "volume" and is_made_by(intent, it))
    return [it for it in made if (it.host, it.name) not in used]


def after_commit(spec: Spec, resources: Sequence[Resource], digests: Digests) -> Cleanup:
    # A network that a spared service still uses cannot be removed, and should not be.
    used = {network.get("name") for network in spec.model.get("networks", {}).values()}
    networks = [it for it in resources if it.kind == "network" and it.name not in used]
    return _cleanup([*networks, *_unused(resources, digests)], [])


def after_down(
    resources: Sequence[Resource], *, volumes: bool, external: Collection[str] = ()
) -> Cleanup:
    """A volume that readyup made may have been declared `external` since, in order to keep it."""
    found = [it for it in resources if it.kind == "volume"]
    kept = [it for it in found if not volumes or it.name in external]
    return _cleanup([it for it in resources if it not in kept], kept)


def _unused(resources: Iterable[Resource], digests: Digests) -> list[Resource]:
    return [
        it
        for it in resources
        if it.kind == "kit" or (it.kind == "pin" and it.name.rpartition(".")[2] not in digests())
    ]


def _cleanup(doomed: list[Resource], kept: list[Resource]) -> Cleanup:
    return Cleanup([Delete(resource) for resource in doomed], kept)
