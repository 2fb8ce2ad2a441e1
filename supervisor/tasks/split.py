"""Divides a handler's tasks between its old and new replicas, while a deploy tests the new ones."""

from __future__ import annotations

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from readyup.supervisor.planner.canary.verdict import Counts
from readyup.supervisor.tasks.queue import Queue

# A split that is not renewed ends after this many seconds.
LIFETIME = 20.0


@dataclass(frozen=True)
class TaskSplit:
    """One deploy's split of one queue. The store holds its state, and `tasks.lua` applies it."""

    queue: Queue
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    def renew(
        self, weight: int, old: Sequence[str], new: Sequence[str], reserved: Sequence[str] = ()
    ) -> tuple[Counts, Counts]:
        """Start or renew the split, and return the counts of the new and of the old replicas.

        `old` and `new` are the names of running replicas. Only the new ones get the tasks that the
        services in `reserved` submit.
        """
        lists = (json.dumps(list(it), separators=(",", ":")) for it in (old, new, reserved))
        reply = self.queue.run("split", self.id, weight, round(LIFETIME * 1000), *lists)
        # Replicas can write to their queue's keys, so a number may be anything.
        numbers = [max(it, 0) for it in reply]
        return Counts(*numbers[:3]), Counts(*numbers[3:])

    def end(self) -> None:
        self.queue.run("end_split")
