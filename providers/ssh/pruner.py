"""Removes unused images and read-only copies from SSH hosts, and old builds from this machine."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from readyup.providers.docker.images.prune import EngineCleanup, prune_builder
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.providers.ssh.images.distributor import ImageDistributor, records_on
from readyup.supervisor.backend.pruner import Pruned, PruneOptions, PruneResult
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.model.mount_paths import copy_name_on_host
from readyup.supervisor.planner.cleanup.pruning import Retention, unused_copies
from readyup.supervisor.util import clock

_MAX_PARALLEL = 32


class HostPruner:
    """Implements `Pruner` for a set of SSH hosts."""

    def __init__(self, host_set: HostSet, images: ImageDistributor) -> None:
        self._host_set, self._images = host_set, images

    def prune(self, project: str, retention: Retention, options: PruneOptions) -> PruneResult:
        jobs: list[Callable[[], PruneResult]] = [
            partial(prune_host, self._host_set, host, retention, options)
            for host in self._host_set.members
        ]
        if options.includes_builder or self._images.has_used_operator:
            jobs.append(partial(prune_builder, self._images.operator_records, retention, options))
        return PruneResult.of(clock.parallel("prune", lambda job: job(), jobs, _MAX_PARALLEL))


def prune_host(
    host_set: HostSet, host: Host, retention: Retention, options: PruneOptions
) -> PruneResult:
    def fence() -> None:
        host_set.fence(host)

    def copies() -> PruneResult:
        present, by_revision = host.copies.usage()
        if not unused_copies(present, by_revision, (), retention):
            return PruneResult()
        mounts = (it for container in cleanup.containers for it in container.get("Mounts") or ())
        mounted = {copy_name_on_host(it.get("Source", "")) for it in mounts}
        unused = unused_copies(present, by_revision, mounted, retention)
        if unused and not options.dry_run:
            fence()
            host.copies.remove_read_only(unused)
        return PruneResult([Pruned("copy", host.name, name) for name in unused])

    def attempt(job: Callable[[], PruneResult]) -> PruneResult:
        try:
            return job()
        except ReadyupError as error:
            return PruneResult(problems=[f"{host.name}: {error}"])

    if not host.link.wait():
        return PruneResult(problems=[str(host.link.down())])
    try:
        cleanup = EngineCleanup(records_on(host, host_set.project), host.name, options, fence)
    except ReadyupError as error:
        return PruneResult(problems=[str(error)])
    jobs: list[Callable[[], PruneResult]] = [partial(cleanup.run, retention)]
    # `down` removes the copies itself.
    if not retention.is_down:
        jobs.append(copies)
    return PruneResult.of(clock.parallel("prune", attempt, jobs, len(jobs)))
