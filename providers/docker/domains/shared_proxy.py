"""The container on one engine that holds ports 80 and 443 for all projects, and its files.

It is on the engine's default network, for its ports, and on an internal network with the services'
proxies. A running container can join an internal network without harm. Joining any other can change
its gateway, and then the engine maps its ports again, which cuts their connections.
"""

from __future__ import annotations

import hashlib
import io
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from readyup.providers.docker.addresses import change_connection
from readyup.providers.docker.api.client import READ_TIMEOUT, ConflictError
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.domains.volume_access import archive_endpoint, remove_abandoned
from readyup.supervisor.errors import ConfigError, GoneError, RefusedError
from readyup.supervisor.model.domains import (
    HTTP_PORT,
    HTTPS_PORT,
    SHARED_LABEL,
    SHARED_PROXY,
    Site,
)
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.routing import certificate_store as store
from readyup.supervisor.routing import certificates
from readyup.supervisor.routing.domains_config import (
    FOLDER,
    SOCKET,
    Configuration,
    read_sites,
    render,
)
from readyup.supervisor.util.archives import unpadded_writer
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.retry import retry
from readyup.supervisor.util.text import one_line

_LABELS = {SHARED_LABEL: "domains"}
_USER = 99
_CONFIG = "haproxy.cfg"
_VOLUME_PATH, _, _SUBFOLDER = FOLDER.rpartition("/")
_MAX_ARCHIVE_BYTES = 64 << 20
_LOAD_TIMEOUT = 30.0
_SIGNALLED = 128
# A holder that has lost its connection keeps the lock for this many seconds.
LOCK_SECONDS = 60

# With no usable configuration it starts with an empty one, so that it can be given one.
_START = f"""\
cat >/tmp/empty.cfg <<END
global
  maxconn 100
  stats socket {SOCKET} mode 600 level user
frontend empty
  timeout client 1s
  bind unix@/tmp/empty.sock
END
file={FOLDER}/{_CONFIG}
haproxy -c -f $file || file=/tmp/empty.cfg
ln -sf $file /tmp/active.cfg
exec haproxy -W -db -f /tmp/active.cfg
"""
# Only one process can bind the socket. It sends its input to itself, which shows that it has the
# lock, and it ends when readyup's connection does.
_LOCK = ["socat", "-t", "0", "-T", str(LOCK_SECONDS), "STDIO", "ABSTRACT-SENDTO:lock,bind=lock"]
# The script of a killed command runs on without the lock, so the file is compared before it is
# replaced. HAProxy may ignore the signal while it reloads, so that is repeated.
_CHANGED = 75
_LOAD = f"""\
set -eu
cd {FOLDER}
digest=$1 expected=$2 next=$3
shift 3
if [ "$next" ]; then
  haproxy -c -f "$next" >&2
  sync ./*
  [ "$(cat {_CONFIG} 2>/dev/null | sha256sum)" = "$expected  -" ] || exit {_CHANGED}
  mv "$next" {_CONFIG}
  sync .
fi
info() {{ echo 'show info' | socat -t 2 stdio unix-connect:{SOCKET} 2>/dev/null; }}
tries=0 signal_at=0
until answer=$(info) && echo "$answer" | grep -qix "description: $digest"; do
  grep -q "description $digest" {_CONFIG} || exit {_CHANGED}
  if [ "$answer" ] && [ $tries -ge $signal_at ]; then
    ln -sf {FOLDER}/{_CONFIG} /tmp/active.cfg
    kill -USR2 1
    signal_at=$((tries + 100))
  fi
  tries=$((tries + 1))
  [ $tries -lt 600 ] || {{ echo "HAProxy did not load it; see its log" >&2; exit 1; }}
  sleep 0.02
done
rm -f -- "$@"
"""


class BusyError(RefusedError):
    """Another project is changing the shared proxy, or has just done so. Try again."""


@dataclass(frozen=True)
class Stored:
    """What is in the shared proxy's volume."""

    config: bytes = b""
    sites: Sequence[Site] = ()
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    # Files that were written only in part.
    damaged: Sequence[str] = ()

    def config_for(self, sites: Sequence[Site]) -> Configuration | None:
        """Return the configuration of these sites, if it is stored with all of its files."""
        placeholder = store.last_with(store.PLACEHOLDER, self.files)
        config = render(sites, placeholder) if placeholder else None
        if config is None or config.text != self.config:
            return None
        needed = {config.list_name, *(it.certificate for it in sites if it.certificate)}
        return config if needed <= self.files.keys() else None


class SharedProxy:
    """Creates, configures and removes one engine's shared proxy."""

    def __init__(self, engine: DockerContainers) -> None:
        self.engine, self._api = engine, engine.api

    def inspect(self) -> Replica | None:
        found = self.engine.inspect(SHARED_PROXY)
        if found and SHARED_LABEL not in found.labels:
            raise RefusedError(f"a container that readyup did not create is named {SHARED_PROXY}")
        return found

    def read(self, container: Replica | None) -> Stored:
        """Return the volume's files. The container need not be running.

        Raise `GoneError` if the container is removed meanwhile, since the volume may have files.
        """
        if container is None:
            return Stored()
        # Without the lock, a file may be replaced or deleted while the engine reads it.
        errors = BusyError, ConfigError
        return retry(lambda: self._read(container), on=errors, timeout=0.5, pause=0.1)

    def _read(self, container: Replica) -> Stored:
        with self._noticing_removal(container), archive_endpoint(self._api, container) as path:
            data = self._download(path)
        if data is None:
            self._raise_if_removed(container)
            return Stored()
        files = _unpack(data)
        config = files.pop(_CONFIG, b"")
        intact = {name: it for name, it in files.items() if store.is_intact(name, it)}
        damaged = [it for it in files if it not in intact and store.is_file_name(it)]
        return Stored(config, read_sites(config), intact, damaged)

    def _download(self, path: str) -> bytes | None:
        """Return an archive of the proxy's folder, or None if the engine does not find it."""
        try:
            body = self._api.stream("GET", path, query={"path": FOLDER}, idle_timeout=READ_TIMEOUT)
        except GoneError:
            return None
        data = bytearray()
        with closing(body):
            for chunk in body.chunks():
                data += chunk
                if len(data) > _MAX_ARCHIVE_BYTES:
                    raise RefusedError(f"the volume {SHARED_PROXY} contains more than 64 MiB")
        return bytes(data)

    def put(self, container: Replica, files: Mapping[str, bytes]) -> None:
        with self._noticing_removal(container), archive_endpoint(self._api, container) as path:
            self._api.call("PUT", path, _pack(files), query={"path": _VOLUME_PATH})

    @contextmanager
    def _noticing_removal(self, container: Replica) -> Iterator[None]:
        try:
            yield
        except RefusedError:
            self._raise_if_removed(container)
            raise

    def _raise_if_removed(self, container: Replica) -> None:
        """Raise `GoneError` if the container is gone, or is being removed.

        During a removal, the engine answers with errors that have other causes too: that a folder
        does not exist, or that the container's file system is missing.
        """
        status = self._api.get(f"/containers/{container.id}/json")["State"]["Status"]
        if status == "dead":
            # Its removal has failed part of the way, and it can never start again.
            with ignoring(ConflictError):
                self._api.call("DELETE", f"/containers/{container.id}")
        if status in ("removing", "dead"):
            raise GoneError("the shared proxy is being removed")

    def create(self, image: str) -> Replica:
        """Create the container, unless another project has just done so."""
        self._api.call("POST", "/volumes/create", {"Name": SHARED_PROXY, "Labels": _LABELS})
        with ignoring(ConflictError):
            self._api.call("POST", "/containers/create", _body(image), query={"name": SHARED_PROXY})
        if (container := self.inspect()) is None:
            raise BusyError("the shared proxy is being created or removed")
        return container

    def start(self, container: Replica) -> None:
        verb = "unpause" if container.state == "paused" else "start"
        try:
            self._api.call("POST", f"/containers/{container.id}/{verb}")
        except ConflictError as error:
            self._raise_if_removed(container)
            raise BusyError(str(error)) from error
        except GoneError:
            # Its network was deleted while it was stopped, or it is gone itself.
            with ignoring(GoneError, ConflictError):
                self._api.call("DELETE", f"/containers/{container.id}")
            raise
        except RefusedError:
            self._raise_if_removed(container)
            raise

    @contextmanager
    def locked(self, container: Replica) -> Iterator[Callable[[], None]]:
        """Hold the lock that all projects share. The block gets a function that renews it."""
        try:
            holder = self.engine.attach(container, _LOCK, tty=False)
        except RefusedError as error:
            raise BusyError(f"the shared proxy is not running: {error}") from error
        with closing(holder):
            replies = iter(holder)

            def renew() -> None:
                holder.send(b"\n")
                if (reply := next(replies, (0, b""))) != (1, b"\n"):
                    why = one_line(reply[1].decode(errors="replace")) or "the process has exited"
                    raise BusyError(f"the shared proxy's lock is not free: {why}")

            renew()
            yield renew

    def write(
        self, container: Replica, stored: Stored, sites: Sequence[Site], files: Mapping[str, bytes]
    ) -> None:
        """Store the sites and the files, and put them into effect. The caller holds the lock."""
        config, new = _with_configuration(stored, sites, files)
        staged = store.file_name("next-", config.text, "cfg")
        self.put(container, new | {staged: config.text})
        present = {*stored.files, *new}
        placeholder = store.last_with(store.PLACEHOLDER, present) or ""
        in_use = {placeholder, config.list_name, *(it.certificate for it in sites)}
        unneeded = [*store.unneeded(present, in_use), *(set(stored.damaged) - present)]
        expected = hashlib.sha256(stored.config).hexdigest()
        self._load(container, config.digest, expected, staged, *unneeded)

    def write_while_stopped(
        self, container: Replica, stored: Stored, sites: Sequence[Site]
    ) -> None:
        config, new = _with_configuration(stored, sites, {})
        self.put(container, new | {_CONFIG: config.text})

    def load(self, container: Replica, config: Configuration) -> None:
        """Put the stored configuration into effect, if it is not."""
        self._load(container, config.digest, "", "")

    def _load(self, container: Replica, *arguments: str) -> None:
        command = ["sh", "-c", _LOAD, "load", *arguments]
        result = self.engine.exec(container, command, timeout=_LOAD_TIMEOUT)
        if result.exit_code and (result.exit_code == _CHANGED or result.exit_code > _SIGNALLED):
            raise BusyError("another project has changed the shared proxy")
        if result.exit_code != 0:
            why = one_line(result.output.strip()[-600:], 600) or "it does not respond"
            raise RefusedError(f"the shared proxy did not load its configuration: {why}")

    def has_network(self) -> bool:
        try:
            self._api.get(f"/networks/{SHARED_PROXY}")
        except GoneError:
            return False
        return True

    def join_network(self, container: Replica) -> None:
        """The caller holds the lock, since an old engine can create two networks of one name."""
        if not self.has_network():
            body = {"Name": SHARED_PROXY, "Internal": True, "Labels": _LABELS}
            self._api.call("POST", "/networks/create", body)
        if container.id not in self.members():
            change_connection(self._api, "connect", container.id, SHARED_PROXY)

    def members(self) -> dict[str, Mapping[str, str]]:
        """Return the labels of each container on the network, running or not, by its id."""
        found = self._api.get("/containers/json", all=True, filters={"network": [SHARED_PROXY]})
        return {it["Id"]: it["Labels"] or {} for it in found}

    def disconnect(self, container: str) -> None:
        with ignoring(GoneError):
            change_connection(self._api, "disconnect", container, SHARED_PROXY)

    def remove(self, container: Replica) -> None:
        """Remove the network, and then the container with its lock. The volume stays."""
        for member in self.members():
            self.disconnect(member)
        with ignoring(GoneError):
            self._api.call("DELETE", f"/networks/{SHARED_PROXY}")
        with ignoring(GoneError):
            self._api.call("DELETE", f"/containers/{container.id}", query={"force": True})
        remove_abandoned(self._api)


def _with_configuration(
    stored: Stored, sites: Sequence[Site], files: Mapping[str, bytes]
) -> tuple[Configuration, dict[str, bytes]]:
    """Return the configuration of the sites, and the files that the volume lacks."""
    files = dict(files)
    if not (placeholder := store.last_with(store.PLACEHOLDER, stored.files)):
        content = certificates.placeholder()
        placeholder = store.file_name(store.PLACEHOLDER, content)
        files[placeholder] = content
    config = render(sites, placeholder)
    files[config.list_name] = config.list_text
    return config, {name: it for name, it in files.items() if name not in stored.files}


def _body(image: str) -> Json:
    ports = {f"{it}/tcp": [{"HostPort": str(it)}] for it in (HTTP_PORT, HTTPS_PORT)}
    return {
        "Image": image,
        "Entrypoint": ["sh", "-c", _START],
        "User": f"{_USER}:{_USER}",
        "Labels": _LABELS,
        "StopSignal": "SIGTERM",
        "ExposedPorts": {it: {} for it in ports},
        "HostConfig": {
            "NetworkMode": "bridge",
            "PortBindings": ports,
            "Binds": [f"{SHARED_PROXY}:{_VOLUME_PATH}"],
            "Tmpfs": {"/tmp": "mode=1777"},
            "RestartPolicy": {"Name": "always"},
            # HAProxy must be the first process, to get the signal for a reload.
            "Init": False,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
            # With these, the engine passes no unknown name on to an outside DNS server.
            "DnsOptions": ["ndots:1"],
            "DnsSearch": ["."],
        },
    }


def _pack(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with unpadded_writer(buffer) as archive:
        folder = tarfile.TarInfo(_SUBFOLDER)
        folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, 0o700, _USER, _USER
        archive.addfile(folder)
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{_SUBFOLDER}/{name}")
            entry.size, entry.mode, entry.uid, entry.gid = len(content), 0o600, _USER, _USER
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _unpack(data: bytes) -> dict[str, bytes]:
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            opened = ((it.name, archive.extractfile(it)) for it in archive if it.isfile())
            return {name.rpartition("/")[2]: file.read() for name, file in opened if file}
    except tarfile.TarError as error:
        raise BusyError(f"the shared proxy's files changed as they were read: {error}") from error
