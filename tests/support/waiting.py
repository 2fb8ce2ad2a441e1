"""Polls for a condition, with a timeout."""

import time


def wait_for(condition, timeout=30, what=None):
    """Return the first true result of `condition()`, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout}s for {what or condition.__qualname__}")
        time.sleep(0.05)
    return result
