"""Checks and shortens the drain of pods that wait for their connections."""

from __future__ import annotations

import math
from collections.abc import Iterable

from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.pods.condition import launch_failure
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.rollout.live_objects import in_parallel
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.planner.condition import Condition
from readyup.supervisor.util.log import ignoring

_TIMEOUT = 10.0
_CANNOT_START, _NOT_FOUND = 126, 127
_SHELL_HINT = (
    "Give the target a `drain_image`, such as busybox:musl, which provides the shell. Or write "
    "`proxy: {drain: 0s}`, and let the program finish its requests after SIGTERM."
)


def limit_drain(cluster: Cluster, pods: Iterable[Pod], seconds: float) -> None:
    """Give the pods' connections at most this long, counted from each pod's deletion."""

    def limit(pod: Pod) -> None:
        # The pod may have ended. If it has not, its grace period still ends the drain.
        with ignoring(ReadyupError):
            if pod.drain:
                command = pod.drain.limit_command(math.ceil(seconds))
                cluster.exec(pod.replica, command, timeout=_TIMEOUT)

    in_parallel(limit, [pod for pod in pods if pod.drain and pod.replica.running])


def missing_shell(cluster: Cluster, pod: Pod) -> Condition | None:
    """Return a failure if the pod's hook cannot run. A pod that cannot be asked passes."""
    with ignoring(ReadyupError):
        if pod.drain:
            done = cluster.exec(pod.replica, pod.drain.check_command(), timeout=_TIMEOUT)
            has_no_shell = done.exit_code == _CANNOT_START and pod.drain.shell[0] in done.output
            if has_no_shell or done.exit_code == _NOT_FOUND:
                detail = "`proxy` needs /bin/sh and sleep to drain a pod, and its image lacks them"
                return launch_failure(detail, _SHELL_HINT)
    return None
