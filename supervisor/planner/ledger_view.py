"""Compares a ledger with what runs. A ledger that is older than the engine gives way to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

from readyup.supervisor.model.intent import FinishIntent, RolloutIntent
from readyup.supervisor.model.records import State
from readyup.supervisor.model.replica import NO_RESTART, REVISION_LABEL, Replica
from readyup.supervisor.model.spec import Slot, Spec
from readyup.supervisor.util.text import count, listed, one_line

# Besides those that have containers. A forgotten host can return with containers of any of them.
_MOST_DEPLOYS = 100
_MOST_NAMED = 5


class Account:
    """Says which containers a ledger knows. `digests` reads those of its stored revisions."""

    def __init__(
        self, state: State, current: Spec | None, digests: Callable[[], Collection[str]]
    ) -> None:
        self.state, self.current, self._digests = state, current, cache(digests)
        self._deploys, self._adopted = set(state.deploys), set(state.adopted)

    def knows(self, replica: Replica) -> bool:
        # One with no digest was labelled by hand, so it is no sign of another ledger.
        if not replica.digest or replica.deploy in self._deploys or replica.id in self._adopted:
            return True
        spec = self.current
        described = spec is not None and spec.describes(replica)
        if spec and described and replica.slot <= spec.services[replica.service].replicas:
            return True
        # Format 1 has no ids of deploys.
        return not replica.deploy and replica.digest in self._digests()

    def unknown(self, replicas: Iterable[Replica]) -> list[Replica]:
        return [replica for replica in replicas if not self.knows(replica)]

    def conflicts(self, replicas: Iterable[Replica]) -> list[Replica]:
        """The unknown containers, but for those of services that the revision leaves alone."""
        spared = self.current.spared if self.current else ()
        return self.unknown(replica for replica in replicas if replica.service not in spared)

    def is_intent_stale(self, replicas: Sequence[Replica], *, complete: bool) -> bool:
        """Whether the engine has moved on since the work under way was written down.

        `complete` says that every host has listed its containers.
        """
        intent, rollout = self.state.intent, self.state.unfinished
        if intent is None:
            return False
        recorded = intent.keep if isinstance(intent, FinishIntent) else []
        recorded = rollout.containers if rollout else recorded
        if any(replica.id not in recorded for replica in self.conflicts(replicas)):
            return True
        return rollout is not None and complete and _was_committed(rollout, replicas)

    def trusted_revision(self, replicas: Sequence[Replica]) -> Spec | None:
        """The current revision, less the services that another ledger has changed or removed."""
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
    """Only after its commit does a deploy set restart policies, or remove an old container."""
    made = [
        replica
        for replica in replicas
        if replica.deploy and replica.deploy in intent.deploys
        if replica.labels.get(REVISION_LABEL) == str(intent.revision)
    ]
    if any(replica.policy != NO_RESTART for replica in made):
        return True
    present = {replica.id for replica in replicas}
    serving = {replica.place for replica in made if replica.running}
    leaving = [it for it in intent.serving if it.leaving]
    replaced = any((it.service, it.slot) in serving for it in leaving)
    return replaced and not any(it.id in present for it in leaving)


def without_intent(state: State) -> State:
    """Drop a stale intent. What its deploy made then counts as another ledger's work."""
    dropped = state.unfinished.deploys if state.unfinished else []
    return replace(state, intent=None, deploys=[it for it in state.deploys if it not in dropped])


def with_deploy(state: State, deploy: str, replicas: Iterable[Replica]) -> State:
    """Note a deploy's id, before anything is labelled with it."""
    needed = {state.deploy, *(replica.deploy for replica in replicas)}
    needed.update(state.unfinished.deploys if state.unfinished else ())
    ids = [*(it for it in state.deploys if it != deploy), deploy]
    recent = set(ids[-_MOST_DEPLOYS:])
    return replace(state, deploys=[it for it in ids if it in recent or it in needed])


def with_adopted(state: State, replicas: Iterable[Replica], spared: Collection[str]) -> State:
    """Take over the containers that others made, but for those of the services `spared`."""
    foreign = (it for it in replicas if it.digest and it.deploy not in state.deploys)
    ids = {it.id for it in foreign if it.service not in spared or it.id in state.adopted}
    return replace(state, adopted=sorted(ids))


def outdated(project: str, conflicts: Sequence[Replica]) -> str:
    """Say why a ledger cannot be acted on, and what puts that right."""
    sign = (
        f"it does not know {names_of(conflicts)}"
        if conflicts
        else "a deploy that it has as unfinished has finished"
    )
    return (
        f"The ledger of {project} is older than what runs, or is another operator's: {sign}. "
        "`readyup deploy` brings it up to date."
    )


def names_of(replicas: Sequence[Replica]) -> str:
    names = sorted(one_line(replica.name) for replica in replicas)
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [count(len(names) - _MOST_NAMED, "other container")]
    return listed(names)
