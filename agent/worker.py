"""A handler's replica: claims tasks, keeps their leases, and stops work that must end.

The handler runs in a process of its own, so neither a crash nor a held GIL silences this one.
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
from .consumer import Post
from .process import Process
from .resp import StoreError
from .status import Status, replica_status

# The exit code of an ephemeral replica whose task did not succeed. Its log is worth keeping.
TASK_FAILED = 70
_RENEW_EVERY = 0.5
_RETRY = 0.1
# A handler that is told to end gets its stop_grace_period, up to this.
_LONGEST_GRACE = 30.0
_LEAST_RELOAD = 120.0
_PARTING = 1.0
_WHY = {
    "cancel": "was cancelled",
    "timeout": "timed out",
    "lost": "has passed to another replica",
    "leave": "is handed back, as this replica's time to drain is over",
}


def main() -> None:
    worker = _Worker(replica_status())
    signal.signal(signal.SIGTERM, worker.terminate)
    signal.signal(signal.SIGINT, worker.terminate)
    sys.exit(worker.run())


@dataclass
class _Attempt:
    id: str
    # When it is killed, once it has been told to end.
    kill_at: float = math.inf
    # The operation that reports its end, with that one's argument.
    outcome: tuple[str, ...] = ()


class _Broken(Exception):
    """The replica cannot go on."""


class _Worker:
    def __init__(self, status: Status) -> None:
        settings = json.loads(os.environ["READYUP_TASKS"])
        self._status, self._grace = status, float(os.environ.get("READYUP_GRACE", 9))
        self._concurrency, self._once = settings["concurrency"], settings["ephemeral"]
        self._renew_every = min(_RENEW_EVERY, settings["lease"] / 5)
        self._news: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        self._attempts: dict[str, _Attempt] = {}
        self._registered = self._leaving = self._listening = self._failed = False
        self._renew_at, self._end_by, self._load_within = 0.0, math.inf, math.inf
        self._spawn()
        self._post = Post(lambda: self._news.put(["bell"]))

    def terminate(self, *_: object) -> None:
        self._end_by = min(self._end_by, time.monotonic() + self._grace)
        self._news.put(["leave"])

    def run(self) -> int:
        try:
            while self._attempts or not self._leaving:
                self._watch_process()
                self._hear(self._talk())
                if time.monotonic() > self._end_by + _PARTING:
                    break
        except _Broken as error:
            self._process.kill()
            self._status.fail(str(error))
            return 1
        self._dismiss()
        # An ephemeral replica's end is no news, and the daemon must not take it for a failure.
        if not self._once:
            self._status.stop()
        return TASK_FAILED if self._once and self._failed else 0

    def _spawn(self) -> None:
        self._loaded = self._killed = False
        # When the process hung up, which it does as it exits.
        self._closed = 0.0
        self._process = Process(os.environ["READYUP_HANDLER"], self._concurrency, self._news.put)

    def _dismiss(self) -> None:
        self._process.dismiss()
        deadline = time.monotonic() + _PARTING * self._loaded
        while not self._process.ended() and time.monotonic() < deadline:
            time.sleep(0.005)
        self._process.kill()

    def _hear(self, patience: float) -> None:
        with suppress(queue.Empty):
            self._take(*self._news.get(timeout=patience))
            while True:
                self._take(*self._news.get_nowait())

    def _take(self, kind: str, *rest: Any) -> None:
        if kind == "ended":
            attempt = self._attempts[rest[0]]
            # What a handler returns after it was told to end may be half done.
            attempt.outcome = rest[1:] if attempt.kill_at == math.inf else ("release",)
            self._failed |= attempt.outcome[0] in ("fail", "reject")
        elif kind == "loaded":
            self._loaded = True
            took = time.monotonic() - self._process.began
            self._load_within = max(_LEAST_RELOAD, 5 * took)
        elif kind == "broken":
            raise _Broken(rest[0])
        self._listening &= kind != "bell"
        self._leaving |= kind == "leave"
        if kind == "closed":
            self._closed = time.monotonic()

    def _watch_process(self) -> None:
        now, process = time.monotonic(), self._process
        if process.ended():
            self._hear(0)
            self._replace_process()
        elif self._closed and now > self._closed + 5 * _PARTING:
            process.kill()
        elif not self._loaded and now - process.began > self._load_within:
            raise _Broken(f"the handler was not imported again in {self._load_within:.0f}s")
        elif not self._killed and any(now > min(a.kill_at, self._end_by) for a in self._working):
            warn("stopping the handler's process, which has not ended its work")
            self._killed = True
            process.kill()

    @property
    def _working(self) -> list[_Attempt]:
        return [attempt for attempt in self._attempts.values() if not attempt.outcome]

    def _replace_process(self) -> None:
        code, working = self._process.exit_code or 0, self._working
        how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        text = f"the handler's process {how}" + ", perhaps for memory" * (code == -signal.SIGKILL)
        if not self._attempts and not self._killed and not self._leaving:
            raise _Broken(text)
        for attempt in working:
            # The store knows which of them were cancelled or timed out. The others are innocent.
            attempt.outcome = ("release",) if self._killed else ("fail", text)
        if working and not self._killed:
            self._failed = True
            warn(text)
        if not self._leaving:
            self._process.close()
            self._spawn()

    def _talk(self) -> float:
        """Do what is due at the store, and return how long to wait for news."""
        try:
            self._report()
            if not self._registered:
                self._leaving |= not self._post.register()
                self._registered = True
            self._renew()
            if self._loaded:
                self._status.ready()
            while self._wants_work:
                self._claim()
        except StoreError:
            return _RETRY
        dying = (self._killed or self._closed) and self._process.exit_code is None
        finished = self._leaving and not self._attempts
        return 0.005 if dying or finished else min(self._renew_every, _RETRY * 2)

    def _report(self) -> None:
        for token, attempt in list(self._attempts.items()):
            if attempt.outcome:
                verb, *argument = attempt.outcome
                if self._post.run(verb, attempt.id, token, *argument) == ["lost"]:
                    warn(f"task {attempt.id} is no longer this replica's; its outcome is dropped")
                del self._attempts[token]

    def _renew(self) -> None:
        now = time.monotonic()
        if now < self._renew_at:
            return
        for token, attempt in self._attempts.items():
            [word] = self._post.run("renew", attempt.id, token)
            if word != "ok" and attempt.kill_at == math.inf:
                warn(f"task {attempt.id} {_WHY.get(word, word)}")
                attempt.kill_at = now + min(self._grace, _LONGEST_GRACE)
                self._failed |= word == "timeout"
                self._process.send("tell", token, word)
        self._renew_at = now + self._renew_every

    @property
    def _wants_work(self) -> bool:
        unfit = self._leaving or self._killed or self._closed or self._listening
        # New work would die with a handler that has to be killed.
        stubborn = any(attempt.kill_at < math.inf for attempt in self._attempts.values())
        room = len(self._attempts) < self._concurrency
        return self._loaded and self._registered and room and not unfit and not stubborn

    def _claim(self) -> None:
        word, *rest = self._post.claim()
        if word == "task":
            id_, token, attempt, birth, payload = rest
            self._attempts[token] = _Attempt(id_)
            self._process.send("run", token, id_, int(attempt), birth, payload)
        elif word == "unregistered":
            self._registered = False
        elif word != "leave":
            self._listening = True
            self._post.listen(rest[0] / 1000 if rest else -1)
        self._leaving |= word == "leave" or (self._once and word == "task")
