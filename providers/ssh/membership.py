"""Forgets dead hosts, and releases hosts that the target no longer lists."""

from __future__ import annotations

from readyup.providers.docker.daemon.container import remove_daemon
from readyup.providers.ssh.pruner import prune_host
from readyup.providers.ssh.runtime import MultiHostRuntime, resources_on
from readyup.supervisor.backend.pruner import PruneOptions
from readyup.supervisor.events import Emit, Note
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.planner.actions import describe_action
from readyup.supervisor.planner.cleanup.pruning import Retention
from readyup.supervisor.planner.cleanup.resource_cleanup import release_of_host
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import listed

log = get_logger(__name__)


class HostMembership:
    """Implements `Hosts` for a set of SSH hosts."""

    def __init__(self, runtime: MultiHostRuntime) -> None:
        self._runtime, self._host_set = runtime, runtime.host_set

    def forget(self, host: str) -> str:
        return self._host_set.forget(host)

    def save(self) -> None:
        self._host_set.save()

    def abandoned(self) -> list[str]:
        hosts = (self._host_set.hosts.get(name) for name in sorted(self._host_set.forgotten))
        return [host.name for host in hosts if host and host.link.down_reason]

    def release_unused(self, emit: Emit) -> None:
        host_set = self._host_set
        for host in (it for it in host_set.reachable_hosts() if it.name not in host_set.wanted):
            if host.engine.find({PROJECT_LABEL: host_set.project}):
                continue
            resources = resources_on(host, host_set.project)
            if (release := release_of_host(host.name, resources)) is None:
                volumes = listed(sorted(it.name for it in resources if it.kind == "volume"))
                text = (
                    f"{host.name} is no longer listed, but stays a host of the project because it "
                    f"has data in {volumes}."
                )
                emit(
                    Note(
                        f"{text} To release the host, delete that data on it, or run `readyup "
                        f"forget {host.name}`."
                    )
                )
                continue
            log.debug("%s", describe_action(release))
            host_set.fence(host)
            remove_daemon(host.engine.api, host_set.project)
            for deletion in release.deletions:
                self._runtime.remove_resource(deletion.resource)
            nothing = Retention(is_down=True, leaves_no_tags=True)
            for problem in prune_host(host_set, host, nothing, PruneOptions()).problems:
                emit(Note(f"Some old images may not have been removed: {problem}", "warning"))
            host.files.clear()
            host_set.drop(host.name)
            host_set.save()
