"""Prints readyup's log records to stderr, for `--debug`."""

from __future__ import annotations

import logging
import platform
import sys
from importlib.metadata import version

from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which the live table replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        if sys.stderr is None:
            return
        try:
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()
        except (OSError, ValueError):
            # A closed stderr must not stop the command, and leaves nowhere to report that.
            return


def enable_debug_log(command: str) -> None:
    """Show only readyup's own records. Those of libraries are not masked, and hold credentials."""
    handler = _StderrHandler()
    layout = "%(asctime)s.%(msecs)03d %(levelname)s %(name)s: %(message)s"
    handler.setFormatter(logging.Formatter(layout, "%H:%M:%S"))
    logger = logging.getLogger("readyup")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    log.debug("readyup %s, Python %s, %s", version("readyup"), platform.python_version(), system)
    # The arguments are left out. They may hold a secret, and none is known yet.
    log.debug("command: %s", command)
