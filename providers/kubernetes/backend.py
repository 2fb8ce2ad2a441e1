"""Builds the backend for a namespace in a Kubernetes cluster."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from importlib.util import find_spec

from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.kubeconfig import find_access
from readyup.providers.kubernetes.images import RegistryImages
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.adapt import adapt_for_cluster
from readyup.providers.kubernetes.objects.daemon import INSTALLED_KEY
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.pods.readiness import PodReadiness
from readyup.providers.kubernetes.state.storage import NoNamespaceError, SecretStorage
from readyup.providers.kubernetes.volumes import Claims
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.contract import Backend
from readyup.supervisor.backend.daemon import DaemonInstaller
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.backend.files import Files
from readyup.supervisor.backend.healer import Healer, HealerOptions
from readyup.supervisor.backend.infrastructure import Infrastructure
from readyup.supervisor.backend.one_offs import OneOffs
from readyup.supervisor.backend.rollout import Rollout
from readyup.supervisor.backend.usage import Usage
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.events import Emit, Teardown, Verdict
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.state.storage import Lock
from readyup.supervisor.state.targets import Target
from readyup.supervisor.util.log import ignoring


def open_backend(target: Target) -> Backend:
    """Return the backend. This reads the kubeconfig, and does not contact the cluster."""
    if find_spec("websocket") is None:
        raise ConfigError(
            "A Kubernetes target needs websocket-client, which is not installed. Install readyup "
            "with its `kubernetes` extra, or run `pip install websocket-client` in readyup's "
            "environment."
        )
    from readyup.providers.kubernetes.containers import Cluster

    settings = ClusterSettings(target.settings)
    access = find_access(settings.kubeconfig, settings.context)
    api = Api(access, names.namespace_of(settings, target.project) or access.namespace)
    cluster, storage = Cluster(api, target.project, settings), SecretStorage(api, target.project)
    is_installed = bool(target.settings.get(INSTALLED_KEY))

    def rollout(context: Context, lock: Lock | None) -> Rollout:
        from readyup.providers.kubernetes.rollout.rollout import open_rollout

        return open_rollout(cluster, context, lock)

    def healer(context: Context, options: HealerOptions) -> Healer:
        from readyup.providers.kubernetes.healer import ClusterHealer

        return ClusterHealer(cluster, context, options)

    def files() -> Files:
        from readyup.providers.kubernetes.files import PodFiles

        return PodFiles(cluster)

    def daemon_installer() -> DaemonInstaller:
        from readyup.providers.kubernetes.daemon.installer import ClusterInstaller

        return ClusterInstaller(api, target)

    def readiness(spec: Revision, completed: Collection[str]) -> PodReadiness:
        # A watch that another thread shares may have stopped delivering events.
        cluster.pod_cache.pods(fresh=True)
        return PodReadiness(cluster.pod_cache, spec, completed, confirms=True)

    def one_offs(context: Context) -> OneOffs:
        from readyup.providers.kubernetes.runs import ClusterRuns

        return ClusterRuns(cluster, context)

    def usage(replicas: Sequence[Replica]) -> dict[str, Usage]:
        from readyup.providers.kubernetes.usage import read_usage

        return read_usage(api, target.project, replicas)

    def doctor(spec: Revision | None) -> Iterator[Finding]:
        from readyup.providers.kubernetes.doctor import run_checks

        return run_checks(api, settings, spec)

    images = RegistryImages(target.name)
    return Backend(
        containers=cluster,
        images=images,
        pruner=images,
        resources=Claims(api),
        placement=_ClusterPlacement(settings, cluster.files),
        state=lambda project: storage,
        files=files,
        rollout=rollout,
        readiness=readiness,
        healer=healer,
        doctor=doctor,
        one_offs=one_offs,
        usage=usage,
        is_self_healing=True,
        infrastructure=_Namespace(storage, is_per_project="{project}" in settings.namespace),
        # An installed daemon that finishes a teardown would lose its rights by removing itself.
        daemon_installer=None if is_installed else daemon_installer,
        is_installed_daemon=is_installed,
    )


class _ClusterPlacement:
    """Implements `Placement` by adapting services to pods. The scheduler picks the nodes."""

    def __init__(self, settings: ClusterSettings, files: dict[str, Json]) -> None:
        """The bundles that are read from this machine's files are added to `files`, by name."""
        self._settings, self._files = settings, files

    def place(
        self,
        spec: Revision,
        previous: Revision | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Revision:
        spec, bundles = adapt_for_cluster(spec, previous, self._settings, emit)
        self._files.update({bundle["metadata"]["name"]: bundle for bundle in bundles})
        return spec

    def check_revision(self, spec: Revision) -> None:
        """Accept any revision, because a cluster's ledger holds none from another provider."""


class _Namespace(Infrastructure):
    """The project's namespace, which a deploy from a file creates if it is missing."""

    def __init__(self, storage: SecretStorage, *, is_per_project: bool) -> None:
        self._storage, self._is_per_project = storage, is_per_project

    def deploy(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        self._storage.may_create_namespace = spec is not None
        return run()

    def down(self, context: Context, volumes: bool, run: Callable[[], Teardown]) -> Teardown:
        self._storage.may_create_namespace = False
        with ignoring(NoNamespaceError):
            return run()
        return Teardown()

    def require_machines(self, context: Context, command: str) -> None:
        if command == "pull":
            raise ConfigError(
                "`pull` does not work on Kubernetes, where each node pulls its own images. To "
                "replace the pods with the newest images, run `readyup deploy --pull always`."
            )
        self._storage.may_create_namespace = command == "run"

    def remove_isolated(self) -> None:
        # A namespace that is not named after the project may hold other projects by now.
        if self._is_per_project:
            self._storage.delete_namespace()
