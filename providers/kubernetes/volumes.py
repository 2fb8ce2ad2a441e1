"""Lists a project's persistent volume claims."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.storage import (
    CLAIM,
    as_resource,
    claim_name,
    is_project_scoped,
    named_volumes,
    with_claims_only,
)
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.mounts import DataMount, mounts_in
from readyup.supervisor.model.replica import PROJECT_LABEL, Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service


class Claims:
    """Implements `Resources` for a namespace, where the only resources are volume claims."""

    def __init__(self, api: Api) -> None:
        self.api = api

    def resources(self, project: str) -> list[Resource]:
        claims = self.api.list(CLAIM, names.selector(project))
        return [as_resource(claim) for claim in claims]

    def missing(
        self, spec: Revision, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        keys = {key for service in services for key in named_volumes(service)}
        found = {key: self.api.get(CLAIM, claim_name(spec, key)) for key in sorted(keys)}
        for key, claim in found.items():
            # Names can collide: volume `eu-data` of `shop` and volume `data` of `shop-eu` get the
            # same claim name.
            owner = names.label_of(claim, PROJECT_LABEL) if claim else ""
            if is_project_scoped(spec, key) and owner not in ("", names.label_value(spec.name)):
                raise ConfigError(
                    f"volumes.{key}: the {CLAIM} {claim_name(spec, key)} belongs to the project "
                    f"{owner}. {NOTHING_TOUCHED} Give the volume a `name` of its own."
                )
        absent = [key for key, claim in found.items() if claim is None]
        for key in absent:
            if spec.model["volumes"][key].get("external"):
                problem = f"{self.api.namespace} has no {CLAIM} {claim_name(spec, key)}"
                raise ConfigError(f"volumes.{key}: it is external, and {problem}; create it first.")
        return [Resource("volume", claim_name(spec, key)) for key in absent]

    def data_mounts(self, spec: Revision) -> list[DataMount]:
        return mounts_in(with_claims_only(spec))
