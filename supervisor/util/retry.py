"""Repeats a call until it succeeds or its time is up."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger

T = TypeVar("T")

log = get_logger(__name__)

# How long a command waits for an engine, a host or the store that does not respond.
UNAVAILABLE_TIMEOUT = 10.0


def retry(
    work: Callable[[], T],
    *,
    on: type[Exception] | tuple[type[Exception], ...],
    timeout: float,
    pause: float,
    max_pause: float | None = None,
    min_pause: Callable[[Exception], float] = lambda error: 0.0,
    when: Callable[[Exception], bool] = lambda error: True,
    cancel: threading.Event | None = None,
) -> T:
    """Return what `work` returns, calling it again after an error of type `on` that `when` accepts.

    `timeout` counts from the first error. Once it has passed, or `cancel` is set, the last error is
    raised. With `max_pause`, the pause doubles after each attempt, up to that value.
    `min_pause` lengthens one pause, for an error that says how long to wait.
    """
    deadline = None
    while True:
        try:
            return work()
        except on as error:
            deadline = clock.monotonic() + timeout if deadline is None else deadline
            if not when(error) or clock.monotonic() >= deadline:
                raise
            wait = max(pause, min_pause(error))
            log.debug("retrying in %gs after %s: %s", wait, type(error).__name__, error)
            if cancel is None:
                clock.sleep(wait)
            elif cancel.wait(wait):
                raise
        pause = min(2 * pause, max_pause or pause)
