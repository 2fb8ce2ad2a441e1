"""Inspects a project's pods, reads their logs and runs commands in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from readyup.providers.docker.network_access import sockets_by_exec
from readyup.providers.kubernetes.client import channels
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.providers.kubernetes.pods import logs
from readyup.providers.kubernetes.pods.cache import PodCache, Subscription
from readyup.providers.kubernetes.pods.daemon import list_pods
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.backend.containers import (
    MAX_OUTPUT_BYTES,
    ChangeCallback,
    Completed,
    Stream,
)
from readyup.supervisor.errors import ConfigError, GoneError, ReadyupError
from readyup.supervisor.model.daemon import DAEMON_LABEL
from readyup.supervisor.model.ending import Ending
from readyup.supervisor.model.replica import PortAddress, Replica, Socket
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

# This much input fits in a pipe's buffer, so a command need not read it.
_BUFFERED_INPUT = 32 * 1024
_READ_ALL_INPUT = '(exec "$@"); code=$?; cat >/dev/null; exit $code'
_SHELL_CHECK_TIMEOUT = 30.0


class Cluster:
    """Implements `Containers` for one project's pods."""

    def __init__(self, api: Api, project: str, target: ClusterSettings) -> None:
        self.api, self.project, self.target = api, project, target
        self.pod_cache = PodCache(api, project)
        # The bundles that were read from this machine's files, by name.
        self.files: dict[str, Json] = {}
        # The installed daemon's pods as of the last `find` for them, by id.
        self._daemon_pods: dict[str, Pod] = {}

    def close(self) -> None:
        self.pod_cache.close()
        self.api.close()

    def platform_of(self, replica: Replica) -> str:
        try:
            node = self.api.call("GET", f"/api/v1/nodes/{replica.host}", with_retries=False)
            return f"linux/{node['status']['nodeInfo']['architecture']}"
        except (ReadyupError, LookupError) as error:
            # A namespaced Role cannot read nodes.
            log.debug("cannot read the architecture of node %s: %s", replica.host, error)
            return self.target.platform or "linux/<the node's CPU>"

    def now(self, replica: Replica) -> float:
        return self.api.now()

    def unreachable_hosts(self) -> Mapping[str, str]:
        """Return none, because the cluster handles unreachable nodes itself."""
        return {}

    def find(self, labels: Mapping[str, str], *, running: bool = False) -> list[str]:
        if DAEMON_LABEL in labels:
            pods = self._daemon_pods = {it.id: it for it, _ in list_pods(self.api, self.project)}
            return [uid for uid, pod in pods.items() if pod.replica.running or not running]
        replicas = (pod.replica for pod in (*self.pod_cache.pods(), *self.pod_cache.one_offs()))
        labelled = (it for it in replicas if labels.items() <= it.labels.items())
        return [replica.id for replica in labelled if replica.running or not running]

    def inspect(self, container: str) -> Replica | None:
        pod = self._daemon_pods.get(container) or self.pod_cache.pod(container)
        return pod.replica if pod else None

    def watch(self, labels: Mapping[str, str], on_change: ChangeCallback) -> Subscription:
        return self.pod_cache.subscribe(on_change)

    def logs(
        self,
        replica: Replica,
        *,
        since: float = 0,
        until: float = 0,
        tail: int | None = None,
        follow: bool = False,
        timestamps: bool = False,
    ) -> Stream:
        """Open the log of one run. The kubelet has one log per run, so the times are ignored."""
        if replica.running or replica.state == "created":
            return logs.LiveLog(self.api, replica, tail, follow=follow, timestamps=timestamps)
        pod = self._daemon_pods.get(replica.id) or self.pod_cache.last_seen(replica.id)
        if pod is None:
            raise GoneError(f"The pod {replica.name} is gone.")
        return logs.EndedRunLog(self.api, pod, tail, timestamps=timestamps)

    def partial_output(self, replica: Replica, *, last_time: bool = False) -> list[str]:
        """Return nothing, because the container runtime only logs complete lines."""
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
        stdin: bytes | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> Completed:
        command = _wrapped(command, directory, environment)
        if stdin and len(stdin) > _BUFFERED_INPUT:
            command = self.reading_all_input(replica, command)
        running = self._command(replica, command, user, stdin=bool(stdin), tty=False)
        return running.complete(timeout, stdin, max_output)

    def attach(
        self,
        replica: Replica,
        command: Sequence[str],
        *,
        tty: bool,
        user: str = "",
        directory: str = "",
        environment: Mapping[str, str] | None = None,
    ) -> channels.Command:
        command = _wrapped(command, directory, environment)
        return self._command(replica, command, user, stdin=True, tty=tty)

    def reading_all_input(self, replica: Replica, command: Sequence[str]) -> Sequence[str]:
        """Have a shell read the input that the command leaves, if the container has one.

        If a command ends with much of its input unread, the API server may report that it
        succeeded, or never report its end. `kubectl exec` has the same fault.
        """
        check = self._command(replica, ["sh", "-c", "command -v cat"], "", stdin=False, tty=False)
        if check.complete(_SHELL_CHECK_TIMEOUT).exit_code == 0 and check.can_close_input:
            return ["sh", "-c", _READ_ALL_INPUT, "sh", *command]
        return command

    def _command(
        self, replica: Replica, words: Sequence[str], user: str, *, stdin: bool, tty: bool
    ) -> channels.Command:
        if user:
            raise ConfigError(
                "On Kubernetes, a command cannot run as another user than its container's. Leave "
                "out the user."
            )
        return channels.Command(
            self.api, replica.name, names.CONTAINER, words, stdin=stdin, tty=tty
        )

    def address(self, replica: Replica, port: int) -> PortAddress:
        dial = partial(channels.forward, self.api, replica.name, port)
        return PortAddress(replica.name, port, proxied=True, dial=dial, can_half_close=False)

    def sockets(self, replica: Replica) -> list[Socket] | None:
        return sockets_by_exec(self, replica)

    def ending(self, replica: Replica) -> Ending:
        """Return `signal` for a pod that was deleted. The kubelet's own stops are not recorded."""
        pod = self.pod_cache.last_seen(replica.id)
        return Ending("signal" if pod and pod.terminating else "unrecorded")

    def kill(self, replica: Replica) -> None:
        """Delete the pod with a grace period of one second.

        With a grace period of 0, the API would drop the pod while its container was still running.
        """
        self.api.delete("Pod", replica.name, gracePeriodSeconds=1)


def _wrapped(
    command: Sequence[str], directory: str, environment: Mapping[str, str] | None
) -> Sequence[str]:
    """Have the image's own programs set the directory and the variables. The API cannot."""
    if environment:
        command = ["env", *(f"{name}={value}" for name, value in environment.items()), *command]
    if directory:
        command = ["sh", "-c", 'cd -- "$0" && exec "$@"', directory, *command]
    return command
