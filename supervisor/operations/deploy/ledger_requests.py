"""The requests that deploy a revision from the ledger, and so need no Compose file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.intent import KeptIntent
from readyup.supervisor.model.proxies import service_behind
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision, scaled
from readyup.supervisor.model.system import (
    STORE,
    is_system,
    with_system_dependencies,
)
from readyup.supervisor.operations.checks.compose_project import (
    refuse_compose_project,
)
from readyup.supervisor.operations.checks.probe_functions import require_functions
from readyup.supervisor.operations.checks.service_names import require_services
from readyup.supervisor.operations.deploy.placing import place_request
from readyup.supervisor.operations.deploy.requests import spare_unknown_services
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.deploy.resuming import with_current_definitions, with_resumed
from readyup.supervisor.planner.deploy.rotated_secrets import rotated_secrets
from readyup.supervisor.planner.goal import dependents_to_restart
from readyup.supervisor.store.config import uses_project_store
from readyup.supervisor.util.text import listed

_IMAGE_KEYS = ("image", "build", "platform", "pull_policy")


@dataclass(frozen=True)
class Rollback:
    """A request to deploy a good revision again, by default the one before the current one."""

    revision: int | None = None
    timeout: float | None = None
    skip_jobs: bool = False
    # Take only the images from that revision, and the rest from the current one.
    images_only: bool = False
    command = "rollback"
    absorbs_unfinished_deploy, take_over = True, False

    @property
    def description(self) -> str:
        flags = {"--skip-jobs": self.skip_jobs, "--images-only": self.images_only}
        words = ["rollback", str(self.revision or ""), *(it for it in flags if flags[it])]
        return " ".join(filter(None, words))

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        number = self._choose_revision(context.project, base.state)
        spec = context.ledger.revision(number)
        base.require_up_to_date()
        backend.placement.check_revision(spec)
        if self.images_only and base.previous and number != base.state.current:
            backend.placement.check_revision(base.previous)
            spec = _with_images_of(spec, base.previous, number)
        if base.previous:
            spec = with_current_definitions(spec, base.previous, base.stopped)
        refuse_compose_project(context, spec, base.state)
        if base.previous and (rotated := rotated_secrets(base.previous, spec)):
            context.warn(
                f"Revision {number} restores an earlier value of {listed(rotated)}, which may no "
                "longer work. `readyup rollback --images-only` keeps the current secrets."
            )
        require_functions(context, spec, spec.services)
        spec = spare_unknown_services(spec, base)
        spared = (replica for replica in base.replicas if replica.service in spec.spared)
        if STORE not in spec.services and any(map(uses_project_store, spared)):
            spec = replace(spec, spared=sorted({*spec.spared, STORE}))
        resolved = ResolvedRequest(
            _with_timeout(spec, self.timeout),
            frozenset(spec.services),
            base.state.password,
            is_rollback=True,
            skip_jobs=self.skip_jobs,
            restores=number,
            resumed=base.stopped.with_project.intersection(spec.services),
        )
        return place_request(backend, context, base, resolved, base.previous)

    def _choose_revision(self, project: str, state: LedgerState) -> int:
        good = [entry.revision for entry in state.history if entry.outcome == "deployed"]
        # After a deploy that did not finish, the one before it is the current one.
        earlier = [number for number in good if state.unfinished or number != state.current]
        number = max(earlier, default=None) if self.revision is None else self.revision
        if number in good and number is not None:
            return number
        what = "no earlier revision" if number is None else f"no good revision {number}"
        suggestion = f" Its good revisions: {listed(map(str, good))}." if good else ""
        raise ConfigError(
            f"{project} has {what} to roll back to.{suggestion} See `readyup history`."
        )


def _with_images_of(earlier: Revision, current: Revision, number: int) -> Revision:
    """Return the current revision with an earlier one's images. A newer service keeps its own."""
    services, images = dict(current.services), {}
    for service in current.ordered:
        old = earlier.services.get(service.name, service)
        if old.image != service.image and not is_system(service.name):
            rest = {key: it for key, it in service.config.items() if key not in _IMAGE_KEYS}
            source = {key: it for key, it in old.config.items() if key in _IMAGE_KEYS}
            services[service.name] = replace(service, config=rest | source)
            images[service.name] = old.image
        elif not images.keys().isdisjoint(service.namespace_and_volume_owners):
            # Its digest includes those of the services that it is tied to.
            images[service.name] = service.image
    if not images:
        raise ConfigError(
            f"Revision {number} has the same images as the current one, so --images-only would "
            "change nothing. Name another revision from `readyup history`, or leave out "
            "--images-only."
        )
    return resolve(replace(current, services=services), images)


@dataclass(frozen=True)
class Scale:
    """A request to change the replica counts of the current revision."""

    counts: Mapping[str, int]
    timeout: float | None = None
    command = "scale"
    absorbs_unfinished_deploy = take_over = False

    @property
    def description(self) -> str:
        return " ".join(["scale", *(f"{name}={number}" for name, number in self.counts.items())])

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        spec = require_current_revision(context, base, self.counts)
        backend.placement.check_revision(spec)
        for name in filter(is_system, self.counts):
            raise ConfigError(f"{name} always has one replica.")
        spec = _with_timeout(scaled(spec, self.counts), self.timeout)
        require_functions(context, spec, self.counts)
        resolved = ResolvedRequest(
            spec, with_system_dependencies(spec, self.counts), base.state.password, partial=True
        )
        resolved = with_resumed(resolved, base.stopped, self.counts)
        return place_request(backend, context, base, resolved, base.previous)


@dataclass(frozen=True)
class Move:
    """A request to deploy the current revision again, on the hosts that exist now."""

    description: str
    timeout: float | None = None
    command = "move"
    absorbs_unfinished_deploy, take_over = True, False

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        if (spec := base.previous) is None:
            raise ConfigError(f"{context.project} has no revision on record.")
        base.require_up_to_date()
        backend.placement.check_revision(spec)
        refuse_compose_project(context, spec, base.state)
        resolved = ResolvedRequest(
            _with_timeout(spec, self.timeout), frozenset(spec.services), base.state.password
        )
        return place_request(backend, context, base, resolved, spec)


@dataclass(frozen=True)
class Restart:
    """A request to restart some services of the current revision."""

    services: Collection[str]
    timeout: float | None = None
    command = description = "restart"
    absorbs_unfinished_deploy = take_over = False

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        spec = _with_timeout(require_current_revision(context, base, self.services), self.timeout)
        for name in (it for it in self.services if spec.services[it].is_scheduled_job):
            raise ConfigError(f"{name} is a scheduled job, and has no replica to restart.")
        named = frozenset(self.services) | dependents_to_restart(spec, self.services)
        require_functions(context, spec, named)
        scope = with_system_dependencies(spec, named)
        resolved = ResolvedRequest(spec, scope, base.state.password, partial=True, restart=named)
        return with_resumed(resolved, base.stopped, self.services)


@dataclass(frozen=True)
class Start:
    """A request to start some services with their dependencies, or with none the project."""

    services: Collection[str]
    timeout: float | None = None
    command = description = "start"
    absorbs_unfinished_deploy = take_over = False

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        spec = require_current_revision(context, base, self.services)
        backend.placement.check_revision(spec)
        named = {*map(service_behind, self.services)}
        scope = with_system_dependencies(spec, spec.with_dependencies(named or spec.services))
        require_functions(context, spec, scope)
        # Of the others, one that has exited with 0 may have done its work.
        lasting = {name for name in scope if not spec.services[name].may_complete}
        return ResolvedRequest(
            _with_timeout(spec, self.timeout),
            scope,
            base.state.password,
            partial=bool(named),
            resumed=(scope & base.stopped.services) | lasting,
            keeps_completed=True,
        )


def _with_timeout(spec: Revision, timeout: float | None) -> Revision:
    return spec if timeout is None else replace(spec, timeout=timeout)


def require_current_revision(context: Context, base: Baseline, names: Collection[str]) -> Revision:
    """Return the current revision. Raise unless the named services can be changed in it."""
    project, spec = context.project, base.previous
    if isinstance(base.state.intent, KeptIntent) and not base.state.has_failed_edit:
        raise ConfigError(
            f"A failed deploy of {project} was kept; run `readyup deploy` or `readyup rollback` "
            "first."
        )
    if spec is None:
        refuse_compose_project(context, Revision(project), base.state)
        raise ConfigError(f"{project} has no revision on record; run `readyup deploy` first.")
    base.require_up_to_date()
    for name in (name for name in names if name in spec.spared):
        raise ConfigError(f"{name} is not part of the current revision; deploy that service first.")
    require_services(project, names, spec.services)
    refuse_compose_project(context, spec, base.state)
    return spec
