"""The images of projects that run on the engine that builds and pulls them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from readyup.providers.docker.images.records import ImageRecords
from readyup.providers.docker.runtime import DockerRuntime
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.backend.pruner import THIS_MACHINE, PruneOptions, PruneResult
from readyup.supervisor.events import Emit
from readyup.supervisor.model.image_tags import Holder
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Image, Service
from readyup.supervisor.planner.cleanup.pruning import Retention
from readyup.supervisor.state.storage import StateStorage


class EngineImages:
    """Implements `Images` and `Pruner` for one engine."""

    def __init__(self, engine: DockerRuntime, state: Callable[[str], StateStorage]) -> None:
        self._engine, self._state = engine, state

    def _records(self, project: str) -> ImageRecords:
        holder = Holder.of_ledger(project, self._state(project).where(""))
        return ImageRecords(self._engine.api, holder)

    def resolve_images(
        self,
        spec: Revision,
        services: Sequence[Service],
        image_policy: ImagePolicy,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        records = self._records(spec.name)
        return self._engine.resolve_images(
            spec, services, image_policy, emit, cancel, records, keeps_found=True
        )

    def distribute_images(
        self, spec: Revision, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        self._engine.distribute_images(spec, services, emit, cancel, self._records(spec.name))

    def prune(self, project: str, retention: Retention, options: PruneOptions) -> PruneResult:
        from readyup.providers.docker.images.prune import EngineCleanup

        return EngineCleanup(self._records(project), THIS_MACHINE, options).run(retention)
