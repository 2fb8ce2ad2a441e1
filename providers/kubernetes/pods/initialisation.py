"""Keeps a pod from counting as ready while its health check passes on a temporary server.

On Docker a check waits for a port that the image exposes. A cluster does not say which those are.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from readyup.supervisor.model.spec import Service
from readyup.supervisor.probes import Probe, Result, Target
from readyup.supervisor.probes.command import MAX_PORTS, PORT_WAIT_TIMEOUT, server_ports
from readyup.supervisor.probes.network import Listens

# The images of Postgres, MySQL, MariaDB, MongoDB and others have this folder. Their entrypoint
# fills a new database through a server that listens only on a Unix socket or on loopback.
# The script uses only the shell's built-in commands, and its last pattern does not match itself.
_SCRIPT = """\
[ -d /docker-entrypoint-initdb.d ] || { echo ordinary; exit; }
private=
for table in /proc/net/tcp /proc/net/tcp6; do
  [ -r $table ] && while read -r _ address _ state _; do
    case $state$address in
      0A*7F:*|0A00000000000000000000000001000000:*) private=1;;
      0A*) echo started; exit;;
    esac
  done <$table
done
while read -r _ _ _ flags _; do [ $flags != 00010000 ] || private=1; done </proc/net/unix
[ -z "$private" ] || for process in /proc/[0-9]*; do
  words=
  read -r words <$process/cmdline
  case $words in *entrypoint[.]sh*) echo initialising; exit;; esac
done 2>/dev/null
echo started
"""
_INITIALISING = (
    "its health check passes, but only on the temporary server that its entrypoint starts"
)
_HINT = "If it is meant to listen on no port, write its check under `x-readyup.ready.exec`."
_NO_PORT = "its health check passes, but no port that its image exposes listens yet"


@dataclass(frozen=True)
class Initialised(Probe):
    """Passes once the run's real server is up. It is asked only after the health check passes."""

    healthcheck: Probe
    # The image's ports, if the file declares none. They are known if readyup has built it.
    exposed: Listens | None
    # The age of a run until which they are awaited. A program may never listen on them.
    exposed_until: float
    # Set once a pod has shown that the service's image has no temporary server.
    is_ordinary: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def of(cls, service: Service, healthcheck: Probe) -> Initialised:
        exposed = () if service.tcp_ports else service.image.ports
        numbers = (it.removesuffix("/tcp") for it in exposed)
        ports = server_ports([int(it) for it in numbers if it.isdecimal()])[:MAX_PORTS]
        # As on Docker, the wait lasts a little longer than the first interval.
        until = (service.healthcheck_seconds("interval") or 30) + PORT_WAIT_TIMEOUT
        return cls(healthcheck, Listens(ports[0], ports[1:]) if ports else None, until)

    def check(self, target: Target) -> Result | bool:
        if self.exposed and target.age < self.exposed_until and not self.exposed.check(target).ok:
            return Result(False, _NO_PORT)
        if self.is_ordinary.is_set():
            return True
        done = target.exec(["/bin/sh", "-c", _SCRIPT])
        if done.exit_code is None:
            return Result(False, "the check for a temporary server did not end in time")
        if done.stdout == "initialising\n":
            return Result(False, _INITIALISING, hint=_HINT)
        if done.stdout == "started\n":
            # What the kubelet found may be about the temporary server, which has ended since.
            return self.healthcheck.check(target)
        if done.stdout == "ordinary\n":
            self.is_ordinary.set()
        # An image with no shell has no such entrypoint either.
        return True
