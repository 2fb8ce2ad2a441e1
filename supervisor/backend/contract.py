"""`Backend`: everything that readyup needs from the platform that a project runs on."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from readyup.supervisor.backend.containers import Containers
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.doctor import Doctor
from readyup.supervisor.backend.images import Images
from readyup.supervisor.backend.infrastructure import Infrastructure
from readyup.supervisor.backend.placement import Hosts, Ingress, Placement
from readyup.supervisor.backend.resources import Resources
from readyup.supervisor.model.domains import DomainStatus
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.state.storage import Lock, StateStorage

if TYPE_CHECKING:
    from readyup.supervisor.backend.daemon import DaemonInstaller
    from readyup.supervisor.backend.files import Files
    from readyup.supervisor.backend.healer import Healer, HealerOptions
    from readyup.supervisor.backend.one_offs import OneOffs
    from readyup.supervisor.backend.pruner import Pruner
    from readyup.supervisor.backend.readiness import Readiness
    from readyup.supervisor.backend.rollout import Rollout
    from readyup.supervisor.backend.usage import ReadUsage


@dataclass(frozen=True)
class Backend:
    """The parts that a provider supplies for one target. One object may implement several.

    Their methods raise `UnavailableError` if the platform is unreachable, in which case the state
    of the containers is unknown, and `RefusedError` if the platform rejects the request.
    """

    # Closing this part closes the whole backend.
    containers: Containers
    images: Images
    resources: Resources
    placement: Placement
    # Returns the storage for a project's ledger and locks, given the project's name.
    state: Callable[[str], StateStorage]
    # Opens a rollout for one command. With no lock, only `inventory` and `diff` are used.
    rollout: Callable[[Context, Lock | None], Rollout]
    # Takes a revision and the completion marks of its jobs, as in `LedgerState.completed`.
    readiness: Callable[[Revision, Collection[str]], Readiness]
    healer: Callable[[Context, HealerOptions], Healer]
    doctor: Doctor
    # Whether the platform replaces failed replicas without readyup's daemon, as Kubernetes does.
    is_self_healing: bool = False
    hosts: Hosts | None = None
    infrastructure: Infrastructure = field(default_factory=Infrastructure)
    ingress: Ingress | None = None
    # Checks a revision's domains. None if the platform serves them, and not readyup.
    domains: Callable[[Revision], list[DomainStatus]] | None = None
    # None if the platform cannot run one-off containers.
    one_offs: Callable[[Context], OneOffs] | None = None
    # None if the provider leaves old images where they are.
    pruner: Pruner | None = None
    # Opens the part behind `daemon --install`. None if the daemon cannot run on the target.
    daemon_installer: Callable[[], DaemonInstaller] | None = None
    # Only for a daemon that is installed on one of a target's hosts: the name of that host, as in
    # `Revision.host_of`. The other parts then reach that host alone.
    only_host: str | None = None
    # Whether this process is a daemon that is installed on a target with no hosts, as in a cluster.
    is_installed_daemon: bool = False
    # Opens the part behind `cp` and a sync. None if the platform cannot copy files.
    files: Callable[[], Files] | None = None
    # None if the platform does not measure what containers use.
    usage: ReadUsage | None = None
    # Connects now, so that the platform can answer the first requests while modules are imported.
    connect: Callable[[], object] = field(default=lambda: None)
    # Whether a request of `files` that overlaps this container's removal can empty its mounts.
    can_lose_data_in_copy: Callable[[Replica], bool] = field(default=lambda replica: False)
