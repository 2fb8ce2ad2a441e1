"""Polls for a condition, with a timeout."""

import time


def wait_for(condition, timeout=60, what=None):
    """Return the first true result of `condition()`, or fail after `timeout` seconds.

    A condition that takes much CPU, or waits for a command or an engine, is polled less often, so
    that it does not slow what it awaits.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        began, used = time.monotonic(), time.thread_time()
        if result := condition():
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout}s for {what or condition.__qualname__}")
        cost = max(time.monotonic() - began, 5 * (time.thread_time() - used))
        time.sleep(min(max(0.05, cost), 1))
