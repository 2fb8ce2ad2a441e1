"""One host: its link, its shell and its engine."""

from __future__ import annotations

import ipaddress
import os
import re
import shlex
import shutil
import socket
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from urllib.parse import quote

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.runtime import EngineProvider
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.link import Link, splice
from readyup.providers.ssh.connection.shell import Shell
from readyup.providers.ssh.hosts.copies import HostCopies
from readyup.providers.ssh.hosts.files import Files
from readyup.providers.ssh.hosts.locks import Locks
from readyup.supervisor.errors import GoneError, UnavailableError
from readyup.supervisor.model.replica import Address, Replica

# The user may also deploy after logging in to the host. Of the two folders that the ledger can then
# be in, this picks the one that `providers.local.state` picks.
_FACTS = """\
echo "$HOME"; echo "$SSH_CONNECTION"; found=
for it in "${DOCKER_HOST#unix://}" /var/run/docker.sock "/run/user/$(id -u)/docker.sock"; do
  if [ -z "$found" ] && [ -S "$it" ] && [ -w "$it" ]; then found=$it; fi
done
echo "$found"; socket=$(readlink -f "$found" 2>/dev/null); echo "$socket"
echo $(cat /proc/sys/kernel/random/boot_id 2>/dev/null && readlink /proc/self/ns/net 2>/dev/null)
engine=$(printf %s "$socket" | sha256sum 2>/dev/null | cut -c 1-12)
own=$HOME/.local/state/readyup/$project
other=${READYUP_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/readyup}/local/$engine/$project
if [ -e "$other/ledger.json" ]; then [ "$own/ledger.json" -nt "$other/ledger.json" ] || own=$other
elif [ -e "$other/lock" ] && [ ! -e "$own/ledger.json" ] && [ ! -e "$own/lock" ]; then own=$other
fi
echo "$own"; PATH=$PATH:/sbin:/usr/sbin ip -o -4 address 2>/dev/null; true"""
_ENGINE_INTERFACE = re.compile(r"lo$|docker|br-|veth|cni|virbr")
_PRIVATE = [
    *map(ipaddress.ip_network, ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"])
]
_REMEDY = "Docker must run there, and the user must be in the docker group."


@dataclass(frozen=True)
class _Facts:
    home: str
    engine_socket: str
    # The same path with its links followed.
    real_socket: str
    machine: str
    ledger_folder: str
    private_address: str


class Host:
    """`name` is what the project calls it, which outlasts a change of its address."""

    def __init__(self, destination: Destination, project: str) -> None:
        self.destination, self.name = destination, destination.name
        self._project = project
        self.link = Link(destination)
        self.shell = Shell(self.link)
        self.files = Files(self.shell, lambda: self._facts.ledger_folder)
        self.locks = Locks(self.link, self.shell, lambda: self._facts.ledger_folder)
        self.copies = HostCopies(self.shell, lambda: self.folder, lambda: self._facts.ledger_folder)
        self._known: _Facts | None = None
        # docker-py gets a socket that only we can open, with the host's engine behind it.
        self._private = tempfile.mkdtemp(prefix="readyup-", dir="/tmp")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(os.path.join(self._private, "docker.sock"))
        self._listener.listen(128)
        threading.Thread(target=self._serve, name=f"engine {self.name}", daemon=True).start()
        options = {"base_url": f"unix://{self._listener.getsockname()}"}
        api = Api(options, name=self.name, remedy=_REMEDY, reachable=self._require_link)
        self.engine = EngineProvider(api, _HostReach(self, api))

    def close(self) -> None:
        self.engine.close()
        self.link.close()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self._private, ignore_errors=True)

    @property
    def folder(self) -> str:
        """Where the project's copied files lie, and usually its ledger and locks."""
        return f"{self._facts.home}/.local/state/readyup/{self._project}"

    @property
    def machine(self) -> str:
        """The same by whichever address it is reached, until it reboots. Empty if unknown."""
        return self._facts.machine

    @property
    def engine_socket(self) -> str:
        return self._facts.real_socket

    @property
    def private_address(self) -> str:
        return self.destination.private_address or self._facts.private_address

    @property
    def _facts(self) -> _Facts:
        if self._known is None:
            self._known = self._ask()
        return self._known

    def _ask(self) -> _Facts:
        lines = self.shell.must(f"project={shlex.quote(self._project)}; {_FACTS}").split("\n")
        home, connection, path, real, machine, ledger, *interfaces = lines
        rows = (row for row in map(str.split, interfaces) if len(row) > 3)
        own = [row[3].partition("/")[0] for row in rows if not _ENGINE_INTERFACE.match(row[1])]
        # The address that we came in by is on a network that the operator chose.
        candidates = [*connection.split()[2:3], *own]
        return _Facts(home, path, real, machine, ledger, next(filter(_is_private, candidates), ""))

    def _require_link(self) -> None:
        if not self.link.wait():
            raise self.link.down()

    def _serve(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._forward, args=[client], daemon=True).start()

    def _forward(self, client: socket.socket) -> None:
        try:
            if not self._facts.engine_socket:
                # Docker may have come up since.
                self._known = self._ask()
            splice(client, self.link.open_engine(self._facts.engine_socket))
        except UnavailableError:
            client.close()


def _is_private(address: str) -> bool:
    try:
        return any(ipaddress.ip_address(address) in network for network in _PRIVATE)
    except ValueError:
        return False


class _HostReach:
    """Every connection starts on the host, so nothing is published for a probe's sake."""

    doorway = "127.0.0.1"

    def __init__(self, host: Host, api: Api) -> None:
        self._host, self._api = host, api
        self._bridges: dict[str, bool] = {}

    @property
    def host(self) -> str:
        return self._host.name

    @cached_property
    def _rootless(self) -> bool:
        return any("rootless" in option for option in self._api.info.get("SecurityOptions") or ())

    def routed(self, network: str) -> bool:
        if self._rootless:
            return False
        if network not in self._bridges:
            try:
                found = self._api.get(f"/networks/{quote(network, safe='')}")
            except GoneError:
                return False
            self._bridges[network] = found["Driver"] == "bridge"
        return self._bridges[network]

    def direct(self, host: str, port: int) -> Address:
        # A published port is shown with the host's outside address, which it may not know itself.
        near = "127.0.0.1" if host == self._host.destination.address else host
        return Address(host, port, dial=partial(self._host.link.dial, near, port))

    def published(self, host: str) -> str:
        address = self._host.destination.address
        outside = f"[{address}]" if ":" in address else address
        return outside if host in ("0.0.0.0", "[::]") else host

    def table(self, replica: Replica) -> str | None:
        process = f"/proc/{replica.pid:d}"
        script = (
            f"grep -q {replica.id} {process}/cgroup && cat {process}/net/tcp {process}/net/tcp6"
        )
        text = self._host.shell.run(script).text
        return text if "local_address" in text else None
