"""The main process of a handler's replica. It claims tasks, renews leases and stops tasks.

The handler runs in a child process (runner.py), so this one keeps running if the handler crashes or
holds the GIL.
"""

from __future__ import annotations

import json
import math
import os
import queue
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .console import warn
from .consumer import QueueConsumer
from .outbox import Outbox
from .process import Process
from .resp import StoreError
from .status import Status, replica_status

# The exit code of an ephemeral replica whose task did not succeed. Its log is worth keeping.
TASK_FAILED = 70
_RENEW_INTERVAL = 0.5
_RENEW_BATCH = 250
_RETRY_PAUSE = 0.1
# A handler that is asked to stop gets its stop_grace_period, up to this limit.
_MAX_GRACE_PERIOD = 30.0
# The shortest timeout for importing the handler again after its process is replaced.
_MIN_RELOAD_TIMEOUT = 120.0
# How long the worker waits for the handler's process to exit.
_EXIT_TIMEOUT = 1.0
_STOP_REASONS = {
    "cancel": "was cancelled",
    "timeout": "timed out",
    "lost": "was reassigned, because this replica lost its lease",
    "leave": "is returned to the queue, because this replica's drain time is over",
}


def main() -> None:
    worker = _Worker(replica_status())
    signal.signal(signal.SIGTERM, worker.terminate)
    signal.signal(signal.SIGINT, worker.terminate)
    sys.exit(worker.run())


@dataclass
class _Attempt:
    """A task that this replica has claimed, and whose outcome the store does not have yet."""

    id: str
    # When to kill the handler's process. Set once the attempt has been asked to stop.
    kill_at: float = math.inf
    # The queue operation that reports the outcome, followed by its arguments.
    outcome: tuple[str, ...] = ()


class _FatalError(Exception):
    """The replica cannot run tasks, and must exit with the status `failed`."""


class _Worker:
    """The worker's main loop, which connects the task queue to the handler's process."""

    def __init__(self, status: Status) -> None:
        settings = json.loads(os.environ["READYUP_TASKS"])
        self._status, self._grace = status, float(os.environ.get("READYUP_GRACE", 9))
        self._concurrency, self._ephemeral = settings["concurrency"], settings["ephemeral"]
        self._renew_interval = min(_RENEW_INTERVAL, settings["lease"] / 5)
        self._messages: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        # By token. The other two hold some of the same attempts, so that no step looks at them all.
        self._attempts: dict[str, _Attempt] = {}
        self._ended: dict[str, _Attempt] = {}
        self._stopping: dict[str, _Attempt] = {}
        self._outbox = Outbox(lambda: self._messages.put(["flushed"]))
        self._registered = self._draining = self._listening = self._failed = False
        self._renew_at, self._stop_deadline, self._load_timeout = 0.0, math.inf, math.inf
        self._spawn()
        self._consumer = QueueConsumer(lambda: self._messages.put(["bell"]))

    def terminate(self, *_: object) -> None:
        self._stop_deadline = min(self._stop_deadline, time.monotonic() + self._grace)
        self._messages.put(["leave"])

    def run(self) -> int:
        try:
            while self._attempts or not self._draining:
                self._watch_process()
                self._handle_messages(self._sync_with_store())
                if time.monotonic() > self._stop_deadline + _EXIT_TIMEOUT:
                    break
        except _FatalError as error:
            self._process.kill()
            self._status.fail(str(error))
            return 1
        self._stop_process()
        # An ephemeral replica is expected to exit. The daemon would treat `stopped` as a failure.
        if not self._ephemeral:
            self._status.stop()
        return TASK_FAILED if self._ephemeral and self._failed else 0

    def _spawn(self) -> None:
        self._loaded = self._killed = False
        # When the process closed its socket, which it does as it exits.
        self._closed_at = 0.0
        self._process = Process(os.environ["READYUP_HANDLER"], self._concurrency, self._receive)

    def _receive(self, message: list[Any]) -> None:
        """Pass a message on, in the thread that reads them. A full outbox blocks only that one."""
        if message[0] == "emit":
            self._outbox.emit(*message[1:])
        elif message[0] == "log":
            self._outbox.log(*message[1:])
        else:
            self._messages.put(message)

    def _stop_process(self) -> None:
        self._process.request_exit()
        deadline = time.monotonic() + (_EXIT_TIMEOUT if self._loaded else 0)
        while not self._process.ended() and time.monotonic() < deadline:
            time.sleep(0.005)
        self._process.kill()

    def _handle_messages(self, timeout: float) -> None:
        with suppress(queue.Empty):
            self._handle_message(*self._messages.get(timeout=timeout))
            while True:
                self._handle_message(*self._messages.get_nowait())

    def _handle_message(self, kind: str, *rest: Any) -> None:
        if kind == "ended":
            attempt = self._ended[rest[0]] = self._attempts[rest[0]]
            # A result that is returned after a request to stop may be incomplete.
            attempt.outcome = rest[1:] if attempt.kill_at == math.inf else ("release",)
            self._failed |= attempt.outcome[0] in ("fail", "reject")
        elif kind == "loaded":
            self._loaded = True
            took = time.monotonic() - self._process.started
            self._load_timeout = max(_MIN_RELOAD_TIMEOUT, 5 * took)
        elif kind == "broken":
            raise _FatalError(rest[0])
        self._listening &= kind != "bell"
        self._draining |= kind == "leave"
        if kind == "closed":
            self._closed_at = time.monotonic()

    def _watch_process(self) -> None:
        now, process = time.monotonic(), self._process
        if process.ended():
            self._handle_messages(0)
            self._replace_process()
        elif self._closed_at and now > self._closed_at + 5 * _EXIT_TIMEOUT:
            process.kill()
        elif not self._loaded and now - process.started > self._load_timeout:
            raise _FatalError(
                "the handler's process was restarted, and did not import the handler within "
                f"{self._load_timeout:.0f}s"
            )
        elif not self._killed and self._is_overdue(now):
            warn("killing the handler's process, because a task did not stop in time")
            self._killed = True
            process.kill()

    def _is_overdue(self, now: float) -> bool:
        if now > self._stop_deadline:
            return len(self._attempts) > len(self._ended)
        return any(now > it.kill_at and not it.outcome for it in self._stopping.values())

    def _replace_process(self) -> None:
        code = self._process.exit_code or 0
        running = {token: it for token, it in self._attempts.items() if not it.outcome}
        self._ended |= running
        how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        text = f"the handler's process {how}"
        if code == -signal.SIGKILL:
            text += ", perhaps because it ran out of memory"
        if not self._attempts and not self._killed and not self._draining:
            raise _FatalError(text)
        for attempt in running.values():
            # After a deliberate kill, every task is released. The store knows which were cancelled
            # or timed out, and requeues the others without counting the attempt.
            attempt.outcome = ("release",) if self._killed else ("fail", text)
        if running and not self._killed:
            self._failed = True
            warn(text)
        if not self._draining:
            self._process.close()
            self._spawn()

    def _sync_with_store(self) -> float:
        """Report outcomes, renew leases and claim tasks. Return how long to wait for a message."""
        try:
            self._report_outcomes()
            if not self._registered:
                self._draining |= not self._consumer.register()
                self._registered = True
            self._renew_leases()
            if self._loaded:
                self._status.ready()
            while self._wants_work and len(self._attempts) < self._concurrency:
                self._handle_claim(*self._consumer.claim()[0])
                self._renew_leases()
        except StoreError:
            return _RETRY_PAUSE
        exiting = (self._killed or self._closed_at) and self._process.exit_code is None
        finished = self._draining and not self._attempts
        return 0.005 if exiting or finished else min(self._renew_interval, _RETRY_PAUSE * 2)

    def _report_outcomes(self) -> None:
        for token, attempt in list(self._ended.items()):
            # A reader that has seen a task end must have seen all its events.
            if not self._outbox.finish(token):
                continue
            operation, *arguments = attempt.outcome
            request = operation, attempt.id, token, *arguments
            # With the next claim in the same round trip, the store writes to disk once for both.
            if self._wants_work:
                replies = self._consumer.claim(request)
            else:
                replies = [self._consumer.run(*request)]
            if replies[0] == ["lost"]:
                warn(
                    f"the result of task {attempt.id} is discarded, because this replica lost its "
                    "lease"
                )
            del self._attempts[token], self._ended[token]
            self._stopping.pop(token, None)
            if replies[1:]:
                self._handle_claim(*replies[1])
            self._renew_leases()

    def _renew_leases(self) -> None:
        """Renew all leases, if that is due. It is called between other requests too."""
        if time.monotonic() < self._renew_at:
            return
        tokens = list(self._attempts)
        for start in range(0, len(tokens), _RENEW_BATCH):
            batch = tokens[start : start + _RENEW_BATCH]
            words = [word for token in batch for word in (self._attempts[token].id, token)]
            for token, reply in zip(batch, self._consumer.run("renew_all", *words)):
                if reply != "ok" and token not in self._stopping and token not in self._ended:
                    self._stop_attempt(token, reply)
        self._renew_at = time.monotonic() + self._renew_interval

    def _stop_attempt(self, token: str, reason: str) -> None:
        attempt = self._stopping[token] = self._attempts[token]
        warn(f"task {attempt.id} {_STOP_REASONS.get(reason, reason)}")
        attempt.kill_at = time.monotonic() + min(self._grace, _MAX_GRACE_PERIOD)
        self._failed |= reason == "timeout"
        self._process.send("tell", token, reason)

    @property
    def _wants_work(self) -> bool:
        blocked = self._draining or self._killed or self._closed_at or self._listening
        # While an attempt is stopping, a new task would be lost if the process has to be killed.
        return self._loaded and self._registered and not blocked and not self._stopping

    def _handle_claim(self, reply: str, *rest: Any) -> None:
        if reply == "task":
            id_, token, *details = rest
            self._attempts[token] = _Attempt(id_)
            self._process.send("run", token, id_, *details)
        elif reply == "unregistered":
            self._registered = False
        elif reply != "leave":
            self._listening = True
            self._consumer.listen(rest[0] / 1000 if rest else -1)
        self._draining |= reply == "leave" or (self._ephemeral and reply == "task")
