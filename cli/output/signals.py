"""Passes the signals that this process receives on to a one-off container's process."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue

from readyup.cli.output.render import write
from readyup.supervisor.backend.one_offs import RunningCommand
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.workers import Workers

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_INTERRUPTS_TO_KILL = 3
_JOIN_TIMEOUT = 0.1


@contextmanager
def forwarding_signals(command: RunningCommand, grace: float) -> Iterator[SimpleQueue[int]]:
    """Forward signals during the block, and those that are put in the queue that it yields.

    As PID 1, a program ignores a signal that it does not handle. So it is killed `grace` seconds
    after SIGTERM or SIGHUP, and at the third SIGINT.
    """
    received: SimpleQueue[int] = SimpleQueue()
    workers = Workers("signals")
    workers.spawn("forward", _forward, command, received, grace)
    wanted = (it for it in _FORWARDED if signal.getsignal(it) != signal.SIG_IGN)
    before = {it: signal.signal(it, lambda number, _: received.put(number)) for it in wanted}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        received.put(0)
        workers.join(_JOIN_TIMEOUT)


def _forward(command: RunningCommand, received: SimpleQueue[int], grace: float) -> None:
    interrupts, deadline = 0, None
    while True:
        try:
            timeout = None if deadline is None else max(deadline - clock.monotonic(), 0)
            number = received.get(timeout=timeout)
        except Empty:
            number, deadline = signal.SIGKILL, None
        if not number:
            return
        if number in (signal.SIGTERM, signal.SIGHUP) and deadline is None:
            deadline = clock.monotonic() + grace
        if number == signal.SIGINT:
            interrupts += 1
            if interrupts >= _INTERRUPTS_TO_KILL:
                number = signal.SIGKILL
            elif interrupts == _INTERRUPTS_TO_KILL - 1:
                with ignoring(OSError):
                    write(
                        sys.stderr, ["The command is still running. Press Ctrl-C again to kill it."]
                    )
        with ignoring(ReadyupError):
            command.signal(signal.Signals(number).name)
