"""Simulated machines, and the parts that stand in for a command's connections to them.

Every part sends its calls through `command.call`, which is where faults happen.
"""

from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

from readyup.providers.docker.api.client import READ_TIMEOUT, WRITE_TIMEOUT, refusal
from readyup.providers.docker.runtime import EngineProvider
from readyup.providers.ssh.mounts.folders import relative_of
from readyup.supervisor.errors import LedgerError, NotWrittenError, RefusedError, UnavailableError
from readyup.supervisor.model.replica import Address, Resource, Socket
from readyup.supervisor.util import clock
from support.simulator.engine import ApiError, Engine
from support.simulator.programs import STORE_PORT

# A host frees the lock of a holder that has been silent for this long.
_SILENCE = 20.0


class Folder:
    """What one user has for the project on one machine."""

    def __init__(self):
        self.files, self.copies = {}, {}
        # By name: the lock that holds it, and the token of whoever took it last.
        self.locks, self.last = {}, {}


class Machine:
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
    def trouble(self):
        up = self.machine and self.machine.is_on and clock.monotonic() >= self._down_until
        return None if up else "the connection was lost"

    def wait(self, patience=None):
        return self.trouble is None

    def down(self, why=""):
        name = self.machine.name if self.machine else "that address"
        return UnavailableError(f"{name} does not answer: {self.trouble or why}")

    def drop(self, seconds):
        self._down_until = clock.monotonic() + seconds
        callbacks, self.on_drop = self.on_drop, []
        for callback in callbacks:
            callback()

    def give_up(self, why):
        self.close()

    def close(self):
        if self.machine and self in self.machine.links:
            self.machine.links.remove(self)
            self.drop(1e9)

    def call(self, what, effect, scope="call", timeout=60.0, refused=RefusedError):
        return self.command.call(self, what, effect, scope, timeout, refused)


class Api:
    """Stands in for `providers.engine.api.Api`."""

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

    def knock(self):
        self.get("/info")

    def close(self):
        """The link is closed with its command."""

    def get(self, path, **query):
        return self.call("GET", path, query=query, timeout=READ_TIMEOUT)

    def call(self, method, path, body=None, *, query=None, timeout=WRITE_TIMEOUT):
        def effect():
            try:
                return self._link.machine.engine.request(method, path, body, query)
            except ApiError as error:
                raise refusal(error.status, str(error)) from None

        scope = "call" if method == "GET" else "change"
        return self._link.call(f"{method} {path}", effect, scope, timeout)

    def stream(self, method, path, body=None, *, query=None, silence, headers=None):
        if path == "/events":
            return self._link.call("GET /events", partial(_Events, self._link))
        lines = self.call(method, path, body, query=query)
        frames = [b"\1\0\0\0" + (len(it) + 1).to_bytes(4) + f"{it}\n".encode() for it in lines]
        return SimpleNamespace(gulps=lambda: iter(frames), close=lambda: None, closed=False)


class _Events:
    def __init__(self, link):
        self._link, self._queue = link, clock.queue()
        link.machine.engine.subscribers.append(self._tell)
        link.on_drop.append(self.close)

    def _tell(self, action, container):
        if not self._link.command.loses_an_event():
            actor = {"ID": container.id, "Attributes": {"exitCode": str(container.exit_code)}}
            self._queue.put({"Action": action, "Actor": actor})

    def messages(self):
        return iter(self._queue.get, None)

    def close(self):
        if self._tell in (subscribers := self._link.machine.engine.subscribers):
            subscribers.remove(self._tell)
            self._queue.put(None)


class _Reach:
    doorway = None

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
        return Address(host, port, dial=partial(self._dial, host, port))

    def _dial(self, address, port):
        if self._link.trouble:
            raise self._link.down()
        container = self._link.machine.engine.at_address(address)
        if container is None or port not in container.run.ports:
            raise ConnectionRefusedError
        return _Connection()


class _Connection(nullcontext):
    def settimeout(self, seconds):
        """A probe only connects."""


class Provider(EngineProvider):
    """The real provider. Only a container's sockets are read another way, with no exec."""

    _proxies = {}  # noqa: RUF012

    def __init__(self, link, host=lambda: "local"):
        super().__init__(Api(link), _Reach(link, host))

    def sockets(self, replica):
        self.api.get(f"/containers/{replica.id}/json")
        return [Socket("0.0.0.0", port, True) for port in replica.exposed]


class Redis:
    """Stands in for the client of the store. An agent that is ready has a fresh heartbeat."""

    def __init__(self, machines, address):
        self._machines, self._address = machines, address

    def ping(self, *arguments, **options):
        assert self._address.port == STORE_PORT
        self._address.connect(1)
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
        """It holds no connection."""


class Files:
    """A ledger's folder: a local one, or that on a host."""

    def __init__(self, link, user):
        self._link, self._user = link, user

    @property
    def _files(self):
        return self._link.machine.folders[self._user].files

    def _call(self, what, effect, scope="call"):
        return self._link.call(what, effect, scope, refused=LedgerError)

    def where(self, name):
        return f"/home/{self._user}/{name}"

    def is_lagging(self):
        return False

    def names(self):
        return self._call("list files", lambda: list(self._files))

    def read(self, name):
        return self._call(f"read {name}", lambda: self._files.get(name))

    def write(self, name, data):
        def effect():
            if clock.monotonic() < self._link.machine.full_until:
                raise NotWrittenError(f"Cannot write the ledger at {name}: the disk is full.")
            self._files[name] = data

        self._call(f"write {name}", effect, "write")

    def delete(self, name):
        self._call(f"delete {name}", lambda: self._files.pop(name, None), "change")

    def clear(self):
        self._call("delete the ledger", lambda: self._files.clear(), "change")


class _Disk(Link):
    """The operator's own disk, which cannot be cut off and reports each failure as its own."""

    trouble = None

    def down(self, why=""):
        return LedgerError("Cannot use the ledger: Input/output error.")

    def drop(self, seconds):
        if not (self.command.alive and self.machine.is_on):
            super().drop(seconds)


class LocalShelf(Files):
    def __init__(self, command, machine, user):
        super().__init__(_Disk(command, machine), user)

    def latch(self, name):
        return _LocalLatch(self._link, self._user, name)


class _LocalLatch:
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
        """Nobody deletes a simulated lock."""


class _Locks:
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
    def __init__(self, link, folder, name, holder, token, again):
        self._folder, self._name, self.text = folder, name, holder
        self.taken = folder.last.get(name) == token if again else name not in folder.locks
        self.fresh = self.taken
        if self.taken:
            folder.locks[name], folder.last[name] = self, token
            link.on_drop.append(partial(self._cut_off, link.command))

    def _cut_off(self, command):
        """The host sees a killed holder's connection close. Of a dropped link it may not hear."""
        self.fresh = False
        if command.alive and command.world.rng.random() < 0.3:
            command.world.scheduler.later(_SILENCE, self._free)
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
    def __init__(self, host, user):
        self._host, self._link, self._user = host, host.link, user

    @property
    def _copies(self):
        return self._link.machine.folders[self._user].copies

    def present(self):
        def effect():
            copies = self._copies.items()
            return [Resource("volume", name, deploy=deploy) for name, (deploy, _) in copies]

        return self._link.call("list copies", effect)

    def paths(self):
        return self._link.call("list copies", lambda: {k: it[1] for k, it in self._copies.items()})

    def upload(self, name, source, deploy):
        mark = deploy, relative_of(name, source or "")
        self._link.call(f"upload {name}", lambda: self._copies.setdefault(name, mark), "change")

    def prune(self, mounted):
        """No simulated project has a read-only copy."""

    def discard(self, name):
        def effect():
            engine, prefix = self._link.machine.engine, f"{self._host.folder}/{name}/"
            for path in [it for it in engine.folders if it.startswith(prefix)]:
                for hook in engine.before_change:
                    hook("delete volume", engine.folders[path])
                del engine.folders[path]
            self._copies.pop(name, None)

        self._link.call(f"discard {name}", effect, "change")


class Host:
    """Stands in for `providers.ssh.host.Host`."""

    def __init__(self, command, destination, project):
        self.destination, self.name = destination, destination.name
        self.link = Link(command, command.world.machine_at(destination.address))
        self.folder = f"/home/{destination.user}/{project}"
        self.files = Files(self.link, destination.user)
        self.locks = _Locks(self.link, destination.user)
        self.copies = _Copies(self, destination.user)
        self.engine = Provider(self.link, lambda: self.name)

    engine_socket = "/run/docker.sock"

    @property
    def machine(self):
        if self.link.trouble:
            raise self.link.down()
        return self.link.machine.name

    @property
    def private_address(self):
        return self.link.machine.address

    def close(self):
        self.link.close()
