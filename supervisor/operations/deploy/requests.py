"""What a deploying command asks for, and how a file is resolved to a revision and a scope.

`ledger_requests.py` has the requests that need no file.
"""

from __future__ import annotations

import functools
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.request import ResolvedRequest
from readyup.supervisor.model.revision import Revision, carry_over
from readyup.supervisor.model.secrets import secrets_of
from readyup.supervisor.model.spec import Image, Service, Spec
from readyup.supervisor.model.system import (
    STORE,
    SYSTEM_SERVICES,
    without_system,
)
from readyup.supervisor.operations.checks.compose_project import (
    containers_to_adopt,
    refuse_compose_project,
    refuse_other_name,
    services_run_by_compose,
    with_adopted_mounts,
)
from readyup.supervisor.operations.deploy.callers import resolve_with_callers
from readyup.supervisor.operations.deploy.placing import place_request
from readyup.supervisor.planner.adoption import adopted_data
from readyup.supervisor.planner.data.baseline import Baseline
from readyup.supervisor.planner.data.ledger_view import list_names
from readyup.supervisor.planner.deploy.resuming import spare_stopped
from readyup.supervisor.store.config import PASSWORD_VARIABLE, with_store


class Request(Protocol):
    """What a deploying command asks for, before it is resolved against the ledger."""

    @property
    def command(self) -> str: ...

    @property
    def description(self) -> str:
        """The text that the history shows for the request."""

    @property
    def absorbs_unfinished_deploy(self) -> bool:
        """Whether it replaces an interrupted deploy, instead of having it undone first."""

    @property
    def take_over(self) -> bool:
        """Whether it proceeds even if another target, folder or ledger owns the project."""

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        """Resolve and validate the request. No container, network or volume is touched."""


@dataclass(frozen=True)
class FromFile:
    """A request to deploy a Compose file."""

    wanted: Spec
    # Only some services were named.
    partial: bool = False
    image_policy: ImagePolicy = field(default_factory=ImagePolicy)
    store_image: str | None = None
    take_over: bool = False
    # The services whose replicas are replaced even if they have not changed.
    recreate: Collection[str] = ()
    # Replace the proxies too, with the image that their name refers to now.
    recreate_proxies: bool = False
    # Take over the containers that Compose has for the project.
    adopt: bool = False
    # The services that the user has named, which start even if they are stopped by name.
    named: Collection[str] = ()
    command = description = "deploy"
    absorbs_unfinished_deploy = True

    def resolve(self, backend: Backend, context: Context, base: Baseline) -> ResolvedRequest:
        base = replace(base, state=with_adopted_mounts(context, base.state))
        staying = base.stopped.by_name.difference(self.named)
        if self.adopt and staying:
            # Otherwise Compose's container would stop, and nothing would start in its place.
            staying -= services_run_by_compose(context)
        if not self.partial:
            # One that has left the file goes as any other.
            staying = staying.intersection(self.wanted.services)
        wanted = spare_stopped(self.wanted, base.trusted, staying, is_outdated=bool(base.outdated))
        request = replace(self, wanted=wanted)
        once = functools.partial(request._resolve, backend, base)
        resolved = resolve_with_callers(once, request.wanted, context, base, self.recreate)
        if not self.take_over:
            adopted_data.refuse_unsafe(resolved, base)
        if self.adopt and not resolved.adopted and base.is_first_deploy:
            context.warn(
                f"Compose has no container of {context.project} to take over. If Compose runs the "
                "project under another name, pass that name with -p."
            )
        return resolved

    def _resolve(
        self,
        backend: Backend,
        base: Baseline,
        context: Context,
        withheld: Collection[str],
        known_images: Mapping[str, Image],
    ) -> ResolvedRequest:
        previous = base.trusted
        password = _store_password(base) or secrets.token_hex(20)
        spec = carry_over(self.wanted, previous, partial=self.partial)
        named = frozenset({*self.wanted.services, *self.wanted.spared})
        if self.partial or not self.take_over:
            spec = spare_unknown_services(spec, base)
            self._warn_of_unknown(context, [r for r in base.unknown if r.service in spec.spared])
        others = (r for r in base.replicas if r.service not in spec.services)
        others = (r for r in others if self.partial or r.service in spec.spared)
        spec = with_store(spec, password, self.store_image, others, withheld)
        own = frozenset({*self.wanted.services, *SYSTEM_SERVICES} & spec.services.keys())
        context.masker.learn(secrets_of(spec))
        adopted: list[Replica] = []
        if self.adopt:
            adopted = adopted_data.with_slots(
                spec, base, containers_to_adopt(context, spec, base.state)
            )
            if not adopted and base.is_first_deploy:
                refuse_other_name(context)
        else:
            refuse_compose_project(context, spec, base.state)
        why = "an earlier deploy replaced a related service without running this job"
        pending = dict.fromkeys(own.intersection(base.state.pending_jobs), why)
        resolved = ResolvedRequest(
            spec,
            own | _carried_verify_jobs(spec, own, partial=self.partial),
            password,
            self.partial,
            owner=context.caller.as_owner(named),
            recreate=pending | dict.fromkeys(self.recreate, "--force-recreate"),
            adopted=tuple(adopted),
            resumed=own & base.stopped.services,
        )

        def with_images(placed: Revision) -> Revision:
            services = [_with_last_image(s, previous) for s in placed.ordered if s.name in own]
            if known_images:
                return resolve(placed, {it.name: known_images[it.name] for it in services})
            images = backend.images.resolve_images(
                placed, services, self.image_policy, context.emit_masked, context.cancel
            )
            return resolve(placed, images)

        earlier = base.with_earlier_hosts(spec.name)
        earlier = adopted_data.with_adopted_hosts(earlier, spec.name, base, adopted)
        return place_request(
            backend,
            context,
            base,
            resolved,
            earlier,
            with_images,
            self.image_policy,
            recreate_proxies=self.recreate_proxies,
        )

    def _warn_of_unknown(self, context: Context, spared: list[Replica]) -> None:
        if unknown := [r for r in spared if r.service not in self.wanted.spared]:
            context.warn(
                f"Leaving {list_names(unknown)} alone: not in the Compose file or the ledger. The "
                "ledger may have been lost or restored from a backup, or another ledger may be in "
                "use. `readyup deploy --replace` removes whatever is not in the file."
            )


def _carried_verify_jobs(spec: Revision, own: Collection[str], *, partial: bool) -> set[str]:
    """Return the `verify` jobs that were deployed before, which a deploy of some services runs."""
    return {name for name, it in spec.services.items() if partial and it.settings.verify} - {*own}


def spare_unknown_services(spec: Revision, base: Baseline) -> Revision:
    """Add to `spared` the services that have containers but that the ledger does not know."""
    unknown = without_system(replica.service for replica in base.unknown) - spec.services.keys()
    return replace(spec, spared=sorted({*spec.spared, *unknown}))


def _with_last_image(service: Service, previous: Revision | None) -> Service:
    last = previous.services.get(service.name) if previous else None
    same = last and last.config.get("image") == service.config.get("image")
    return replace(service, image=last.image) if last and same else service


def _store_password(base: Baseline) -> str:
    """Return the password of the store's container, or else the one in the ledger.

    The container's comes first, so that a lost or stale ledger locks no service out of the store.
    """
    stores = sorted((r for r in base.replicas if r.service == STORE), key=lambda r: not r.alive)
    own = (replica.environment.get(PASSWORD_VARIABLE) for replica in stores)
    return next(filter(None, own), base.state.password)
