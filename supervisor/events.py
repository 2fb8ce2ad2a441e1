"""The events that readyup emits, which the command line prints and the library passes on.

Text from containers is already cleaned and masked.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import ClassVar, Literal

from readyup.supervisor.model.schedules import RunState
from readyup.supervisor.model.spec import Json
from readyup.supervisor.model.states import Reason as Reason
from readyup.supervisor.model.states import State as State
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import count, listed, located

SCHEMA = 1


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.fromtimestamp(clock.now() if seconds is None else seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Event:
    """The base class of all events. `event` is the event's name in JSON output."""

    event: ClassVar[str]

    def to_json(self) -> Json:
        return {"schema": SCHEMA, "event": self.event, "time": timestamp(), **asdict(self)}


Emit = Callable[[Event], None]


@dataclass(frozen=True)
class Note(Event):
    """A message or a warning for the user."""

    event = "note"
    text: str
    level: Literal["info", "warning"] = "info"


@dataclass(frozen=True)
class Progress(Event):
    """A step of a pull or a build. `output` is a line that the builder printed."""

    event = "progress"
    subject: str
    text: str
    done: int = 0
    total: int = 0
    finished: bool = False
    output: bool = False


@dataclass(frozen=True)
class ReplicaChanged(Event):
    """A change in a replica's state or in its probe's result."""

    event = "replica"
    service: str
    replica: str
    slot: int
    state: State
    probe: str = ""
    detail: str = ""
    # Seconds since its run began; None until it is started.
    age: float | None = None
    # Whether the run started before this command.
    adopted: bool = False
    # Only for text output, where it tells a service's proxies apart.
    host: str = ""

    def to_json(self) -> Json:
        return {key: value for key, value in super().to_json().items() if key != "host"}


@dataclass(frozen=True)
class Output(Event):
    """Lines that a container printed."""

    event = "log"
    service: str
    replica: str
    lines: list[str]


@dataclass(frozen=True)
class DetailedOutput(Output):
    """Lines that a container printed, each with its time and its stream where they are known."""

    times: list[str | None] = field(default_factory=list)
    streams: list[str | None] = field(default_factory=list)
    # Set only for a replica that has been replaced.
    revision: int | None = None


@dataclass(frozen=True)
class RolloutBegan(Event):
    """A command is about to make its first change. It is emitted only beside containers' output."""

    event = "rollout"
    # By service, the services that it waits for.
    waits_for: dict[str, list[str]]
    # The `verify` jobs, which wait for all other services.
    verify: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Failure(Event):
    """Why one replica failed. Its fields can be read as keys too, as in the JSON."""

    event = "failure"
    service: str
    replica: str
    reason: Reason
    exit_code: int | None
    cause: str
    hint: str
    log: list[str] = field(default_factory=list)
    # The container's state; empty when there never was a container.
    status: str = ""
    probe_output: list[str] = field(default_factory=list)
    host: str = "local"
    # The code of the rule that recognized the cause. Empty in a report of an earlier release.
    code: str = ""
    # Where the user's own source code raised the error, if the log says so.
    file: str | None = None
    line: int | None = None

    def __getitem__(self, key: str) -> object:
        return asdict(self)[key]

    @property
    def located_cause(self) -> str:
        return located(self.cause, self.file, self.line)

    def quoted(self) -> list[str]:
        """Return the log between begin and end markers, then the probe's output and the hint."""
        lines: list[str] = []
        if self.status:
            code = "" if self.exit_code is None else f" code={self.exit_code}"
            code += "" if self.host == "local" else f" host={self.host}"
            lines.append(f"--- begin container log: {self.replica} status={self.status}{code} ---")
            lines += [f"  | {line}" for line in self.log]
            lines.append(f"--- end container log: {self.replica} ---")
        elif self.log:
            lines.append(f"--- begin build log: {self.service} ---")
            lines += [f"  | {line}" for line in self.log]
            lines.append(f"--- end build log: {self.service} ---")
        if self.probe_output:
            lines += ["Its check printed:", *(f"  | {line}" for line in self.probe_output)]
        if self.hint:
            lines.append(f"Hint: {self.hint}")
        return lines


@dataclass(frozen=True)
class CanaryChanged(Event):
    """The counts of a service's canary. The last one has its outcome."""

    event = "canary"
    service: str
    unit: Literal["request", "task"]
    outcome: Literal["running", "passed", "worse", "hung", "inconclusive"]
    # The new replicas' share in percent, and how many they must finish.
    weight: int
    wanted: int
    # Those that have failed are among those that have finished.
    new_finished: int = 0
    new_failed: int = 0
    new_unfinished: int = 0
    old_finished: int = 0
    old_failed: int = 0
    old_unfinished: int = 0
    # Seconds since it began, and the most that it may take.
    age: float = 0.0
    timeout: float = 0.0

    @property
    def counts(self) -> str:
        new = f"{self.new_failed} of {count(self.new_finished, self.unit)} failed"
        return f"{new} (old replicas: {self.old_failed} of {self.old_finished})"


@dataclass(frozen=True)
class Refilled(Event):
    """The daemon created a new replica for a slot."""

    event = "refilled"
    service: str
    slot: int


@dataclass(frozen=True)
class Scaled(Event):
    """The daemon changed a service's replica count to match its backlog."""

    event = "scaled"
    service: str
    before: int
    replicas: int
    backlog: int

    @property
    def text(self) -> str:
        sizes = f"from {self.before} to {count(self.replicas, 'replica')}"
        return f"Scaling {self.service} {sizes}, for a backlog of {self.backlog}."


@dataclass(frozen=True)
class CrashLoop(Event):
    """The replicas of a slot have failed several times in a row."""

    event = "crash_loop"
    project: str
    service: str
    slot: int
    failures: int
    cause: str

    @property
    def text(self) -> str:
        where = f"{self.project}: slot {self.slot} of {self.service}"
        return f"{where} is in a crash loop, with {self.failures} failures in a row: {self.cause}"


@dataclass(frozen=True)
class Recovered(Event):
    """A slot that was in a crash loop has had a stable run."""

    event = "recovered"
    project: str
    service: str
    slot: int
    failures: int

    @property
    def text(self) -> str:
        where = f"{self.project}: slot {self.slot} of {self.service}"
        return f"{where} has recovered, after {self.failures} failures in a row"


@dataclass(frozen=True)
class RenewalFailing(Event):
    """Several orders in a row for a domain's certificate have failed."""

    event = "renewal_failing"
    project: str
    domain: str
    failures: int
    # When the certificate in use expires, or has expired. None if there is none.
    expires: str | None
    cause: str

    @property
    def text(self) -> str:
        state = f"is valid until {self.expires}" if self.expires else "is missing"
        where = f"{self.project}: the certificate of {self.domain} {state}"
        return (
            f"{where}, and {self.failures} attempts in a row to get a new one have failed: "
            f"{self.cause}"
        )


@dataclass(frozen=True)
class RunChanged(Event):
    """A scheduled run has started, has ended, has to wait or was skipped."""

    event = "run"
    service: str
    # The name of its container, or the id of its task.
    run: str
    due: str
    state: RunState
    cause: str = ""

    @property
    def text(self) -> str:
        return f"The scheduled run {self.run}: {self.state}{self.cause and f' ({self.cause})'}"


@dataclass(frozen=True)
class RunFailed(Event):
    """A scheduled run has failed, has timed out or could not start."""

    event = "run_failed"
    project: str
    service: str
    run: str
    due: str
    cause: str

    @property
    def text(self) -> str:
        return f"{self.project}: the run of {self.service} due at {self.due} failed: {self.cause}"


@dataclass(frozen=True)
class Watched(Event):
    """A step of `watch`. After each edit, the last one has the state `waiting`."""

    event = "watch"
    # working, done, failed or waiting.
    state: str
    # sync, exec, restart, rebuild or deploy. Empty if it is about none of them.
    action: str
    services: list[str]
    # The first of the edited files.
    paths: list[str]
    summary: str


@dataclass(frozen=True)
class Teardown(Event):
    """The result of a cleanup: what was removed, what was kept and what is left to do."""

    event = "teardown"
    complete: bool = True
    left: list[str] = field(default_factory=list)
    # How many containers, networks and volumes were removed.
    removed: dict[str, int] = field(default_factory=dict)
    # What was kept on purpose.
    kept: list[str] = field(default_factory=list)
    # A description of the revision that was restored.
    restored: str = ""
    # The volumes that were deleted, and those among `kept`, by name.
    removed_volumes: list[str] = field(default_factory=list)
    kept_volumes: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        removed = listed(
            self._describe_removed(kind, number) for kind, number in self.removed.items() if number
        )
        parts = [f"Removed {removed}" if removed else "Removed nothing"]
        if self.left:
            parts.append(f"the cleanup is incomplete: {'; '.join(self.left)}")
        elif self.restored or not self.kept:
            parts.append(self.restored or "nothing is left")
        return "; ".join([*parts, *(f"kept {it}" for it in self.kept)]) + "."

    def _describe_removed(self, kind: str, number: int) -> str:
        named = kind == "volume" and self.removed_volumes
        return count(number, kind) + (f" ({', '.join(self.removed_volumes)})" if named else "")


@dataclass(frozen=True)
class Verdict(Event):
    """The final result of a deploy or of a wait for readiness."""

    event = "verdict"
    ok: bool
    revision: int | None = None
    failures: list[Failure] = field(default_factory=list)
    teardown: Teardown = field(default_factory=Teardown)
    summary: str = ""
    interrupted: bool = False
    # The services that are stopped on purpose. `ok` says nothing about their readiness.
    stopped: list[str] = field(default_factory=list)
