"""A small process that outlives the owner of an isolated deployment, to remove what that left.

It is run as a script, and imports the rest of readyup only once its owner has died.
"""

from __future__ import annotations

import os
import signal
import sys
import time

_GLANCE = 0.1


def main(owner: str, folder: str, descriptor: str, *search_path: str) -> None:
    # Whoever ends a job signals all of its processes. This one ends by itself, soon after.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # A pipe would not tell: the owner's forked children keep it open.
    while os.getppid() == int(owner):
        time.sleep(_GLANCE)

    import site

    site.main()
    sys.path += search_path
    from readyup.isolation.run import Lease, reap

    reap(Lease(folder, int(descriptor)))


if __name__ == "__main__":
    main(*sys.argv[1:])
