"""One SSH host, with its link, its shell and its Docker engine."""

from __future__ import annotations

import ipaddress
import os
import re
import shlex
import shutil
import socket
import tempfile
import threading
from dataclasses import dataclass
from functools import cached_property, partial
from urllib.parse import quote

from readyup.providers.docker.api.client import Api
from readyup.providers.docker.runtime import DockerRuntime
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.link import Link
from readyup.providers.ssh.connection.shell import Shell
from readyup.providers.ssh.hosts.copies import HostCopies
from readyup.providers.ssh.hosts.files import Files
from readyup.providers.ssh.hosts.locks import Locks
from readyup.providers.ssh.hosts.naming import HOSTS_FILE
from readyup.providers.ssh.hosts.ports import bound_ports
from readyup.providers.ssh.hosts.read_ahead import SHOW_FUNCTION, Contents, ReadAhead, parse_shown
from readyup.providers.ssh.hosts.software import (
    DEFAULT_SOCKET,
    FIND_SOCKET,
    engine_problem,
    read_software,
)
from readyup.supervisor.errors import GoneError, ReadyupError, UnavailableError
from readyup.supervisor.model.replica import PROJECT_LABEL, PortAddress, Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.workers import Workers

log = get_logger(__name__)

# Prints the values for `_Facts`. The user may also log in to the host and deploy locally, so the
# ledger can be in either of two folders. This script picks the same one as `providers.local.state`.
_FACTS_SCRIPT = """\
echo "$HOME"; echo "$SSH_CONNECTION"
echo "$socket"; socket=$(readlink -f "$socket" 2>/dev/null); echo "$socket"
echo $(cat /proc/sys/kernel/random/boot_id 2>/dev/null && readlink /proc/self/ns/net 2>/dev/null)
engine=$(printf %s "$socket" | sha256sum 2>/dev/null | cut -c 1-12)
own=$HOME/.local/state/readyup/$project
other=${READYUP_STATE_DIR:-${XDG_STATE_HOME:-$HOME/.local/state}/readyup}/local/$engine/$project
if [ -e "$other/ledger.json" ]; then [ "$own/ledger.json" -nt "$other/ledger.json" ] || own=$other
elif [ -e "$other/lock" ] && [ ! -e "$own/ledger.json" ] && [ ! -e "$own/lock" ]; then own=$other
fi
echo "$own"; printf '%s\\n' "$(show "$own/$hosts" "$hosts")"
PATH=$PATH:/sbin:/usr/sbin ip -o -4 address 2>/dev/null; true"""
_ENGINE_INTERFACE = re.compile(r"lo$|docker|br-|veth|cni|virbr")
_PRIVATE_NETWORKS = [
    *map(ipaddress.ip_network, ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"])
]
_REMEDY = "Check that Docker is running there."
_JOIN_TIMEOUT = 0.05


@dataclass(frozen=True)
class _Facts:
    """What readyup reads from a host when it first needs it."""

    home: str
    engine_socket: str
    # The same path with symbolic links resolved.
    real_socket: str
    machine: str
    ledger_folder: str
    private_address: str
    # The list of hosts, which every command reads next.
    files: Contents


class Host:
    """One host of a project, reached over SSH.

    `name` is the project's name for the host, and stays the same when its address changes.
    """

    def __init__(self, destination: Destination, project: str) -> None:
        self.destination, self.name = destination, destination.name
        self._project = project
        self.link = Link(destination, DEFAULT_SOCKET)
        self.shell = Shell(self.link)
        self._ahead = ReadAhead(self.shell, lambda: self.ledger_folder)
        self.files = Files(self.shell, lambda: self.ledger_folder, self._ahead)
        self.locks = Locks(self.link, self.shell, lambda: self.ledger_folder, self._ahead)
        self.copies = HostCopies(self.shell, lambda: self.folder, lambda: self._facts.ledger_folder)
        self._cached_facts: _Facts | None = None
        self._facts_lock = threading.Lock()
        # docker-py connects to a local socket that only this user can open. Each connection to it
        # is forwarded to the host's engine.
        self._socket_folder = tempfile.mkdtemp(prefix="readyup-", dir="/tmp")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(os.path.join(self._socket_folder, "docker.sock"))
        self._listener.listen(128)
        self._workers = Workers(f"engine {self.name}")
        self._workers.spawn("accept", self._accept_connections)
        options = {"base_url": f"unix://{self._listener.getsockname()}"}
        api = Api(
            options,
            name=self.name,
            remedy=_REMEDY,
            explain=self._explain,
            check_reachable=self._require_link,
        )
        self._access = _HostNetworkAccess(self, api)
        self.engine = DockerRuntime(api, self._access)

    def close(self) -> None:
        self.engine.close()
        self.link.close()
        self._ahead.close()
        with ignoring(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self._socket_folder, ignore_errors=True)
        self._workers.join(_JOIN_TIMEOUT)

    @property
    def folder(self) -> str:
        """The folder that holds the project's copied files, and usually its ledger and locks."""
        return f"{self._facts.home}/.local/state/readyup/{self._project}"

    @property
    def ledger_folder(self) -> str:
        return self._facts.ledger_folder

    @property
    def machine(self) -> str:
        """An id of the machine, or an empty string if it is unknown.

        It is the same through every address of the machine, and changes when the machine reboots.
        """
        return self._facts.machine

    @property
    def engine_socket(self) -> str:
        return self._facts.real_socket

    @property
    def private_address(self) -> str:
        return self.destination.private_address or self._facts.private_address

    def bound_ports(self) -> set[str]:
        """Return the ports that are in use on the private address, as `5432/tcp`."""
        return bound_ports(self.shell, self.private_address)

    @property
    def _facts(self) -> _Facts:
        with self._facts_lock:
            if self._cached_facts is None:
                self._cached_facts = facts = self._read_facts()
                self._ahead.seed(dict(facts.files))
                if facts.engine_socket:
                    self._workers.spawn("networks", self._read_networks_ahead)
            return self._cached_facts

    def _read_networks_ahead(self) -> None:
        """Connect to the engine, and ask what the first inspection of a container needs."""
        with ignoring(ReadyupError):
            self._access.read_networks(self._project)

    def _read_facts(self) -> _Facts:
        variables = f"project={shlex.quote(self._project)} hosts={HOSTS_FILE}"
        script = "\n".join([variables, SHOW_FUNCTION, FIND_SOCKET, _FACTS_SCRIPT])
        lines = self.shell.check_output(script, is_public=True).split("\n")
        home, connection, path, real, machine, ledger, hosts, *interfaces = lines
        rows = (row for row in map(str.split, interfaces) if len(row) > 3)
        own = [row[3].partition("/")[0] for row in rows if not _ENGINE_INTERFACE.match(row[1])]
        # Prefer the address that SSH connected to, because the operator chose that network.
        candidates = [*connection.split()[2:3], *own]
        address = next(filter(_is_private, candidates), "")
        return _Facts(home, path, real, machine, ledger, address, parse_shown([hosts]))

    def _explain(self) -> str:
        return engine_problem(read_software(self.shell))

    def _require_link(self) -> None:
        if not self.link.wait():
            raise self.link.down()

    def _accept_connections(self) -> None:
        with ignoring(OSError):
            while True:
                client, _ = self._listener.accept()
                self._workers.spawn("forward", self._forward, client)

    def _forward(self, client: socket.socket) -> None:
        try:
            if not self._facts.engine_socket:
                # Docker may have started since the facts were read.
                self._cached_facts = self._read_facts()
            self.link.splice(client, self.link.open_engine(self._facts.engine_socket))
        except UnavailableError as error:
            log.debug("cannot forward to the engine on %s: %s", self.name, error)
            client.close()
        except Exception:
            # Otherwise the client would wait for its timeout.
            client.close()
            raise


def _is_private(address: str) -> bool:
    try:
        return any(ipaddress.ip_address(address) in network for network in _PRIVATE_NETWORKS)
    except ValueError:
        return False


class _HostNetworkAccess:
    """Network access to the containers on an SSH host.

    Every connection is opened from the host itself, so no port has to be exposed to other machines
    for a probe.
    """

    publish_address = "127.0.0.1"

    def __init__(self, host: Host, api: Api) -> None:
        self._host, self._api = host, api
        self._is_bridge: dict[str, bool] = {}

    @property
    def host(self) -> str:
        return self._host.name

    @cached_property
    def _rootless(self) -> bool:
        return any("rootless" in option for option in self._api.info.get("SecurityOptions") or ())

    def routed(self, network: str) -> bool:
        if self._rootless:
            return False
        if network not in self._is_bridge:
            try:
                found = self._api.get(f"/networks/{quote(network, safe='')}")
            except GoneError:
                return False
            self._note(found, network)
        return self._is_bridge[network]

    def read_networks(self, project: str) -> None:
        for found in self._api.get("/networks", filters={"label": [f"{PROJECT_LABEL}={project}"]}):
            self._note(found)

    def _note(self, network: Json, *names: str) -> None:
        self._is_bridge |= dict.fromkeys([network["Id"], *names], network["Driver"] == "bridge")

    def direct(self, host: str, port: int) -> PortAddress:
        # A published port is shown with the host's external address, which the host itself may not
        # be able to reach.
        target = "127.0.0.1" if host == self._host.destination.address else host
        return PortAddress(host, port, dial=partial(self._host.link.dial, target, port))

    def published(self, host: str) -> str:
        address = self._host.destination.address
        outside = f"[{address}]" if ":" in address else address
        return outside if host in ("0.0.0.0", "[::]") else host

    def tcp_table(self, replica: Replica) -> str | None:
        process = f"/proc/{replica.pid:d}"
        script = (
            f"grep -q {replica.id} {process}/cgroup && cat {process}/net/tcp {process}/net/tcp6"
        )
        text = self._host.shell.run(script).text
        return text if "local_address" in text else None
