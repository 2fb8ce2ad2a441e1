"""Creates the one-off container of `readyup run`, after whatever that depends on.

Beside a deployed project this takes no lock. It holds the lock while it creates networks or
volumes, and while nothing is committed, because a failed first deploy deletes its new volumes.
"""

from __future__ import annotations

import secrets
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.backend.one_offs import OneOff, OneOffs
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ConfigError,
    DeployError,
    Interrupted,
    ReadyupError,
    UnavailableError,
)
from readyup.supervisor.events import Note, Verdict
from readyup.supervisor.model.intent import DownIntent, KeptIntent
from readyup.supervisor.model.one_offs import EXCLUSIVE, SHARED, RunMode
from readyup.supervisor.model.owner import origin_labels
from readyup.supervisor.model.replica import RUN_LABEL, Replica, Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Service, Spec
from readyup.supervisor.model.system import STORE, is_system
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.one_offs.run_guard import DataGuard
from readyup.supervisor.operations.one_offs.run_spec import (
    Snapshot,
    notes_on_dependencies,
    resolve_for_run,
    take_snapshot,
)
from readyup.supervisor.planner import one_off_runs
from readyup.supervisor.planner.one_off_runs import Overrides
from readyup.supervisor.state import lock
from readyup.supervisor.store.config import task_rights
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed


@dataclass(frozen=True)
class RunRequest:
    """The arguments of `readyup run`."""

    service: str
    overrides: Overrides = field(default_factory=Overrides)
    mode: RunMode = field(default_factory=RunMode)
    with_dependencies: bool = True
    image_policy: ImagePolicy = field(default_factory=ImagePolicy)
    store_image: str | None = None
    # For each replica of a dependency.
    timeout: float | None = None
    lock_wait: float = 0.0


@dataclass(frozen=True)
class CreatedRun:
    """A one-off container that has yet to be started. Its creator removes it."""

    one_offs: OneOffs
    request: OneOff
    replica: Replica


def create(backend: Backend, context: Context, run: RunRequest, file: Spec | None) -> CreatedRun:
    """Create the container from the file's spec, or with no file from the deployed revision."""
    if backend.one_offs is None:
        raise ConfigError("This target's provider does not support `run`.")
    backend.infrastructure.require_machines(context, "run")
    return _Run(backend, context, run, file, backend.one_offs(context)).create()


class _Run:
    """The steps from one `readyup run` to its container."""

    def __init__(
        self,
        backend: Backend,
        context: Context,
        run: RunRequest,
        file: Spec | None,
        one_offs: OneOffs,
    ) -> None:
        self._backend, self._context, self._one_offs = backend, context, one_offs
        self._run, self._file, self._name = run, file, run.service
        self._guard = DataGuard(backend, context, run.service, run.overrides, file)
        # On SSH, a process that has had the lock changes nothing without it.
        self._has_locked = self._has_deployed = False

    def create(self) -> CreatedRun:
        try:
            return self._create()
        except (ConfigError, UnavailableError, Interrupted) as error:
            if not self._has_deployed:
                raise
            # Exit codes 2 and 3 would say that nothing was touched.
            kind = Interrupted if isinstance(error, Interrupted) else ReadyupError
            raise kind(
                str(error).replace(
                    NOTHING_TOUCHED, "The dependencies that were started keep running."
                )
            ) from error

    def _create(self) -> CreatedRun:
        seen = self._settled_snapshot()
        wanted = self._wanted(seen)
        # The image comes first, so that a failed build starts nothing.
        spec = self._resolve(wanted, seen, self._run.image_policy)
        self._guard.refuse_second_writer(spec, seen)
        missing = self._missing_resources(spec)
        if self._start_dependencies(wanted, seen):
            # The dependencies' hosts and the store's password are known only now.
            seen = self._snapshot()
            spec = self._resolve(wanted, seen, spec.services[self._name].image)
        for text in notes_on_dependencies(spec, self._name, seen):
            self._context.warn(text)
        self._await_dependencies(wanted, seen)
        is_exclusive = self._guard.is_exclusive(spec, seen)
        is_settled = seen.state.current and not (seen.state.intent or self._has_locked)
        needs_lock = bool(missing or is_exclusive or not is_settled)
        with self._locked() if needs_lock else nullcontext():
            if needs_lock:
                seen, missing = self._snapshot(), self._missing_resources(spec, is_quiet=True)
                self._guard.refuse_second_writer(spec, seen)
                self._record_target()
            return self._create_container(wanted, spec, seen, missing, is_exclusive=is_exclusive)

    def _locked(self) -> AbstractContextManager[object]:
        context, self._has_locked = self._context, True
        storage, wait = context.ledger.storage, self._run.lock_wait
        return lock.locked(storage, context.project, "run", wait, context.emit, context.cancel)

    def _snapshot(self) -> Snapshot:
        seen = take_snapshot(self._backend, self._context)
        if isinstance(seen.state.intent, DownIntent):
            raise ConfigError(
                f"A teardown of {self._context.project} has not finished. {NOTHING_TOUCHED} Run "
                "`readyup down` or `readyup deploy` first."
            )
        return seen

    def _settled_snapshot(self) -> Snapshot:
        """Wait for a deploy in progress, since it may be replacing a dependency."""
        seen = self._snapshot()
        if not seen.state.unfinished or isinstance(seen.state.intent, KeptIntent):
            return seen
        with self._locked():
            return self._snapshot()

    def _wanted(self, seen: Snapshot) -> Spec:
        project, spec = self._context.project, self._file or seen.deployed
        if spec is None:
            raise ConfigError(
                f"{project} has no revision on record, and there is no Compose file here. Pass "
                "one with -f."
            )
        require_services(project, [self._name], spec.services)
        if is_system(self._name):
            raise ConfigError(
                f"{self._name} is managed by readyup; use `readyup exec {self._name}`."
            )
        if self._file is None and seen.deployed:
            seen.base.require_up_to_date()
            self._backend.placement.check_revision(seen.deployed)
        return spec

    def _resolve(self, wanted: Spec, seen: Snapshot, image: ImagePolicy | Image) -> Revision:
        return resolve_for_run(self._backend, self._context, wanted, self._name, seen, image)

    def _start_dependencies(self, wanted: Spec, seen: Snapshot) -> bool:
        """Deploy those that are missing, and return whether any were."""
        names = one_off_runs.dependencies_to_start(
            wanted, self._name, seen.deployed, seen.replicas, seen.state
        )
        if not (names and self._run.with_dependencies):
            return False
        stopped = names & seen.state.stopped.by_name
        if required := listed(sorted(stopped - wanted.optional)):
            raise ConfigError(
                f"{self._name} depends on {required}, which `readyup stop` has stopped. "
                f"{NOTHING_TOUCHED} Run `readyup start` first, or pass --no-deps."
            )
        if not (names := names - stopped):
            return False
        if seen.state.unfinished:
            raise ConfigError(
                f"{self._name} depends on {listed(sorted(names))}, and the project's last deploy "
                f"failed or did not finish. {NOTHING_TOUCHED} Pass --no-deps, or run `readyup "
                "deploy` or `down` first."
            )
        while names and not (verdict := self._deploy(wanted, seen, names)).ok:
            failed = {it.service for it in verdict.failures}
            if not (failed and failed <= wanted.optional & names and verdict.teardown.complete):
                raise DeployError(verdict)
            self._context.warn(
                f"Continuing without {listed(sorted(failed))}, which is not required."
            )
            names -= failed
        self._has_deployed = True
        return True

    def _deploy(self, wanted: Spec, seen: Snapshot, names: set[str]) -> Verdict:
        from readyup.supervisor.operations.one_offs import run_dependencies

        backend, context, run = self._backend, self._context, self._run
        context.emit(Note(f"Starting {listed(sorted(names))}, which {self._name} depends on."))
        missing = run_dependencies.MissingDependencies(
            self._name, names, run.timeout, run.lock_wait
        )
        self._has_locked = True
        if self._file is None:
            return run_dependencies.deploy_from_revision(backend, context, missing)
        return run_dependencies.deploy_from_file(
            backend, context, missing, wanted, seen.deployed, run.image_policy, run.store_image
        )

    def _await_dependencies(self, wanted: Spec, seen: Snapshot) -> None:
        if not self._run.with_dependencies or seen.state.unfinished or seen.deployed is None:
            return
        unsure = one_off_runs.dependencies_to_await(
            wanted, self._name, seen.replicas, seen.state.proven
        )
        if names := sorted(unsure & seen.deployed.services.keys()):
            from readyup.supervisor.operations.wait import wait_for_project

            self._context.emit(Note(f"Waiting for {listed(names)}."))
            try:
                wait_for_project(self._backend, self._context, names, self._run.timeout)
            except DeployError as error:
                for failure in error.failures:
                    self._context.emit(failure)
                raise

    def _missing_resources(self, spec: Revision, *, is_quiet: bool = False) -> list[Resource]:
        service = one_off_runs.without_anonymous_volumes(spec.services[self._name])
        warn = (lambda text: None) if is_quiet else self._context.warn
        return self._backend.resources.missing(spec, [service], warn)

    def _record_target(self) -> None:
        """Let `down` find what is about to be created, although no deploy may have come here."""
        if self._backend.hosts:
            self._backend.hosts.save()
        if (target := self._context.target) and not target.since:
            target.update(self._context.warn, since=clock.now())

    def _create_container(
        self,
        wanted: Spec,
        spec: Revision,
        seen: Snapshot,
        missing: list[Resource],
        *,
        is_exclusive: bool,
    ) -> CreatedRun:
        context, state, name = self._context, seen.state, self._name
        if context.cancel.is_set():
            raise Interrupted()
        written = wanted.services[name].config if self._file else {}
        entrypoint = {key: it for key, it in written.items() if key == "entrypoint"}
        service = one_off_runs.with_overrides(spec.services[name], self._run.overrides, entrypoint)
        context.masker.learn_variables(service.config["environment"])
        self._grant_store_rights(spec, service, seen)
        owner = state.owner or context.caller.as_owner({*wanted.services, *wanted.spared})
        labels = origin_labels(state.deploy, state.current, owner)
        labels[RUN_LABEL] = EXCLUSIVE if is_exclusive else SHARED
        own_name = f"{spec.name}-{name}-run-{secrets.token_hex(3)}"
        request = OneOff(spec, service, own_name, labels, self._run.mode, bool(missing))
        created = CreatedRun(self._one_offs, request, self._one_offs.create(request))
        for volume in (it for it in missing if it.kind == "volume"):
            context.emit(Note(f"Created the volume {volume.title}."))
        return created

    def _grant_store_rights(self, spec: Revision, service: Service, seen: Snapshot) -> None:
        """Give the service a user in the store, unless it has one that may do as much."""
        has_store = any(it.service == STORE and it.running for it in seen.replicas)
        if not (service.uses_store and has_store) or spec.settings.store.url:
            return
        rights, deployed = task_rights(spec, service), seen.deployed
        if deployed and (before := deployed.services.get(service.name)) and before.uses_store:
            if rights <= (granted := task_rights(deployed, before)):
                return
            rights |= granted
        from readyup.supervisor.store.client import StoreClient

        with closing(StoreClient(self._context.containers)) as store:
            store.locate(seen.replicas)
            store.update_user(spec.name, service.name, rights)
