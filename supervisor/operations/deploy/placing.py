"""Adapts a request's revision to its target: hosts, proxies, images and digests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.proxies import parse_proxy_name
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.secrets import with_secret_values, with_undone_values
from readyup.supervisor.model.spec import Slot
from readyup.supervisor.model.system import with_system_dependencies
from readyup.supervisor.operations.deploy.proxy_images import with_proxy_images
from readyup.supervisor.planner.adoption.adopted_data import with_adopted_volumes
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.data.ledger_view import synced_services
from readyup.supervisor.state.ledger import DamagedLedgerError
from readyup.supervisor.util.log import ignoring


def place_request(
    backend: Backend,
    context: Context,
    base: Baseline,
    resolved: ResolvedRequest,
    previous: Revision | None,
    with_images: Callable[[Revision], Revision] = lambda spec: spec,
    image_policy: ImagePolicy | None = None,
    *,
    recreate_proxies: bool = False,
) -> ResolvedRequest:
    """Give each slot a host. A service that this changes is added to the request's scope."""
    draft, policy, emit = resolved.spec, image_policy or ImagePolicy(), context.emit_masked
    # Placing looks for the hosts that have the volumes.
    draft = with_adopted_volumes(draft, base, ())
    spec = backend.placement.place(draft, previous, base.inventory, emit, preview=policy.preview)
    # Placing takes a service's digest away if it puts the service behind a proxy.
    own = (it for it in spec.services.values() if not parse_proxy_name(it.name))
    changed = {it.name for it in own if not it.digest and draft.services.get(it.name, it).digest}
    spec = with_proxy_images(
        spec,
        [it for it in (base.previous, draft) if it],
        may_change=resolved.scope if resolved.is_from_file else (),
        renew=recreate_proxies,
    )
    spec = _with_remaining_digests(backend, context, with_images(spec), changed, policy)
    spec = with_secret_values(spec, base.previous)
    if unfinished := base.state.unfinished:
        # The replicas of a killed or a kept deploy may drain, and its revision is deleted.
        with ignoring(DamagedLedgerError):
            spec = with_undone_values(spec, context.ledger.revision(unfinished.revision))
    if resolved.adopted:
        # Only now are the images' own volumes known.
        spec = with_adopted_volumes(spec, base, resolved.adopted)
    if backend.ingress:
        spec = backend.ingress.add_ingress(spec, previous, base.inventory, emit)
    before = previous.placement if previous else {}
    moved = {Slot.from_key(k).service for k, it in spec.placement.items() if before.get(k) != it}
    scope = with_system_dependencies(spec, {*resolved.scope, *changed, *moved})
    proxies = (name for name in scope if recreate_proxies and parse_proxy_name(name))
    recreate = {**resolved.recreate, **dict.fromkeys(proxies, "--recreate-proxies")}
    if base.state.synced and (resolved.is_from_file or resolved.is_rollback):
        synced = synced_services(base.state, map(context.containers.inspect, base.state.synced))
        recreate |= dict.fromkeys(synced & scope, "`readyup watch` has synced files into it")
    return replace(resolved, spec=spec, scope=scope, recreate=recreate)


def _with_remaining_digests(
    backend: Backend, context: Context, spec: Revision, changed: set[str], policy: ImagePolicy
) -> Revision:
    """Resolve the proxies and the `changed` services. Only a new proxy has no image yet."""
    proxies = [it for it in spec.ordered if parse_proxy_name(it.name)]
    images = {it.name: it.image for it in (*proxies, *(spec.services[name] for name in changed))}
    if new := [it for it in proxies if not it.image.id]:
        emit, cancel = context.emit_masked, context.cancel
        images |= backend.images.resolve_images(spec, new, policy, emit, cancel)
    return resolve(spec, images) if images else spec
