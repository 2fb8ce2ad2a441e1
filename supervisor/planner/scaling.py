"""How many replicas a backlog is worth. Pure, like the planner."""

from __future__ import annotations

import math
from dataclasses import dataclass

from readyup.supervisor.model.spec import Service


@dataclass(frozen=True)
class Level:
    """A service's size, and what it has needed since it last needed all of that."""

    size: int
    slack_since: float | None = None
    most_needed: int = 0


def starting_size(service: Service, previous: Service | None, present: int) -> int:
    """The size that a deploy brings it to. A changed service proves one replica."""
    if service.scaling is None:
        return service.replicas
    changed = previous is None or previous.digest != service.digest
    return service.scaling.bounded(max(present, int(changed)))


def needed(service: Service, queued: int, running: int) -> int:
    assert service.scaling is not None
    for_backlog = math.ceil((queued + running) / service.scaling.backlog_per_replica)
    return service.scaling.bounded(max(for_backlog, math.ceil(running / service.tasks.concurrency)))


def adjusted(service: Service, level: Level, need: int | None, now: float) -> Level:
    """Grow at once. Shrink after `idle`, to the most that was needed meanwhile.

    `need` is None while the store does not answer, which is no sign of idleness.
    """
    assert service.scaling is not None
    size = service.scaling.bounded(level.size)
    if need is None or need >= size:
        return Level(max(size, need or 0))
    since = now if level.slack_since is None else level.slack_since
    most = max(level.most_needed, need)
    return Level(most) if now - since >= service.scaling.idle else Level(size, since, most)
