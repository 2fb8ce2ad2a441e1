"""The base class of the built-in healers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from readyup.supervisor.backend.healer import HealerOptions
from readyup.supervisor.daemon.stalls import StallDetector
from readyup.supervisor.model.intent import StopIntent
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.condition import SlotState, job_key
from readyup.supervisor.planner.healing.heal import ready_runs
from readyup.supervisor.planner.healing.unresponsive import ProbeWatch, dependencies_of
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.probes.recheck import Recheck
from readyup.supervisor.reconcile.session import Session

# A daemon runs for a long time, so it inspects and probes less often than a command does.
_RESYNC_INTERVAL = 15.0
_PROBE_INTERVAL = 3.0


class BaseHealer:
    """The part of a `Healer` that observes a project through a session."""

    def __init__(
        self, session: Session, options: HealerOptions, ping: Callable[[Replica], object]
    ) -> None:
        """`ping` makes one request to the engine or the cluster that runs a replica."""
        self.session, self.context, self.backoff = session, session.context, options.backoff
        session.heartbeat = options.heartbeat
        session.log_keeper.saves_at_once = True
        session.observer.resync = _RESYNC_INTERVAL
        session.observer.probes.ready_interval = _PROBE_INTERVAL
        self.revision = 0
        # The `job_mark` of each job that has completed.
        self.completed: frozenset[str] = frozenset()
        # The containers that had been started before healing began.
        self._inherited: set[str] = set()
        # The services that a `stop` is still at work on.
        self._stopping: Collection[str] = ()
        self._ping, self._stalls = ping, StallDetector()
        self.watch = ProbeWatch()
        # The value of `watching_since` when the last observation began.
        self._observed_since = self._stalls.watching_since()

    def close(self) -> None:
        self._stalls.close()
        self.session.close()

    def wait(self, seconds: float) -> None:
        self.session.observer.wait(seconds)

    def wake(self) -> None:
        self.session.observer.wake.set()

    def replicas(self) -> Sequence[Replica]:
        return self.session.observe().replicas

    def reset(self) -> None:
        self.session.revisions.clear()
        # Probe results from while a command was changing the project must not cause a replacement.
        self.session.observer.probes.stop_all()
        self.session.observer.mark_stale(None)

    def load_revision(self, state: LedgerState, spec: Revision) -> Observation:
        """Set the session up for a revision, and return a fresh observation."""
        self.session.add_revision(spec)
        self.watch = ProbeWatch(dependencies=dependencies_of(spec), stopped=state.stopped.services)
        self.session.observer.probes.recheck = Recheck(self._ping, self.watch.dependencies)
        seen = self.session.observe(fresh=True)
        self.revision = state.current or 0
        self.completed = self.session.load_known_ready(state, spec, spec, seen)
        self._inherited = {replica.id for replica in seen.replicas if replica.run}
        self._stopping = state.intent.services if isinstance(state.intent, StopIntent) else ()
        return seen

    def begin_pass(self) -> None:
        """After a stall, have every container inspected again. Its events may not have arrived."""
        before, self._observed_since = self._observed_since, self._stalls.watching_since()
        if self._observed_since != before:
            self.session.observer.mark_stale(None)

    def current_watch(self) -> ProbeWatch:
        return replace(self.watch, since=self._stalls.watching_since())

    def has_stalled(self) -> bool:
        """Whether the daemon has stalled since `begin_pass`, so that its plan is out of date."""
        return self._stalls.watching_since() != self._observed_since

    def record_slots(self, seen: Observation, slots: Sequence[SlotState]) -> dict[str, str]:
        """Report changes of state, note completed jobs, and return the runs that were ready."""
        self.session.progress.forget_all_but({replica.id for replica in seen.replicas})
        reported = [it for it in slots if not self._is_about_to_stop(it)]
        self.session.report_slots(reported, self._inherited)
        done = (it for it in slots if it.condition.state == "completed")
        self.completed |= {job_key(it.service, it.slot) for it in done}
        return ready_runs(slots, self.session.observer.known_ready_runs)

    def _is_about_to_stop(self, slot_state: SlotState) -> bool:
        is_alive = slot_state.replica is not None and slot_state.replica.alive
        return is_alive and service_behind(slot_state.slot.service) in self._stopping
