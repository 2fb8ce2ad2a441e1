"""A target that is a namespace of a Kubernetes cluster."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from readyup.providers.kubernetes import looking
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.kubeconfig import find_access
from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.rollout import teardown
from readyup.providers.kubernetes.rollout.rollout import deploy
from readyup.providers.kubernetes.rollout.session import ClusterSession
from readyup.providers.kubernetes.state.storage import NoNamespaceError, SecretShelf
from readyup.supervisor.events import Teardown, Verdict
from readyup.supervisor.recovery import take_down
from readyup.targets import Target, TargetSite

if TYPE_CHECKING:
    from readyup.providers.docker.runtime import EngineProvider
    from readyup.supervisor.daemon.loop import Vitals
    from readyup.supervisor.model.spec import Spec
    from readyup.supervisor.operations.requests import Request
    from readyup.supervisor.operations.status import Status
    from readyup.supervisor.operations.transaction import Options
    from readyup.supervisor.planner.backoff import Backoff
    from readyup.supervisor.planner.changes import Change
    from readyup.supervisor.reconcile.session import Context
    from readyup.supervisor.state.storage import Latch, Shelf


class KubernetesSite(TargetSite):
    """Serves one project. Opening it reads the kubeconfig, and contacts nothing."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        settings = target.settings
        access = find_access(settings.get("kubeconfig"), settings.get("context"))
        api = Api(access, names.namespace_of(settings, target.project) or access.namespace)
        self.provider = Cluster(api, target.project, settings, _builder)
        self._shelf = SecretShelf(api, target.project)

    def shelf(self, project: str) -> Shelf:
        return self._shelf

    def deploy(self, context: Context, request: Request, options: Options) -> Verdict:
        return deploy(context, request, options)

    def preview(self, context: Context, request: Request) -> list[Change]:
        return looking.preview(context, request)

    def down(self, context: Context, latch: Latch, *, volumes: bool) -> Teardown:
        with ClusterSession(context, latch) as session:
            return take_down(session, teardown.ON_CLUSTERS, volumes=volumes)

    def status(self, context: Context) -> Status:
        return looking.status(context)

    def wait(self, context: Context, services: Collection[str], timeout: float | None) -> None:
        looking.wait(context, services, timeout)

    def run_daemon(self, context: Context, backoff: Backoff, vitals: Vitals) -> None:
        from readyup.providers.kubernetes.healer import ClusterDaemon
        from readyup.supervisor.daemon.loop import run_daemon

        run_daemon(context, backoff, vitals, ClusterDaemon)

    def deploying(self, context: Context, spec: Spec | None, run: Callable[[], Verdict]) -> Verdict:
        self._shelf.founding = spec is not None
        return super().deploying(context, spec, run)

    def taking_down(self, context: Context, volumes: bool, run: Callable[[], Teardown]) -> Teardown:
        def unless_absent() -> Teardown:
            try:
                return run()
            except NoNamespaceError:
                return Teardown()

        self._shelf.founding = False
        return super().taking_down(context, volumes, unless_absent)

    def vacate(self) -> None:
        # Any other namespace may have come to hold more than this project.
        if "{project}" in self.target.settings.get("namespace", ""):
            self._shelf.drop_namespace()


def _builder() -> EngineProvider:
    from readyup.providers.local import connect, find_endpoint

    return connect(find_endpoint())
