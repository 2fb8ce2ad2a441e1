"""Decides when the store's leases can be trusted, from the times of the daemon's polls.

Leases are measured on the store's clock. After that clock steps forward, or the store has been
away, the leases of living workers look expired until the workers renew them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

# Long enough for a worker's request to time out and be sent again.
_RENEWAL_TIME = 3.0
_TOLERANCE = 1.0


@dataclass(frozen=True)
class StorePoll:
    """One reading of the store's clock."""

    # On our monotonic clock.
    at: float
    # None if the store did not respond.
    store_time: float | None
    # The time since the poll before it.
    interval: float = 0.0
    trusted_from: float = -math.inf

    @property
    def is_trusted(self) -> bool:
        return self.store_time is not None and self.at >= self.trusted_from


def next_poll(last: StorePoll | None, now: float, store_time: float | None) -> StorePoll:
    if last is None or store_time is None:
        return StorePoll(now, store_time)
    interval = now - last.at
    # A link that is always slow is no gap.
    was_gap = interval > 2 * last.interval + _TOLERANCE
    is_steady = (
        last.store_time is not None
        and store_time - last.store_time < interval + _TOLERANCE
        and not was_gap
    )
    trusted_from = last.trusted_from if is_steady else now + _RENEWAL_TIME
    return StorePoll(now, store_time, interval, trusted_from)
