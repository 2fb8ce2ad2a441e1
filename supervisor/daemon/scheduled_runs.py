"""Observes, starts, stops and diagnoses the containers and tasks of scheduled runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.one_offs import OneOff, OneOffs
from readyup.supervisor.errors import ReadyupError, RefusedError
from readyup.supervisor.events import Failure, Reason
from readyup.supervisor.failures.collect import FailureCollector
from readyup.supervisor.model.labels import service_from_label
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.schedules import DUE_LABEL, ScheduledRun
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.schedules import SeenRun
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.store.config import task_rights
from readyup.supervisor.tasks.diagnosis import with_diagnosis
from readyup.supervisor.tasks.queue import Queue
from readyup.supervisor.tasks.record import TaskInfo, info_of
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.text import one_line
from readyup_agent import protocol

log = get_logger(__name__)

_MAX_TRACEBACK_LINES = 200


@dataclass
class RunsObservation:
    """The containers and tasks of one service's runs, by the runs' names."""

    containers: dict[str, Replica]
    # The hosts that have answered, or None if there are no separate hosts.
    hosts: Collection[str] | None
    tasks: dict[str, TaskInfo] = field(default_factory=dict)
    is_store_down: bool = False
    runs: dict[str, SeenRun] = field(default_factory=dict)

    def hidden(self, run: ScheduledRun) -> str:
        """Return why the run's container or task cannot be seen, or ""."""
        if run.is_task:
            return "the store does not respond" if self.is_store_down else ""
        is_seen = self.hosts is None or run.host in self.hosts
        return "" if is_seen else f"the engine of {run.host} cannot be reached"


class ScheduledRuns:
    """Carries out what the planner of schedules decides. It makes no decisions."""

    def __init__(self, context: Context, one_offs: OneOffs | None) -> None:
        self._context, self._one_offs = context, one_offs
        self.store = StoreClient(context.containers)
        self._collector = FailureCollector(context.containers, self.store, context.masker)

    def close(self) -> None:
        self.store.close()

    def list_containers(self) -> tuple[list[Replica], Collection[str] | None]:
        """Return the containers of all scheduled runs, and the hosts that have answered."""
        if self._one_offs is None:
            return [], None
        listing = self._one_offs.list()
        own = [it for it in listing.replicas if it.labels.get(DUE_LABEL, "").isdecimal()]
        return own, listing.hosts

    def observe(
        self,
        spec: Revision,
        service: str,
        runs: Iterable[ScheduledRun],
        containers: Iterable[Replica],
        hosts: Collection[str] | None,
    ) -> RunsObservation:
        own = {it.one_off_name: it for it in containers if it.service == service}
        seen, recorded = RunsObservation(own, hosts), {run.name: run for run in runs}
        for name, replica in own.items():
            is_open = name not in recorded or not recorded[name].is_over
            if is_open and replica.exit_code == 0:
                # A program that is stopped may exit with 0 too.
                with ignoring(RefusedError):
                    own[name] = replace(replica, ending=self._context.containers.ending(replica))
            seen.runs[name] = _seen_container(own[name])
        tasks = [it for it in recorded.values() if it.is_task]
        # A cancelled task runs on until its worker has stopped it.
        tasks = [it for it in tasks if not it.is_over or it.state == "cancelled"]
        try:
            queue = Queue.of(self.store, spec, service)
            found = queue.read([it.name for it in tasks]) if tasks else []
        except ReadyupError as error:
            log.debug("cannot read the scheduled tasks of %s: %s", service, error)
            return replace(seen, is_store_down=True)
        for run, fields in zip(tasks, found, strict=True):
            if "state" in fields:
                seen.tasks[run.name] = info_of(run.name, service, fields, self._context.masker)
                seen.runs[run.name] = _seen_task(run, seen.tasks[run.name])
        return seen

    def launch(
        self,
        state: LedgerState,
        spec: Revision,
        service: Service,
        run: ScheduledRun,
        on_created: Callable[[], None],
    ) -> None:
        """Submit the run's task, or create its container, call `on_created` and start it."""
        if run.is_task:
            self._submit(spec, service, run)
            return
        if self._one_offs is None:
            raise RefusedError("this target's provider cannot run one-off containers")
        if service.uses_store and not spec.settings.store.url:
            self.store.update_user(spec.name, service.name, task_rights(spec, service))
        request = OneOff(spec, service, run.name, state.origin_labels() | {DUE_LABEL: str(run.due)})
        replica = self._one_offs.create(request)
        on_created()
        self._one_offs.start(request, replica)

    def _submit(self, spec: Revision, service: Service, run: ScheduledRun) -> None:
        schedule = service.settings.schedule
        payload = protocol.encode(schedule.payload if schedule else None, "payload")
        reply = Queue.of(self.store, spec, service.name).run("submit", run.name, payload)
        if reply[0] == "full":
            raise RefusedError(protocol.backlog_full(service.name, reply))

    def stop(self, spec: Revision, service: str, run: ScheduledRun, seen: RunsObservation) -> None:
        if run.is_task:
            Queue.of(self.store, spec, service).run("cancel", run.name, run.cause)
        elif self._one_offs:
            self._one_offs.stop(seen.containers[run.name])

    def remove(self, replica: Replica) -> None:
        if self._one_offs:
            self._one_offs.remove(replica)

    def failure(
        self, spec: Revision, name: str, run: ScheduledRun, reason: Reason, seen: RunsObservation
    ) -> Failure:
        """Diagnose a run that has failed."""
        replica, task = seen.containers.get(run.name), seen.tasks.get(run.name)
        if task:
            return _task_failure(with_diagnosis(task, spec), run)
        described = service_from_label(replica) if replica else Service(name)
        service = spec.services.get(name, described)
        if replica is None or reason == "launch":
            failure = self._collector.refused(spec, service, run.cause)
        elif not replica.run:
            failure = self._collector.refused(spec, service, replica.error or "it did not start")
        else:
            is_oom = replica.oom and reason == "exited"
            condition = Condition("failed", "oom" if is_oom else reason)
            slot_state = SlotState(service, replica.place, replica, condition)
            failure = self._collector.one(replace(spec, timeout=run.timeout), slot_state)
        return replace(failure, replica=run.name, host=replica.host if replica else run.host)


def _seen_container(replica: Replica) -> SeenRun:
    seen = SeenRun(int(replica.labels[DUE_LABEL]), replica.host, "created")
    if replica.state == "created":
        return seen
    if replica.state != "exited":
        return replace(seen, phase="running", started=replica.epoch)
    return replace(
        seen,
        phase="succeeded" if replica.exited_cleanly else "failed",
        started=replica.epoch or None,
        ended=replica.epoch + replica.duration or None,
        exit_code=replica.exit_code,
    )


def _seen_task(run: ScheduledRun, task: TaskInfo) -> SeenRun:
    seen = SeenRun(run.due, run.host, "running", is_task=True)
    if task.state == "succeeded" or task.state == "failed" or task.state == "cancelled":
        ended = datetime.fromisoformat(task.ended).timestamp() if task.ended else None
        return replace(seen, phase=task.state, ended=ended)
    return seen


def _task_failure(task: TaskInfo, run: ScheduledRun) -> Failure:
    return Failure(
        task.service,
        run.name,
        "reported",
        None,
        one_line(task.cause or "the task has failed", 900),
        task.hint,
        (task.error or "").splitlines()[-_MAX_TRACEBACK_LINES:],
        status="failed",
        code=task.code,
        file=task.file,
        line=task.line,
    )
