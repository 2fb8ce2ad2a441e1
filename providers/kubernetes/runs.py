"""Runs the Jobs of `readyup run` on a cluster."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing

from readyup.providers.kubernetes.admission import refuse_unless_admitted
from readyup.providers.kubernetes.client.api import ConflictError
from readyup.providers.kubernetes.containers import Cluster
from readyup.providers.kubernetes.objects.runs import command_line, owned_by, run_objects
from readyup.providers.kubernetes.one_offs import ClusterOneOffs, with_reason, without_pod
from readyup.providers.kubernetes.pods.attached import AttachedPod, wait_for_pod
from readyup.providers.kubernetes.pods.condition import permanent_failure
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.one_offs import OneOff
from readyup.supervisor.errors import ConfigError, ReadyupError, RefusedError
from readyup.supervisor.model.one_offs import RunMode
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import DEFAULT_TIMEOUT, Service
from readyup.supervisor.util.log import ignoring

# How long a run's pod may take to be scheduled and to get its image.
_START_TIMEOUT = 5 * DEFAULT_TIMEOUT
_NUMERIC_USER = re.compile(r"(root|[0-9]+)(:(root|[0-9]+))?")


class ClusterRuns(ClusterOneOffs):
    """Implements `OneOffs`, by adding the Jobs that have a `RunMode`."""

    def __init__(self, cluster: Cluster, context: Context) -> None:
        super().__init__(cluster)
        self._context = context
        # The ids of the Jobs whose command waits to be attached to.
        self._gated: set[str] = set()

    def create(self, request: OneOff) -> Replica:
        if request.mode is None:
            return super().create(request)
        if not _NUMERIC_USER.fullmatch(request.service.config.get("user", "root")):
            raise ConfigError("On Kubernetes, --user takes a number, such as 1000 or 1000:1000.")
        gated = _command_line(request.service) if request.mode.is_attached else []
        return self._create_for_run(request, request.mode, gated)

    def _create_for_run(self, request: OneOff, mode: RunMode, gated: Sequence[str]) -> Replica:
        objects = run_objects(request, mode, self._cluster.files, gated)
        refuse_unless_admitted(self._api, objects.job)
        job = self._api.call("POST", self._api.path("Job"), objects.job)
        claims = objects.claims if request.lacks_resources else []
        try:
            for manifest in (*(owned_by(job, it) for it in objects.owned), *claims):
                with ignoring(ConflictError):
                    self._api.call("POST", self._api.path(manifest["kind"]), manifest)
        except ReadyupError:
            self.remove(without_pod(job))
            raise
        if gated:
            self._gated.add(job["metadata"]["uid"])
        return without_pod(job)

    def attach(self, request: OneOff, replica: Replica) -> AttachedPod:
        mode, service = request.mode or RunMode(), request.service
        pod = self._start_and_wait(request, replica)
        is_gated = replica.id in self._gated
        if is_gated and pod.finished:
            # The image has no shell. Nothing has run, so the command can start without the gate.
            self.remove(replica)
            replica = self._create_for_run(request, mode, ())
            pod, is_gated = self._start_and_wait(request, replica), False
        if pod.last_exit and pod.last_exit.reason == "StartError":
            raise RefusedError(pod.last_exit.message)
        if not (is_gated or mode.terminal):
            self._context.warn(
                "The output comes from the pod's log, which mixes stdout with stderr and can "
                "alter binary data. To avoid that, pass --entrypoint. The image must have `sh`."
            )
        has_init = bool(service.config.get("init") or service.handler)
        return AttachedPod(
            self._api, replica.id, pod, terminal=mode.terminal, is_gated=is_gated, has_init=has_init
        )

    def _start_and_wait(self, request: OneOff, job: Replica) -> Pod:
        def is_settled(pod: Pod | None) -> bool:
            return bool(pod and (pod.replica.run or pod.finished or permanent_failure(pod)))

        self.start(request, job)
        timeout = request.spec.timeout or _START_TIMEOUT
        pod = wait_for_pod(self._api, job.id, is_settled, timeout, self._context.cancel)
        if pod is None or not pod.replica.run:
            why = with_reason(pod).error if pod else job.error
            raise RefusedError(f"{request.name} did not start: {why}")
        return pod


def _command_line(service: Service) -> list[str]:
    """Return the whole command. Only this machine's copy of the image can tell its entrypoint."""
    if service.config.get("entrypoint") is not None:
        return command_line(service, None)
    from readyup.providers.docker.api.image_platforms import inspect_image
    from readyup.providers.kubernetes.images import local_engine

    image = service.image
    with ignoring(ReadyupError), closing(local_engine()) as engine:
        found = inspect_image(engine.api, image.id if image.platform else image.name)
        return command_line(service, found["Config"] if found else None)
    return []
