"""The backends of the simulated machines, and a `Project` that uses them."""

import json
from functools import cached_property, lru_cache, partial
from pathlib import Path

from readyup.project import Project, Selection
from readyup.providers.docker.backend import docker_backend
from readyup.providers.local.backend import LocalPlacement
from readyup.providers.ssh.backend import backend_on
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.supervisor import compose
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.state.targets import Target
from support.simulator import machines

PROJECT = "shop"


@lru_cache(256)
def _document(text, services, profiles, folder):
    options = {"name": PROJECT, "services": services, "profiles": profiles, "cwd": Path(folder)}
    return compose.read_mapping(json.loads(text), **options)


class MemoryProject(Project):
    """A `Project` whose Compose file is in memory, and whose machines are simulated."""

    name = PROJECT

    def __init__(self, command):
        self._command, operator = command, command.operator
        hosts = [] if operator.target else command.hosts
        profiles = ("extra",) if "--profile" in command.words else ()
        selection = Selection(profiles=profiles, target=operator.target, hosts=hosts)
        super().__init__(selection, emit=command.emit, cancel=command.cancel)

    def _source(self):
        return self._command.operator.folder, ()

    def _external_volumes(self):
        return {
            it["name"]
            for it in self._command.file.get("volumes", {}).values()
            if it.get("external")
        }

    def _read(self, services, fetch):
        text, folder = json.dumps(self._command.file), self._command.operator.folder
        return _document(text, tuple(services), self.selection.profiles, folder)

    @cached_property
    def target(self):
        if self.is_local:
            return None
        operator, hosts = self._command.operator, self._command.hosts
        settings = {"provider": "ssh", "hosts": [f"{operator.user}@{it}" for it in hosts]}
        return _Target(PROJECT, operator.target or " ".join(hosts), settings, bool(operator.target))

    @cached_property
    def backend(self):
        if self.is_local:
            return local_backend(self._command)
        return ssh_backend(self._command, self._command.hosts, self.target)


def local_backend(command):
    machine = command.world.machines[0]
    engine = machines.SimulatedRuntime(machines.Link(command, machine))
    storage = machines.LocalStorage(command, machine, command.operator.user)
    return docker_backend(engine, engine, LocalPlacement(), lambda _: storage, engine.run_checks)


def ssh_backend(command, hosts, target):
    def destination(address):
        return Destination(address, address, command.operator.user)

    connect = partial(machines.Host, command)
    host_set = HostSet(target.project, map(destination, hosts), destination, connect)
    return backend_on(host_set, target, _no_engine)


class _MemoryFolder(dict):
    """The operator's local folder for a remote project. It is empty for each command."""

    read, write = dict.get, dict.__setitem__

    def names(self):
        return list(self)

    def delete(self, name):
        self.pop(name, None)


class _Target(Target):
    """A target whose local folder is in memory."""

    @cached_property
    def folder(self):
        return _MemoryFolder()


def _no_engine():
    raise UnavailableError("the operator's machine has no engine")
