"""Builds a backend around a Docker runtime. The local, SSH and EC2 providers use it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from readyup.providers.docker.engine_images import EngineImages
from readyup.providers.docker.runtime import DockerRuntime
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.doctor import Doctor
from readyup.supervisor.backend.images import Images
from readyup.supervisor.backend.placement import Placement
from readyup.supervisor.backend.runtime import Runtime
from readyup.supervisor.state.storage import Lock, StateStorage

if TYPE_CHECKING:
    from readyup.supervisor.backend.files import Files
    from readyup.supervisor.backend.healer import Healer, HealerOptions
    from readyup.supervisor.backend.one_offs import OneOffs
    from readyup.supervisor.backend.readiness import Readiness
    from readyup.supervisor.backend.rollout import Rollout
    from readyup.supervisor.backend.usage import Usage
    from readyup.supervisor.model.domains import DomainStatus
    from readyup.supervisor.model.replica import Replica
    from readyup.supervisor.model.revision import Revision


def docker_backend(
    runtime: Runtime,
    images: Images,
    placement: Placement,
    state: Callable[[str], StateStorage],
    doctor: Doctor,
) -> Backend:
    """Return a backend whose rollout, readiness and healer are imported on first use."""

    def rollout(context: Context, lock: Lock | None) -> Rollout:
        from readyup.providers.docker.rollout import open_rollout

        return open_rollout(runtime, context, lock)

    def readiness(spec: Revision, completed: Collection[str]) -> Readiness:
        from readyup.supervisor.reconcile.readiness import ContainerReadiness

        return ContainerReadiness(spec, completed)

    def healer(context: Context, options: HealerOptions) -> Healer:
        from readyup.providers.docker.healer import DockerHealer

        return DockerHealer(runtime, context, options)

    def files() -> Files:
        from readyup.providers.docker.files import DockerFiles

        return DockerFiles(runtime)

    def can_lose_data_in_copy(replica: Replica) -> bool:
        from readyup.providers.docker.files import DockerFiles

        return DockerFiles(runtime).can_lose_data(replica)

    def domains(spec: Revision) -> list[DomainStatus]:
        from readyup.providers.docker.domains.status import check_domains

        return check_domains(runtime, spec)

    def one_offs(context: Context) -> OneOffs:
        from readyup.providers.docker.one_offs import DockerOneOffs

        return DockerOneOffs(runtime, context)

    def usage(replicas: Sequence[Replica]) -> dict[str, Usage]:
        from readyup.providers.docker.domains.engines import HasEngines
        from readyup.providers.docker.usage import read_usage

        return read_usage(runtime.engines() if isinstance(runtime, HasEngines) else {}, replicas)

    on_engine = EngineImages(images, state) if isinstance(images, DockerRuntime) else None
    return Backend(
        containers=runtime,
        images=on_engine or images,
        resources=runtime,
        placement=placement,
        state=state,
        files=files,
        can_lose_data_in_copy=can_lose_data_in_copy,
        rollout=rollout,
        readiness=readiness,
        healer=healer,
        doctor=doctor,
        domains=domains,
        one_offs=one_offs,
        pruner=on_engine,
        usage=usage,
    )
