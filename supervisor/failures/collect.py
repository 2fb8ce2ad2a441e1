"""Gathers the evidence of a failure while its container still exists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.errors import GoneError, ReadyupError
from readyup.supervisor.events import Failure
from readyup.supervisor.failures.diagnose import Clues, diagnose
from readyup.supervisor.failures.excerpt import quote
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Service, Slot, Spec
from readyup.supervisor.planner.condition import Condition, Position
from readyup.supervisor.probes.status import TERMINAL, reported
from readyup.supervisor.store.client import StoreClient
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import Masker
from readyup.supervisor.util.text import one_line, read_lines

# Enough lines to fill a quote, however short they are.
_TAIL = 3000
_READING = 10.0
# An agent that reports `failed` is usually about to exit, with more to print.
_LAST_WORDS = 0.15
# A run's first report can be stamped just before its start is.
_EARLY = 0.5


@dataclass(frozen=True)
class Inquest:
    containers: Containers
    store: StoreClient
    masker: Masker

    def all(self, spec: Spec, positions: Sequence[Position]) -> list[Failure]:
        return clock.parallel("inquest", lambda position: self.one(spec, position), positions, 8)

    def one(self, spec: Spec, position: Position, *, until: float = 0) -> Failure:
        """Report on a position. With `until`, on the run that ended at that time of the engine."""
        service, replica, condition = position.service, position.replica, position.condition
        clues = Clues(service, condition, timeout=spec.timeout_for(service))
        if replica:
            self.masker.learn_variables(replica.environment)
            clues = self._gather(clues, replica, until)
        cause, hint = diagnose(clues)
        replica, evidence = clues.replica, clues.condition.evidence
        output = evidence.output if evidence and clues.condition.reason != "exited" else ""
        return Failure(
            service.name,
            replica.name if replica else f"{spec.name}-{service.name}-{position.slot.number}",
            clues.condition.reason or "launch",
            replica.exit_code if replica else None,
            one_line(self.masker.mask(cause), 600),
            one_line(self.masker.mask(hint), 600),
            list(clues.log),
            replica.state if replica else "",
            self._quoted([(1, output.encode(errors="replace"))])[-10:],
            replica.host if replica else "local",
        )

    def refused(self, spec: Spec, service: Service, message: str) -> Failure:
        """Report a refusal that came before any container."""
        condition = Condition("failed", "launch", detail=message)
        return self.one(spec, Position(service, Slot(service.name, 1), None, condition))

    def _gather(self, clues: Clues, replica: Replica, until: float) -> Clues:
        condition = clues.condition
        with suppress(ReadyupError):
            clues = replace(clues, platform=self.containers.platform_of(replica))
            if condition.reason == "reported" and replica.running:
                clock.sleep(_LAST_WORDS)
                latest = self.containers.inspect(replica.id)
                replica = latest if latest and latest.run == replica.run else replica
            elif replica.running and condition.reason in ("timeout", "unhealthy"):
                clues = replace(clues, sockets=self.containers.sockets(replica) or ())
            elif condition.reason == "exited" and clues.service.uses_store and not until:
                condition = self._last_report(replica, condition)
        age = clock.monotonic() - replica.started
        log = self._log(replica, until)
        return replace(clues, replica=replica, condition=condition, log=log, age=age)

    def _last_report(self, replica: Replica, condition: Condition) -> Condition:
        """Prefer the agent's own reason, so that it does not matter which we noticed first."""
        age = clock.monotonic() - replica.started + _EARLY
        own = (report for report in self.store.reports(replica) if report.age < age)
        report = next((report for report in own if report.status in TERMINAL), None)
        if report is None or (report.status == "stopped" and replica.exit_code):
            return condition
        return replace(condition, reason="reported", detail=reported(report).detail)

    def _log(self, replica: Replica, until: float) -> list[str]:
        if replica.state == "created":
            return []
        try:
            since = 0 if until else replica.since or replica.just_before * bool(replica.restarts)
            stream = self.containers.logs(replica, since=since, until=until, tail=_TAIL)
            with closing(stream):
                deadline = clock.monotonic() + _READING
                return self._quoted(takewhile(lambda _: clock.monotonic() < deadline, stream))
        except GoneError:
            return ["(the container was removed before its log could be read)"]
        except ReadyupError as error:
            return [f"(its log cannot be read: {one_line(self.masker.mask(str(error)))})"]

    def _quoted(self, chunks: Iterable[tuple[int, bytes]]) -> list[str]:
        return quote(self.masker.mask(line) for lines in read_lines(chunks) for line in lines)


def summarize(failures: Sequence[Failure], positions: Sequence[Position]) -> str:
    """Say in one line which services fell short, and why."""
    causes = {failure.service: failure.cause for failure in reversed(failures)}
    parts = []
    for name in dict.fromkeys(failure.service for failure in failures):
        own = [p for p in positions if p.slot.service == name]
        ready = sum(position.condition.good for position in own)
        parts.append(f"{name} is {ready}/{len(own)} ready: {causes[name]}")
    more = f"; and {len(parts) - 3} more" if len(parts) > 3 else ""
    return "; ".join(parts[:3]) + more
