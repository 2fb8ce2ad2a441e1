"""Looks at a project, and resolves a service for a one-off container beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.errors import NOTHING_TOUCHED, UnavailableError
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.intent import KeptIntent
from readyup.supervisor.model.mounts import mounts_of
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.replica import PROJECT_LABEL, Replica
from readyup.supervisor.model.revision import Revision, carry_over
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Image, Service, Slot, Spec
from readyup.supervisor.model.system import STORE, Role, without_system
from readyup.supervisor.operations.checks.ownership import require_owner
from readyup.supervisor.planner import one_off_runs
from readyup.supervisor.planner.data.baseline import Baseline, baseline_of
from readyup.supervisor.planner.data.ledger_view import LedgerView
from readyup.supervisor.store.config import PASSWORD_VARIABLE, with_store
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed

_MAX_PARALLEL_INSPECTIONS = 6


@dataclass(frozen=True)
class Snapshot:
    """A project's ledger and containers at one moment."""

    state: LedgerState
    base: Baseline
    # The current revision, or that of a failed deploy which is kept.
    deployed: Revision | None
    # The replicas and the one-off containers.
    containers: Sequence[Replica]

    @property
    def replicas(self) -> Sequence[Replica]:
        return self.base.inventory


def project_containers(context: Context) -> list[Replica]:
    containers = context.containers
    ids = containers.find({PROJECT_LABEL: context.project})
    if len(ids) <= 2:
        return list(filter(None, map(containers.inspect, ids)))
    found = clock.parallel("inspect", containers.inspect, ids, _MAX_PARALLEL_INSPECTIONS)
    return list(filter(None, found))


def take_snapshot(backend: Backend, context: Context, command: str = "run") -> Snapshot:
    """Raise if the project is another's, or if a host does not respond."""
    containers = project_containers(context)
    if unreachable := context.containers.unreachable_hosts():
        # What runs there is unknown, so it could be started a second time.
        remedy = f"{NOTHING_TOUCHED} If a host is permanently gone, run `readyup forget HOST`."
        raise UnavailableError("\n".join([*(f"{it}." for it in unreachable.values()), remedy]))
    replicas = [it for it in containers if it.role is not Role.ONE_OFF]
    state = context.ledger.load()
    ledger = LedgerView(state, context.ledger.current(state), context.ledger.digests)
    require_owner(backend, context, command, ledger, replicas)
    base = baseline_of(context.project, ledger, replicas, complete=True)
    deployed = base.trusted
    if isinstance(state.intent, KeptIntent):
        deployed = context.ledger.revision(state.intent.rollout.revision)
    if deployed:
        context.masker.learn(secrets_of(deployed))
    return Snapshot(state, base, deployed, containers)


def place_services(
    backend: Backend, context: Context, draft: Revision, seen: Snapshot, store_image: str | None
) -> Revision:
    """Add the store and the proxies, and find the hosts. No machine is launched or changed."""
    stores = (it.environment.get(PASSWORD_VARIABLE) for it in seen.replicas if it.service == STORE)
    spec = with_store(draft, next(filter(None, stores), seen.state.password), store_image)
    context.masker.learn(secrets_of(spec))
    earlier = replace(seen.base, trusted=seen.deployed).with_earlier_hosts(spec.name)
    return backend.placement.place(spec, earlier, seen.replicas, lambda event: None, preview=True)


def with_deployed_image(service: Service, deployed: Revision | None) -> Service:
    """Give the service its deployed image, which a backend looks for first."""
    last = deployed.services.get(service.name, service) if deployed else service
    is_same = last.config.get("image") == service.config.get("image")
    return replace(service, image=last.image) if is_same else service


def resolve_for_run(
    backend: Backend,
    context: Context,
    wanted: Spec,
    name: str,
    seen: Snapshot,
    image: ImagePolicy | Image,
) -> Revision:
    """Return a revision in which the service has one slot, on a host that has its image."""
    emit, cancel = context.emit_masked, context.cancel
    if isinstance(wanted, Revision):
        draft, image = wanted, wanted.services[name].image
    else:
        draft = carry_over(wanted, seen.deployed, partial=True)
    single = one_off_runs.as_single_container(draft.services[name])
    draft = replace(draft, services=draft.services | {name: single})
    spec = _on_nearest_host(
        backend, place_services(backend, context, draft, seen, None), name, seen
    )
    if isinstance(image, ImagePolicy):
        service = with_deployed_image(spec.services[name], seen.deployed)
        image = backend.images.resolve_images(spec, [service], image, emit, cancel)[name]
    before = seen.deployed.services if seen.deployed else {}
    running = {
        it: before[it].image for it in wanted.services if it in before and it in spec.services
    }
    spec = resolve(spec, running | {name: image})
    backend.images.distribute_images(spec, [spec.services[name]], emit, cancel)
    return spec


def _on_nearest_host(backend: Backend, spec: Revision, name: str, seen: Snapshot) -> Revision:
    if not spec.placement:
        return spec
    deployed, host = seen.deployed or Revision(spec.name), spec.host_of(Slot(name, 1))
    nearest = one_off_runs.nearest_host(host, deployed, one_off_runs.dependencies_of(spec, name))
    if nearest != host and not _is_tied_to_host(backend, spec, spec.services[name]):
        host = nearest
    return one_off_runs.on_host(spec, name, host, deployed)


def _is_tied_to_host(backend: Backend, spec: Revision, service: Service) -> bool:
    if (
        service.settings.hosts
        or service.settings.instance_type
        or service.namespace_and_volume_owners
    ):
        return True
    volumes = (it for it in backend.resources.resources(spec.name) if it.kind == "volume")
    existing = spec.external_volumes | {it.name for it in volumes}
    return any(it.resource in existing for it in mounts_of(spec, service, read_only_too=True))


def notes_on_dependencies(spec: Revision, name: str, seen: Snapshot) -> Iterator[str]:
    """Yield a warning for the running dependencies that are out of date or out of reach."""
    if (deployed := seen.deployed) is None:
        return
    needed = one_off_runs.dependencies_of(spec, name)
    running = {it.service for it in seen.replicas if it.alive} & needed & deployed.services.keys()
    if changed := one_off_runs.changed_dependencies(spec, deployed, without_system(running)):
        yield (
            f"The Compose file has changes for {listed(changed)}, which `run` does not apply. Run "
            "`readyup deploy` to apply them."
        )
    host = spec.host_of(Slot(name, 1))
    if deployed.placement and (far := one_off_runs.unreachable_from(host, deployed, running)):
        yield (
            f"{name} runs on {host}, and cannot reach {listed(far)} on another host. List the "
            "ports that it calls under their service's `expose`, then run `readyup deploy`."
        )
