"""Joins this process's input and output to a command in a container."""

from __future__ import annotations

import os
import signal
import sys
import termios
import threading
import tty as tty_modes
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from readyup.supervisor.backend.containers import Attachment


def interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


def converse(command: Attachment, *, tty: bool) -> int:
    threading.Thread(target=_feed, args=[command], name="stdin", daemon=True).start()
    with closing(command), _raw_terminal(command) if tty else nullcontext():
        for stream, data in command:
            target = sys.stderr.buffer if stream == 2 else sys.stdout.buffer
            target.write(data)
            target.flush()
    return command.exit_code()


def _feed(command: Attachment) -> None:
    with suppress(OSError):
        while data := os.read(0, 65536):
            command.send(data)
    command.send(b"")


@contextmanager
def _raw_terminal(command: Attachment) -> Iterator[None]:
    def resize(*_: object) -> None:
        threading.Thread(target=command.resize, args=os.get_terminal_size(1), daemon=True).start()

    saved = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, resize)
    # Leaving by an exception is what gives the terminal its settings back.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        tty_modes.setraw(0, termios.TCSANOW)
        command.resize(*os.get_terminal_size(1))
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
