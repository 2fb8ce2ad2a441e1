"""Deploys the dependencies that `readyup run` finds missing, and leaves all that runs as it is."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.events import Verdict
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.model.system import STORE, with_system_dependencies
from readyup.supervisor.operations import commands
from readyup.supervisor.operations.deploy.ledger_requests import Move
from readyup.supervisor.operations.deploy.requests import FromFile, Request
from readyup.supervisor.operations.transaction import Options
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.one_off_runs import as_single_container
from readyup.supervisor.util.text import listed


@dataclass(frozen=True)
class MissingDependencies:
    """The dependencies of a service that are to be started."""

    service: str
    names: Collection[str]
    timeout: float | None
    lock_wait: float

    def narrowed(self, base: Baseline, request: ResolvedRequest) -> ResolvedRequest:
        """Limit a request to the missing services. Raise if it would replace any other."""
        spec, previous = request.spec, base.previous
        scope = with_system_dependencies(spec, self.names) | ({STORE} & {*self.names})
        alive = (it for it in base.replicas if it.alive and not it.draining)
        affected = (it for it in alive if it.service in scope or (previous and previous.wants(it)))
        changed = {it.service for it in affected if not spec.describes(it)}
        # On a cluster the inventory has workloads, which show no state.
        changed |= request.changed_since(previous) - {*self.names}
        if changed:
            raise ConfigError(
                f"Starting {listed(sorted(self.names))} would replace {listed(sorted(changed))}, "
                f"which `run` never does. {NOTHING_TOUCHED} Run `readyup deploy` first, or pass "
                "--no-deps."
            )
        scope &= spec.services.keys()
        return replace(
            request, scope=scope, partial=True, resumed=scope & base.stopped.with_project
        )


@dataclass(frozen=True, kw_only=True)
class _FromFile(FromFile):
    """A request to deploy the missing services as the file describes them."""

    missing: MissingDependencies
    description = "run"

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        return self.missing.narrowed(base, super().resolve(backend, context, base))


@dataclass(frozen=True, kw_only=True)
class _FromRevision(Move):
    """A request to start the missing services as the current revision describes them."""

    missing: MissingDependencies
    command = "run"

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        return self.missing.narrowed(base, super().resolve(backend, context, base))


def deploy_from_revision(
    backend: Backend, context: Context, missing: MissingDependencies
) -> Verdict:
    return _deploy(
        backend, context, _FromRevision("run", missing.timeout, missing=missing), missing
    )


def deploy_from_file(
    backend: Backend,
    context: Context,
    missing: MissingDependencies,
    spec: Spec,
    deployed: Revision | None,
    policy: ImagePolicy,
    store_image: str | None,
) -> Verdict:
    services = {name: it for name, it in spec.services.items() if name in missing.names}
    has_store = deployed is not None and STORE in deployed.services
    if STORE in missing.names and not (has_store or any(s.uses_store for s in services.values())):
        services[missing.service] = _store_user(spec.services[missing.service], deployed)
    spared = sorted({*spec.spared, *spec.services} - services.keys())
    wanted = replace(spec, services=services, spared=spared, timeout=missing.timeout)
    request = _FromFile(wanted, True, policy, store_image, missing=missing)
    return _deploy(backend, context, request, missing)


def _store_user(service: Service, deployed: Revision | None) -> Service:
    """Return the service with no replicas. A revision has a store only if a service uses it."""
    if not service.uses_store or (deployed and service.name in deployed.services):
        raise ConfigError(
            f"{service.name} needs the project's store, which the deployed revision does not have. "
            f"{NOTHING_TOUCHED} Run `readyup deploy` first, or pass --no-deps."
        )
    single = as_single_container(service)
    settings = single.settings.without("schedule")
    return replace(single, config=single.config | {"scale": 0}, settings=settings)


def _deploy(
    backend: Backend, context: Context, request: Request, missing: MissingDependencies
) -> Verdict:
    return commands.deploy(backend, context, request, Options(lock_wait=missing.lock_wait))
