"""A project's pods, as the supervisor looks at containers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from readyup.providers.docker.network_access import table_by_exec
from readyup.providers.kubernetes import images
from readyup.providers.kubernetes.client import channels
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.doctor import examine
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.adapt import arranged
from readyup.providers.kubernetes.objects.storage import (
    CLAIM,
    as_resource,
    claim_name,
    is_private,
    named_volumes,
)
from readyup.providers.kubernetes.pods import logs
from readyup.providers.kubernetes.pods.cache import Mirror, Subscription
from readyup.supervisor.backend.containers import Completed, Finding, Hint, Sourcing, Stream
from readyup.supervisor.errors import ConfigError, GoneError, ReadyupError, RefusedError
from readyup.supervisor.events import Emit
from readyup.supervisor.model.replica import (
    PROJECT_LABEL,
    Address,
    Policy,
    Replica,
    Resource,
    Socket,
)
from readyup.supervisor.model.spec import Image, Json, Service, Spec

if TYPE_CHECKING:
    from readyup.providers.docker.runtime import EngineProvider


class Cluster:
    """Serves one project. `builder` connects to the engine that builds its images."""

    def __init__(
        self, api: Api, project: str, target: Json, builder: Callable[[], EngineProvider]
    ) -> None:
        self.api, self.project, self.target, self._builder = api, project, target, builder
        self.mirror = Mirror(api, project)
        # The bundles that were read from this machine's files, by name.
        self.files: dict[str, Json] = {}

    def close(self) -> None:
        self.mirror.close()
        self.api.close()

    def platform_of(self, replica: Replica) -> str:
        try:
            node = self.api.call("GET", f"/api/v1/nodes/{replica.host}", patient=False)
            return f"linux/{node['status']['nodeInfo']['architecture']}"
        except (ReadyupError, LookupError):
            # A role within a namespace cannot read nodes.
            return str(self.target.get("platform", "linux/<the node's CPU>"))

    def now(self, replica: Replica) -> float:
        return self.api.now()

    def silent(self) -> Mapping[str, str]:
        """The cluster itself deals with a node that does not answer."""
        return {}

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        replicas = (pod.replica for pod in self.mirror.pods())
        labelled = (it for it in replicas if labels.items() <= it.labels.items())
        return [replica.id for replica in labelled if replica.running or not running]

    def inspect(self, container: str) -> Replica | None:
        pod = self.mirror.pod(container)
        return pod.replica if pod else None

    def watch(self, labels: Mapping[str, str], hint: Hint) -> Subscription:
        return self.mirror.subscribe(hint)

    def logs(
        self,
        replica: Replica,
        *,
        since: float = 0,
        until: float = 0,
        tail: int | None = None,
        follow: bool = False,
    ) -> Stream:
        """The kubelet keeps each run's log apart, so the times are not needed."""
        if replica.running or replica.state == "created":
            return logs.Live(self.api, replica, tail, follow=follow)
        if (pod := self.mirror.last_seen(replica.id)) is None:
            raise GoneError(f"The pod {replica.name} is gone.")
        return logs.Past(self.api, pod, tail)

    def unfinished(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        """The runtime holds a line back until it has ended."""
        return []

    def exec(
        self,
        replica: Replica,
        command: Sequence[str],
        *,
        timeout: float,
        user: str = "",
        directory: str = "",
        environment: Mapping[str, str] | None = None,
        privileged: bool = False,
    ) -> Completed:
        if environment:
            command = ["env", *(f"{name}={value}" for name, value in environment.items()), *command]
        return self._command(replica, command, user, stdin=False, tty=False).complete(timeout)

    def attach(
        self, replica: Replica, command: Sequence[str], *, tty: bool, user: str = ""
    ) -> channels.Command:
        return self._command(replica, command, user, stdin=True, tty=tty)

    def _command(
        self, replica: Replica, words: Sequence[str], user: str, *, stdin: bool, tty: bool
    ) -> channels.Command:
        if user:
            raise ConfigError("On Kubernetes, a command runs as its container's user and no other.")
        return channels.Command(
            self.api, replica.name, names.CONTAINER, words, stdin=stdin, tty=tty
        )

    def address(self, replica: Replica, port: int) -> Address:
        dial = partial(channels.forward, self.api, replica.name, port)
        return Address(replica.name, port, proxied=True, dial=dial)

    def sockets(self, replica: Replica) -> list[Socket] | None:
        return table_by_exec(self, replica)

    def arrange(
        self,
        spec: Spec,
        previous: Spec | None,
        replicas: Sequence[Replica],
        emit: Emit,
        *,
        preview: bool,
    ) -> Spec:
        spec, bundles = arranged(spec, previous, self.target, emit)
        self.files |= {bundle["metadata"]["name"]: bundle for bundle in bundles}
        return spec

    def obtain(
        self,
        spec: Spec,
        services: Sequence[Service],
        sourcing: Sourcing,
        emit: Emit,
        cancel: threading.Event,
    ) -> dict[str, Image]:
        return images.obtain(spec, services, sourcing, emit, cancel, self._builder)

    def check_revision(self, spec: Spec) -> None:
        """A cluster's ledger holds no other provider's revisions."""

    def record_hosts(self) -> None:
        """The cluster has its own list of nodes."""

    def release_hosts(self, emit: Emit) -> None:
        """The cluster has its own list of nodes."""

    def deliver(
        self, spec: Spec, services: Sequence[Service], emit: Emit, cancel: threading.Event
    ) -> None:
        """The nodes pull what they need."""

    def examine(self, spec: Spec | None) -> Iterator[Finding]:
        return examine(self.api, self.target, spec)

    def resources(self, project: str) -> list[Resource]:
        claims = self.api.list(CLAIM, names.selector(project))
        return [as_resource(claim) for claim in claims]

    def foreign_volumes(self, project: str) -> list[Resource]:
        """Compose makes no claims."""
        return []

    def missing(
        self, spec: Spec, services: Sequence[Service], warn: Callable[[str], None]
    ) -> list[Resource]:
        keys = {key for service in services for key in named_volumes(service)}
        found = {key: self.api.get(CLAIM, claim_name(spec, key)) for key in sorted(keys)}
        for key, claim in found.items():
            # The `eu-data` of `shop` and the `data` of `shop-eu` come to one name.
            owner = names.label_of(claim, PROJECT_LABEL) if claim else ""
            if is_private(spec, key) and owner not in ("", names.label_value(spec.name)):
                raise ConfigError(
                    f"volumes.{key}: the {CLAIM} {claim_name(spec, key)} belongs to the project "
                    f"{owner}. Nothing was touched. Give the volume a `name` of its own."
                )
        absent = [key for key, claim in found.items() if claim is None]
        for key in absent:
            if spec.model["volumes"][key].get("external"):
                lack = f"{self.api.namespace} has no {CLAIM} {claim_name(spec, key)}"
                raise ConfigError(f"volumes.{key}: it is external, and {lack}; make it first.")
        return [Resource("volume", claim_name(spec, key)) for key in absent]

    def kill(self, replica: Replica) -> None:
        """With no grace at all, the pod would be forgotten while its container still ran."""
        self.api.delete("Pod", replica.name, gracePeriodSeconds=1)

    remove = kill

    def policy_of(self, service: Service) -> Policy:
        return Policy("no" if service.is_job else "always")

    def _for_engines(self, *arguments: object, **options: object) -> NoReturn:
        raise RefusedError("A cluster makes, starts and stops its containers by itself.")

    # The steps of the planner for engines, which never runs here.
    knock = census = image = provide = discard = create = start = _for_engines
    announce = withdraw = stop = rename = set_policy = _for_engines
