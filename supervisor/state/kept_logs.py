"""Stores the logs of replaced replicas beside the ledger, within fixed limits.

Each command writes one file, and the daemon one for each replica. A file's name has its time, its
subject and its size, so the limits are kept without reading any file.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.errors import LedgerError, ReadyupError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import file_format
from readyup.supervisor.state.storage import PARTIAL, StateStorage
from readyup.supervisor.util import clock
from readyup.supervisor.util.log_lines import LogLine
from readyup.supervisor.util.text import clean

MAX_LINES = 1000
MAX_REPLICA_BYTES = 256 << 10
# A Kubernetes Secret holds 1 MiB, even of text that does not compress.
MAX_FILE_BYTES = 900 << 10
MAX_PROJECT_BYTES = 4 << 20
MAX_FILES = 50
# Of one command. It leaves each replica a few KiB.
MAX_REPLICAS = 200

_NAME = re.compile(r"log-\d{20}-(?P<subject>[0-9a-f]{8})-(?P<size>\d+)\.json")
# What a line takes in a file besides its text, and a log besides its lines and its names.
_LINE_BYTES, _LOG_BYTES = 50, 200
_CUT = " […]"


@dataclass(frozen=True)
class KeptLog:
    """The masked end of one replica's log."""

    service: str
    replica: str
    slot: int
    host: str
    revision: int | None
    # When it was read.
    time: str
    lines: Sequence[LogLine]
    # Whether earlier lines are missing.
    is_cut: bool = False


def is_log_file(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def size_of(lines: Iterable[LogLine]) -> int:
    return sum(len(json.dumps(it.text)) + _LINE_BYTES for it in lines)


def shortened(log: KeptLog, limit: int = MAX_REPLICA_BYTES) -> KeptLog:
    """Return the log with only the last lines that fit. One line takes a quarter at most."""
    kept, room = list[LogLine](), limit
    for whole in reversed(log.lines[-MAX_LINES:]):
        line = whole
        while size_of([line]) > limit // 4 and len(line.text) > 4 * len(_CUT):
            line = line._replace(text=line.text[: len(line.text) // 2] + _CUT)
        if (room := room - size_of([line])) < 0:
            break
        kept.append(line)
    return replace(log, lines=kept[::-1], is_cut=log.is_cut or len(kept) < len(log.lines))


def fitted(logs: Sequence[KeptLog]) -> list[KeptLog]:
    """Share one file among the logs. What a short log leaves goes to the longer ones."""
    # The first replicas of every service are worth more than all replicas of some.
    chosen = sorted(logs, key=lambda it: it.slot)[:MAX_REPLICAS]
    names = (len(json.dumps([it.service, it.replica, it.host])) for it in chosen)
    room, found = MAX_FILE_BYTES - sum(names) - _LOG_BYTES * (len(chosen) + 1), list[KeptLog]()
    for log in sorted(chosen, key=lambda it: size_of(it.lines)):
        found.append(shortened(log, min(room // (len(chosen) - len(found)), MAX_REPLICA_BYTES)))
        room -= size_of(found[-1].lines)
    return found


def evicted(names: Iterable[str]) -> list[str]:
    """Return the files to delete: each time, the oldest of the subject that takes the most.

    So one crash loop does not evict the logs of a deploy, or of another service.
    """
    files = {it[0]: it for it in map(_NAME.fullmatch, sorted(names)) if it}
    found: list[str] = []
    while True:
        counts, sizes = Counter[str](), Counter[str]()
        for it in files.values():
            counts[it["subject"]] += 1
            sizes[it["subject"]] += int(it["size"])
        if len(files) <= MAX_FILES and sizes.total() <= MAX_PROJECT_BYTES:
            return found
        usage = counts if len(files) > MAX_FILES else sizes
        *older, _ = files
        found.append(max(older, key=lambda name: usage[files[name]["subject"]]))
        del files[found[-1]]


def save(storage: StateStorage, subject: str, logs: Sequence[KeptLog]) -> None:
    data = file_format.pack({"logs": [_encode(it) for it in fitted(logs)]})
    subject_hash = hashlib.sha256(subject.encode()).hexdigest()[:8]
    name = f"log-{int(clock.now() * 1e9):020}-{subject_hash}-{len(data)}.json"
    # Room is made first, so that the limit holds even if this process is killed.
    present = storage.names()
    abandoned = [it for it in present if it.startswith(f"{PARTIAL}log-")]
    for old in (*abandoned, *evicted([*present, name])):
        storage.delete(old)
    storage.write(name, data)


def load(storage: StateStorage, name: str, warn: Callable[[str], None]) -> list[KeptLog]:
    try:
        raw = storage.read(name)
        return [] if raw is None else [_decode(it) for it in file_format.unpack(raw)["logs"]]
    except file_format.NewerFormatError:
        warn(f"{storage.where(name)} is from a newer readyup, and is ignored")
    except (LedgerError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        warn(f"{storage.where(name)} is damaged, and is ignored")
    return []


def merged(logs: Iterable[KeptLog]) -> list[KeptLog]:
    """Return one log for each replica, the oldest first. One that drains is read several times."""
    found: dict[tuple[str, str], KeptLog] = {}
    for log in logs:
        key = log.replica, log.host
        if (before := found.get(key)) is None:
            found[key] = log
            continue
        start = log.lines[0].time if log.lines else None
        earlier = [it for it in before.lines if start is None or (it.time or "") < start]
        is_cut = before.is_cut if earlier else log.is_cut
        lines, revision = [*earlier, *log.lines], before.revision or log.revision
        found[key] = replace(log, lines=lines, revision=revision, is_cut=is_cut)
    return list(found.values())


def delete_all(storage: StateStorage, warn: Callable[[str], None]) -> None:
    try:
        for name in storage.names():
            if name.removeprefix(PARTIAL).startswith("log-"):
                storage.delete(name)
    except ReadyupError as error:
        warn(f"The kept logs of replaced replicas were not deleted. {error}")


def _encode(log: KeptLog) -> Json:
    return {
        "service": log.service,
        "replica": log.replica,
        "slot": log.slot,
        "host": log.host,
        "revision": log.revision,
        "time": log.time,
        "cut": log.is_cut,
        "lines": [list(it) for it in log.lines],
    }


def _decode(data: Json) -> KeptLog:
    return KeptLog(
        clean(data["service"]),
        clean(data["replica"]),
        int(data["slot"]),
        clean(data["host"]),
        data["revision"] and int(data["revision"]),
        clean(data["time"]),
        [LogLine(at and clean(at), stream, clean(text)) for at, stream, text in data["lines"]],
        bool(data["cut"]),
    )
