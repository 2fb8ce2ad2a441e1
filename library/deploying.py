"""`deploy` and `attach`, the two functions that return an `App`."""

from __future__ import annotations

import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from readyup.app import App, call_with_masked_errors, raise_unless_ok
from readyup.faults import Faults
from readyup.interrupts import run_to_completion
from readyup.isolation import copies, rewrite
from readyup.isolation.run import IsolatedRun, location_of, remove_abandoned_runs
from readyup.probe_objects import Functions, file_form, refuse_functions_of_jobs, with_probes
from readyup.project import Project, Selection, duration, timeout_of
from readyup.providers.docker.containers import DockerContainers
from readyup.supervisor import compose
from readyup.supervisor.backend.images import ImagePolicy, Pull
from readyup.supervisor.compose import Document, ProjectFiles
from readyup.supervisor.compose.certificate_files import with_certificate_files
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError, DeployError, ReadyupError, UnavailableError
from readyup.supervisor.events import Emit, Event, Note
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.util.log import get_logger
from readyup.waiting import ProbesByService

T = TypeVar("T")
File = str | os.PathLike[str]
Source = File | Sequence[File] | Mapping[str, Any] | None

__tracebackhide__ = True

# Containers are named after the project, and a DNS label has at most 63 characters.
_MAX_BASE_NAME_LENGTH = 24
_MAX_REUSED_COPIES = 256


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
    force_recreate: bool = False,
    overrides: str | Mapping[str, Any] | None = None,
    probes: ProbesByService | None = None,
    adopt: bool = False,
) -> App:
    """Deploy Compose files, or a mapping of the same shape, and return once all is ready.

    A failed deploy is rolled back and raises `DeployError`.
    docs/reference/python.md describes the options.
    """
    if reuse and not isolate:
        raise ConfigError("reuse=True needs isolate=True; any other deploy reuses what runs.")
    if adopt and isolate:
        raise ConfigError(
            "adopt=True cannot go with isolate=True: a copy has nothing to take over."
        )
    if pull not in (None, *get_args(Pull)):
        raise ConfigError(f"pull is {pull!r}; it must be missing, always or never")
    if not isinstance(overrides, str | Mapping | None):
        raise ConfigError(
            f"overrides must be a mapping or YAML text, not this {type(overrides).__name__}. List "
            "further files in the first argument."
        )
    if not isinstance(probes, Mapping | None):
        raise ConfigError("probes must be a mapping by service, like {'api': is_ready}.")
    names = _as_list(services), _as_list(profiles), _as_list(env_files)
    reader = _Reader(source, *names, variables, directory, overrides, probes or {})
    cancel = cancel or threading.Event()
    listener = _Listener(on_event)
    selection = _selection(name, target, hosts, identity)
    deployment = _Deployment(
        Project(selection, emit=listener, cancel=cancel, tail=tail),
        reader,
        timeout_of(timeout),
        ImagePolicy(pull, build),
        Options(keep, duration("lock_wait", lock_wait), replace),
        reuse,
        force_recreate,
        adopt,
    )
    work = deployment.deploy_isolated if isolate else deployment.deploy_in_place
    return run_to_completion(
        partial(_closing_on_error, deployment.project, work), cancel, App.close
    )


def attach(
    name: str,
    *,
    file: File | None = None,
    target: str | None = None,
    hosts: Sequence[str] = (),
    identity: File | None = None,
) -> App:
    """Return a project that is already running. Leaving the `with` block leaves it running.

    `file` is only needed to look up `target`.
    """
    if not name:
        raise ConfigError("attach needs the project's name; `readyup ls` shows them.")
    selection = _selection(name, target, hosts, identity)
    project = Project(replace(selection, files=[os.path.abspath(file)] if file else []))

    def find() -> App:
        if not project.backend.containers.find({PROJECT_LABEL: project.name}):
            raise ConfigError(f"{name} has no containers here; `readyup ls` shows what runs.")
        return App(project, owned=False)

    return run_to_completion(partial(_closing_on_error, project, find), project.cancel, App.close)


def _selection(
    name: str | None, target: str | None, hosts: Sequence[str], identity: File | None
) -> Selection:
    key = os.path.abspath(os.path.expanduser(identity)) if identity else None
    return Selection(name=name, target=target, hosts=_as_list(hosts), identity=key)


def _as_list(given: File | Sequence[File]) -> list[str]:
    """Return the names or paths as a list. A single string is one item."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    try:
        return [os.fspath(item) for item in items]
    except TypeError:
        raise ConfigError(f"Expected names or paths, not this {type(given).__name__}.") from None


def _file_form(given: T, functions: Functions) -> T | Mapping[str, Any]:
    return file_form(given, functions) if isinstance(given, Mapping) else given


def _closing_on_error(project: Project, work: Callable[[], App]) -> App:
    try:
        return call_with_masked_errors(project, work)
    except BaseException:
        project.close()
        raise


class _Listener:
    """Calls the user's `on_event` callback, one event at a time.

    An exception from the callback is only logged, because it must not stop a teardown.
    """

    def __init__(self, callback: Emit | None) -> None:
        self._callback = callback
        self._lock = threading.RLock()

    def __call__(self, event: Event) -> None:
        if self._callback:
            with self._lock:
                try:
                    self._callback(event)
                except Exception:
                    get_logger("readyup").exception("on_event raised; the work goes on")


@dataclass(frozen=True, repr=False)
class _Reader:
    """Reads the project from the `source` argument of `deploy`, which is files or a mapping."""

    source: Source
    services: list[str]
    profiles: list[str]
    env_files: list[str]
    variables: Mapping[str, str] | None
    directory: File | None
    overrides: str | Mapping[str, Any] | None
    probes: ProbesByService

    def open(self, target: str, functions: Functions) -> ProjectFiles:
        cwd = Path(self.directory) if self.directory else None
        source, inline = _file_form(self.source, functions), _file_form(self.overrides, functions)
        if isinstance(source, Mapping):
            if self.env_files or self.variables:
                raise ConfigError("env_files and variables are for files; a mapping is literal.")
            return ProjectFiles(source, target=target, cwd=cwd, inline=inline)
        values = {name: str(value) for name, value in (self.variables or {}).items()}
        files = _as_list(source or ())
        return ProjectFiles(
            files, self.env_files, target=target, overrides=values, cwd=cwd, inline=inline
        )

    def read(self, project: Project) -> Document:
        functions: Functions = {}
        files = self.open(project.selection.target_name, functions)
        document = project.read_files(files, self.profiles, self.services)
        document = with_probes(document, self.probes, functions)
        project.probe_functions.update(functions)
        return document

    def select(self, selection: Selection, document: Document) -> Selection:
        """Return a selection with which a process in another directory finds the same project."""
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
    """One call of `deploy`, which deploys either the project itself or an isolated copy of it."""

    project: Project
    reader: _Reader
    timeout: float | None
    image_policy: ImagePolicy
    options: Options
    reuse: bool
    force_recreate: bool
    adopt: bool

    def deploy_in_place(self) -> App:
        document = self._read(isolated=False)
        spec = with_certificate_files(spec_of(document), document)
        self._deploy(spec, partial=bool(self.reader.services))
        return App(self.project, owned=not (self.options.keep_failed or document.is_protected))

    def deploy_isolated(self) -> App:
        project, original = self.project, self._read(isolated=True)
        if project.is_local:
            # Detect an unreachable engine now, while there is nothing to clean up.
            project.backend.containers.find({PROJECT_LABEL: original.name})
        remove_abandoned_runs(project)
        self.image_policy = replace(self.image_policy, prefix=original.name)
        kept = self.options.keep_failed or self.reuse
        run = self._acquire_run(original)
        project.name, project.selection = run.name, replace(project.selection, name=run.name)
        try:
            run.register(project, kept=kept)
            spec, used = self._isolate(self.reader.read(project), run)
            if self.reuse and project.is_local:
                Faults().end(project)
            self._deploy(spec, partial=False)
            run.remove_copies(project, keep=used)
        except BaseException as error:
            self._clean_up_after_failure(run, error)
            raise
        return App(project, run, owned=not kept)

    def _read(self, *, isolated: bool) -> Document:
        project = self.project
        document = self.reader.read(project)
        if isolated:
            # The copy has a name of its own, and is there to be removed.
            document = replace(
                document, is_protected=False, is_name_given=True, has_fixed_name=False
            )
        project.selection = self.reader.select(project.selection, document)
        project.name, project.document = document.name, document
        for warning in document.warnings:
            project.emit(Note(warning, "warning"))
        compose.check_deployable(
            document, isolated=isolated or not project.is_local, on_cluster=project.is_cluster
        )
        return document

    def _deploy(self, spec: Spec, *, partial: bool) -> None:
        refuse_functions_of_jobs(spec)
        verdict = self.project.deploy(
            spec,
            partial=partial,
            timeout=self.timeout,
            image_policy=self.image_policy,
            options=self.options,
            recreate=(self.reader.services or list(spec.services)) if self.force_recreate else (),
            adopt=self.adopt,
            named=list(spec.services) if self.reuse else self.reader.services,
        )
        raise_unless_ok(verdict)

    def _acquire_run(self, document: Document) -> IsolatedRun:
        """Lock the first candidate name that no other process holds."""
        for run in filter(None, map(IsolatedRun.acquire, self._candidate_names(document))):
            return run
        raise UnavailableError(
            f"{_MAX_REUSED_COPIES} runs are using copies of {document.name} already."
        )

    def _candidate_names(self, document: Document) -> Iterator[str]:
        """Yield candidate project names: random ones, or with `reuse` a repeatable sequence.

        The caller takes the first name that is not locked, so parallel test sessions never share a
        deployment.
        """
        location = location_of(self.project)
        identifying = (
            document.directory,
            document.files,
            sorted(document.model["services"]),
            location,
        )
        stable = hashlib.sha256(ascii(identifying).encode()).hexdigest()[:6]
        for number in range(1, _MAX_REUSED_COPIES + 1):
            suffix = f"{stable}-{number}" if self.reuse else secrets.token_hex(4)
            yield f"{document.name[:_MAX_BASE_NAME_LENGTH]}-{suffix}"

    def _isolate(self, document: Document, run: IsolatedRun) -> tuple[Spec, list[str]]:
        """Return the isolated spec, and the paths of the copies that it mounts."""
        containers, is_local = self.project.backend.containers, self.project.is_local
        engine = containers if is_local and isinstance(containers, DockerContainers) else None
        spec = rewrite.isolated(
            spec_of(document), engine.access.publish_address if engine else "127.0.0.1"
        )
        if engine:
            spec = replace(spec, settings=spec.settings.updated(stable_ports=True))
        fingerprints = {}
        if self.reuse:
            bound = {p for s in spec.services.values() for p, _ in rewrite.bound_paths(spec, s)}
            fingerprints = {path: copies.fingerprint(path) for path in bound & document.relative}
            spec = rewrite.with_fingerprints(spec, fingerprints)
        copy_paths = {}
        # On a remote host, each project gets its own copy of these mounts anyway.
        roots = filter(
            copies.copyable, rewrite.to_copy(spec, document.relative) if is_local else []
        )
        for number, root in enumerate(roots):
            copy_paths[root] = run.copies / fingerprints.get(root, str(number))
            if not copy_paths[root].exists():
                copies.copy(root, copy_paths[root], self.project.cancel)
        paths = {root: str(path) for root, path in copy_paths.items()}
        return rewrite.with_copies(spec, paths), list(paths.values())

    def _clean_up_after_failure(self, run: IsolatedRun, error: BaseException) -> None:
        """Remove a failed isolated deployment, unless the options say to keep it."""
        project = self.project
        project.emit, project.cancel = (lambda event: None), threading.Event()
        kept = self.options.keep_failed and isinstance(error, DeployError)
        try:
            if not project.has_backend:
                # The target's settings were rejected, so nothing can have been created.
                run.discard()
            elif (kept or self.reuse) and project.backend.containers.find(
                {PROJECT_LABEL: run.name}
            ):
                error.add_note(f"Kept {run.name}; `readyup down --volumes -p {run.name}`.")
                run.release()
            else:
                run.tear_down(project)
        except ReadyupError as cleanup_error:
            if isinstance(error, UnavailableError) and not self.reuse:
                # A deploy raises UnavailableError only before it has changed anything.
                run.discard()
                return
            if kept or self.reuse:
                run.release()
            # Otherwise the run stays locked, and its reaper tries again when this process exits.
            error.add_note(project.masker.mask(f"Not everything could be removed: {cleanup_error}"))
