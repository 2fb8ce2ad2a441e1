"""A project and everything that can be done with it. The command line and the API both use this."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import readyup.targets as targets
from readyup.sites import LocalSite, Site
from readyup.supervisor import compose
from readyup.supervisor.backend.containers import Sourcing
from readyup.supervisor.compose import limits
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Emit, Note, Teardown, Verdict
from readyup.supervisor.model.owner import LOCAL, Caller
from readyup.supervisor.model.records import Entry, Report
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import spec_of
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.operations.requests import FromFile, Move, Request, Restart, Rollback, Scale
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.reconcile.session import Context
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.lock import locked
from readyup.supervisor.state.storage import Latch
from readyup.supervisor.util.durations import parse_duration
from readyup.supervisor.util.masking import MASK, Masker

if TYPE_CHECKING:
    from readyup.supervisor.compose import Document
    from readyup.supervisor.operations.status import Status
    from readyup.supervisor.planner.backoff import Backoff
    from readyup.supervisor.planner.changes import Change


@dataclass(frozen=True)
class Selection:
    """Which project, and where: the options that every command takes."""

    files: Sequence[str | os.PathLike[str]] = ()
    name: str | None = None
    env_files: Sequence[str | os.PathLike[str]] = ()
    profiles: Sequence[str] = ()
    target: str | None = None
    hosts: Sequence[str] = ()
    identity: str | None = None


def duration(what: str, value: object) -> float:
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ConfigError(f"{what}: {error}") from None


def timeout_of(given: object, what: str = "timeout") -> float | None:
    """An argument beats READYUP_TIMEOUT. With neither, the file decides."""
    if given is None:
        given, what = os.environ.get("READYUP_TIMEOUT") or None, "READYUP_TIMEOUT"
    seconds = None if given is None else duration(what, given)
    if seconds == 0:
        raise ConfigError(f"{what}: a timeout of 0 leaves no time to start; write it like 90s")
    return seconds


class Project:
    """Prints nothing: `emit` gets the events, and setting `cancel` interrupts the work."""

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

    def close(self) -> None:
        if "site" in self.__dict__:
            self.site.provider.close()

    @cached_property
    def name(self) -> str:
        chosen = self.selection
        return compose.project_name(chosen.files, name=chosen.name, env_files=chosen.env_files)

    @cached_property
    def site(self) -> Site:
        chosen = self.selection
        if self.is_local:
            if chosen.identity:
                raise ConfigError("-i names the key for --host or --target; pass one of those too.")
            return LocalSite()
        target = targets.resolve(
            self.name, chosen.target, chosen.hosts, chosen.identity, self._targets
        )
        return targets.open_site(target)

    @property
    def is_local(self) -> bool:
        return self.selection.target in (None, "local") and not self.selection.hosts

    def _targets(self) -> Document:
        return self.document or self._read(())

    def _mention_targets(self) -> None:
        """A command with no target is local, which may not be what was meant."""
        for target in targets.deployed(self.name) if self.is_local else ():
            self.emit(Note(f"This is the local engine. {self.name} is also on {target.how}."))

    @property
    def context(self) -> Context:
        ledger = Ledger(self.site.shelf(self.name))
        provider = self.site.provider
        target = LOCAL if self.is_local else self.selection.target or ""
        caller = Caller(
            target,
            self._source,
            self._service_names,
            self._external_volumes,
            self.site.earlier_target,
        )
        return Context(
            self.name, provider, ledger, self.emit, self.cancel, self.masker, self.tail, caller
        )

    def _source(self) -> tuple[str, tuple[str, ...]]:
        """Return the project folder and the files, or nothing if the command has only a name."""
        chosen = self.selection
        if self.document:
            return self.document.directory, self.document.files
        if chosen.name and not chosen.files:
            return "", ()
        return compose.locate_files(chosen.files, chosen.env_files)

    def _service_names(self) -> set[str]:
        try:
            document = self._targets()
        except ConfigError:
            return compose.service_names(self._source()[1])
        return {*document.model["services"], *document.inactive}

    def _external_volumes(self) -> set[str]:
        # Reading the whole project is slow, and few files have such a volume.
        if not (self.document or compose.has_external_volumes(self._source()[1])):
            return set()
        try:
            volumes = self._targets().model.get("volumes") or {}
        except ConfigError:
            return set()
        return {it["name"] for it in volumes.values() if it.get("external")}

    def _read(self, services: Sequence[str]) -> Document:
        chosen = self.selection
        return compose.read_project(
            chosen.files,
            name=chosen.name,
            env_files=chosen.env_files,
            profiles=chosen.profiles,
            services=services,
        )

    def read(self, services: Sequence[str] = ()) -> Document:
        self.document = document = self._read(services)
        self.name = document.name
        for warning in document.warnings:
            self.emit(Note(warning, "warning"))
        return document

    def wanted(self, services: Sequence[str] = ()) -> Spec:
        """Read the file, and refuse what could not be deployed."""
        document = self.read(services)
        # With several hosts it is for the placement to say whether ports clash.
        compose.check_deployable(document, isolated=not self.is_local)
        return spec_of(document)

    def config(self, *, show_secrets: bool = False) -> Json:
        document = self.read()
        if show_secrets:
            return document.model
        self.masker.learn_spec(spec_of(document))
        masked: Json = self.masker.mask_tree(document.model)
        for secret in masked.get("secrets", {}).values():
            secret.update(dict.fromkeys(secret.keys() & {"content"}, MASK))
        if masked.get("x-readyup", {}).get("notify"):
            # A webhook's address is all that it takes to post to it.
            masked["x-readyup"]["notify"] = MASK
        return masked

    def manifests(self, *, show_secrets: bool = False) -> list[Json]:
        """Return the Kubernetes objects, with the settings of the target if there is one."""
        from readyup.providers.kubernetes.export import manifests

        document, chosen, settings = self.read(), self.selection, {"provider": "kubernetes"}
        if not self.is_local:
            where = chosen.target, chosen.hosts, chosen.identity
            settings = targets.resolve(self.name, *where, self._targets).settings
        if settings["provider"] != "kubernetes":
            raise ConfigError(
                f"--manifests is for a Kubernetes target, not {settings['provider']}."
            )
        compose.check_deployable(document, isolated=True)
        spec, image = spec_of(document), os.environ.get("READYUP_STORE_IMAGE") or None
        return manifests(spec, settings, image, self.emit, show_secrets=show_secrets)

    def deploy(
        self,
        spec: Spec,
        *,
        partial: bool = False,
        timeout: float | None = None,
        sourcing: Sourcing | None = None,
        options: Options | None = None,
    ) -> Verdict:
        """Bring the project to `spec`. With `partial`, services that it lacks are left alone."""
        options, timed = options or Options(), replace(spec, timeout=timeout)
        request = self._from_file(timed, partial, sourcing or Sourcing(), options.replace)
        return self._deploy(request, options, spec)

    def _deploy(self, request: Request, options: Options, spec: Spec | None = None) -> Verdict:
        context, site = self.context, self.site
        verdict = site.deploying(context, spec, lambda: site.deploy(context, request, options))
        self.emit(verdict)
        return verdict

    def plan(
        self, spec: Spec, *, partial: bool = False, build: bool = True, take_over: bool = False
    ) -> list[Change]:
        request = self._from_file(spec, partial, Sourcing(None, build, preview=True), take_over)
        context = self.context
        return self.site.planning(context, spec, lambda: self.site.preview(context, request))

    def _from_file(
        self, spec: Spec, partial: bool, sourcing: Sourcing, take_over: bool
    ) -> FromFile:
        image = os.environ.get("READYUP_STORE_IMAGE") or None
        return FromFile(spec, partial, sourcing, image, take_over)

    def rollback(self, revision: int | None, timeout: float | None, options: Options) -> Verdict:
        return self._deploy(Rollback(revision, timeout), options)

    def scale(self, counts: Mapping[str, int], timeout: float | None, options: Options) -> Verdict:
        for name, number in counts.items():
            if not 0 <= number <= limits.REPLICAS:
                raise ConfigError(f"{name}={number}: a service has 0 to {limits.REPLICAS} replicas")
        return self._deploy(Scale(counts, timeout), options)

    def restart(
        self, services: Collection[str], timeout: float | None, options: Options
    ) -> Verdict:
        return self._deploy(Restart(services, timeout), options)

    def forget(self, host: str, timeout: float | None, options: Options) -> Verdict | None:
        """Return None if nothing is deployed, so that there was nothing to move."""
        name = self.site.forget(host)
        context = self.context
        if context.ledger.load().current:
            return self._deploy(Move(f"forget {name}", timeout), options)
        with self._locked("forget", options.lock_wait):
            self.site.record_hosts()
        self.emit(Note(f"{name} is forgotten. Nothing is deployed, so nothing moves."))
        return None

    def down(self, *, volumes: bool = False, lock_wait: float = 0) -> Teardown:
        def run() -> Teardown:
            with self._locked("down", lock_wait) as latch:
                return self.site.down(context, latch, volumes=volumes)

        context = self.context
        self._mention_targets()
        result = self.site.taking_down(context, volumes, run)
        self.emit(result)
        return result

    def _locked(self, command: str, wait: float) -> AbstractContextManager[Latch]:
        return locked(self.site.shelf(self.name), self.name, command, wait, self.emit, self.cancel)

    def status(self) -> Status:
        found = self.site.status(replace(self.context, tail=False))
        elsewhere = targets.deployed(self.name) if self.is_local else []
        return replace(
            found, notes=[*found.notes, *(f"It is also on {it.how}." for it in elsewhere)]
        )

    def logs(
        self, services: Collection[str] = (), *, tail: int | None = None, follow: bool = False
    ) -> None:
        from readyup.supervisor.operations.logs import show_logs

        self._mention_targets()
        show_logs(self.context, services, tail, follow)

    def replica(self, service: str, slot: int | None = None) -> Replica:
        from readyup.supervisor.operations.logs import running_replica

        return running_replica(self.context, service, slot)

    def history(self) -> tuple[int | None, list[Entry]]:
        """Return the current revision's number, and every entry."""
        self._mention_targets()
        state = self.context.ledger.load()
        return state.current, state.history

    def why(self, *, everything: bool = False) -> list[Report]:
        """Return reports, the latest first: one deploy's, or each service's since that deploy."""
        context = self.context
        self._mention_targets()
        reports = context.ledger.reports(context.warn)
        if everything:
            return reports
        latest: dict[str, Report] = {}
        for report in reports:
            if report.source == "deploy":
                return [*latest.values()] or [report]
            latest.setdefault(report.failures[0].service, report)
        return [*latest.values()]

    def daemon(self, *, listen: str | None = None, backoff: Backoff, stuck_after: float) -> None:
        """Heal the project until `cancel` is set."""
        from readyup.serving import serve

        serve(self.site, replace(self.context, tail=False), listen, backoff, stuck_after)
