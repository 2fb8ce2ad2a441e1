"""Plans the deletion of networks, volumes and other resources.

A user's volume is deleted in only two cases: by `down --volumes`, and when a failed first deploy is
undone by the process that created the volume. Which EC2 instances may be terminated, with their
disks, is decided in `providers/ec2/planner.py` and `providers/ec2/cleanup.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from readyup.supervisor.model.intent import DownIntent, RolloutIntent
from readyup.supervisor.model.mounts import DataMount, adopted_mounts
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica, Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import Role
from readyup.supervisor.planner.actions import Delete, ReleaseHost
from readyup.supervisor.planner.data.ledger_view import LedgerView, with_adopted

# Returns the digests of the services that may still need their image. It may read the ledger.
Digests = Callable[[], Collection[str]]


@dataclass(frozen=True)
class Cleanup:
    """The resources to delete, and the volumes to keep."""

    actions: list[Delete]
    # The volumes that are kept. They are listed for the user.
    kept: list[Resource]


def is_made_by(intent: RolloutIntent, resource: Resource) -> bool:
    """Whether the intent lists the resource by host and name, and it has the deploy's label."""
    # A read-only copy is named after its content, and has no deploy label.
    is_labelled = resource.deploy in intent.deploys or resource.kind == "copy"
    return is_labelled and intent.will_create(resource.host, resource.name)


def after_undo(
    intent: RolloutIntent, resources: Sequence[Resource], digests: Digests, *, delete_volumes: bool
) -> Cleanup:
    """Plan the deletion of the resources that a failed deploy created.

    `delete_volumes` comes from `undo_may_delete_volumes`.
    """
    created = [it for it in resources if is_made_by(intent, it)]
    to_delete = [it for it in created if it.kind != "volume" or delete_volumes]
    own = (it for it in resources if it in created or (it.deploy and it.deploy in intent.deploys))
    volumes = (it for it in own if it.kind == "volume")
    new = (it for it in resources if it.name not in intent.resources)
    return _cleanup(
        [*to_delete, *_unused_kits_and_pins(new, digests)],
        [it for it in volumes if it not in to_delete],
    )


def unused_volumes(
    intent: RolloutIntent, resources: Sequence[Resource], uses: Sequence[DataMount]
) -> list[Resource]:
    """Return the volumes that an unfinished deploy created and the next deploy does not use."""
    used = {(use.host, use.resource) for use in uses}
    created = (it for it in resources if it.kind == "volume" and is_made_by(intent, it))
    return [it for it in created if (it.host, it.name) not in used]


def after_commit(spec: Revision, resources: Sequence[Resource], digests: Digests) -> Cleanup:
    """Plan the deletion of the networks, agent kits and image pins that are no longer used."""
    # A network that a spared service still uses cannot be removed, and should not be.
    used = {network.get("name") for network in spec.model.get("networks", {}).values()}
    networks = [it for it in resources if it.kind == "network" and it.name not in used]
    return _cleanup([*networks, *_unused_kits_and_pins(resources, digests)], [])


def after_down(
    resources: Sequence[Resource], *, volumes: bool, external: Collection[str] = ()
) -> Cleanup:
    """Plan the deletion of a project's resources, including volumes only if `volumes` is set.

    `external` volumes are always kept. The user may have declared a volume that readyup created as
    external in order to keep it.
    """
    found = [it for it in resources if it.kind == "volume"]
    kept = [it for it in found if not volumes or it.name in external]
    return _cleanup([it for it in resources if it not in kept], kept)


def _unused_kits_and_pins(resources: Iterable[Resource], digests: Digests) -> list[Resource]:
    """Return the leftover agent kits, and the image pins that no service needs."""
    return [
        it
        for it in resources
        if it.kind == "kit" or (it.kind == "pin" and it.name.rpartition(".")[2] not in digests())
    ]


def _cleanup(to_delete: list[Resource], kept: list[Resource]) -> Cleanup:
    return Cleanup([Delete(resource) for resource in to_delete], kept)


@dataclass(frozen=True)
class TeardownScope:
    """What a teardown removes."""

    includes: Callable[[Replica], bool]
    # Whether volumes are deleted.
    volumes: bool = False
    # The names of the volumes that are kept even if `volumes` is set.
    external: Collection[str] = ()
    # The hosts that were unreachable when the project's owner was checked, each with the error.
    unchecked: Mapping[str, str] = field(default_factory=dict)


def scope_of_down(
    external: Collection[str], unchecked: Mapping[str, str], *, volumes: bool
) -> TeardownScope:
    """Return the scope of `down`: all with the project's label, known to the ledger or not."""
    return TeardownScope(lambda it: it.host not in unchecked, volumes, external, unchecked)


def scope_of_recovered_down(ledger: LedgerView) -> TeardownScope:
    """Return the scope for finishing an interrupted `down`: known containers, and no volumes."""

    def includes(replica: Replica) -> bool:
        # The ledger does not keep track of the deploys that one-off containers came from.
        return replica.role is Role.ONE_OFF or ledger.knows(replica)

    return TeardownScope(includes, external=ledger.state.external)


def state_for_down(
    ledger: LedgerView,
    replicas: Sequence[Replica],
    mounts: Sequence[DataMount],
    external: Collection[str],
) -> LedgerState:
    """Return the state to write before a teardown. It keeps the data's owner and location."""
    state, spec = ledger.state, ledger.current
    earlier = (it for it in state.mounts if not (spec and it.slot.service in spec.services))
    adopted = (it for it in (adopted_mounts(spec) if spec else ()) if it not in mounts)
    state = LedgerState(
        state.counter,
        intent=DownIntent(),
        owner=state.owner,
        mounts=[*mounts, *earlier, *adopted],
        external=sorted({*state.external, *external, *(spec.external_volumes if spec else ())}),
        deploys=state.deploys,
        stored=state.stored,
    )
    return with_adopted(state, replicas, ())


def state_after_down(
    state: LedgerState, scope: TeardownScope, *, has_volumes: bool
) -> LedgerState | None:
    """Return what the ledger keeps of a project that is down, or None if it has no data left."""
    mounts = [] if scope.volumes else state.mounts
    return replace(state, intent=None, mounts=mounts) if has_volumes or mounts else None


def release_of_host(host: str, resources: Sequence[Resource]) -> ReleaseHost | None:
    """Plan the release of a host that is no longer listed and runs nothing.

    Return None if the host has a volume, because it must then be kept.
    """
    plan = after_down(resources, volumes=False)
    return None if plan.kept else ReleaseHost(host, plan.actions)


def undo_may_delete_volumes(*, is_first_deploy: bool, may_hold_older_data: bool) -> bool:
    """Whether an undo deletes the volumes that its deploy created.

    `is_first_deploy` means that this very process is running the project's first deploy.
    """
    return is_first_deploy and not may_hold_older_data
