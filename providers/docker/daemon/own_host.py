"""Plans the healing of an installed daemon, with what it can find out about the other hosts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from readyup.supervisor.compose.short_syntax import seccomp_profile
from readyup.supervisor.daemon.remote_checks import RemoteChecker
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.healing import other_hosts
from readyup.supervisor.planner.healing.heal import HealInput, HealPlan
from readyup.supervisor.planner.healing.heal_in_place import (
    AbandonedDeploy,
    heal_beside,
    heal_in_place,
)
from readyup.supervisor.planner.observation import Observation


class OwnHostPlanner:
    """Takes the place of `planner.heal` for a daemon that heals only its own host."""

    def __init__(self, host: str, wake: Callable[[], None]) -> None:
        self._host, self._checker = host, RemoteChecker(wake)
        self._checks: list[other_hosts.RemoteCheck] = []
        self._deploy: AbandonedDeploy | None = None
        self._restarted: set[str] = set()
        self._last_slots: Sequence[SlotState] = ()

    def close(self) -> None:
        self._checker.close()

    def start(
        self, spec: Revision, completed: Collection[str], deploy: AbandonedDeploy | None
    ) -> None:
        self._checker.clear()
        self._checks = other_hosts.remote_checks(spec, self._host, completed)
        self._deploy, self._last_slots = deploy, ()
        # A seccomp profile is a file on the operator's machine, so no such container can be made.
        self._restarted = {
            name
            for name, it in spec.services.items()
            if any(map(seccomp_profile, it.config.get("security_opt", ())))
            and not it.tasks.ephemeral
        }

    def heal(self, heal_input: HealInput, seen: Observation, now: float) -> HealPlan:
        watch = heal_input.watch
        due = other_hosts.due_checks(self._checks, self._last_slots, watch.dependencies)
        results = self._checker.results(due)
        watch = replace(watch, elsewhere=other_hosts.reach_by_service(self._checks, results))
        heal_input = replace(heal_input, watch=watch, only_host=self._host)
        seen = replace(seen, peers=other_hosts.peer_reports(heal_input.spec, results))
        if self._deploy:
            plan = heal_beside(heal_input, seen, now, self._deploy)
        else:
            plan = heal_in_place(heal_input, seen, now, self._restarted)
        self._last_slots = plan.slots
        return plan
