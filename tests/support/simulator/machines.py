"""Simulated machines, and fakes of a command's connections to them.

Every fake sends its calls through `command.call`, which injects the faults.
"""

from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

from readyup.providers.docker.api.client import READ_TIMEOUT, WRITE_TIMEOUT, error_for_status
from readyup.providers.docker.runtime import DockerRuntime
from readyup.providers.ssh.mounts.folders import relative_of
from readyup.supervisor.errors import LedgerError, NotWrittenError, RefusedError, UnavailableError
from readyup.supervisor.model.replica import PortAddress, Resource, Socket
from readyup.supervisor.util import clock
from support.simulator.engine import ApiError, Engine, matches
from support.simulator.kept_revisions import copies_by_revision
from support.simulator.programs import STORE_PORT
from support.simulator.proxies import run_admin_command

# A host frees a lock if it has not heard from the holder for this long.
_LOCK_TIMEOUT = 20.0


class Folder:
    """One user's files, copied mounts and locks for the project on one machine."""

    def __init__(self):
        self.files, self.copies = {}, {}
        # By lock name: the object that holds the lock, and the token of whoever took it last.
        self.locks, self.last_tokens = {}, {}


class Machine:
    """A simulated machine, with a Docker engine and a folder for each user."""

    def __init__(self, name, scheduler):
        self.name, self.address = name, f"10.0.0.{name[-1]}"
        self.engine = Engine(name, scheduler)
        self.folders = defaultdict(Folder)
        self.is_on, self.full_until = True, 0.0
        # The commands' open connections.
        self.links = []

    def power_off(self):
        if self.is_on:
            self.is_on = False
            self.engine.power_off()
            for link in list(self.links):
                link.drop(0)
            for folder in self.folders.values():
                folder.locks.clear()

    def power_on(self):
        if not self.is_on:
            self.is_on = True
            self.engine.power_on()


class Link:
    """One command's connection to one machine."""

    tried = True

    def __init__(self, command, machine):
        self.command, self.machine = command, machine
        self.on_drop = []
        self._down_until = 0.0
        if machine:
            machine.links.append(self)
            command.on_death.append(self.close)

    @property
    def down_reason(self):
        up = self.machine and self.machine.is_on and clock.monotonic() >= self._down_until
        return None if up else "the connection was lost"

    def wait(self, patience=None):
        return self.down_reason is None

    def down(self, why=""):
        name = self.machine.name if self.machine else "that address"
        return UnavailableError(f"{name} does not respond: {self.down_reason or why}")

    def drop(self, seconds):
        self._down_until = clock.monotonic() + seconds
        callbacks, self.on_drop = self.on_drop, []
        for callback in callbacks:
            callback()

    def close_permanently(self, why):
        self.close()

    def close(self):
        if self.machine and self in self.machine.links:
            self.machine.links.remove(self)
            self.drop(1e9)

    def call(self, what, effect, scope="call", timeout=60.0, refused=RefusedError):
        return self.command.call(self, what, effect, scope, timeout, refused)


class Api:
    """A fake of `providers.docker.api.client.Api`."""

    version = (1, 41)

    def __init__(self, link):
        self._link, self.url = link, "simulated"
        self._info = None

    @property
    def info(self):
        self._info = self._info or self.get("/info")
        return self._info

    def now(self):
        return clock.now()

    def ping(self):
        self.get("/info")

    def close(self):
        """Do nothing, because the link is closed when its command ends."""

    def get(self, path, **query):
        return self.call("GET", path, query=query, timeout=READ_TIMEOUT)

    def call(self, method, path, body=None, *, query=None, timeout=WRITE_TIMEOUT):
        def effect():
            try:
                return self._link.machine.engine.request(method, path, body, query)
            except ApiError as error:
                raise error_for_status(error.status, str(error)) from None

        scope = "call" if method == "GET" else "change"
        return self._link.call(f"{method} {path}", effect, scope, timeout)

    def stream(self, method, path, body=None, *, query=None, idle_timeout, headers=None):
        if path == "/events" and "until" in query:
            past = self.call(method, path, query=query)
            return SimpleNamespace(messages=lambda: iter(past), close=lambda: None)
        if path == "/events":
            return self._link.call("GET /events", partial(_Events, self._link, query))
        if path == "/images/create":
            progress = self.call(method, path, query=query)
            return SimpleNamespace(messages=lambda: iter(progress), close=lambda: None)
        if path.endswith("/attach"):
            # Simulated programs print whole lines only.
            return SimpleNamespace(chunks=lambda: iter(()), close=lambda: None)
        lines = self.call(method, path, body, query=query)
        frames = [b"\1\0\0\0" + (len(it) + 1).to_bytes(4) + f"{it}\n".encode() for it in lines]
        return SimpleNamespace(merged_chunks=lambda: iter(frames), close=lambda: None, closed=False)


class _Events:
    """A fake of the engine's event stream, which loses some events."""

    def __init__(self, link, query):
        self._link, self._query, self._queue = link, query, clock.queue()
        link.machine.engine.subscribers.append(self._publish)
        link.on_drop.append(self.close)

    def _publish(self, action, container):
        if matches(container.labels, self._query) and not self._link.command.loses_an_event():
            actor = {"ID": container.id, "Attributes": {"exitCode": str(container.exit_code)}}
            self._queue.put({"Action": action, "Actor": actor})

    def messages(self):
        return iter(self._queue.get, None)

    def close(self):
        if self._publish in (subscribers := self._link.machine.engine.subscribers):
            subscribers.remove(self._publish)
            self._queue.put(None)


class _NetworkAccess:
    """A fake of `NetworkAccess`, which reaches every simulated container directly."""

    publish_address = None

    def __init__(self, link, host):
        self._link, self._host = link, host

    @property
    def host(self):
        return self._host()

    def routed(self, network):
        return True

    def published(self, host):
        return host

    def direct(self, host, port):
        return PortAddress(host, port, dial=partial(self._dial, host, port))

    def _dial(self, address, port):
        if self._link.down_reason:
            raise self._link.down()
        container = self._link.machine.engine.at_address(address)
        if container is None or port not in container.run.ports:
            raise ConnectionRefusedError
        return _Connection()


class _Connection(nullcontext):
    """A fake TCP connection, to a server that sends a greeting at once."""

    def settimeout(self, value):
        """Do nothing, because no call waits."""

    shutdown = settimeout

    def recv(self, size):
        return b"+"

    def close(self):
        """Do nothing, because it holds nothing."""


class SimulatedRuntime(DockerRuntime):
    """The real `DockerRuntime` on a simulated engine, except for what uses an exec."""

    _proxies = {}  # noqa: RUF012

    def __init__(self, link, host=lambda: "local"):
        super().__init__(Api(link), _NetworkAccess(link, host))

    def sockets(self, replica):
        self.api.get(f"/containers/{replica.id}/json")
        run = self.api._link.machine.engine.containers[replica.id].run
        return [Socket("0.0.0.0", port, True) for port in replica.exposed if not run.is_hung]

    def exec(self, replica, command, *, timeout, **options):
        link = self.api._link
        effect = partial(run_admin_command, link.machine.engine, replica.id, command)
        scope = "change" if command[3] == "load" else "call"
        return link.call(f"{command[3]} the routes of {replica.name}", effect, scope, timeout)


class Redis:
    """A fake Redis client. An agent that is ready always has a fresh heartbeat."""

    def __init__(self, machines, url, dial):
        self._machines, self._url, self._dial = machines, url, dial

    def ping(self, *arguments, **options):
        assert self._url.port == STORE_PORT
        self._dial(self._url.hostname, self._url.port)
        return []

    execute_command = delete = scan_iter = ping

    def pipeline(self, transaction):
        return self

    def xrange(self, key, *bounds, count):
        self._key = key

    def time(self):
        return self

    def execute(self):
        self.ping()
        now = clock.now()
        containers = (it for m in self._machines for it in m.engine.containers.values())
        reporting = (it for it in containers if it.running and it.run.reported)
        found = any(it.variable("READYUP_STATUS_KEY") == self._key for it in reporting)
        entries = [(b"%d-0" % (now * 1000), {b"status": b"healthy"})] if found else []
        return entries, (now, 0)

    def close(self):
        """Do nothing, because there is no connection."""


class Files:
    """The files of a ledger, on the local machine or on a host."""

    def __init__(self, link, user):
        self._link, self._user = link, user

    @property
    def _files(self):
        return self._link.machine.folders[self._user].files

    def _call(self, what, effect, scope="call"):
        return self._link.call(what, effect, scope, refused=LedgerError)

    def where(self, name):
        return f"/home/{self._user}/{name}"

    def has_stale_copy(self):
        return False

    def names(self):
        return self._call("list files", lambda: list(self._files))

    def read(self, name):
        return self._call(f"read {name}", lambda: self._files.get(name))

    def is_known_to_hold(self, name, data):
        return False

    def write(self, name, data):
        def effect():
            if clock.monotonic() < self._link.machine.full_until:
                raise NotWrittenError(f"Cannot write the ledger at {name}: the disk is full.")
            self._files[name] = data

        # Tests count back from the ledger's last write to find the commit. A kept log comes later.
        self._call(f"write {name}", effect, "change" if name.startswith("log-") else "write")

    def delete(self, name):
        self._call(f"delete {name}", lambda: self._files.pop(name, None), "change")

    def clear(self):
        self._call("delete the ledger", lambda: self._files.clear(), "change")


class _Disk(Link):
    """The link to the operator's own disk. It never disconnects, and fails with `LedgerError`."""

    down_reason = None

    def down(self, why=""):
        return LedgerError("Cannot use the ledger: Input/output error.")

    def drop(self, seconds):
        if not (self.command.alive and self.machine.is_on):
            super().drop(seconds)


class LocalStorage(Files):
    """A fake of the ledger's storage on the local machine."""

    def __init__(self, command, machine, user):
        super().__init__(_Disk(command, machine), user)

    def lock(self, name):
        return _LocalLock(self._link, self._user, name)


class _LocalLock:
    """A fake file lock, which is released when its command dies."""

    def __init__(self, link, user, name):
        self._link, self._locks, self._name = link, link.machine.folders[user].locks, name
        self.text = ""

    def take(self, holder):
        clock.sleep(0.001)
        if self._name in self._locks:
            return False
        self._locks[self._name], self.text = self, holder
        self._link.command.on_death.append(self.release)
        return True

    def release(self):
        if self._locks.get(self._name) is self:
            del self._locks[self._name]

    def holder(self):
        return self._locks[self._name].text if self._name in self._locks else None

    def check(self):
        """Do nothing, because a simulated local lock cannot be lost."""


class _Locks:
    """A fake of the locks on an SSH host."""

    def __init__(self, link, user):
        self._link, self._user = link, user

    def take(self, name, holder, token, *, again):
        def effect():
            folder = self._link.machine.folders[self._user]
            return _Hold(self._link, folder, name, holder, token, again)

        return self._link.call(f"take {name}", effect, refused=LedgerError)

    def holder(self, name):
        def effect():
            hold = self._link.machine.folders[self._user].locks.get(name)
            return hold.text if hold else None

        return self._link.call(f"look at {name}", effect, refused=UnavailableError)


class _Hold:
    """One attempt to take a lock on a host. `taken` says whether it succeeded."""

    def __init__(self, link, folder, name, holder, token, again):
        self._folder, self._name, self.text = folder, name, holder
        self.taken = folder.last_tokens.get(name) == token if again else name not in folder.locks
        self.fresh = self.taken
        if self.taken:
            folder.locks[name], folder.last_tokens[name] = self, token
            link.on_drop.append(partial(self._on_disconnect, link.command))

    def _on_disconnect(self, command):
        """Free the lock after the holder's connection has ended.

        The host notices a killed holder at once. After a network failure it may notice only when
        the lock times out.
        """
        self.fresh = False
        if command.alive and command.world.rng.random() < 0.3:
            command.world.scheduler.later(_LOCK_TIMEOUT, self._free)
        else:
            self._free()

    def release(self):
        if self.fresh:
            self.fresh = False
            self._free()

    def _free(self):
        if self._folder.locks.get(self._name) is self:
            del self._folder.locks[self._name]


class _Copies:
    """A fake of the copied mounts on an SSH host."""

    def __init__(self, host, user):
        self._host, self._link, self._user = host, host.link, user

    @property
    def _copies(self):
        return self._link.machine.folders[self._user].copies

    def present(self):
        def effect():
            copies = self._copies.items()
            return [
                Resource("volume" if name.startswith("data/") else "copy", name, deploy=deploy)
                for name, (deploy, _) in copies
            ]

        return self._link.call("list copies", effect)

    def paths(self):
        return self._link.call("list copies", lambda: {k: it[1] for k, it in self._copies.items()})

    def upload(self, name, source, deploy):
        mark = deploy, relative_of(name, source or "")
        self._link.call(f"upload {name}", lambda: self._copies.setdefault(name, mark), "change")

    def usage(self):
        def effect():
            present = [name for name in self._copies if name.startswith("files/")]
            return present, copies_by_revision(self._link.machine.folders[self._user].files)

        return self._link.call("list copies", effect)

    def remove_read_only(self, names):
        def effect():
            for name in names:
                self._link.command.world.kept.before_copy_removal(self._link.machine, name)
                self._copies.pop(name, None)

        self._link.call("remove copies", effect, "change")

    def remove(self, name):
        def effect():
            if name.startswith("files/"):
                self._link.command.world.kept.before_copy_removal(self._link.machine, name)
                self._copies.pop(name, None)
                return
            engine, prefix = self._link.machine.engine, f"{self._host.folder}/{name}/"
            for path in [it for it in engine.folders if it.startswith(prefix)]:
                for hook in engine.before_change:
                    hook("delete volume", engine.folders[path])
                del engine.folders[path]
            self._copies.pop(name, None)

        self._link.call(f"discard {name}", effect, "change")


class Host:
    """A fake of `providers.ssh.hosts.host.Host`."""

    def __init__(self, command, destination, project):
        self.destination, self.name = destination, destination.name
        self.link = Link(command, command.world.machine_at(destination.address))
        self.folder = self.ledger_folder = f"/home/{destination.user}/{project}"
        self.files = Files(self.link, destination.user)
        self.locks = _Locks(self.link, destination.user)
        self.copies = _Copies(self, destination.user)
        self.engine = SimulatedRuntime(self.link, lambda: self.name)

    engine_socket = "/run/docker.sock"

    @property
    def machine(self):
        if self.link.down_reason:
            raise self.link.down()
        return self.link.machine.name

    @property
    def private_address(self):
        return self.link.machine.address

    def bound_ports(self):
        running = (it for it in self.link.machine.engine.containers.values() if it.running)
        return {f"{number}/{protocol}" for it in running for _, number, protocol in it.host_ports}

    def close(self):
        self.link.close()
