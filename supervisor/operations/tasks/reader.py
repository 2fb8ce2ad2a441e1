"""Reads a task's events and log lines, and watches for its end."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from readyup.supervisor.errors import ConfigError, ReadyupError, UnavailableError
from readyup.supervisor.operations.tasks.client import TaskClient
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line
from readyup_agent import protocol
from readyup_agent.events import Page, read_page
from readyup_agent.waiting import Mailbox

# A step of a wait gives up on the store this soon. The wait repeats it until its own deadline.
_STEP_TIMEOUT = 0.5
_DEAD_WORKER_INTERVAL = 2.0


class TaskReader:
    """The steps of the waits that follow tasks. Any thread may use it."""

    def __init__(self, client: TaskClient) -> None:
        self._client = client
        # By the names of a service and of its caller.
        self._mailboxes: dict[tuple[str, str], Mailbox] = {}
        # By service: when it was last checked for dead workers.
        self._checked_at: dict[str, float] = {}

    def close(self) -> None:
        for mailbox in list(self._mailboxes.values()):
            mailbox.close()

    def mailbox(self, id_: str, service: str) -> Mailbox:
        """Return the mailbox that hears of the task's changes, once a step has read it."""
        lane = service, protocol.caller_of(id_)
        if lane not in self._mailboxes:
            self._mailboxes.setdefault(lane, Mailbox(partial(self._receive, *lane)))
        return self._mailboxes[lane]

    def events(self, id_: str, service: str, after: int) -> Page | None:
        """Return the events that follow a cursor, or None if the store does not respond."""
        with ignoring(UnavailableError):
            page = self._page(id_, self._step(service, "events", id_, after), after, protocol.parse)
            if not (page.events or page.is_last):
                self._release_dead_workers(service)
            return page
        return None

    def has_ended(self, id_: str, service: str) -> bool:
        """Return whether the task is known to have ended."""
        with ignoring(UnavailableError):
            if not (reply := self._step(service, "watch", id_)):
                raise self._client.unknown(id_)
            if protocol.record(reply)["state"] in protocol.FINAL:
                return True
            self._release_dead_workers(service)
        return False

    def log(self, id_: str, service: str, after: int) -> tuple[Page, dict[int, float]]:
        """Return the task's lines that follow a cursor, and their times by cursor.

        Each line begins with its replica's name.
        """
        self._release_dead_workers(service)
        reply, times = self._client.run(service, "lines", id_, after), {}
        for index, entry in enumerate(reply[-1] if reply else ()):
            if timed := re.match(r"(\d+)@(\d{1,14})(?= )", entry):
                times[reply[-2] + index] = int(timed[2]) / 1000
                reply[-1][index] = timed[1] + entry[timed.end() :]
        return self._page(id_, reply, after, str), times

    def _step(self, service: str, operation: str, id_: str, *more: int) -> list[Any]:
        watcher = self.mailbox(id_, service).name
        return self._client.run(service, operation, id_, *more, watcher, timeout=_STEP_TIMEOUT)

    def _page(self, id_: str, reply: list[Any], after: int, parse: Callable[[str], Any]) -> Page:
        if not reply:
            raise self._client.unknown(id_)
        try:
            return read_page(reply, after, parse)
        except ValueError as error:
            raise ConfigError(f"{one_line(id_)}: {error}.") from None

    def _receive(self, service: str, caller: str, name: str) -> list[str]:
        with ignoring(ReadyupError):
            return self._client.receive(service, caller, name)
        time.sleep(0.2)
        return []

    def _release_dead_workers(self, service: str) -> None:
        """With no daemon, a reader must notice them. A busy one does so only now and then."""
        if time.monotonic() - self._checked_at.get(service, -math.inf) > _DEAD_WORKER_INTERVAL:
            self._checked_at[service] = time.monotonic()
            with ignoring(UnavailableError):
                self._client.release_dead_workers(service)
