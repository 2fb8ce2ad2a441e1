"""What ended a container's run, as far as its engine can tell."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Ending:
    """What ended a run.

    `signal` is a request to the engine or the cluster, such as `docker stop`, whoever sent it.
    `engine` is a restart of the engine or its machine. `itself` is neither of them. With
    `unrecorded`, the engine no longer has the run's events.
    """

    cause: Literal["signal", "engine", "itself", "unrecorded"]
    # The first signal that was sent to end it, or 0 if that is not known.
    signal: int = 0

    @property
    def is_from_outside(self) -> bool:
        return self.cause in ("signal", "engine")
