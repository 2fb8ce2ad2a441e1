"""A small process that removes an isolated deployment if the process that created it dies.

It is run as a script, and imports the rest of readyup only after its parent has died.
"""

from __future__ import annotations

import os
import signal
import sys
import time

_POLL_INTERVAL = 0.1


def main(parent_pid: str, folder: str, descriptor: str, *search_path: str) -> None:
    # A cancelled CI job signals all of its processes. This one has to survive that, and exits by
    # itself after the cleanup.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # Waiting for a pipe to close would not work, because the parent's forked children keep it open.
    while os.getppid() == int(parent_pid):
        time.sleep(_POLL_INTERVAL)

    import site

    site.main()
    sys.path += search_path
    from readyup.isolation.run import IsolatedRun, reap

    reap(IsolatedRun(folder, int(descriptor)))


if __name__ == "__main__":
    main(*sys.argv[1:])
