"""Collects the log and other details of a failure while its container still exists."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import chain, takewhile
from typing import TYPE_CHECKING

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import GoneError, ReadyupError
from readyup.supervisor.events import CanaryChanged, Failure
from readyup.supervisor.failures.context import MAX_LINES, FailureContext
from readyup.supervisor.failures.env_files import variables_in_env_files
from readyup.supervisor.failures.excerpt import from_cause, log_tail
from readyup.supervisor.model.owner import Caller
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.planner.observation import ExitKind
from readyup.supervisor.probes.status import TERMINAL, terminal_result
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line, read_lines

if TYPE_CHECKING:
    from readyup.supervisor.failures.diagnosis import Diagnosis

_LOG_READ_TIMEOUT = 10.0
_MAX_CAUSE_LENGTH = 900
_MAX_CANARY_LOGS = 8
# An agent that reports `failed` usually prints more and then exits. Wait this long for that.
_FINAL_OUTPUT_WAIT = 0.15
# A run's first status report can have a timestamp this much before the run's start.
_TIMESTAMP_TOLERANCE = 0.5


@dataclass(frozen=True)
class FailureCollector:
    """Builds a `Failure`, with its cause, hint and log excerpt, for a slot that has failed."""

    containers: Containers
    store: StoreClient
    masker: Masker
    # Says where the project's env files are.
    caller: Caller = field(default_factory=Caller)

    @staticmethod
    def load_rules() -> None:
        """Import the diagnosis rules, which is slow, so that a failure need not wait for that."""
        import_module("readyup.supervisor.failures.diagnose")

    def all(self, spec: Spec, slots: Sequence[SlotState]) -> list[Failure]:
        return clock.parallel("collect failures", lambda it: self.one(spec, it), slots, 8)

    def one(self, spec: Spec, slot_state: SlotState, *, until: float = 0) -> Failure:
        """Return a slot's failure. `until` selects the run that ended at that engine time."""
        return self._failure(spec, slot_state, *self._diagnose(spec, slot_state, until))

    def of_canary(self, spec: Spec, slots: Sequence[SlotState], result: CanaryChanged) -> Failure:
        """Return a canary's failure. It quotes the first of the slots that has logged an error."""
        from readyup.supervisor.failures.canary import diagnose_canary

        found = []
        for it in slots[:_MAX_CANARY_LOGS]:
            it = replace(it, condition=Condition("failed", "unhealthy"))
            context = self._collect(spec, it, 0)
            found.append((it, context, diagnosis := diagnose_canary(context, result)))
            if diagnosis.start is not None:
                return self._failure(spec, *found[-1])
        return self._failure(spec, *found[0])

    def _failure(
        self, spec: Spec, slot_state: SlotState, context: FailureContext, diagnosis: Diagnosis
    ) -> Failure:
        service, replica, condition = context.service, context.replica, context.condition
        evidence, location = condition.evidence, diagnosis.location
        output = evidence.output if evidence and condition.reason != "exited" else ""
        return Failure(
            service.name,
            replica.name if replica else f"{spec.name}-{service.name}-{slot_state.slot.number}",
            condition.reason or "launch",
            replica.exit_code if replica else None,
            one_line(diagnosis.cause, _MAX_CAUSE_LENGTH),
            one_line(diagnosis.hint, _MAX_CAUSE_LENGTH),
            from_cause(list(context.log), diagnosis.start),
            replica.state if replica else "",
            self._masked_tail([(1, output.encode(errors="replace"))])[-10:],
            replica.host if replica else "local",
            diagnosis.code,
            location.file if location else None,
            location.line if location else None,
        )

    def classify_exit(self, spec: Spec, slot_state: SlotState) -> tuple[ExitKind, str]:
        """Return whether waiting can heal the exit of a slot's replica, and its cause."""
        _, diagnosis = self._diagnose(spec, slot_state, 0)
        return diagnosis.kind, one_line(diagnosis.cause, _MAX_CAUSE_LENGTH)

    def recent_log(self, replica: Replica, lines: int) -> list[str]:
        """Return the last lines of the replica's current run, masked."""
        self.masker.learn_variables(replica.environment)
        return self._read_log(replica, 0, lines, is_final=False)

    def refused(self, spec: Spec, service: Service, message: str) -> Failure:
        """Return the failure for a request that was rejected before any container existed."""
        condition = Condition("failed", "launch", detail=message)
        return self.one(spec, SlotState(service, Slot(service.name, 1), None, condition))

    def context_for(self, spec: Spec, service: Service, condition: Condition) -> FailureContext:
        """Return what the project contributes to a diagnosis."""
        return FailureContext(
            service,
            condition,
            timeout=spec.timeout_for(service),
            spec=spec,
            env_files=self._env_files,
            shell=os.environ.keys(),
        )

    def _diagnose(
        self, spec: Spec, slot_state: SlotState, until: float
    ) -> tuple[FailureContext, Diagnosis]:
        from readyup.supervisor.failures.diagnose import diagnose

        context = self._collect(spec, slot_state, until)
        return context, diagnose(context)

    def _collect(self, spec: Spec, slot_state: SlotState, until: float) -> FailureContext:
        context = self.context_for(spec, slot_state.service, slot_state.condition)
        if replica := slot_state.replica:
            # A secret's file may have changed since a daemon read it.
            self.masker.learn(secrets_of(spec))
            self.masker.learn_variables(replica.environment)
            context = self._add_replica_details(context, replica, until)
        # The evidence is masked before it is cut. A hint is not masked, so it can name a service
        # that is spelled like a password.
        return replace(context, condition=self._masked(context.condition))

    def _masked(self, condition: Condition) -> Condition:
        mask, evidence = self.masker.mask, condition.evidence
        if evidence:
            detail, hint, output = map(mask, (evidence.detail, evidence.hint, evidence.output))
            evidence = replace(evidence, detail=detail, hint=hint, output=output)
        return replace(condition, detail=mask(condition.detail), evidence=evidence)

    def _env_files(self) -> Mapping[str, Collection[str]]:
        with ignoring(ReadyupError):
            folder, _ = self.caller.source()
            return variables_in_env_files(folder) if folder else {}
        return {}

    def _add_replica_details(
        self, context: FailureContext, replica: Replica, until: float
    ) -> FailureContext:
        condition = context.condition
        with ignoring(ReadyupError):
            context = replace(context, platform=self.containers.platform_of(replica))
            if condition.reason == "reported" and replica.running:
                clock.sleep(_FINAL_OUTPUT_WAIT)
                latest = self.containers.inspect(replica.id)
                if latest and latest.run == replica.run:
                    replica = latest.with_times_of(replica)
            elif replica.running and condition.reason in ("timeout", "unhealthy"):
                context = replace(context, sockets=self.containers.sockets(replica) or ())
            elif condition.reason == "exited" and context.service.uses_store and not until:
                condition = self._with_reported_reason(replica, condition)
            if condition.reason == "exited" and not (until or replica.alive):
                replica = replace(replica, ending=replica.ending or self.containers.ending(replica))
        age = clock.monotonic() - replica.started
        log = self._read_log(replica, until)
        return replace(context, replica=replica, condition=condition, log=log, age=age)

    def _with_reported_reason(self, replica: Replica, condition: Condition) -> Condition:
        """Return the condition with the agent's own final status as its reason, if it sent one.

        The result is then the same whether the exit or the status was noticed first.
        """
        age = clock.monotonic() - replica.started + _TIMESTAMP_TOLERANCE
        own = (report for report in self.store.reports(replica) if report.age < age)
        report = next((report for report in own if report.status in TERMINAL), None)
        if report is None or (report.status == "stopped" and replica.exit_code):
            return condition
        return replace(condition, reason="reported", detail=terminal_result(report).detail)

    def _read_log(
        self, replica: Replica, until: float, lines: int = MAX_LINES, *, is_final: bool = True
    ) -> list[str]:
        if replica.state == "created":
            return []
        since = 0.0
        if not until:
            since = replica.since or (replica.just_before if replica.restarts else 0.0)
        try:
            stream = self.containers.logs(replica, since=since, until=until, tail=lines)
            with closing(stream):
                deadline = clock.monotonic() + _LOG_READ_TIMEOUT
                logged = takewhile(lambda _: clock.monotonic() < deadline, stream)
                held_back = self._unfinished_lines(replica) if is_final and not until else ()
                return self._masked_tail(chain(logged, held_back))
        except GoneError:
            return ["(the container was removed before its log could be read)"]
        except ReadyupError as error:
            return [f"(its log cannot be read: {one_line(self.masker.mask(str(error)))})"]

    def _unfinished_lines(self, replica: Replica) -> Iterator[tuple[int, bytes]]:
        """Yield the lines that the engine has not logged yet, each as a stream of its own."""
        lines = self.containers.partial_output(replica, last_time=True) if replica.running else []
        yield from enumerate((line.encode() for line in lines), start=3)

    def _masked_tail(self, chunks: Iterable[tuple[int, bytes]]) -> list[str]:
        batches = (lines[-MAX_LINES:] for lines in read_lines(chunks))
        return log_tail(self.masker.mask(line) for lines in batches for line in lines)


def summarize(failures: Sequence[Failure], slots: Sequence[SlotState]) -> str:
    """Return one line that says which services are not ready, and why."""
    causes = {failure.service: failure.located_cause for failure in reversed(failures)}
    parts = []
    for name in dict.fromkeys(failure.service for failure in failures):
        own = [it for it in slots if it.slot.service == name]
        ready = sum(slot_state.condition.good for slot_state in own)
        parts.append(f"{name} is {ready}/{len(own)} ready: {causes[name]}")
    more = f"; and {len(parts) - 3} more" if len(parts) > 3 else ""
    return "; ".join(parts[:3]) + more
