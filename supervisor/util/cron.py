"""Finds the times that a cron expression names. All times are seconds since the epoch."""

from __future__ import annotations

import math
from datetime import UTC, datetime
from functools import lru_cache

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_EXAMPLE = 'write it like "0 3 * * *": minute, hour, day of month, month and day of week'


def check_cron(expression: str) -> str:
    """Return the expression with single spaces. Raise `ValueError` if it names no time."""
    from cronsim import CronSimError

    expression = " ".join(expression.split())
    try:
        if next_time(expression, "UTC", 0) is None:
            raise ValueError(f"matches no real date; {_EXAMPLE}")
    except CronSimError as error:
        raise ValueError(f"is not a cron expression ({str(error).lower()}); {_EXAMPLE}") from None
    return expression


def check_timezone(name: str) -> str:
    from zoneinfo import available_timezones

    # Some systems list `localtime`, which would differ between the operator and the daemon.
    if name not in available_timezones() - {"localtime"}:
        raise ValueError("is not a time zone; write it like UTC or Europe/Berlin")
    return name


@lru_cache(maxsize=1024)
def next_time(expression: str, timezone: str, after: int) -> int | None:
    """Return the first time later than `after`, or None if there is none within 50 years.

    At a daylight-saving change it does as Debian's cron does. A fixed time of day that is skipped
    comes when the gap ends, and one that is repeated comes only the first time.
    """
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    expression = _ALIASES.get(expression.lower(), expression)
    seconds = sorted(CronSim(expression, datetime.fromtimestamp(0, UTC)).seconds)
    # The library follows those rules only for five fields, so the seconds are added here.
    minutes = " ".join(expression.split()[-5:])
    for minute in CronSim(minutes, datetime.fromtimestamp(after - 60, ZoneInfo(timezone))):
        times = (int(minute.timestamp()) + second for second in seconds)
        # During a repeated hour, the library also returns the times of its first pass.
        if (found := next((it for it in times if it > after), None)) is not None:
            return found
    return None


def latest_time(expression: str, timezone: str, after: int, until: int) -> int | None:
    """Return the last time that is later than `after` and not later than `until`, if any."""

    def has_time_after(moment: int) -> bool:
        return (next_time(expression, timezone, moment) or math.inf) <= until

    if not has_time_after(after):
        return None
    # A bisection, because a clock that steps may pass millions of times.
    low, high = after, until
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if has_time_after(middle) else (low, middle)
    return high
