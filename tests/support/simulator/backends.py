"""readyup's `Project` and its sites, put together from the simulated parts."""

import json
from functools import cached_property, lru_cache, partial
from pathlib import Path

from readyup.project import Project, Selection
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.hosts.host_set import Roster
from readyup.providers.ssh.runtime import Fleet
from readyup.providers.ssh.state.storage import FleetShelf
from readyup.sites import Site
from readyup.ssh_site import SshSite
from readyup.supervisor import compose
from readyup.supervisor.errors import UnavailableError
from readyup.targets import Target
from support.simulator import machines

PROJECT = "shop"


@lru_cache(256)
def _document(text, services, profiles, folder):
    options = {"name": PROJECT, "services": services, "profiles": profiles, "cwd": Path(folder)}
    return compose.read_mapping(json.loads(text), **options)


class MemoryProject(Project):
    """Reads the operator's file from memory, and reaches the simulated machines."""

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

    def _read(self, services):
        text, folder = json.dumps(self._command.file), self._command.operator.folder
        return _document(text, tuple(services), self.selection.profiles, folder)

    @cached_property
    def site(self):
        return (_LocalSite if self.is_local else _SshSite)(self._command)


class _LocalSite(Site):
    name = "local"

    def __init__(self, command):
        [machine] = command.world.machines
        self.provider = machines.Provider(machines.Link(command, machine))
        self._shelf = machines.LocalShelf(command, machine, command.operator.user)

    def shelf(self, project):
        return self._shelf


class _OwnFiles(dict):
    """The operator's own folder for a remote project, which a command starts empty."""

    read, write = dict.get, dict.__setitem__

    def names(self):
        return list(self)

    def delete(self, name):
        self.pop(name, None)


class _Target(Target):
    @cached_property
    def folder(self):
        return _OwnFiles()


class _SshSite(SshSite):
    def __init__(self, command):
        operator = command.operator
        settings = {"provider": "ssh", "hosts": [f"{operator.user}@{it}" for it in command.hosts]}
        self.name = operator.target or " ".join(command.hosts)
        self.target = _Target(PROJECT, self.name, settings, bool(operator.target))
        connect = partial(machines.Host, command)
        self.roster = Roster(PROJECT, self.destinations(), self.look_up, connect)
        self.provider = Fleet(self.roster, _no_engine)
        self._shelf = FleetShelf(self.roster, self.target.folder)

    def _destination(self, written):
        user, _, address = written.partition("@")
        return Destination(address, address, user)


def _no_engine():
    raise UnavailableError("the operator's machine has no engine")
