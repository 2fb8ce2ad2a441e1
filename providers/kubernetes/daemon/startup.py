"""Waits until the daemon's new pod works, and says why if it does not."""

from __future__ import annotations

import http.client
import time
from collections.abc import Mapping
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from readyup.providers.kubernetes.client import channels
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.objects import daemon
from readyup.providers.kubernetes.pods import logs
from readyup.providers.kubernetes.pods.condition import permanent_failure
from readyup.providers.kubernetes.pods.daemon import list_pods
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.providers.kubernetes.pods.warning_events import WarningEvents
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import Interrupted, LedgerError, ReadyupError
from readyup.supervisor.events import Note
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import lock
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line, read_lines

# It includes the pull of the image.
_START_TIMEOUT = 120.0
# A deploy waits for the daemon first, and may be what makes room on a full cluster.
_SCHEDULING_TIMEOUT = 30.0
# From when its pod is ready. It includes the expiry of the lease of a daemon that was killed.
_LEADER_TIMEOUT = 60.0
# A quota may count a pod that has just been deleted.
_REFUSAL_TIMEOUT = 3.0
_POLL_INTERVAL = 0.25
_METRICS_TIMEOUT = 5.0
_MAX_METRICS_BYTES = 4 << 20
_LOG_LINES = 15


class NotWorkingError(ReadyupError):
    """The daemon's new pod does not work. `log` is the end of its output."""

    def __init__(self, cause: str, hint: str = "", log: tuple[str, ...] = ()) -> None:
        super().__init__(cause)
        self.hint, self.log = hint, log


class Startup:
    """The start of one template's pod. Create it before the template is applied."""

    def __init__(self, api: Api, context: Context, template: Json) -> None:
        self._api, self._context = api, context
        self._name = daemon.name_of(context.project)
        self._template = template
        self._events = WarningEvents(api)
        # By pod id: the exits that it had before this command.
        self._earlier_exits = {pod.id: pod.exits for pod, _ in list_pods(api, context.project)}
        self._state = LedgerState()
        with ignoring(LedgerError):
            self._state = context.ledger.load()

    def close(self) -> None:
        self._events.close()

    def wait(self) -> None:
        """Return once the daemon watches the project, or stands by for one that is run by hand."""
        began, ready_at = time.monotonic(), None
        while True:
            pod, now = self._find_pod(), time.monotonic()
            if pod:
                self._raise_if_failed(pod)
            if pod and pod.ready:
                if self._works(pod):
                    return
                if now - (ready_at := ready_at or now) > _LEADER_TIMEOUT:
                    cause = (
                        "it has not started to watch the project after "
                        f"{format_duration(_LEADER_TIMEOUT)}"
                    )
                    raise NotWorkingError(cause, log=self._log_of(pod))
            else:
                self._raise_if_late(pod, now - began)
            if self._context.cancel.wait(_POLL_INTERVAL):
                raise Interrupted("Interrupted while the daemon was starting.")

    def _find_pod(self) -> Pod | None:
        for pod, item in list_pods(self._api, self._context.project):
            # A pod that was evicted before this command is still listed.
            is_gone = pod.terminating or (pod.finished and pod.id in self._earlier_exits)
            if daemon.is_from(item, self._template) and not is_gone:
                return pod
        return None

    def _raise_if_late(self, pod: Pod | None, waited: float) -> None:
        if pod is None:
            refusal = self._events.latest_for(self._name)
            if waited > (_REFUSAL_TIMEOUT if refusal else _SCHEDULING_TIMEOUT):
                raise NotWorkingError(
                    f"the cluster created no pod: {refusal or 'it gave no reason'}"
                )
        elif not pod.scheduled and waited > _SCHEDULING_TIMEOUT:
            hint = (
                "Free some CPU or memory in the cluster, and check the target's `platform` and "
                "`node_selector`."
            )
            raise NotWorkingError(f"its pod cannot be scheduled: {pod.waiting[1]}", hint)
        elif waited > _START_TIMEOUT:
            why = pod.waiting[1] or self._events.latest_for(pod.replica.name)
            cause = f"its pod is not ready after {format_duration(_START_TIMEOUT)}"
            raise NotWorkingError(f"{cause}: {why}" if why else cause, log=self._log_of(pod))

    def _raise_if_failed(self, pod: Pod) -> None:
        if failure := permanent_failure(pod):
            raise NotWorkingError(failure.detail, failure.evidence.hint if failure.evidence else "")
        if pod.last_exit and pod.exits > self._earlier_exits.get(pod.id, 0):
            raise NotWorkingError(
                f"it exited with code {pod.last_exit.code}", log=self._log_of(pod)
            )

    def _works(self, pod: Pod) -> bool:
        holder = self._context.ledger.storage.lock(lock.DAEMON).holder()
        if holder and not lock.is_installed(holder):
            self._context.emit(
                Note(f"The installed daemon is on standby for the leader: {one_line(holder)}.")
            )
            return True
        gauges, state = self._read_gauges(pod) if holder else {}, self._state
        is_healing = state.current and not state.intent
        return bool(
            gauges.get("readyup_daemon_on_duty")
            and gauges.get("readyup_revision") == (state.current or 0)
            and (gauges.get("readyup_engine_up") or not is_healing)
        )

    def _read_gauges(self, pod: Pod) -> Mapping[str, float]:
        with (
            ignoring(OSError, ValueError, http.client.HTTPException),
            closing(http.client.HTTPConnection("localhost")) as connection,
        ):
            connection.sock = channels.forward(self._api, pod.replica.name, pod.replica.exposed[0])
            connection.sock.settimeout(_METRICS_TIMEOUT)
            connection.request("GET", "/metrics")
            text = connection.getresponse().read(_MAX_METRICS_BYTES).decode()
            families = text_string_to_metric_families(text)
            return {it.name: it.value for family in families for it in family.samples}
        return {}

    def _log_of(self, pod: Pod) -> tuple[str, ...]:
        with ignoring(ReadyupError):
            stream = (
                logs.EndedRunLog(self._api, pod, _LOG_LINES)
                if pod.exits > self._earlier_exits.get(pod.id, 0)
                else logs.LiveLog(self._api, pod.replica, _LOG_LINES, follow=False)
            )
            with closing(stream):
                lines = [line for batch in read_lines(stream) for line in batch]
            return tuple(one_line(self._context.masker.mask(it)) for it in lines[-_LOG_LINES:])
        return ()
