"""Finds a project from a command's options: its files, its name, its target and its backend."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from readyup.providers.registry import open_backend
from readyup.supervisor import compose
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.compose.certificate_files import with_certificate_files
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import (
    ConfigError,
    ReadyupError,
)
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.owner import LOCAL, Caller
from readyup.supervisor.model.secrets import secrets_of, target_secrets
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.operations.targets import (
    name_on_target,
    require_environment,
    resolve_target,
)
from readyup.supervisor.state import targets
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.targets import Target
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.masking import Masker

if TYPE_CHECKING:
    from readyup.providers.ssh.connection.destination import Destination
    from readyup.supervisor.compose import Document, ProjectFiles
    from readyup.supervisor.references.fetcher import Fetcher

log = get_logger(__name__)

# Which of the secret references that the project uses are fetched.
Fetching = Literal["all", "to validate", "nothing"]


@dataclass(frozen=True)
class Selection:
    """The options that select a project and its target. Every command takes them."""

    files: Sequence[str | os.PathLike[str]] = ()
    name: str | None = None
    env_files: Sequence[str | os.PathLike[str]] = ()
    profiles: Sequence[str] = ()
    target: str | None = None
    hosts: Sequence[str] = ()
    identity: str | None = None
    project_directory: str | None = None

    @property
    def target_name(self) -> str:
        """The key under x-readyup.targets. It is empty for --host."""
        return self.target or ("" if self.hosts else LOCAL)


class SelectedProject:
    """One project on one target. Each part is read or opened when it is first used."""

    def __init__(
        self,
        selection: Selection,
        *,
        emit: Emit = lambda event: None,
        cancel: threading.Event | None = None,
        tail: bool = False,
    ) -> None:
        self.selection, self.emit, self.tail = selection, emit, tail
        self.cancel = cancel or threading.Event()
        self.masker = Masker()
        # The file, once it has been read.
        self.document: Document | None = None
        # The files that the last reading has opened, even if it failed.
        self.opened_files: Collection[str] = ()
        self.probe_functions: dict[str, object] = {}

    def open_files(self) -> ProjectFiles:
        selection = self.selection
        return compose.ProjectFiles(
            selection.files,
            selection.env_files,
            target=selection.target_name,
            directory=selection.project_directory,
        )

    @cached_property
    def _files(self) -> ProjectFiles:
        """The files for finding the project and its target. `read` opens them again."""
        return self.open_files()

    @cached_property
    def _fetcher(self) -> Fetcher:
        from readyup.supervisor.references.fetcher import Fetcher

        return Fetcher(self.masker, self.cancel)

    @cached_property
    def name(self) -> str:
        if given := compose.given_name(self.selection.name, {}):
            return given
        target = self._named_target
        return name_on_target(self._files, target) if target else self._files.name()

    @property
    def _named_target(self) -> str | None:
        return None if self.is_local else self.selection.target

    @cached_property
    def target(self) -> Target | None:
        """The target that the options name, or None for the local engine."""
        selection = self.selection
        if self.is_local:
            if selection.identity:
                raise ConfigError("-i names the key for --host or --target; pass one of those too.")
            return None
        where = selection.target, selection.hosts, selection.identity
        target = resolve_target(self.name, *where, self._files, self.document)
        self.masker.learn(target_secrets(target.settings))
        return target

    @cached_property
    def backend(self) -> Backend:
        return open_backend(self.target)

    @property
    def has_backend(self) -> bool:
        """Whether the backend has been opened."""
        return "backend" in self.__dict__

    def close(self) -> None:
        if self.has_backend:
            self.backend.containers.close()

    @property
    def context(self) -> Context:
        backend, target = self.backend, self.target
        named = LOCAL if self.is_local else self.selection.target or ""
        caller = Caller(
            # An installed daemon was given this very deployment, whichever target owns it.
            "" if backend.only_host or backend.is_installed_daemon else named,
            self._source,
            self._service_names,
            self._external_volumes,
            target.earlier_target if target else str,
            protects=bool(self.document and self.document.is_protected),
        )
        ledger = Ledger(backend.state(self.name))
        return Context(
            self.name,
            backend.containers,
            ledger,
            self.emit,
            self.cancel,
            self.masker,
            self.tail,
            caller,
            target,
            self.probe_functions,
        )

    @property
    def is_local(self) -> bool:
        return self.selection.target in (None, "local") and not self.selection.hosts

    @property
    def is_cluster(self) -> bool:
        """Whether the file that was read says that the selected target is a cluster."""
        targets = self.document.settings.get("targets", {}) if self.document else {}
        return bool(targets.get(self.selection.target, {}).get("provider") == "kubernetes")

    def _current_document(self) -> Document:
        return self.document or self._read((), "nothing")

    def _mention_targets(self) -> None:
        """If the command is local, point out the remote targets that the user may have meant."""
        for target in self._other_targets():
            self.emit(
                Note(f"This is the local engine. {self.name} is also on {target.usage_hint}.")
            )

    def _other_targets(self) -> list[Target]:
        if not self.is_local:
            return []
        return targets.deployed_from(self.name, next(iter(self._source()[1]), ""))

    def _source(self) -> tuple[str, tuple[str, ...]]:
        """Return the project's folder and files. Both are empty if only a name was given."""
        selection = self.selection
        if self.document:
            return self.document.directory, self.document.files
        if selection.name and not (selection.files or selection.project_directory):
            return "", ()
        return self._files.location()

    def _service_names(self) -> set[str]:
        try:
            document = self._current_document()
        except ConfigError as error:
            log.debug("reading only the service names of an invalid file: %s", error)
            return compose.service_names(self._source()[1])
        return {*document.model["services"], *document.inactive}

    def _external_volumes(self) -> set[str]:
        # Reading the whole project is slow, and few files have such a volume.
        if not (self.document or compose.has_external_volumes(self._source()[1])):
            return set()
        try:
            volumes = self._current_document().model.get("volumes") or {}
        except ConfigError as error:
            log.debug("cannot read the file's external volumes: %s", error)
            return set()
        return {it["name"] for it in volumes.values() if it.get("external")}

    def _read(self, services: Sequence[str], fetch: Fetching) -> Document:
        files = self._files if fetch == "nothing" else self.open_files()
        self.opened_files = files.opened
        return self.read_files(files, self.selection.profiles, services, fetch)

    def read_files(
        self,
        files: ProjectFiles,
        profiles: Sequence[str],
        services: Sequence[str],
        fetch: Fetching = "all",
    ) -> Document:
        """Read these files for the selected name and target."""
        if target := self._named_target:
            require_environment(files, target, self.selection.name)
        return files.read(
            self.selection.name,
            profiles,
            services,
            None if fetch == "nothing" else lambda *wanted: self._fetcher.fetch(*wanted),
            only_to_validate=fetch == "to validate",
        )

    def read(self, services: Sequence[str] = (), fetch: Fetching = "all") -> Document:
        self.document = document = self._read(services, fetch)
        self.name = document.name
        for warning in document.warnings:
            self.emit(Note(warning, "warning"))
        return document

    def read_spec(self, services: Sequence[str] = (), fetch: Fetching = "all") -> Spec:
        """Read the file and return its spec. Raises `ConfigError` if it cannot be deployed."""
        document = self.read(services, fetch)
        # On a remote target, placement checks for port conflicts, since there may be several hosts.
        compose.check_deployable(document, isolated=not self.is_local, on_cluster=self.is_cluster)
        spec = with_certificate_files(spec_of(document), document)
        # From here on, the debug log may quote what the file holds.
        self.masker.learn(secrets_of(spec))
        return spec

    def _refuse_renamed_project(self) -> None:
        from readyup.supervisor.operations.checks.renames import refuse_renamed_project

        if self.document:
            refuse_renamed_project(self.document, self.target, self.backend, open_backend)

    def _earlier_name_notes(self) -> list[str]:
        """For a project that was not found, say if it is there under an earlier name."""
        from readyup.supervisor.operations.checks.renames import earlier_name

        with ignoring(ReadyupError):
            if not (self.selection.name or self.document):
                names, file = self._files.other_names(), next(iter(self._source()[1]), "")
                if old := earlier_name(
                    self.name, names, file, self.target, self.backend, open_backend
                ):
                    return [f"The project is deployed here under an earlier name: pass -p {old}."]
        return []

    def _is_protected(self) -> bool:
        """Whether the file or this machine's record says so. The ledger is checked later."""
        if self.target:
            return self.target.protected
        if self.document:
            return self.document.is_protected
        with ignoring(ConfigError):
            return bool(self._source()[1]) and self._files.environment.protected
        return False

    def ssh_destinations(self) -> list[Destination]:
        """Return the hosts that the options name. With --host, no Compose file is needed."""
        from readyup.providers.ssh.backend import SshSettings

        selection = self.selection
        settings: Json = {
            "provider": "ssh",
            "hosts": selection.hosts,
            "identity": selection.identity,
        }
        if selection.target or not selection.hosts:
            settings = self.target.settings if self.target else {"provider": LOCAL}
        if settings["provider"] == "ec2":
            raise ConfigError("An ec2 target needs no `setup`: a deploy prepares its instances.")
        if settings["provider"] != "ssh":
            raise ConfigError(
                f"`setup` prepares SSH hosts, and this target is {settings['provider']}. "
                "Pass --host, or a --target whose provider is ssh."
            )
        return SshSettings(settings).destinations()
