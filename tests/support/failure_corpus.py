"""Reads the logs of real failures with their labels, and diagnoses them as a deploy would."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from readyup.supervisor.compose import read_project
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.failures.collect import FailureCollector
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.owner import Caller
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import MASK, Masker

CORPUS = Path(__file__).parents[1] / "failure_corpus"


class LoggedContainers:
    """An engine whose only container has printed these `(stream, bytes)` chunks."""

    def __init__(self, chunks):
        self.chunks = chunks

    def platform_of(self, replica):
        return "linux/amd64"

    def sockets(self, replica):
        return []

    def partial_output(self, replica, **_):
        return []

    def ending(self, replica):
        return Ending("itself")

    def logs(self, replica, **_):
        yield from self.chunks


def failure_of(output, spec, service, exit_code, folder=""):
    """Diagnose a replica that printed `output`. With no exit code, it still runs at its timeout."""
    is_running = exit_code is None
    replica = Replica(
        "id",
        f"{spec.name}-{service}-1",
        service,
        1,
        state="running" if is_running else "exited",
        exit_code=exit_code,
        started=clock.monotonic() - 1000,
    )
    condition = Condition("failed", "timeout" if is_running else "exited")
    masker = Masker()
    masker.learn(secrets_of(spec))
    caller = Caller(source=lambda: (str(folder), ()))
    collector = FailureCollector(LoggedContainers([(1, output)]), None, masker, caller)
    return collector.one(spec, SlotState(spec.services[service], replica.place, replica, condition))


def diagnose_project(output, compose, service, exit_code=1, files=None):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"compose.yaml": compose, **(files or {})}.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        spec = spec_of(read_project(name="app", environ={}, cwd=Path(folder)))
        return failure_of(output, spec, service, exit_code, folder)


@dataclass(frozen=True)
class Case:
    """One failure of a real program. The README beside the cases describes the labels."""

    name: str
    output: bytes
    labels: dict

    def diagnose(self):
        labels = self.labels
        return diagnose_project(
            self.output,
            labels["compose"],
            labels["service"],
            labels["exit_code"],
            labels.get("files"),
        )

    def missing_from(self, cause):
        """Return the expected words that the cause does not have."""
        choices = ([it] if not isinstance(it, list) else it for it in self.labels["expected"])
        return [it for it in choices if not any(_has(cause, str(word)) for word in it)]


def _has(cause, text):
    """Whether the cause has the text. One of several words may be masked, as `password` can be."""
    words, cause = text.lower().split(" "), cause.lower()
    masked = (" ".join([*words[:at], MASK, *words[at + 1 :]]) for at in range(len(words)))
    return text.lower() in cause or (len(words) > 2 and any(it in cause for it in masked))


def load_cases(folder):
    return [
        Case(path.stem, path.with_suffix(".log").read_bytes(), yaml.safe_load(path.read_text()))
        for path in sorted(Path(folder).glob("*.yaml"))
    ]
