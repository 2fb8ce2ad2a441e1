"""Compares a ledger with the containers that exist. If they disagree, the containers are right."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

from readyup.supervisor.model.intent import FinishIntent, RolloutIntent
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import NO_RESTART, REVISION_LABEL, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.model.system import Role
from readyup.supervisor.util.text import count, listed, one_line

# How many recent deploy ids the ledger keeps, besides those that still have containers. A forgotten
# host can come back with containers from any of these deploys.
_MAX_DEPLOY_IDS = 100
_MAX_LISTED_NAMES = 5


class LedgerView:
    """A ledger's state and current revision, with checks of which containers it knows.

    `digests` returns the service digests of its stored revisions, and is called only if needed.
    """

    def __init__(
        self, state: LedgerState, current: Revision | None, digests: Callable[[], Collection[str]]
    ) -> None:
        self.state, self.current, self.digests = state, current, cache(digests)
        self._deploys, self._adopted = set(state.deploys), set(state.adopted)

    def knows(self, replica: Replica) -> bool:
        # A container without a digest was labelled by hand, so no other ledger created it.
        if not replica.digest or replica.deploy in self._deploys or replica.id in self._adopted:
            return True
        if self.current and self.current.has_slot_for(replica):
            return True
        # Ledger format 1 has no deploy ids.
        return not replica.deploy and replica.digest in self.digests()

    def unknown(self, replicas: Iterable[Replica]) -> list[Replica]:
        return [replica for replica in replicas if not self.knows(replica)]

    def conflicts(self, replicas: Iterable[Replica]) -> list[Replica]:
        """Return the unknown containers, except one-off ones and those of spared services."""
        spec = self.current
        managed = (replica for replica in replicas if replica.role is not Role.ONE_OFF)
        return self.unknown(replica for replica in managed if not (spec and spec.spares(replica)))

    def is_intent_stale(self, replicas: Sequence[Replica], *, complete: bool) -> bool:
        """Whether the containers show that the ledger's intent is out of date.

        `complete` means that every host has listed its containers.
        """
        intent, rollout = self.state.intent, self.state.unfinished
        if intent is None:
            return False
        recorded = intent.keep if isinstance(intent, FinishIntent) else []
        recorded = rollout.containers if rollout else recorded
        if any(replica.id not in recorded for replica in self.conflicts(replicas)):
            return True
        return rollout is not None and complete and _was_committed(rollout, replicas)

    def trusted_revision(self, replicas: Sequence[Replica]) -> Revision | None:
        """Return the current revision, minus services that another ledger changed or removed."""
        spec = self.current
        changed = {replica.service for replica in self.conflicts(replicas)}
        if spec is None or not changed:
            return spec
        changed |= spec.services.keys() - {replica.service for replica in replicas}
        return replace(
            spec,
            services={name: it for name, it in spec.services.items() if name not in changed},
            placement={
                key: it
                for key, it in spec.placement.items()
                if Slot.from_key(key).service not in changed
            },
        )


def _was_committed(intent: RolloutIntent, replicas: Sequence[Replica]) -> bool:
    """Whether the containers show that the deploy reached its commit point.

    A deploy sets restart policies and removes old containers only after that point.
    """
    created = [
        replica
        for replica in replicas
        if replica.deploy and replica.deploy in intent.deploys
        if replica.labels.get(REVISION_LABEL) == str(intent.revision)
    ]
    if any(replica.policy != NO_RESTART for replica in created):
        return True
    present = {replica.id for replica in replicas}
    serving = {replica.place for replica in created if replica.running}
    leaving = [it for it in intent.serving if it.to_be_stopped]
    replaced = any((it.service, it.slot) in serving for it in leaving)
    return replaced and not any(it.id in present for it in leaving)


def without_intent(state: LedgerState) -> LedgerState:
    """Drop a stale intent. Its deploy's containers then count as another ledger's."""
    dropped = state.unfinished.deploys if state.unfinished else []
    return replace(state, intent=None, deploys=[it for it in state.deploys if it not in dropped])


def with_deploy(state: LedgerState, deploy: str, replicas: Iterable[Replica]) -> LedgerState:
    """Record a deploy's id. This must be saved before anything is labelled with the id."""
    needed = {state.deploy, *(replica.deploy for replica in replicas)}
    needed.update(state.unfinished.deploys if state.unfinished else ())
    ids = [*(it for it in state.deploys if it != deploy), deploy]
    recent = set(ids[-_MAX_DEPLOY_IDS:])
    return replace(state, deploys=[it for it in ids if it in recent or it in needed])


def with_adopted(
    state: LedgerState, replicas: Iterable[Replica], spared: Collection[str]
) -> LedgerState:
    """Adopt the containers that other ledgers created, except those of `spared` services."""
    foreign = (it for it in replicas if it.digest and it.deploy not in state.deploys)
    ids = {it.id for it in foreign if it.service not in spared or it.id in state.adopted}
    return replace(state, adopted=sorted(ids))


def synced_services(state: LedgerState, replicas: Iterable[Replica | None]) -> set[str]:
    """Return the services that have a container into which `watch` has synced files."""
    return {it.service for it in replicas if it and it.id in state.synced and not it.draining}


def outdated_message(project: str, conflicts: Sequence[Replica]) -> str:
    """Return the message that says why a ledger cannot be used, and how to fix that."""
    reason = (
        f"it has no record of {list_names(conflicts)}"
        if conflicts
        else "it records a deploy as unfinished that has since finished"
    )
    return (
        f"The ledger of {project} is older than the running containers, or belongs to another "
        f"operator: {reason}. Run `readyup deploy` to update it."
    )


def list_names(replicas: Sequence[Replica]) -> str:
    """List the containers' names for a message, shortening a long list."""
    names = sorted(one_line(replica.name) for replica in replicas)
    if len(names) > _MAX_LISTED_NAMES:
        names[_MAX_LISTED_NAMES:] = [count(len(names) - _MAX_LISTED_NAMES, "other container")]
    return listed(names)
