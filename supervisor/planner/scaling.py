"""Computes how many replicas an autoscaled service needs for its task backlog."""

from __future__ import annotations

import math
from dataclasses import dataclass

from readyup.supervisor.model.spec import Service


@dataclass(frozen=True)
class ScaleState:
    """The size of an autoscaled service, and what is needed to decide when to scale it in."""

    size: int
    # Since when it has needed fewer than `size` replicas.
    oversized_since: float | None = None
    # The most replicas that it has needed since then.
    peak_need: int = 0


def starting_size(service: Service, previous: Service | None, present: int) -> int:
    """Return the number of replicas that a deploy starts.

    A changed service gets at least one, so that the deploy checks that it becomes ready.
    """
    if service.scaling is None:
        return service.replicas
    changed = previous is None or previous.digest != service.digest
    return service.scaling.bounded(max(present, int(changed)))


def replicas_needed(service: Service, queued: int, running: int) -> int:
    """Return the number of replicas that these tasks need, within the service's limits."""
    assert service.scaling is not None
    for_backlog = math.ceil((queued + running) / service.scaling.backlog_per_replica)
    return service.scaling.bounded(max(for_backlog, math.ceil(running / service.tasks.concurrency)))


def next_scale_state(
    service: Service, state: ScaleState, need: int | None, now: float
) -> ScaleState:
    """Scale out at once. Scale in after `idle` seconds, to the peak need during that time.

    `need` is None while the store is unreachable and after a gap in polling. Neither is idle time.
    """
    assert service.scaling is not None
    size = service.scaling.bounded(state.size)
    if need is None or need >= size:
        return ScaleState(max(size, need or 0))
    since = now if state.oversized_since is None else state.oversized_since
    peak = max(state.peak_need, need)
    return (
        ScaleState(peak) if now - since >= service.scaling.idle else ScaleState(size, since, peak)
    )
