"""Runs a task on a service that this one depends on, and waits for its result."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any, Callable

from . import protocol
from .resp import Argument, Client, RefusedError, StoreAddress, StoreError

_STORE_TIMEOUT = 3.0
_BLOCK_SECONDS = "0.5"


class CallError(Exception):
    """The other service's task failed or was cancelled, or it could not be submitted."""


def call(service: str, payload: Any, *, timeout: float = 3600) -> Any:
    """Run a task on a service under this one's `depends_on`, and return its result."""
    deadline = time.monotonic() + timeout
    with Call(service, os.urandom(12).hex()) as pending:
        ended = pending.wait(payload, lambda: time.monotonic() > deadline)
        if ended is None:
            pending.cancel("its caller gave up waiting")
            raise CallError(f"{service} gave no result in {timeout:g}s")
        return pending.outcome(ended)


class Call:
    """One task that this service submits to another service's queue.

    The task's id is made from `call_id`, so a repeated call finds the same task.
    """

    def __init__(self, service: str, call_id: str) -> None:
        allowed = os.environ.get("READYUP_CALLS", "").split()
        if service not in allowed:
            raise CallError(
                f"{service!r} cannot be called from here: it must take tasks, and be listed in "
                f"this service's depends_on, which allows {', '.join(allowed) or 'none'}"
            )
        prefix, _, caller = os.environ["READYUP_QUEUE"].rpartition(":")
        self._service, self._queue, self._id = service, f"{prefix}:{service}", f"{caller}:{call_id}"
        self._client = Client(StoreAddress.parse(os.environ["READYUP_STORE_URL"]), _STORE_TIMEOUT)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def wait(self, payload: Any, give_up: Callable[[], bool]) -> dict[str, str] | None:
        """Submit the task and wait until it has finished or is being cancelled.

        Returns the task's fields, or None as soon as `give_up` returns true.
        """
        try:
            text = protocol.encode(payload, "payload")
        except ValueError as error:
            raise CallError(f"{self._service}: {error}") from None
        while not give_up():
            try:
                task = protocol.record(self._run("peek"))
                if task.get("state") in (*protocol.FINAL, "cancelling"):
                    return task
                # The task is also missing if the store has lost its data. If the backlog is full,
                # the next pass submits again.
                if not task:
                    self._run("submit", text)
                done = protocol.done_key(self._queue, self._id)
                self._client.call("BLMOVE", done, done, "LEFT", "LEFT", _BLOCK_SECONDS)
            except StoreError as error:
                if isinstance(error, RefusedError) and str(error).startswith(("NOPERM", "ERR")):
                    raise CallError(f"{self._service}: the store refused: {error}") from None
                time.sleep(0.2)
        return None

    def outcome(self, task: dict[str, str]) -> Any:
        if task["state"] == "succeeded":
            return protocol.result_of(task)
        if task["state"] == "failed":
            cause = task.get("error", "").partition("\n")[0]
            raise CallError(f"{self._service} failed (task {self._id}): {cause}")
        raise CallError(f"{self._service} was cancelled (task {self._id}): {task.get('reason')}")

    def cancel(self, reason: str) -> None:
        with suppress(StoreError):
            self._run("cancel", reason)

    def _run(self, operation: str, *arguments: Argument) -> Any:
        return protocol.run(self._client.call, self._queue, operation, self._id, *arguments)
