"""`deploy` and `attach`: the ways to an `App`."""

from __future__ import annotations

import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from readyup.app import App, insist, masked
from readyup.interrupts import shielded
from readyup.isolation import copies
from readyup.isolation import rewrite as isolation
from readyup.isolation.run import Lease, place_of, sweep
from readyup.probe_objects import file_form
from readyup.project import Project, Selection, duration, timeout_of
from readyup.providers.docker.containers import EngineContainers
from readyup.supervisor import compose
from readyup.supervisor.backend.containers import Pull, Sourcing
from readyup.supervisor.compose import Document
from readyup.supervisor.errors import ConfigError, DeployError, ReadyupError, UnavailableError
from readyup.supervisor.events import Emit, Event, Note
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.revision import spec_of
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.operations.transaction import Options

File = str | os.PathLike[str]
Source = File | Sequence[File] | Mapping[str, Any] | None

__tracebackhide__ = True

# Containers are named after the project, and a name that DNS serves has at most 63 characters.
_LONGEST_BASE = 24
_MOST_REUSED = 256


def deploy(
    source: Source = None,
    *,
    isolate: bool = False,
    timeout: float | str | None = None,
    name: str | None = None,
    services: Sequence[str] = (),
    profiles: Sequence[str] = (),
    env_files: Sequence[File] = (),
    variables: Mapping[str, str] | None = None,
    directory: File | None = None,
    pull: Pull | None = None,
    build: bool = True,
    keep: bool = False,
    reuse: bool = False,
    lock_wait: float | str = 0,
    target: str | None = None,
    hosts: Sequence[str] = (),
    identity: File | None = None,
    on_event: Callable[[Event], None] | None = None,
    tail: bool = False,
    cancel: threading.Event | None = None,
    replace: bool = False,
) -> App:
    """Deploy Compose files, or a mapping of the same shape, and return once all is ready.

    A failure raises `DeployError`, with everything put back. docs/python.md has the options.
    """
    if reuse and not isolate:
        raise ConfigError("reuse=True needs isolate=True; any other deploy reuses what runs.")
    if pull not in (None, *get_args(Pull)):
        raise ConfigError(f"pull is {pull!r}; it must be missing, always or never")
    reader = _Reader(
        source, _many(services), _many(profiles), _many(env_files), variables, directory
    )
    cancel = cancel or threading.Event()
    listener = _Listener(on_event)
    selection = _selection(name, target, hosts, identity)
    deployment = _Deployment(
        Project(selection, emit=listener, cancel=cancel, tail=tail),
        reader,
        timeout_of(timeout),
        Sourcing(pull, build),
        Options(keep, duration("lock_wait", lock_wait), replace),
        reuse,
    )
    work = deployment.isolated if isolate else deployment.in_place
    return shielded(partial(_closing_on_error, deployment.project, work), cancel, App.close)


def attach(
    name: str,
    *,
    file: File | None = None,
    target: str | None = None,
    hosts: Sequence[str] = (),
    identity: File | None = None,
) -> App:
    """Return a project that runs already. Leaving the `with` block leaves it running.

    `file` is only needed to look up `target`.
    """
    if not name:
        raise ConfigError("attach needs the project's name; `readyup ls` shows them.")
    selection = _selection(name, target, hosts, identity)
    project = Project(replace(selection, files=[os.path.abspath(file)] if file else []))

    def find() -> App:
        if not project.site.provider.find({PROJECT_LABEL: project.name}):
            raise ConfigError(f"{name} has no containers here; `readyup ls` shows what runs.")
        return App(project, owned=False)

    return shielded(partial(_closing_on_error, project, find), project.cancel, App.close)


def _selection(
    name: str | None, target: str | None, hosts: Sequence[str], identity: File | None
) -> Selection:
    key = os.path.abspath(os.path.expanduser(identity)) if identity else None
    return Selection(name=name, target=target, hosts=_many(hosts), identity=key)


def _many(given: File | Sequence[File]) -> list[str]:
    """One text is one item, and not its letters."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    try:
        return [os.fspath(item) for item in items]
    except TypeError:
        raise ConfigError(f"Expected names or paths, not this {type(given).__name__}.") from None


def _closing_on_error(project: Project, work: Callable[[], App]) -> App:
    try:
        return masked(project, work)
    except BaseException:
        project.close()
        raise


class _Listener:
    """Calls the user's callback one event at a time. Its failure must not stop a teardown."""

    def __init__(self, callback: Emit | None) -> None:
        self._callback = callback
        self._lock = threading.RLock()

    def __call__(self, event: Event) -> None:
        if self._callback:
            with self._lock:
                try:
                    self._callback(event)
                except Exception:
                    import logging

                    logging.getLogger("readyup").exception("on_event raised; the work goes on")


@dataclass(frozen=True, repr=False)
class _Reader:
    source: Source
    services: list[str]
    profiles: list[str]
    env_files: list[str]
    variables: Mapping[str, str] | None
    directory: File | None

    def read(self, name: str | None) -> Document:
        cwd = Path(self.directory) if self.directory else None
        if isinstance(self.source, Mapping):
            if self.env_files or self.variables:
                raise ConfigError("env_files and variables are for files; a mapping is literal.")
            data = file_form(self.source)
            return compose.read_mapping(
                data, name=name, profiles=self.profiles, services=self.services, cwd=cwd
            )
        return compose.read_project(
            _many(self.source or ()),
            name=name,
            env_files=self.env_files,
            profiles=self.profiles,
            services=self.services,
            environ={**os.environ, **{k: str(v) for k, v in (self.variables or {}).items()}},
            cwd=cwd,
        )

    def select(self, selection: Selection, document: Document) -> Selection:
        """Spell the selection so that another process, in another folder, finds the same."""
        env_files = [os.path.abspath(Path(self.directory or "", it)) for it in self.env_files]
        return replace(
            selection,
            files=document.files,
            name=document.name,
            env_files=env_files,
            profiles=self.profiles,
        )


@dataclass(repr=False)
class _Deployment:
    project: Project
    reader: _Reader
    timeout: float | None
    sourcing: Sourcing
    options: Options
    reuse: bool

    def in_place(self) -> App:
        self._deploy(spec_of(self._read(isolated=False)), partial=bool(self.reader.services))
        return App(self.project, owned=not self.options.keep_failed)

    def isolated(self) -> App:
        project, original = self.project, self._read(isolated=True)
        if project.is_local:
            # An engine that does not answer is found out while there is nothing to clear up.
            project.site.provider.find({PROJECT_LABEL: original.name})
        sweep(project)
        self.sourcing = replace(self.sourcing, prefix=original.name)
        kept = self.options.keep_failed or self.reuse
        lease = self._lease(original)
        project.name, project.selection = lease.name, replace(project.selection, name=lease.name)
        try:
            lease.sign(project, kept=kept)
            spec, used = self._isolate(self.reader.read(lease.name), lease)
            self._deploy(spec, partial=False)
            lease.drop_copies(project, but=used)
        except BaseException as error:
            self._give_up(lease, error)
            raise
        return App(project, lease, owned=not kept)

    def _read(self, *, isolated: bool) -> Document:
        project = self.project
        document = self.reader.read(project.selection.name)
        project.selection = self.reader.select(project.selection, document)
        project.name, project.document = document.name, document
        for warning in document.warnings:
            project.emit(Note(warning, "warning"))
        compose.check_deployable(document, isolated=isolated or not project.is_local)
        return document

    def _deploy(self, spec: Spec, *, partial: bool) -> None:
        verdict = self.project.deploy(
            spec,
            partial=partial,
            timeout=self.timeout,
            sourcing=self.sourcing,
            options=self.options,
        )
        insist(verdict)

    def _lease(self, document: Document) -> Lease:
        for lease in filter(None, map(Lease.take, self._names(document))):
            return lease
        raise UnavailableError(f"{_MOST_REUSED} runs are using copies of {document.name} already.")

    def _names(self, document: Document) -> Iterator[str]:
        """A run reuses the first copy that no other run holds, so parallel ones never share."""
        where = place_of(self.project)
        what = document.directory, document.files, sorted(document.model["services"]), where
        stable = hashlib.sha256(ascii(what).encode()).hexdigest()[:6]
        for number in range(1, _MOST_REUSED + 1):
            suffix = f"{stable}-{number}" if self.reuse else secrets.token_hex(4)
            yield f"{document.name[:_LONGEST_BASE]}-{suffix}"

    def _isolate(self, document: Document, lease: Lease) -> tuple[Spec, list[str]]:
        """Return the spec to deploy, and the copies that it mounts."""
        site = self.project.site
        here = self.project.is_local
        engine = site.provider if here and isinstance(site.provider, EngineContainers) else None
        spec = isolation.isolated(
            spec_of(document), engine.reach.doorway if engine else "127.0.0.1"
        )
        marks = {}
        if self.reuse:
            bound = {p for s in spec.services.values() for p, _ in isolation.bound_paths(spec, s)}
            marks = {path: copies.fingerprint(path) for path in bound & document.relative}
            spec = isolation.with_marks(spec, marks)
        made = {}
        # Another machine gets a copy for each project in any case.
        roots = filter(copies.copyable, isolation.to_copy(spec, document.relative) if here else [])
        for number, root in enumerate(roots):
            made[root] = lease.copies / marks.get(root, str(number))
            if not made[root].exists():
                copies.copy(root, made[root], self.project.cancel)
        paths = {root: str(path) for root, path in made.items()}
        return isolation.with_copies(spec, paths), list(paths.values())

    def _give_up(self, lease: Lease, error: BaseException) -> None:
        project = self.project
        project.emit, project.cancel = (lambda event: None), threading.Event()
        kept = self.options.keep_failed and isinstance(error, DeployError)
        try:
            if "site" not in vars(project):
                # The target itself was refused, so there is nowhere that anything could be.
                lease.discard()
            elif (kept or self.reuse) and project.site.provider.find({PROJECT_LABEL: lease.name}):
                error.add_note(f"Kept {lease.name}; `readyup down --volumes -p {lease.name}`.")
                lease.release()
            else:
                lease.end(project)
        except ReadyupError as second:
            if isinstance(error, UnavailableError) and not self.reuse:
                # A deploy raises that only while it has touched nothing.
                lease.discard()
                return
            if kept or self.reuse:
                lease.release()
            # Otherwise the lease stays held, and its reaper tries again when this process ends.
            error.add_note(project.masker.mask(f"Not everything could be removed: {second}"))
