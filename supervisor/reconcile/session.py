"""One command's view of one project: its containers, probes, logs and progress."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, Self

from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.failures.collect import FailureCollector
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.planner.condition import SlotState
from readyup.supervisor.planner.deploy.deploy_goal import known_ready
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.reconcile.crash_watcher import CrashWatcher
from readyup.supervisor.reconcile.log_follower import LogFollower
from readyup.supervisor.reconcile.observer import Observer, ProbedAs
from readyup.supervisor.reconcile.progress import ProgressReporter
from readyup.supervisor.reconcile.revisions import KnownRevisions
from readyup.supervisor.state.storage import Lock
from readyup.supervisor.util import clock
from readyup.supervisor.util.retry import UNAVAILABLE_TIMEOUT, retry

if TYPE_CHECKING:
    from readyup.supervisor.reconcile.log_keeper import LogKeeper

# Deadlines and interrupts are noticed within this time. Everything else wakes the loop at once.
TICK = 0.05
# A probe that takes longer than this leaves its replica's state unknown.
_PROBE_ONCE_TIMEOUT = 12.0


class ObservationSource(Protocol):
    """Anything that can observe a project."""

    def observe(self, probed_as: ProbedAs, *, fresh: bool) -> Observation: ...


class Session:
    """Observes a project, on any backend. It changes no container."""

    def __init__(
        self,
        context: Context,
        lock: Lock | None = None,
        *,
        watch: bool = True,
        max_followed: int | None = None,
    ) -> None:
        """`watch` subscribes to events. `max_followed` limits the logs shown of each service."""
        self.context, self._lock, self._max_followed = context, lock, max_followed
        containers, masker = context.containers, context.masker
        self.observer = Observer(containers, {PROJECT_LABEL: context.project})
        self.observer.probes.functions = context.probe_functions
        self.store = self.observer.store
        self.collector = FailureCollector(containers, self.store, masker, context.caller)
        self.progress = ProgressReporter(context.emit, masker)
        self._crashes = CrashWatcher(self.collector, context.warn)
        self.revisions = KnownRevisions()
        # The reconciler puts its dispatcher here, which adds the results of its actions.
        self.source: ObservationSource = self.observer
        # Called before each observation.
        self.heartbeat: Callable[[], None] = lambda: None
        self._logs = LogFollower(containers, masker, context.emit) if context.tail else None
        self._log_keeper: LogKeeper | None = None
        self._log_keeper_lock = threading.Lock()
        # The containers whose variables the masker has seen.
        self._masked: set[str] = set()
        if watch:
            self.observer.subscribe()

    @classmethod
    def for_reading(cls, context: Context) -> Self:
        """Return a session that follows neither events nor logs, for a single look."""
        return cls(replace(context, tail=False), watch=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self.observer.close()
        self._crashes.close()
        if self._logs:
            self._logs.close()
        if self._log_keeper:
            self._log_keeper.close()

    @property
    def log_keeper(self) -> LogKeeper:
        """It is made at its first use, which a command that removes nothing never reaches."""
        from readyup.supervisor.reconcile.log_keeper import LogKeeper

        with self._log_keeper_lock:
            self._log_keeper = self._log_keeper or LogKeeper(self.context)
            return self._log_keeper

    def add_revision(self, spec: Revision) -> None:
        self.context.masker.learn(secrets_of(spec))
        self.revisions.add(spec)

    def load_known_ready(
        self, state: LedgerState, previous: Revision | None, spec: Revision, seen: Observation
    ) -> frozenset[str]:
        """Tell the probes which runs have been ready before, and return the completed jobs."""
        notes = self.context.ledger.daemon_notes()
        self.observer.known_ready_runs, completed = known_ready(state, notes, previous, spec, seen)
        return completed

    def report_slots(self, slots: Sequence[SlotState], inherited: Collection[str]) -> None:
        """Show what has changed. `inherited` are the containers that had run before."""
        self.progress.report_slots(slots, inherited)
        if self.context.explains_slow_starts:
            self.progress.explain_slow_starts(slots)
        self._crashes.update(slots)

    def check_lock(self) -> None:
        """Raise `LedgerError` if the command has lost the project's lock."""
        if self._lock:
            self._lock.check()

    def observe(self, probed_as: ProbedAs = lambda _: None, *, fresh: bool = False) -> Observation:
        self.heartbeat()
        seen = self.source.observe(probed_as, fresh=fresh)
        for replica in seen.replicas:
            if replica.id not in self._masked:
                self.context.masker.learn_variables(replica.environment)
        self._masked = {replica.id for replica in seen.replicas}
        if self._logs:
            self._logs.sync(filter(self._is_followed, seen.replicas))
        unreachable = self.context.containers.unreachable_hosts()
        return replace(seen, unreachable_hosts=unreachable) if unreachable else seen

    def observe_with_retry(
        self, probed_as: ProbedAs = lambda _: None, *, fresh: bool = False
    ) -> Observation:
        """Observe, and retry for up to `UNAVAILABLE_TIMEOUT` if the engine is unreachable."""
        return retry(
            lambda: self.observe(probed_as, fresh=fresh),
            on=UnavailableError,
            timeout=UNAVAILABLE_TIMEOUT,
            pause=5 * TICK,
        )

    def probe_once(self, probed_as: ProbedAs) -> Observation:
        """Observe until the probes of every running replica have a result, or time is up."""
        deadline = clock.monotonic() + _PROBE_ONCE_TIMEOUT
        while True:
            seen = self.observe(probed_as)
            reached = (
                r for r in seen.replicas if r.running and r.host not in seen.unreachable_hosts
            )
            probed = (r for r in reached if (service := probed_as(r)) and service.probes)
            answered = all(it and not it.pending for it in map(seen.evidence_for, probed))
            if answered or clock.monotonic() > deadline:
                return seen
            self.observer.wait(TICK)

    def warn_of_hidden_crashes(self, slots: Iterable[SlotState]) -> None:
        self._crashes.check_weakly_probed(slots)

    def warn_of_accepted_failures(
        self, request: ResolvedRequest, revision: int, slots: Iterable[SlotState]
    ) -> None:
        """Warn of each service that has failed without failing the deploy, and save its log."""
        first: dict[str, SlotState] = {}
        for it in (it for it in slots if it.condition.reason):
            first.setdefault(it.slot.service, it)
        failures = self.collector.all(request.spec, list(first.values()))
        texts = [f"{it.service} has failed: {it.cause.rstrip('.')}" for it in failures]
        if failures:
            self.context.save_report("deploy", revision, "; ".join(texts), failures)
        for failure, text in zip(failures, texts, strict=True):
            why = (
                "It is not required by the services that depend on it"
                if failure.service in request.optional
                else "A job's failure does not stop a rollback"
            )
            self.context.warn(f"{text}. {why}. `readyup why` shows its log.")

    def flush_log(self, replica: Replica) -> None:
        """Show and keep the last lines of a container that has stopped, before it is removed."""
        self.log_keeper.keep(replica)
        if self._logs and self._is_followed(replica):
            # It may have been started, and have printed, since it was last inspected.
            latest = self.context.containers.inspect(replica.id) or replica
            self._logs.flush(latest.with_times_of(replica))

    def _is_followed(self, replica: Replica) -> bool:
        if self._max_followed is not None and replica.slot > self._max_followed:
            return False
        service = self.revisions.service_of(replica)
        return service is None or service.config.get("attach") is not False
