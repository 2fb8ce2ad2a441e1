"""Stores the record of each schedule in a file of its own, beside the ledger."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace

from readyup.supervisor.errors import LedgerError
from readyup.supervisor.model.schedules import ScheduledRun, ScheduleRecord, merged
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import file_format
from readyup.supervisor.state.storage import StateStorage, read_copies

_PREFIX = "schedule-"


def file_name(service: str) -> str:
    # On Kubernetes this is part of a Secret's name, which cannot hold every service's name.
    return f"{_PREFIX}{hashlib.sha256(service.encode()).hexdigest()[:16]}.json"


def is_schedule_file(name: str) -> bool:
    return name.startswith(_PREFIX)


class ScheduleRecords:
    """Reads and writes the records. Writing needs the project's lock."""

    def __init__(self, storage: StateStorage, warn: Callable[[str], None]) -> None:
        self._storage, self._warn = storage, warn

    def read(self, service: str) -> ScheduleRecord:
        return merged(self.copies(service).values())

    def copies(self, service: str) -> dict[str, ScheduleRecord]:
        """Return the record by the host that holds it. A damaged copy is left out."""
        name, found = file_name(service), {}
        for host, raw in read_copies(self._storage, name).items():
            try:
                found[host] = _decode(file_format.unpack(raw))
            except file_format.NewerFormatError as error:
                where = self._storage.where(name)
                raise LedgerError(f"{where} has {error}; upgrade readyup.") from error
            except (ValueError, LookupError, TypeError, RecursionError):
                where = self._storage.where(name)
                self._warn(f"{where}, the record of {service}'s runs, is damaged and is ignored.")
        return found

    def write(self, service: str, record: ScheduleRecord) -> ScheduleRecord:
        """Store the record, and return it as stored. An empty one has no file."""
        if record == ScheduleRecord():
            self._storage.delete(file_name(service))
            return record
        record = replace(record, counter=record.counter + 1)
        self._storage.write(file_name(service), file_format.pack(_encode(service, record)))
        return record


def _encode(service: str, record: ScheduleRecord) -> Json:
    return {
        "service": service,
        "times": record.times,
        "cursor": record.cursor,
        "counter": record.counter,
        "last_success": record.last_success,
        "runs": [
            {
                "due": run.due,
                "name": run.name,
                "host": run.host,
                "number": run.number,
                "timeout": run.timeout,
                "task": run.is_task,
                "state": run.state,
                "started": run.started,
                "ended": run.ended,
                "exit_code": run.exit_code,
                "cause": run.cause,
            }
            for run in record.runs
        ],
    }


def _decode(data: Json) -> ScheduleRecord:
    runs = tuple(
        ScheduledRun(
            due=it["due"],
            name=it["name"],
            host=it["host"],
            number=it["number"],
            timeout=it["timeout"],
            is_task=it["task"],
            state=it["state"],
            started=it["started"],
            ended=it["ended"],
            exit_code=it["exit_code"],
            cause=it["cause"],
        )
        for it in data["runs"]
    )
    return ScheduleRecord(
        data["times"], data["cursor"], data["counter"], runs, data["last_success"]
    )
